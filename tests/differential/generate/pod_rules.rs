//! What a pod asks of other pods: spread, affinity and anti-affinity.

use serde_json::{Value, json};

use super::pod::{LABELS, REPLICA_LABELS};
use super::{Dice, HOSTNAME, Label, NAMESPACE_LABELS, NAMESPACES, RACK, ZONE, expression};

const TOPOLOGY_KEYS: [&str; 6] = [HOSTNAME, HOSTNAME, ZONE, ZONE, RACK, "disk"];

/// Spread constraints for a pod of `app`.
pub fn spread(dice: &mut Dice, app: &str) -> Value {
    let mut constraints = default_spread(dice);
    for constraint in &mut constraints {
        let selector = pod_selector(dice, app);
        constraint["matchLabelKeys"] = json!(dice.maybe(25, |dice| label_keys(dice, &selector)));
        constraint["labelSelector"] = selector;
    }
    constraints.into()
}

/// Spread constraints without selectors, as a profile lists them.
pub fn default_spread(dice: &mut Dice) -> Vec<Value> {
    let mut kinds = dice.list(1..=3, |dice| (dice.pick(&TOPOLOGY_KEYS), dice.chance(45)));
    kinds.sort();
    kinds.dedup();
    let constraint = |(key, hard): (&str, bool)| {
        json!({
            "topologyKey": key,
            "maxSkew": dice.pick(&[1, 1, 1, 2, 3, 5]),
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": dice.maybe_pick(if hard { 30 } else { 0 }, &[1, 2, 3, 4, 5, 12, 30]),
            "nodeAffinityPolicy": dice.maybe_pick(40, &["Honor", "Ignore"]),
            "nodeTaintsPolicy": dice.maybe_pick(40, &["Honor", "Ignore"]),
        })
    };
    kinds.into_iter().map(constraint).collect()
}

/// Affinity or anti-affinity for a pod of `app`, with hard terms in `required` percent of cases.
pub fn affinity(dice: &mut Dice, app: &str, required: u32) -> Value {
    let weighted =
        |dice: &mut Dice| json!({"weight": dice.number(1..=100), "podAffinityTerm": term(dice, app)});
    json!({
        "requiredDuringSchedulingIgnoredDuringExecution":
            dice.maybe(required, |dice| dice.list(1..=2, |dice| term(dice, app))),
        "preferredDuringSchedulingIgnoredDuringExecution": dice.maybe(70, |dice| dice.list(1..=3, weighted)),
    })
}

fn term(dice: &mut Dice, app: &str) -> Value {
    let selector = pod_selector(dice, app);
    let mut keys = label_keys(dice, &selector).into_iter();
    json!({
        "topologyKey": dice.pick(&TOPOLOGY_KEYS),
        "labelSelector": selector,
        "matchLabelKeys": dice.maybe(20, |_| [keys.next()]),
        "mismatchLabelKeys": dice.maybe(20, |_| [keys.next()]),
        "namespaces": dice.maybe(25, |dice| dice.several(1..=2, &NAMESPACES)),
        "namespaceSelector": dice.maybe(35, namespace_selector),
    })
}

fn namespace_selector(dice: &mut Dice) -> Value {
    const NAME: &str = "kubernetes.io/metadata.name";
    match dice.number(0..=5) {
        0 => json!({}),
        1 => selector(dice, &[(NAME, &NAMESPACES)]),
        _ => selector(dice, &NAMESPACE_LABELS),
    }
}

fn pod_selector(dice: &mut Dice, app: &str) -> Value {
    match dice.number(0..=19) {
        0 => Value::Null,
        1 => json!({}),
        2..=3 => selector(dice, &REPLICA_LABELS),
        4..=11 => json!({"matchLabels": {"app": app}}),
        _ => selector(dice, &LABELS),
    }
}

fn selector(dice: &mut Dice, vocabulary: &[Label]) -> Value {
    let (key, values) = dice.pick(vocabulary);
    let exact = json!({key: dice.pick(values)});
    match dice.number(0..=4) {
        0..=1 => json!({"matchLabels": exact}),
        2..=3 => json!({"matchExpressions": dice.list(1..=2, |dice| expression(dice, vocabulary))}),
        _ => json!({"matchLabels": exact, "matchExpressions": [expression(dice, vocabulary)]}),
    }
}

/// Keys that may be merged into `selector`: the API server wants one to exist, and not to use them already.
fn label_keys(dice: &mut Dice, selector: &Value) -> Vec<&'static str> {
    let text = selector.to_string();
    let keys = LABELS.iter().chain(&REPLICA_LABELS).map(|(key, _)| *key);
    let free: Vec<_> =
        keys.filter(|key| !selector.is_null() && !text.contains(&format!("\"{key}\""))).collect();
    dice.several(1..=2, &free)
}
