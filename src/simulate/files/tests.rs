use std::fs;

use serde_json::{Value, json};

use super::*;

const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, namespace: ns}\n";

/// Takes no short cut.
struct Each<F: FnMut(Object) -> anyhow::Result<()>>(F);

impl<F: FnMut(Object) -> anyhow::Result<()>> Sink for Each<F> {
    fn take(&mut self, object: Object) -> anyhow::Result<()> {
        self.0(object)
    }

    fn take_if_sound(&mut self, _: Kind, _: &str) -> bool {
        false
    }
}

/// Each object as `apiVersion kind namespace/name`, with its JSON. One named `bad` is refused.
fn objects(bytes: impl AsRef<[u8]>) -> Result<Vec<(String, Value)>, String> {
    let mut found = Vec::new();
    let mut each = Each(|Object { api_version, kind, namespace, name, json, .. }| {
        ensure!(name != "bad", "refused");
        found.push((format!("{api_version} {kind} {namespace}/{name}"), serde_json::from_str(json)?));
        Ok(())
    });
    read_source(bytes.as_ref(), 0, &mut each).map(|()| found).map_err(|error| format!("{error:#}"))
}

fn names(bytes: impl AsRef<[u8]>) -> Vec<String> {
    objects(bytes).unwrap().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn every_layout_gives_the_same_objects() {
    let pod =
        |name| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"x": "}{"}});
    let (a, b) = (pod("a"), pod("b"));
    let list = json!({"apiVersion": "v1", "items": [a, b], "kind": "List", "metadata": {}});
    for text in [
        format!("{a}{b}"),
        format!("\n{a:#}\r\n{b:#}\n"),
        format!("{list:#}"),
        format!("{a}\n---\n{b}"),
        format!("# comment\n---\n---\n{a}\n---\n# nothing\n---\n{b}\n...\n"),
        format!("kind: List\nitems:\n- {a}\n- kind: List\n  items: [{b}]"),
        format!("{{kind: List, items: [{a}, {b}]}}"),
    ] {
        assert_eq!(
            objects(&text),
            Ok(vec![("v1 Pod /a".into(), a.clone()), ("v1 Pod /b".into(), b.clone())])
        );
    }
}

#[test]
fn a_typed_list_names_its_items_kind() {
    let text =
        r#"{"items": [{"metadata": {"name": "a"}}], "kind": "ReplicaSetList", "apiVersion": "apps/v1"}"#;
    assert_eq!(names(text), ["apps/v1 ReplicaSet /a"]);
    assert_eq!(names("kind: AllowList\napiVersion: x/v1\nmetadata: {name: a}"), ["x/v1 AllowList /a"]);
    for empty in ["", "# nothing", "kind: PodList\nitems:", r#"{"kind": "PodList", "items": null}"#] {
        assert_eq!(objects(empty), Ok(vec![]));
    }
}

#[test]
fn yaml_becomes_the_json_that_kubectl_sends() {
    let spec = "spec:\n  base: &base {a: 1, b: 2}\n  merged: {<<: *base, b: 3}\n  gone:\n  twice: 1\n  twice: 2\n  \
                5: five\n  scalars: [y, no, 'no', 0644, 1e3, 1.5, 1_000, 0x1F, 2001-01-01, 1:30, 100m, ~]";
    let scalars = json!([true, false, "no", 420, 1000, 1.5, 1000, 31, "2001-01-01", "1:30", "100m", null]);
    assert_eq!(
        objects(format!("{POD}{spec}")).unwrap()[0].1["spec"],
        json!({"base": {"a": 1, "b": 2}, "merged": {"a": 1, "b": 3}, "twice": 2, "5": "five", "scalars": scalars})
    );
    assert_eq!(names(format!("{POD}commit: 1234e567\nlong: 123456789012345678901234")), ["v1 Pod ns/a"]);
}

#[test]
fn a_byte_order_mark_decides_the_encoding() {
    let marked = format!("\u{feff}{}", POD.replace('\n', "\r\n"));
    assert_eq!(names(&marked), ["v1 Pod ns/a"]);
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(names(marked.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>()), ["v1 Pod ns/a"]);
    }
    assert_eq!(objects(b"a: 1\nb: \xe9").unwrap_err(), "line 2 is not valid UTF-8: save the file as UTF-8");
    assert!(objects(POD.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).is_err());
}

