//! Small, full clusters, in which most pods can run only at the cost of others.

use berth_harness::{node, pod};
use serde_json::{Value, json};

use super::pod::{APPS, LABELS};
use super::{Dice, GPU, NAMESPACES, RACK, expression, labels, owner, pod_rules, without_nulls};

/// A PriorityClass that never preempts.
pub const POLITE: &str = "polite";

pub fn small_node(dice: &mut Dice, name: &str) -> Value {
    let node = node(name)
        .zone(dice.pick(&["a", "b", "c"]))
        .label(RACK, dice.pick(&["1", "2", "3", "4"]))
        .label("disk", dice.pick(&["ssd", "hdd"]))
        .allocatable("cpu", dice.pick(&["4", "4", "5"]))
        .allocatable("memory", dice.pick(&["6Gi", "8Gi"]))
        .allocatable("pods", dice.pick(&["5", "6", "110"]))
        .allocatable(GPU, dice.pick(&["0", "1", "2"]));
    if dice.chance(10) { node.taint("spot", "", "NoSchedule").into() } else { node.into() }
}

/// With the status that the disruption controller might have given it.
pub fn budget(dice: &mut Dice, name: &str, pods: &[&str]) -> Value {
    let selector = match dice.number(0..=7) {
        0..=1 => json!({}),
        2..=3 => json!({"matchExpressions": [expression(dice, &LABELS)]}),
        _ => json!({"matchLabels": {"app": dice.pick(&APPS)}}),
    };
    let disrupted: Value =
        dice.several(0..=8, pods).into_iter().map(|pod| (pod, "2020-01-01T00:00:00Z")).collect();
    without_nulls(json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace(dice)},
        "spec": {"selector": selector},
        "status": {"disruptionsAllowed": dice.pick(&[0, 0, 1, 2]), "disruptedPods": disrupted},
    }))
}

/// At most one pod of a node may hold the host port.
pub fn tenant(dice: &mut Dice, name: &str, node: &str, may_hold_port: bool) -> Value {
    let mut pod =
        any_pod(dice, name, &["0", "500m", "1", "1", "1500m"], if may_hold_port { 60 } else { 0 }, 6);
    pod["spec"]["nodeName"] = node.into();
    pod["metadata"]["ownerReferences"] =
        json!(dice.maybe(15, |_| [owner::controlled_by("DaemonSet", "daemon")]));
    pod["spec"]["priorityClassName"] =
        dice.pick(&["low", "low", "", "", "", "high", "high", "urgent"]).into();
    without_nulls(pod)
}

pub fn preemptor(dice: &mut Dice, name: &str) -> Value {
    let mut pod = any_pod(dice, name, &["1", "2", "2500m", "3", "4", "4500m"], 15, 25);
    let class =
        dice.pick(&["urgent", "urgent", "urgent", "urgent", "high", "high", "high", "", "low", POLITE]);
    pod["spec"]["priorityClassName"] = class.into();
    without_nulls(pod)
}

fn any_pod(dice: &mut Dice, name: &str, cpus: &[&str], port_percent: u32, rule_percent: u32) -> Value {
    let app = dice.pick(&APPS);
    let affinity = json!({
        "podAffinity": dice.maybe(rule_percent / 2, |dice| pod_rules::affinity(dice, app, 100)),
        "podAntiAffinity": dice.maybe(rule_percent, |dice| pod_rules::affinity(dice, app, 100)),
    });
    let has_host_network = dice.chance(30);
    let host_port = (!has_host_network).then_some(80);
    let port = dice.maybe(port_percent, |_| json!([{"containerPort": 80, "hostPort": host_port}]));
    pod(name)
        .namespace(namespace(dice))
        .set("metadata.labels", labels(dice, 65, &LABELS))
        .request("cpu", dice.pick(cpus))
        .request("memory", dice.pick(&["0", "1Gi", "1Gi", "2Gi", "3Gi"]))
        .limit(GPU, dice.pick(&["0", "0", "0", "0", "0", "1"]))
        .set("spec.hostNetwork", has_host_network)
        .set("spec.containers.0.ports", port)
        .set("spec.affinity", affinity)
        .set("spec.topologySpreadConstraints", dice.maybe(rule_percent, |dice| pod_rules::spread(dice, app)))
        .into()
}

fn namespace(dice: &mut Dice) -> &'static str {
    NAMESPACES[usize::from(dice.chance(15))]
}
