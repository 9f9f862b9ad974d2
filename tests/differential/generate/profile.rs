//! Scheduler profiles, without their names.

use serde_json::{Value, json};

use super::{Dice, FPGA, GPU, HUGEPAGES, STORAGE, node_rules, pod_rules, without_nulls};

const FILTERS: [&str; 7] = [
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
];

pub const SCORERS: [&str; 7] = [
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
    "PodTopologySpread",
    "InterPodAffinity",
];

const RESOURCES: [&str; 6] = ["cpu", "memory", STORAGE, HUGEPAGES, GPU, FPGA];

pub fn profile(dice: &mut Dice) -> Value {
    let mut configure = |percent, name: &str, args: fn(&mut Dice) -> Value| {
        dice.maybe(percent, |dice| json!({"name": name, "args": args(dice)}))
    };
    let config = [
        configure(80, "NodeResourcesFit", fit),
        configure(50, "NodeResourcesBalancedAllocation", balance),
        configure(25, "NodeAffinity", |dice| json!({"addedAffinity": node_rules::added_affinity(dice)})),
        configure(35, "PodTopologySpread", spread),
        configure(50, "InterPodAffinity", inter_pod_affinity),
    ];
    without_nulls(json!({"plugins": plugins(dice), "pluginConfig": config}))
}

fn plugins(dice: &mut Dice) -> Value {
    let named = |names: Vec<&str>| names.into_iter().map(|name| json!({"name": name})).collect::<Value>();
    let weighted = |dice: &mut Dice, count| {
        let names = dice.several(count, &SCORERS);
        names
            .into_iter()
            .map(|name| json!({"name": name, "weight": dice.maybe(90, |d| d.number(1..=9))}))
            .collect()
    };
    let (few, many): (Value, Value) = (weighted(dice, 2..=3), weighted(dice, 1..=5));
    match dice.number(0..=7) {
        0 => json!({}),
        1 => json!({"multiPoint": {"enabled": many}}),
        2 => json!({"multiPoint": {"enabled": few}, "score": {"enabled": many}}),
        3 => json!({"multiPoint": {"disabled": named(dice.several(1..=2, &[FILTERS, SCORERS].concat()))}}),
        4 => json!({
            "filter": {"disabled": named(dice.several(1..=2, &FILTERS))},
            "score": {"disabled": named(dice.several(1..=3, &SCORERS))},
        }),
        // The order of filters decides which reason a node is refused for.
        5 => json!({"filter": {"enabled": named(dice.several(1..=3, &FILTERS))}, "score": {"enabled": many}}),
        // With few scorers, a small error in one is not drowned by the rest.
        _ => json!({"score": {"disabled": [{"name": "*"}], "enabled": few}}),
    }
}

fn fit(dice: &mut Dice) -> Value {
    let strategy = dice.pick(&["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]);
    let shape = (strategy == "RequestedToCapacityRatio").then(|| {
        let mut points = dice.several(2..=4, &[0, 7, 20, 45, 70, 100]);
        points.sort();
        let points: Value =
            points.into_iter().map(|at| json!({"utilization": at, "score": dice.number(0..=10)})).collect();
        json!({"shape": points})
    });
    json!({
        "scoringStrategy": {
            "type": strategy,
            "resources": dice.maybe(70, |dice| resources(dice, &[1, 1, 2, 3, 10, 100])),
            "requestedToCapacityRatio": shape,
        },
        // Only extended resources can be ignored: naming others must change nothing.
        "ignoredResources": dice.maybe(25, |dice| dice.several(1..=2, &[GPU, FPGA, HUGEPAGES, "cpu"])),
        "ignoredResourceGroups": dice.maybe(20, |dice| dice.several(1..=1, &["example.com", "vendor.test"])),
    })
}

fn balance(dice: &mut Dice) -> Value {
    json!({"resources": resources(dice, &[1])})
}

fn resources(dice: &mut Dice, weights: &[u32]) -> Value {
    let names = [dice.several(1..=2, &RESOURCES[..2]), dice.several(0..=3, &RESOURCES[2..])].concat();
    names.into_iter().map(|name| json!({"name": name, "weight": dice.maybe_pick(90, weights)})).collect()
}

fn spread(dice: &mut Dice) -> Value {
    json!({"defaultingType": "List", "defaultConstraints": dice.maybe(85, pod_rules::default_spread)})
}

fn inter_pod_affinity(dice: &mut Dice) -> Value {
    json!({
        "hardPodAffinityWeight": dice.maybe_pick(75, &[0, 1, 30, 100]),
        "ignorePreferredTermsOfExistingPods": dice.chance(45),
    })
}