#[test]
fn errors_say_where() {
    let bad = r#"{"kind": "Pod", "metadata": {"name": "bad", "namespace": "ns"}}"#;
    for (text, expected) in [
        (format!("{POD}---\n{bad}"), "line 5, document 2: Pod ns/bad: refused"),
        (
            format!("{POD}---\nitems:\n- kind: X\n- {bad}"),
            "line 7, document 2, items[1]: Pod ns/bad: refused",
        ),
        (
            format!("{{\"items\": [\n{{\"kind\": \"X\"}},\n{bad}]}}"),
            "line 3, document 1, items[1]: Pod ns/bad",
        ),
        ("metadata: {name: a}".into(), "line 1, document 1: the object `a` has no `kind`"),
        ("kind: List\nitems: [{}]".into(), "line 2, document 1, items[0]: this object has no `kind`"),
        ("kind: pod".into(), "`pod` is not a kind"),
        ("kind: Node.".into(), "`Node.` is not a kind"),
        ("kind: deployment".into(), "`deployment` is not a kind"),
        (format!("{{\"kind\": \"X\"}}\n---\n{bad}"), "line 3, document 2: Pod ns/bad: refused"),
        ("{\"items\": [\n  {\"kind\": \"X\"} {}]}".into(), "line 2, column 17: expected `,` or `]`"),
        ("{\"items\": [\n  {\"kind\": X}]}".into(), "line 2, column 12: expected value"),
        ("kind: Node\nmetadata: {name: no}".into(), "metadata.name: invalid type: boolean `false`"),
        ("just words".into(), "expected a Kubernetes object"),
        ("{\"kind\":\n\"Pod\",".into(), "line 2, column 7: the file ends too soon"),
        (format!("{POD}spec: [\n"), "line 4"),
        (format!("{POD}spec:\n  priority: {{{{ .Values.priority }}}}"), "`{{` looks like a template"),
        ("{{- if .Values.on }}\nkind: Pod\n{{- end }}".into(), "`{{` looks like a template"),
        (format!("{POD}{POD}"), "put a line `---` between objects"),
        (format!("{POD}\0---\n{POD}"), "line 4"),
    ] {
        let error = objects(&text).unwrap_err();
        assert!(error.contains(expected), "{text}\n{error}");
    }
}

#[test]
fn long_files_and_shared_templates_are_within_the_limits() {
    assert_eq!(names(format!("{POD}---\n").repeat(2000)).len(), 2000);
    let list = format!("items:\n- &pod {{kind: Pod, metadata: {{name: a}}}}\n{}", "- *pod\n".repeat(499));
    assert_eq!(names(list).len(), 500);
}

#[test]
fn nesting_and_aliases_are_bounded() {
    let nested = |depth| format!("{POD}x: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(objects(nested(yaml::MAX_DEPTH - 1)).is_ok());
    let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for text in [
        nested(yaml::MAX_DEPTH),
        format!("{POD}a0: &a0 x\n{doubling}"),
        format!("{POD}a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(100)),
        r#"{"items": ["#.repeat(10_000),
    ] {
        assert!(objects(text).is_err());
    }
    assert_eq!(Window::new(&mut io::repeat(b' ')).into_rest(1 << 20).unwrap(), None);
}

#[test]
fn a_folder_is_read_in_order_and_errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = [folder.path().to_owned()];
    assert!(read(&inputs, &mut Each(|_| Ok(()))).unwrap_err().to_string().contains("has no .yaml"));
    for name in ["c.json", "b/z.yml", "a.YAML", "notes.txt", ".git/x.yaml"] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, json!({"kind": "Node", "metadata": {"name": name}}).to_string()).unwrap();
    }
    let mut names = Vec::new();
    let mut collect = Each(|object| {
        names.push(object.name.to_owned());
        Ok(())
    });
    read(&inputs, &mut collect).unwrap();
    assert_eq!(names, ["a.YAML", "b/z.yml", "c.json"]);
    let error = read(&inputs, &mut Each(|_| bail!("\x1b[2J"))).unwrap_err().to_string();
    assert!(error.ends_with(r"a.YAML: line 1, document 1: Node a.YAML: \u{1b}[2J"), "{error}");
    fs::write(folder.path().join("Chart.yaml"), "name: shop").unwrap();
    assert!(read(&inputs, &mut Each(|_| Ok(()))).unwrap_err().to_string().contains("is a Helm chart"));
}

#[test]
fn a_list_is_read_alike_wherever_the_window_ends() {
    let item = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "é"}, "n": -1.5e30, "b": true});
    let tail = format!(r#"", "count": -12.5e3, "items": [{item}, {item}], "kind": "List"}} {item}"#);
    for shift in 0..tail.len() {
        let text = format!(r#"{{"padding": "{}{tail}"#, " ".repeat(window::CHUNK - 13 - shift));
        assert_eq!(objects(text), Ok(vec![("v1 Pod /é".into(), item.clone()); 3]), "{shift}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_named_by_its_field() {
    for (spec, expected) in [
        (
            json!({"containers": [{}, {"resources": {"limits": {"cpu": "1 x"}}}]}),
            "spec.containers[1].resources.limits.cpu: ",
        ),
        (json!({"nodeSelector": {"a": "b", "gpu": true}}), "spec.nodeSelector.gpu: invalid type: boolean"),
        (json!({"priority": -1.5}), "spec.priority: invalid type: floating point"),
        (json!({"tolerations": {"key": "k"}}), "spec.tolerations: invalid type: map"),
        (
            json!({"topologySpreadConstraints": [{"topologyKey": "zone"}]}),
            "spec.topologySpreadConstraints[0]: missing",
        ),
    ] {
        let pod = json!({"spec": spec});
        for json in [format!("{pod}"), format!("{pod:#}")] {
            let error = berth_framework::Pod::from_json(&json, &Default::default()).unwrap_err();
            let error = in_field("", &json, &error).to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
