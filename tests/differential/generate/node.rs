//! Nodes.

use serde_json::{Value, json};

use super::{Dice, FPGA, GPU, HOSTNAME, HUGEPAGES, Label, RACK, STORAGE, ZONE};

pub(super) const CORES: &str = "example.com/cores";

pub(super) const LABELS: [Label; 4] = [
    (ZONE, &["east", "west", "north"]),
    (RACK, &["r1", "r2", "r3", "r4", ""]),
    ("disk", &["ssd", "hdd"]),
    (CORES, &["4", "16", "032", "64", "many"]),
];

pub(super) const TAINT_KEYS: [&str; 3] = ["dedicated", "spot", "example.com/draining"];
pub(super) const TAINT_VALUES: [&str; 3] = ["", "ml", "shop"];

const MIB: u64 = 1 << 20;

/// An image has the same size on every node: kube-scheduler keeps whichever size it meets first.
const IMAGES: [(&[&str], u64); 5] = [
    (&["example.com/tiny:1"], 9 * MIB),
    (&["example.com/web:latest"], 410 * MIB),
    (&["example.com/db:16", "example.com/db@sha256:0123456789abcdef"], 870 * MIB + 17),
    (&["example.com:5000/tools:latest"], 1300 * MIB),
    (&["example.com/model:2"], 6000 * MIB),
];

/// How many names nodes can have. A cluster uses only some, so rules also name nodes that do not exist.
pub const NAMES: u32 = 24;

pub fn name(index: u32) -> String {
    format!("n{index:02}")
}

pub fn any_name(dice: &mut Dice) -> String {
    name(dice.number(0..=NAMES - 1))
}

pub fn node(dice: &mut Dice, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels(dice, name)},
        "spec": spec(dice),
        "status": {"allocatable": allocatable(dice), "images": images(dice)},
    })
}

pub fn labels(dice: &mut Dice, name: &str) -> Value {
    let mut labels = super::labels(dice, 88, &LABELS);
    labels[HOSTNAME] = match dice.number(0..=24) {
        0 => Value::Null,
        // Nothing makes the label unique, or equal to the node's name.
        1 => any_name(dice).into(),
        _ => name.into(),
    };
    labels
}

pub fn spec(dice: &mut Dice) -> Value {
    let taints = dice.maybe(35, |dice| {
        let keys = dice.several(1..=2, &TAINT_KEYS);
        let taint = |key| {
            let effect = dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]);
            json!({"key": key, "value": dice.pick(&TAINT_VALUES), "effect": effect})
        };
        keys.into_iter().map(taint).collect::<Value>()
    });
    json!({"taints": taints, "unschedulable": dice.chance(7)})
}

pub fn allocatable(dice: &mut Dice) -> Value {
    json!({
        "cpu": dice.pick(&["3920m", "6.5", "7910m", "12", "16", "20", "31850m", "64"]),
        "memory": dice.pick(&["7.5Gi", "12Gi", "8e9", "15842312Ki", "24G", "32Gi", "68719476737", "0.25Ti"]),
        "pods": dice.pick(&["2", "4", "6", "30", "110", "110", "110", "110"]),
        STORAGE: dice.maybe_pick(85, &["0", "10Gi", "47233297124", "100G"]),
        HUGEPAGES: dice.maybe_pick(60, &["0", "128Mi", "1Gi"]),
        GPU: dice.maybe_pick(60, &["0", "1", "4", "8"]),
        FPGA: dice.maybe_pick(40, &["2", "1k"]),
    })
}

pub fn images(dice: &mut Dice) -> Value {
    let images = dice.several(0..=3, &IMAGES);
    images.into_iter().map(|(names, size)| json!({"names": names, "sizeBytes": size})).collect()
}
