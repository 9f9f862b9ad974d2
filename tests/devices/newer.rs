//! Features that are off by default in Kubernetes 1.34, or that it lacks.

use berth_harness::{devices::*, node, pod};
use serde_json::{Value, json};

use crate::{ASK, Scene, each_with, pods};

#[test]
fn taints_block_unless_tolerated_or_without_effect() {
    let tainted =
        |effect: &str| each_with(gpus(1, "a100"), "taints", json!([{"key": "hot", "effect": effect}]));
    let tolerant = claim("tolerant", 1).set(
        &format!("{ASK}.tolerations"),
        [json!({"key": "hot", "operator": "Exists", "tolerationSeconds": 5})],
    );
    Scene::new()
        .with([slice("n1", tainted("NoExecute")), slice("n2", tainted("None"))])
        .asking([claim("first", 1), claim("second", 1), tolerant])
        .run()
        .on("first", "n2")
        .refused("second", "2 cannot allocate all claims")
        .on("tolerant", "n1");
}

#[test]
fn taint_rules_of_every_version_apply_to_what_they_select() {
    for (version, scope) in [
        ("v1", json!({"pool": "n1"})),
        ("v1beta2", json!({"driver": DRIVER, "pool": "n1", "device": "gpu-0"})),
        ("v1alpha3", json!({"deviceClassName": CLASS, "selectors": [cel("ATTR.model == 'a100'")]})),
    ] {
        let rule = |name: &str, scope: Value| {
            let spec = json!({"deviceSelector": scope, "taint": {"key": "hot", "effect": "NoSchedule"}});
            json!({"apiVersion": format!("resource.k8s.io/{version}"), "kind": "DeviceTaintRule", "metadata": {"name": name}, "spec": spec})
        };
        Scene::new()
            .with([slice("n1", gpus(1, "a100")), slice("n2", gpus(1, "h100"))])
            .with([rule("some", scope), rule("none", Value::Null)])
            .asking([claim("first", 1), claim("second", 1)])
            .run()
            .on("first", "n2")
            .refused("second", "2 cannot allocate all claims");
    }
}

#[test]
fn partitions_draw_on_counters_from_another_slice() {
    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let partition = |(name, amount): (&str, &str)| {
        let consumes = json!({"counterSet": "card", "counters": memory(amount)});
        json!({"name": name, "attributes": {"size": {"string": amount}}, "consumesCounters": [consumes]})
    };
    let partitions = [("whole", "40Gi"), ("left", "20Gi"), ("right", "20Gi")].map(partition);
    let card = json!({"name": "card", "counters": memory("40Gi")});
    let counters = slice("n1", []).set("metadata.name", "counters").push("spec.sharedCounters", card);
    let scene = || {
        Scene::new().with(
            [slice("n1", partitions.clone()), counters.clone()]
                .map(|it| it.set("spec.pool.resourceSliceCount", 2)),
        )
    };
    let sized = |name, size: &str| {
        claim(name, 1).set(&format!("{ASK}.selectors"), [cel(&format!("ATTR.size == '{size}'"))])
    };
    let outcome = scene().asking([sized("half", "20Gi"), sized("whole", "40Gi"), claim("any", 1)]).run();
    outcome.on("half", "n1").refused("whole", "cannot allocate").on("any", "n1");
    scene()
        .asking([claim("three", 3), claim("two", 2)])
        .run()
        .refused("three", "cannot allocate")
        .on("two", "n1");
}

#[test]
fn shares_are_rounded_by_policy_and_never_exceed_the_capacity() {
    let placed = |policy: Value, asked: Option<&str>| {
        let capacity = json!({"memory": {"value": "12Gi", "requestPolicy": policy}});
        let device = json!({"name": "gpu", "allowMultipleAllocations": true, "capacity": capacity});
        let requests: Value = asked.map(|amount| json!({"memory": amount})).into();
        let share = template(claim("share", 1).set(&format!("{ASK}.capacity.requests"), requests));
        let replicas = pods(13).map(|pod| pod.device_template("share"));
        Scene::new().with([slice("n1", [device]), share]).with(replicas).run().count_on("n1")
    };
    let range = json!({"default": "2Gi", "validRange": {"min": "2Gi", "step": "2Gi", "max": "6Gi"}});
    let values = json!({"default": "1Gi", "validValues": ["1Gi", "6Gi"]});
    assert_eq!([None, Some("5Gi"), Some("13Gi")].map(|asked| placed(Value::Null, asked)), [1, 2, 0]);
    assert_eq!(
        [None, Some("1Gi"), Some("3Gi"), Some("7Gi")].map(|asked| placed(range.clone(), asked)),
        [6, 6, 3, 0]
    );
    assert_eq!([None, Some("2Gi"), Some("7Gi")].map(|asked| placed(values.clone(), asked)), [12, 2, 0]);
}

