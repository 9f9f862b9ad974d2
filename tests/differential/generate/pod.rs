//! Pod templates and their replicas.

use serde_json::{Value, json};

use super::{Dice, Label, NAMESPACES, node_rules, owner, pod_rules, resources, without_nulls};

pub(super) const APPS: [&str; 5] = ["web", "db", "cache", "queue", "train"];

pub(super) const LABELS: [Label; 3] =
    [("app", &APPS), ("role", &["front", "back", ""]), ("pod-template-hash", &["v1", "v2"])];

/// Labels that differ between replicas, which Berth keeps apart from what they share.
pub(super) const REPLICA_LABELS: [Label; 3] = [
    ("statefulset.kubernetes.io/pod-name", &["set-0", "set-1", "set-2", "set-3"]),
    ("apps.kubernetes.io/pod-index", &["0", "1", "2", "3"]),
    ("batch.kubernetes.io/job-completion-index", &["0", "1", "2", "3"]),
];

/// Some lack the tag that nodes list them with, and no node has the last.
const IMAGES: [&str; 8] = [
    "example.com/tiny:1",
    "example.com/web",
    "example.com/web:latest",
    "example.com/db:16",
    "example.com/db@sha256:0123456789abcdef",
    "example.com:5000/tools",
    "example.com/model:2",
    "example.com/model",
];

const PRIORITIES: [(&str, i32); 3] = [("low", -10), ("high", 100), ("urgent", 1000)];
const RUNTIME_CLASS: &str = "sandbox";

/// The objects that templates refer to.
pub fn classes() -> Vec<Value> {
    let priority = |(name, value)| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value});
    let runtime = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": RUNTIME_CLASS},
        "handler": RUNTIME_CLASS,
        "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
    });
    PRIORITIES.into_iter().map(priority).chain([runtime]).collect()
}

/// What the replicas of one workload share.
#[derive(Clone)]
pub struct Template {
    pod: Value,
    replica_labels: &'static [Label],
}

impl Template {
    pub fn new(dice: &mut Dice) -> Self {
        let app = dice.pick(&APPS);
        let mut labels = super::labels(dice, 65, &LABELS);
        labels["app"] = json!(dice.maybe(95, |_| app));
        let metadata = json!({
            "namespace": dice.pick(&[NAMESPACES[0], NAMESPACES[0], NAMESPACES[0], NAMESPACES[1], NAMESPACES[2]]),
            "labels": labels,
            "ownerReferences": dice.maybe(60, |dice| [owner::reference(dice, app)]),
        });
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec(dice, app)});
        let replica_labels = dice.pick(&[&[][..], &[], &[], &REPLICA_LABELS[..2], &REPLICA_LABELS[2..]]);
        Self { pod: without_nulls(pod), replica_labels }
    }

    pub fn replica(&self, dice: &mut Dice, name: &str) -> Value {
        let mut pod = self.pod.clone();
        pod["metadata"]["name"] = name.into();
        let ordinal = dice.index(4);
        for (key, values) in self.replica_labels {
            pod["metadata"]["labels"][key] = values[ordinal].into();
        }
        pod
    }
}

/// A merge patch for a running pod's labels.
pub fn relabel(dice: &mut Dice) -> Value {
    let (key, values) = dice.pick(&[&LABELS[..], &REPLICA_LABELS].concat());
    json!({key: dice.maybe_pick(75, values)})
}

pub fn priority_class(dice: &mut Dice) -> &'static str {
    dice.pick(&PRIORITIES).0
}

/// The numbers of the host ports that a pod names, or takes through `hostNetwork`.
pub fn host_ports(pod: &Value) -> Vec<u64> {
    let lists = ["containers", "initContainers"].map(|list| pod["spec"][list].as_array());
    let ports = lists.into_iter().flatten().flatten().filter_map(|container| container["ports"].as_array());
    let field = if pod["spec"]["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    ports.flatten().filter_map(|port| port[field].as_u64()).collect()
}

fn spec(dice: &mut Dice, app: &str) -> Value {
    let pod_level = dice.maybe(12, resources::pod_level);
    let small = pod_level.is_some();
    let has_host_network = dice.chance(10);
    let (port_percent, host_port_percent) = if has_host_network { (80, 30) } else { (20, 90) };
    let mut free_ports =
        dice.maybe(port_percent, |dice| dice.several(1..=2, &[80, 443, 9000])).unwrap_or_default();
    let (inits, mains) = (dice.pick(&[0, 0, 0, 1, 2, 3]), dice.pick(&[1, 1, 2]));
    let mut container = |dice: &mut Dice, name: String, sidecar: bool| {
        json!({
            "name": name,
            "image": dice.pick(&IMAGES),
            "restartPolicy": sidecar.then_some("Always"),
            "resources": dice.maybe(88, |dice| resources::container(dice, small)),
            "ports": free_ports.pop().map(|number| [port(dice, number, host_port_percent)]),
        })
    };
    let init = |index| {
        let sidecar = dice.chance(50);
        container(dice, format!("init-{index}"), sidecar)
    };
    let inits: Value = (0..inits).map(init).collect();
    let mains: Value = (0..mains).map(|index| container(dice, format!("main-{index}"), false)).collect();
    json!({
        "initContainers": inits,
        "containers": mains,
        "hostNetwork": has_host_network.then_some(true),
        "resources": pod_level,
        "runtimeClassName": dice.maybe_pick(12, &[RUNTIME_CLASS]),
        "priorityClassName": dice.maybe(40, priority_class),
        "tolerations": dice.maybe(55, |dice| dice.list(1..=3, node_rules::toleration)),
        "nodeSelector": dice.maybe(9, node_rules::selector),
        "topologySpreadConstraints": dice.maybe(35, |dice| pod_rules::spread(dice, app)),
        "affinity": {
            "nodeAffinity": dice.maybe(45, node_rules::pod_affinity),
            "podAffinity": dice.maybe(28, |dice| pod_rules::affinity(dice, app, 40)),
            "podAntiAffinity": dice.maybe(32, |dice| pod_rules::affinity(dice, app, 50)),
        },
    })
}

fn port(dice: &mut Dice, number: u16, host_port_percent: u32) -> Value {
    json!({
        "containerPort": number,
        "hostPort": dice.maybe(host_port_percent, |_| number),
        "hostIP": dice.maybe_pick(50, &["0.0.0.0", "127.0.0.1", "127.0.0.2", "::"]),
        "protocol": dice.maybe_pick(40, &["TCP", "UDP", "SCTP"]),
    })
}
