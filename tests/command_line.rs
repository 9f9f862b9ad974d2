//! The `berth` binary without a cluster: `simulate`, and what it says at start-up.

#[path = "command_line/check.rs"]
mod check;
#[path = "command_line/explain.rs"]
mod explain;
#[path = "command_line/limits.rs"]
mod limits;
#[path = "command_line/planning.rs"]
mod planning;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use berth_harness::{list, node, pod, pod_group, priority_class};
use serde_json::{Value, json};

fn berth(arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

/// The output of a run that must succeed.
#[track_caller]
fn answer(arguments: &[&str], input: &str) -> String {
    let output = berth(arguments, input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn simulate(items: Vec<Value>) -> Value {
    serde_json::from_str(&answer(&["simulate", "-o", "json", "-"], &list(&items).to_string())).unwrap()
}

/// Where the one pod goes, if anywhere.
fn node_for(pod: impl Into<Value>, nodes: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    simulate(nodes.into_iter().map(Into::into).chain([pod.into()]).collect())["placements"][0]["node"].clone()
}

#[test]
fn simulate_reports_every_pending_pod_whatever_scheduler_it_names() {
    let report = simulate(vec![
        pod("placed").scheduler("elsewhere").request("cpu", "1").into(),
        pod("running").request("cpu", "2").on_node("n1").into(),
        pod("finished").request("cpu", "4").on_node("n1").set("status.phase", "Succeeded").into(),
        pod("gated").push("spec.schedulingGates", json!({"name": "later"})).into(),
        pod("lonely").group("pair").into(),
        pod_group("pair", 2).into(),
        node("n1").into(),
    ]);
    let lonely = "group default/pair has 1 of the 2 members that it needs; waiting for 1 more";
    let unschedulable = json!([
        {"pod": "default/gated", "message": "waiting for scheduling gates: [\"later\"]"},
        {"pod": "default/lonely", "message": lonely},
    ]);
    assert_eq!(report["placements"], json!([{"pod": "default/placed", "node": "n1"}]));
    assert_eq!(report["unschedulable"], unschedulable);
    assert_eq!(report["evictions"], json!([]));
}

#[test]
fn the_table_keeps_escape_sequences_from_the_terminal() {
    let input = format!("{}\n{}", Value::from(node("n1")), Value::from(pod("web\u{1b}[2J")));
    for format in ["summary", "table"] {
        let text = String::from_utf8(berth(&["simulate", "-o", format, "-"], &input).stdout).unwrap();
        assert!(text.contains(r"default/web\u{1b}[2J   "), "{text}");
    }
}

#[test]
fn a_broken_object_stops_the_run_with_its_name_and_the_cause() {
    let output = berth(&["simulate", "-"], &Value::from(pod("web").request("memory", "1GB")).to_string());
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(error.contains("Pod default/web") && error.contains("\"1GB\" is not a quantity"), "{error}");
}

#[test]
fn a_pod_whose_node_is_not_in_the_input_gets_a_warning() {
    let ended = pod("ended").on_node("n3").set("status.phase", "Succeeded");
    let items: [Value; 4] = [
        node("n1").into(),
        pod("housed").on_node("n1").into(),
        pod("stray").on_node("n2").into(),
        ended.into(),
    ];
    let input = json!({"kind": "List", "items": items}).to_string();
    let warnings = |arguments: &[&str]| String::from_utf8(berth(arguments, &input).stderr).unwrap();
    assert_eq!(
        warnings(&["simulate", "-"]),
        "warning: a pod whose node is not in the input takes up no room: default/stray (on n2)\n"
    );
    assert_eq!(warnings(&["simulate", "--replan", "-"]), "");
}

/// In a JSON list, pods and nodes are read by a short cut. As separate documents they are not.
#[test]
fn a_list_gives_what_its_items_give_one_by_one() {
    let lookalike = json!({"apiVersion": "v1", "kind": "Node", "name": "n1"});
    let unnamed = pod("").set("metadata.generateName", "job-");
    let items: [Value; 9] = [
        node("n1").into(),
        node("n2").allocatable("cpu", "1").into(),
        node("n2").into(),
        pod("web").set("metadata.uid", "stored").request("cpu", "4").on_node("n1").into(),
        pod("web").request("cpu", "3").into(),
        pod("owned").set("metadata.ownerReferences", json!([lookalike, lookalike])).into(),
        priority_class("high", 9).into(),
        unnamed.into(),
        pod("urgent").request("cpu", "3").set("spec.priorityClassName", "high").into(),
    ];
    let report = |input: String| answer(&["simulate", "-o", "json", "--add-nodes", "n1=1", "-"], &input);
    let expected = report(items.iter().map(Value::to_string).collect());
    assert!(expected.contains("default/job-1") && expected.contains(r#""replaced":1"#), "{expected}");
    let list = json!({"kind": "List", "items": items});
    assert_eq!(report(format!("{list}")), expected);
    assert_eq!(report(format!("{list:#}")), expected);

    for (faulty, cause) in [(pod("a"), "it comes twice"), (pod("b").request("cpu", "x"), "not a quantity")] {
        let list = json!({"kind": "List", "items": ([pod("a"), faulty, pod("c")].map(Value::from))});
        let error = String::from_utf8(berth(&["simulate", "-"], &list.to_string()).stderr).unwrap();
        assert!(error.contains("items[1]: Pod default/") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_mistake_in_plugin_args_is_reported_before_any_cluster_is_needed() {
    let config = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: \
                  [{pluginConfig: [{name: NodeAffinity, args: {addedAffinity: {required: {}}}}]}]}";
    let output = berth(&["--config", "/dev/stdin", "--kubeconfig", "no-such-file"], config);
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(error.contains("args.addedAffinity.required: unknown field `required`"), "{error}");
}

#[test]
fn a_pod_goes_only_to_a_node_that_declares_the_features_it_relies_on() {
    for (feature, needy) in [
        (
            "UserNamespacesHostNetworkSupport",
            pod("p").set("spec.hostNetwork", true).set("spec.hostUsers", false),
        ),
        (
            "RestartAllContainersOnContainerExits",
            pod("p").push("spec.containers.0.restartPolicyRules", json!({"action": "RestartAllContainers"})),
        ),
        (
            "VolumeBindMountOptions",
            pod("p").push("spec.containers.0.volumeMounts", json!({"bindMountOptions": ["noexec"]})),
        ),
    ] {
        assert_eq!(node_for(needy.clone(), [node("old")]), Value::Null, "{feature}");
        assert_eq!(
            node_for(needy, [node("old"), node("new").push("status.declaredFeatures", feature)]),
            "new"
        );
    }
}

#[test]
fn a_toleration_may_compare_numbers() {
    let nodes = || {
        [("low", "900"), ("high", "990"), ("odd", "many")]
            .map(|(name, sla)| node(name).taint("sla", sla, "NoSchedule"))
    };
    let tolerating = |operator| {
        pod("p").push("spec.tolerations", json!({"key": "sla", "operator": operator, "value": "950"}))
    };
    assert_eq!(node_for(tolerating("Gt"), nodes()), "high");
    assert_eq!(node_for(tolerating("Lt"), nodes()), "low");
}

#[test]
fn what_berth_cannot_honour_is_refused_by_name() {
    let term = json!({"matchExpressions": [{"key": "k", "operator": "Resembles"}]});
    let terms = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    for (field, odd) in [
        ("spec.schedulingGroup", pod("p").set("spec.schedulingGroup.somethingNew", "g")),
        ("spec.affinity", pod("p").push(terms, term)),
    ] {
        let report = simulate(vec![node("n1").into(), odd.into()]);
        assert!(report["unschedulable"][0]["message"].to_string().contains(field), "{report}");
    }
}

#[test]
fn simulate_preempts_by_the_priority_classes_in_its_input() {
    let classed = |name, class: &str| pod(name).request("cpu", "4").set("spec.priorityClassName", class);
    let report = simulate(vec![
        node("n1").into(),
        node("n2").into(),
        pod("by-default").request("cpu", "4").on_node("n1").into(),
        classed("explicit", "high").set("spec.priority", 0).on_node("n2").into(),
        classed("polite", "polite").into(),
        classed("urgent", "high").into(),
        priority_class("polite", 99).set("preemptionPolicy", "Never").into(),
        priority_class("high", 9).into(),
        priority_class("usual", 5).set("globalDefault", true).into(),
    ]);
    let eviction = json!({"pod": "default/explicit", "node": "n2", "preemptor": "default/urgent"});
    assert_eq!(report["evictions"][0], eviction);
    // The pod that never preempts still outranks the one that does, so it takes the first room made.
    assert_eq!(report["placements"][0], json!({"pod": "default/polite", "node": "n2"}));
    assert_eq!(report["placements"][1], json!({"pod": "default/urgent", "node": "n1"}));

    let output = berth(&["simulate", "-"], &Value::from(classed("lost", "absent")).to_string());
    assert!(!output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(r#"PriorityClass "absent" is not in the input"#)
    );
}