#[test]
fn an_extended_resource_comes_from_the_node_or_else_from_devices() {
    const RESOURCE: &str = "example.com/gpu";
    let init = json!({"name": "init", "image": "app:1", "resources": {"limits": {RESOURCE: "1"}}});
    let scene = || {
        Scene::new()
            .with([class("backed").set("spec.extendedResourceName", RESOURCE)])
            .with([node("n3").allocatable(RESOURCE, "1")])
            .with([slice("n1", gpus(2, "a100")), slice("n3", gpus(4, "a100"))])
            .with(pods(5).map(|pod| pod.limit(RESOURCE, "1").push("spec.initContainers", init.clone())))
    };
    let outcome = scene().with([pod("by-class").limit("deviceclass.resource.kubernetes.io/gpu", "4")]).run();
    assert_eq!(["n1", "n2", "n3"].map(|node| outcome.count_on(node)), [2, 0, 2]);
    outcome
        .on("by-class", "n3")
        .refused("pod-4", "1 Insufficient example.com/gpu, 2 cannot allocate all claims");

    let without = json!([{"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}]);
    scene().profiles(without).run().on("pod-0", "n3").refused("pod-1", "3 Insufficient example.com/gpu");
}

#[test]
fn a_pod_whose_status_names_an_extended_resource_claim_avoids_device_plugin_nodes() {
    const RESOURCE: &str = "example.com/gpu";
    let retried = pods(2).map(|pod| {
        pod.limit(RESOURCE, "1").set("status.extendedResourceClaimStatus.resourceClaimName", "deleted")
    });
    let scene = Scene::new().with([class("backed").set("spec.extendedResourceName", RESOURCE)]);
    let scene = scene.with([node("n3").allocatable(RESOURCE, "8")]).with([slice("n1", gpus(1, "a100"))]);
    scene
        .with(retried)
        .run()
        .on("pod-0", "n1")
        .refused("pod-1", "1 node(s) would not use the extended resource claim");
}

#[test]
fn a_field_that_berth_does_not_know_is_refused_by_name() {
    let groups = json!([{"counterSet": "card", "counters": {}, "compatibilityGroups": ["mig"]}]);
    let device = |field, value| slice("n1", each_with(gpus(1, "a100"), field, value));
    for (slice, field) in [
        (device("nodeAllocatableResources", json!({"cpu": {}})), "spec.devices[].nodeAllocatableResources"),
        (device("attributes", json!({"numa": {"ints": [1]}})), "spec.devices[].attributes.ints"),
        (device("consumesCounters", groups), "spec.devices[].consumesCounters[].compatibilityGroups"),
        (slice("n1", gpus(1, "a100")).set("spec.skipNodeOperations", ["*"]), "spec.skipNodeOperations"),
    ] {
        Scene::new().with([slice]).asking([claim("any", 1)]).run().refused("any", field);
    }
    Scene::new()
        .with([slice("n1", gpus(4, "a100")), class("odd").set("spec.quota", 1)])
        .asking([
            claim("derived", 1).set(&format!("{ASK}.derivedAttributes"), [json!({"name": "a"})]),
            claim("mode", 1).set(&format!("{ASK}.allocationMode"), "Most"),
            claim("constraint", 1).push("spec.devices.constraints", json!({"matchExpression": "true"})),
            claim("class", 1).set(&format!("{ASK}.deviceClassName"), "odd"),
        ])
        .run()
        .refused("derived", "spec.devices.requests[].exactly.derivedAttributes")
        .refused("mode", "exactly.allocationMode")
        .refused("constraint", "spec.devices.constraints[].matchExpression")
        .refused("class", "device class odd uses spec.quota");
}
