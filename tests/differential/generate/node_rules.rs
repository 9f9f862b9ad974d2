//! What a pod asks of nodes: selectors, affinity and tolerations.

use serde_json::{Value, json};

use super::node::{self, CORES, LABELS, TAINT_KEYS, TAINT_VALUES};
use super::{Dice, expression};

pub fn selector(dice: &mut Dice) -> Value {
    dice.several(1..=2, &LABELS[..3]).into_iter().map(|(key, values)| (key, dice.pick(values))).collect()
}

/// Node affinity that is fit for a profile's `addedAffinity`, which start-up checks strictly.
pub fn added_affinity(dice: &mut Dice) -> Value {
    affinity(dice, &["8", "16", "032"])
}

/// A pod's node affinity. The API server lets a bound for `Gt` or `Lt` through that is not a number.
pub fn pod_affinity(dice: &mut Dice) -> Value {
    affinity(dice, &["3", "8", "16", "16", "032", "40", "64", "many"])
}

fn affinity(dice: &mut Dice, bounds: &[&str]) -> Value {
    let required =
        dice.maybe(35, |dice| json!({"nodeSelectorTerms": dice.list(1..=3, |dice| term(dice, bounds))}));
    let preferred = dice.maybe(85, |dice| {
        dice.list(1..=3, |dice| json!({"weight": dice.number(1..=100), "preference": term(dice, bounds)}))
    });
    json!({
        "requiredDuringSchedulingIgnoredDuringExecution": required,
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    })
}

fn term(dice: &mut Dice, bounds: &[&str]) -> Value {
    let on_labels = |dice: &mut Dice| dice.list(1..=2, |dice| on_label(dice, bounds));
    match dice.number(0..=15) {
        0 => json!({}),
        1..=3 => json!({"matchFields": dice.list(1..=2, on_name)}),
        4 => json!({"matchFields": [on_name(dice)], "matchExpressions": on_labels(dice)}),
        _ => json!({"matchExpressions": on_labels(dice)}),
    }
}

fn on_label(dice: &mut Dice, bounds: &[&str]) -> Value {
    match dice.maybe_pick(20, &["Gt", "Lt"]) {
        Some(operator) => json!({"key": CORES, "operator": operator, "values": [dice.pick(bounds)]}),
        None => expression(dice, &LABELS),
    }
}

fn on_name(dice: &mut Dice) -> Value {
    json!({"key": "metadata.name", "operator": dice.pick(&["In", "In", "NotIn"]), "values": [node::any_name(dice)]})
}

pub fn toleration(dice: &mut Dice) -> Value {
    let effect = dice.maybe_pick(50, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
    let key = dice.pick(&TAINT_KEYS);
    match dice.number(0..=9) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect}),
        2..=5 => json!({"key": key, "operator": "Exists", "effect": effect}),
        _ => json!({
            "key": key,
            "operator": dice.maybe_pick(50, &["Equal"]),
            "value": dice.pick(&TAINT_VALUES),
            "effect": effect,
        }),
    }
}
