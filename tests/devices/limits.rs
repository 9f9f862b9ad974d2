//! Selectors and searches that reach their bounds.

use berth_harness::{Object, devices::*, node};
use serde_json::{Value, json};

use crate::{ASK, Scene};

const NUMA: &str = "gpu.example.com/numa";

/// GPUs with these values of the attribute `numa`.
fn build_gpus(numa_values: impl IntoIterator<Item = usize>) -> Vec<Value> {
    let numa_values = Vec::from_iter(numa_values);
    let mut devices = gpus(numa_values.len(), "a100");
    devices
        .iter_mut()
        .zip(numa_values)
        .for_each(|(gpu, numa)| gpu["attributes"]["numa"]["int"] = numa.into());
    devices
}

/// Adds `count` nodes with the devices `hard`, and after them the node `z-last` with the devices `last`.
fn build_scene(count: usize, hard: &[Value], last: &[Value]) -> Scene {
    let hard_nodes = (0..count).map(|index| (format!("hard-{index:02}"), hard));
    hard_nodes.chain([("z-last".into(), last)]).fold(Scene::new(), |scene, (name, devices)| {
        scene.with([node(&name)]).with([slice(&name, devices.to_vec())])
    })
}

fn build_claim(name: &str, expression: &str) -> Object<()> {
    claim(name, 1).set(&format!("{ASK}.selectors"), [cel(expression)])
}

#[test]
fn nodes_that_time_out_do_not_hide_a_node_that_fits() {
    // With this timeout a hundredth of the steps is too few for the last node.
    let profiles = json!([{"pluginConfig": [{"name": "DynamicResources", "args": {"filterTimeout": "1s"}}]}]);
    let distinct =
        |name| claim(name, 32).push("spec.devices.constraints", json!({"distinctAttribute": NUMA}));
    build_scene(20, &gpus(62, "a100"), &build_gpus((0..128).map(|index| index / 4)))
        .profiles(profiles)
        .asking([distinct("distinct")])
        .run()
        .on("distinct", "z-last");
}

#[test]
fn a_partition_that_is_too_small_is_not_searched() {
    let same = |name| claim(name, 16).push("spec.devices.constraints", json!({"matchAttribute": NUMA}));
    build_scene(0, &[], &build_gpus((0..31).map(|index| usize::from(index >= 15))))
        .asking([same("first"), same("second")])
        .run()
        .on("first", "z-last")
        .refused("second", "3 cannot allocate all claims");
}

#[test]
fn too_few_partitions_for_all_pairs_of_requests_need_no_search() {
    let mut pairs = claim("pairs", 1).set("spec.devices.requests", json!([]));
    for index in 0..8 {
        let names = [format!("one-{index}"), format!("two-{index}")];
        for (name, count) in names.iter().zip([1, 2]) {
            let request = json!({"name": name, "exactly": {"deviceClassName": CLASS, "count": count}});
            pairs = pairs.push("spec.devices.requests", request);
        }
        pairs = pairs.push("spec.devices.constraints", json!({"matchAttribute": NUMA, "requests": names}));
    }
    let (healthy, degraded) = (build_gpus((0..24).map(|it| it / 3)), build_gpus((1..25).map(|it| it / 3)));
    build_scene(9, &degraded, &healthy).asking([pairs.clone()]).run().on("pairs", "z-last");
    build_scene(9, &degraded, &degraded)
        .asking([pairs])
        .run()
        .refused("pairs", "12 cannot allocate all claims");
}

#[test]
fn a_selector_over_the_cost_limit_rejects_only_its_own_pod() {
    build_scene(3, &gpus(8, "a100"), &gpus(8, "h100"))
        .asking([
            build_claim("costly", &build_doubling_expression()),
            build_claim("cheap", "ATTR.model == 'h100'"),
        ])
        .run()
        .refused("costly", "a CEL selector failed (the cost limit of 2000000 is exceeded)")
        .on("cheap", "z-last");
}

#[test]
fn an_expensive_selector_is_evaluated_over_as_many_attempts_as_it_needs() {
    build_scene(2, &gpus(32, "a100"), &gpus(1, "h100"))
        .asking([build_claim("expensive", "lists.range(100000).size() > 0 && ATTR.model == 'h100'")])
        .run()
        .on("expensive", "z-last");
}
