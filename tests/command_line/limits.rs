//! The limits on `berth simulate`'s input, with too little memory to get by without them.

use std::{
    fs::File,
    io::Write,
    iter,
    process::{Command, Stdio},
};

use berth_harness::{Scratch, list, node, pod};
use serde_json::{Value, json};

const CAP_MIB: usize = 48;

/// What it prints, or its error. A run that exceeds the cap is aborted, and fails the test.
fn capped(arguments: &[&str], input: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<String, String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit -d {} && exec "$@""#, CAP_MIB << 10), "sh"]);
    shell.args([env!("CARGO_BIN_EXE_berth"), "simulate"]).args(arguments);
    let mut child =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    // Endless input ends when Berth stops reading.
    input.into_iter().try_for_each(|part| pipe.write_all(part.as_ref())).ok();
    drop(pipe);
    let output = child.wait_with_output().unwrap();
    let [printed, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok(printed),
        Some(1) => Err(error),
        _ => panic!("{}: {error}", output.status),
    }
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
}

#[test]
fn a_json_dump_may_be_larger_than_memory() {
    let bulky = pod("NAME").set("metadata.annotations.bulk", "x".repeat(32 << 10)).on_node("n1");
    let bulky = format!("{},", Value::from(bulky));
    let pods = (0..2000).map(|index| bulky.replacen("NAME", &format!("p{index}"), 1));
    let end = format!(r#"{}], "kind": "List"}}"#, Value::from(node("n1")));
    assert!(2000 * bulky.len() > CAP_MIB << 20);
    let summary = capped(&["-"], iter::once(r#"{"items": ["#.into()).chain(pods).chain([end])).unwrap();
    assert!(summary.contains("2000 of 110"), "{summary}");
}

#[test]
fn an_endless_json_object_is_refused() {
    let text = "x".repeat(1 << 16);
    let input = iter::once(r#"{"items": [{"kind": ""#).chain(iter::repeat(&*text));
    assert_refused(capped(&["-"], input), "line 1: an object is larger than the limit of 16 MiB");
}

#[test]
fn a_yaml_file_past_the_limit_is_refused_unread() {
    let files = Scratch::new().unwrap();
    let path = files.path().join("sparse.yaml");
    File::create(&path).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_refused(capped(&[path.to_str().unwrap()], [""]), "YAML has a limit of 1 GiB");
}

#[test]
fn deep_nesting_is_refused() {
    assert_refused(capped(&["-"], [format!("a: {}", "[".repeat(1 << 20))]), "line 1");
    assert_refused(capped(&["-"], [r#"{"items": ["#.repeat(1 << 16)]), "recursion limit exceeded");
}

#[test]
fn too_many_pods_or_nodes_are_refused_before_they_are_made() {
    let spec = json!({"replicas": i32::MAX, "template": {}});
    let many =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec});
    assert_refused(capped(&["-"], [many.to_string()]), "Deployment default/x: at most 500000 pods");
    assert_refused(capped(&["-", "--add-nodes", "n=50001"], [""]), "at most 50000 nodes");
}

fn make_workload(kind: &str, spec: Value) -> String {
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}).to_string()
}

/// A list of `count` objects that `make` builds from distinct names.
fn make_list(count: usize, make: impl Fn(String) -> Value) -> Value {
    (0..count).map(|index| make(format!("item-{index}"))).collect()
}

#[test]
fn too_many_claims_are_rejected_before_they_are_made() {
    let templates = make_list(8, |name| json!({"metadata": {"name": name}}));
    let volumes = make_list(8, |name| json!({"name": name, "ephemeral": {"volumeClaimTemplate": {}}}));
    let devices = make_list(8, |name| json!({"name": name, "resourceClaimTemplateName": "gpu"}));
    for (kind, mut spec) in [
        ("StatefulSet", json!({"template": {}, "volumeClaimTemplates": templates})),
        ("Deployment", json!({"template": {"spec": {"volumes": volumes}}})),
        ("Deployment", json!({"template": {"spec": {"resourceClaims": devices}}})),
    ] {
        spec["replicas"] = 400_000.into();
        assert_refused(capped(&["-"], [make_workload(kind, spec)]), "at most 500000 claims");
    }
}

#[test]
fn large_templates_are_rejected_before_they_are_replicated() {
    let text = "x".repeat(15_000);
    let volumes = make_list(200, |name| json!({"persistentVolumeClaim": {"claimName": name}}));
    let claim = json!({"metadata": {"name": "data"}, "spec": {"selector": {"matchLabels": {"a": text}}}});
    for (kind, mut spec, cause) in [
        (
            "Deployment",
            json!({"template": {"metadata": {"annotations": {"a": text.repeat(2)}}}}),
            "GiB of JSON",
        ),
        ("Deployment", json!({"template": {"spec": {"volumes": volumes}}}), "GiB of memory"),
        ("StatefulSet", json!({"template": {}, "volumeClaimTemplates": [claim]}), "GiB of memory"),
    ] {
        spec["replicas"] = 130_000.into();
        assert_refused(capped(&["-"], [make_workload(kind, spec)]), cause);
    }
}

#[test]
fn a_large_daemon_set_is_rejected_before_it_is_replicated() {
    let tolerations = vec![json!({}); 20_000];
    let daemon_set = make_workload("DaemonSet", json!({"template": {"spec": {"tolerations": tolerations}}}));
    let input = format!(r#"{{"items": [{}, {daemon_set}], "kind": "List"}}"#, Value::from(node("n")));
    assert_refused(capped(&["-", "--add-nodes", "n=2000"], [input]), "GiB of memory");
}

#[test]
fn copies_of_nodes_and_their_daemons_count_towards_the_limits() {
    let arguments = ["-", "--add-nodes", "n=2000"];
    let large = Value::from(node("n").set("metadata.annotations.a", "x".repeat(600_000)));
    assert_refused(capped(&arguments, [large.to_string()]), "GiB of memory");

    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "x", "controller": true});
    let daemon =
        |index| pod(&format!("p{index}")).on_node("n").push("metadata.ownerReferences", owner.clone());
    let objects: Vec<Value> = (0..251).map(|index| daemon(index).into()).chain([node("n").into()]).collect();
    assert_refused(capped(&arguments, [list(&objects).to_string()]), "at most 500000 pods");
}

#[test]
fn a_long_pod_name_is_rejected_before_its_claims_repeat_it() {
    let volumes = make_list(2000, |name| json!({"name": name, "ephemeral": {"volumeClaimTemplate": {}}}));
    let pod = Value::from(pod(&"x".repeat(1 << 16)).set("spec.volumes", volumes));
    assert_refused(capped(&["-"], [list(&[pod]).to_string()]), "exceeds the limit of 512 bytes");
}
