//! Requests, in the spec and in the status of a resized pod.

use serde_json::{Value, json};

use super::{Dice, FPGA, GPU, HUGEPAGES, STORAGE, without_nulls};

const CPU: [&str; 12] =
    ["100m", "0", "1m", "0.0001", "250m", "333333u", "0.5", "750m", "1", "1500m", "2", "5"];
const MEMORY: [&str; 12] =
    ["64Mi", "0", "1", "1500m", "129e6", "200000Ki", "0.3Gi", "700M", "1Gi", "1.5Gi", "3G", "9Gi"];

/// The first few quantities above are small enough for any pod-level request to cover five of them.
const SMALL: usize = 5;

/// A container's resources. Those of a `small` one fit within any that [`pod_level`] gives.
pub fn container(dice: &mut Dice, small: bool) -> Value {
    let choices = if small { SMALL } else { CPU.len() };
    let cpu = dice.maybe_pick(80, &CPU[..choices]);
    let memory = dice.maybe_pick(80, &MEMORY[..choices]);
    let requests = json!({
        "cpu": cpu,
        "memory": memory,
        STORAGE: dice.maybe_pick(10, &["0", "1Gi", "1Gi", "6G", "40Gi", "1Ti"]),
    });
    let hugepages = if cpu.or(memory).is_some() { 5 } else { 0 };
    // These cannot be overcommitted, so they need limits; the API server copies a lone limit to the request.
    let mut limits = json!({
        HUGEPAGES: dice.maybe_pick(hugepages, &["0", "2Mi", "50Mi"]),
        GPU: dice.maybe_pick(6, &["0", "1", "1", "2", "8"]),
        FPGA: dice.maybe_pick(3, &["1", "300"]),
    });
    if dice.chance(15) {
        limits["cpu"] = json!(cpu);
        limits["memory"] = json!(memory);
    }
    json!({"requests": requests, "limits": limits})
}

pub fn pod_level(dice: &mut Dice) -> Value {
    let (cpu, memory) = (dice.pick(&["1250m", "2", "3.5"]), dice.pick(&["1Gi", "2500M", "6Gi"]));
    match dice.number(0..=4) {
        0 => json!({"requests": {"cpu": cpu}}),
        1 => json!({"requests": {"memory": memory}}),
        2 => json!({"limits": {"cpu": cpu, "memory": memory}}),
        3 => json!({"requests": {"cpu": cpu, HUGEPAGES: "256Mi"}, "limits": {HUGEPAGES: "256Mi"}}),
        _ => json!({"requests": {"cpu": cpu, "memory": memory}}),
    }
}

/// What a kubelet reports while it resizes a pod with this spec.
pub fn resize_status(dice: &mut Dice, spec: &Value) -> Value {
    let pending = dice.maybe_pick(60, &["Infeasible", "Infeasible", "Deferred"]);
    json!({
        "phase": "Running",
        "conditions": pending.map(|reason| [json!({"type": "PodResizePending", "status": "True", "reason": reason})]),
        "containerStatuses": statuses(dice, &spec["containers"]),
        "initContainerStatuses": statuses(dice, &spec["initContainers"]),
    })
}

fn statuses(dice: &mut Dice, containers: &Value) -> Value {
    let amounts =
        |dice: &mut Dice| json!({"cpu": dice.maybe_pick(85, &CPU), "memory": dice.maybe_pick(85, &MEMORY)});
    let status = |container: &Value| {
        without_nulls(json!({
            "name": container["name"],
            "image": container["image"],
            "allocatedResources": dice.maybe(75, amounts),
            "resources": dice.maybe(85, |dice| json!({"requests": dice.maybe(90, amounts)})),
        }))
    };
    containers.as_array().into_iter().flatten().map(status).collect()
}
