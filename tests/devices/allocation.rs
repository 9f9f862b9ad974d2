use berth_harness::{HOSTNAME_LABEL, ZONE_LABEL, devices::*, pod, pod_group};
use serde_json::{Value, json};

use crate::{ASK, Scene, each_with, pods};

const NO_DEVICES: &str = "0/2 nodes are available: 2 cannot allocate all claims.";

fn all(name: &str) -> berth_harness::Object<()> {
    claim(name, 1).set(ASK, json!({"deviceClassName": CLASS, "allocationMode": "All"}))
}

#[test]
fn templates_give_each_pod_of_each_profile_a_device_of_its_own() {
    let replicas =
        pods(9).enumerate().map(|(at, pod)| pod.device_template("one").scheduler(["a", "b"][at % 2]));
    let outcome = Scene::new()
        .profiles(json!([{"schedulerName": "a"}, {"schedulerName": "b"}]))
        .with(replicas)
        .with([slice("n1", gpus(4, "a100")), slice("n2", gpus(2, "a100")), template(claim("one", 1))])
        .with([claim("taken", 1).set("status", allocated("n1", &["gpu-3"]))])
        .run();
    assert_eq!([outcome.count_on("n1"), outcome.count_on("n2")], [3, 2]);
    outcome.refused("pod-8", NO_DEVICES);
}

#[test]
fn what_is_missing_or_faulty_is_named() {
    let selecting = |name, expression| claim(name, 1).set(&format!("{ASK}.selectors"), [cel(expression)]);
    Scene::new()
        .with([slice("n1", gpus(2, "a100")), slice("n2", gpus(2, "h100"))])
        .with([pod("no-claim").device_claim("x"), pod("no-template").device_template("x")])
        .asking([
            claim("no-class", 1).set(&format!("{ASK}.deviceClassName"), "tpu"),
            claim("leaving", 1).set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z"),
            claim("huge", 33),
            selecting("typo", "ATTR.modle == 'h100'"),
            selecting("right", "ATTR.model == 'h100'"),
        ])
        .run()
        .refused("no-claim", r#"could not find ResourceClaim "default/x""#)
        .refused("no-template", r#"ResourceClaimTemplate "default/x""#)
        .refused("no-class", "request gpu: device class tpu does not exist")
        .refused("leaving", "is being deleted")
        .refused("huge", "exceeds the claim limit of 32")
        .refused("typo", "2 node(s) had a device on which a CEL selector failed (No such key: modle)")
        .on("right", "n2");
}

#[test]
fn only_the_whole_of_a_pools_newest_generation_counts() {
    let part = |name: &str, generation: u32, count: u32, devices: &[Value]| {
        let pool = json!({"name": "n1", "generation": generation, "resourceSliceCount": count});
        slice("n1", devices.to_vec()).set("metadata.name", name).set("spec.pool", pool)
    };
    let gpus = gpus(4, "a100");
    let run = |slices: Vec<_>| Scene::new().with(slices).asking([claim("three", 3), claim("two", 2)]).run();
    let (old, first) = (part("old", 1, 1, &gpus), part("first", 2, 2, &gpus[..1]));
    run(vec![old.clone(), first.clone()])
        .refused("two", "1 node(s) had an incomplete or invalid resource pool");
    run(vec![first.clone(), part("twin", 2, 2, &gpus[..2])]).refused("two", "invalid resource pool");
    run(vec![first, part("second", 2, 2, &gpus[1..2]), old]).refused("three", NO_DEVICES).on("two", "n1");
}

#[test]
fn a_pool_that_many_nodes_reach_is_given_out_once() {
    let zone_b = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": ["b"]}]}]});
    let run = |pool| {
        let replicas = pods(4).map(|pod| pod.device_template("one").app("a").spread("a", HOSTNAME_LABEL));
        let outcome = Scene::new().with([pool, template(claim("one", 1))]).with(replicas).run();
        [outcome.count_on("n1"), outcome.count_on("n2")]
    };
    assert_eq!(run(pool("fabric", gpus(2, "a100")).set("spec.allNodes", true)), [1, 1]);
    assert_eq!(run(pool("fabric", gpus(2, "a100")).set("spec.nodeSelector", zone_b.clone())), [0, 1]);
    let mut devices = each_with(gpus(3, "a100"), "nodeName", "n1".into());
    devices[2] = json!({"name": "far", "nodeSelector": zone_b});
    assert_eq!(run(pool("fabric", devices).set("spec.perDeviceNodeSelection", true)), [2, 1]);
}

#[test]
fn all_needs_every_device_free_unless_for_an_administrator() {
    Scene::new()
        .with([slice("n1", gpus(2, "a100")), slice("n2", gpus(2, "a100"))])
        .with([claim("taken", 1).set("status", allocated("n1", &["gpu-0"]))])
        .with([all("monitor").set(&format!("{ASK}.adminAccess"), true)])
        .with([pod("monitor").device_claim("monitor").node_selector(HOSTNAME_LABEL, "n1")])
        .asking([all("first"), all("second"), claim("last", 1)])
        .run()
        .on("monitor", "n1")
        .on("first", "n2")
        .refused("second", NO_DEVICES)
        .on("last", "n1");
}

#[test]
fn constraints_make_the_search_backtrack() {
    let bound = |name, count, kind: &str| {
        claim(name, count).push("spec.devices.constraints", json!({kind: "gpu.example.com/numa"}))
    };
    Scene::new()
        .with([slice("n1", gpus(6, "a100")), claim("taken", 1).set("status", allocated("n1", &["gpu-1"]))])
        .asking([
            bound("pair", 2, "matchAttribute"),
            bound("three-apart", 3, "distinctAttribute"),
            bound("two-apart", 2, "distinctAttribute"),
            claim("last", 1).set(&format!("{ASK}.selectors"), [cel("ATTR.index == 5")]),
        ])
        .run()
        .on("pair", "n1")
        .refused("three-apart", NO_DEVICES)
        .on("two-apart", "n1")
        .on("last", "n1");
}

#[test]
fn a_greedy_request_leaves_the_device_that_a_later_one_needs() {
    let first = json!({"name": "first", "exactly": {"deviceClassName": CLASS, "selectors": [cel("ATTR.index == 0")]}});
    let both = claim("both", 16).push("spec.devices.requests", first);
    Scene::new().with([slice("n1", gpus(64, "a100"))]).asking([both]).run().on("both", "n1");
}

#[test]
fn a_hopeless_search_ends_and_holds_up_nobody() {
    let apart = json!({"distinctAttribute": "gpu.example.com/numa"});
    Scene::new()
        .with([slice("n1", gpus(62, "a100"))])
        .asking([claim("hopeless", 32).push("spec.devices.constraints", apart), claim("easy", 1)])
        .run()
        .refused("hopeless", "1 timed out trying to allocate devices")
        .on("easy", "n1");
}

#[test]
fn alternatives_are_scored_only_on_request() {
    let option = |model: &str| json!({"name": model, "deviceClassName": CLASS, "selectors": [cel(&format!("ATTR.model == '{model}'"))]});
    let request = json!({"name": "gpu", "firstAvailable": [option("h100"), option("a100")]});
    let run = |args: Value| {
        Scene::new()
            .profiles(json!([{"pluginConfig": [{"name": "DynamicResources", "args": args}]}]))
            .with([slice("n1", gpus(1, "a100")), slice("n2", gpus(1, "h100"))])
            .with([pod("load").request("cpu", "500m").on_node("n2")])
            .asking(
                ["first", "second"]
                    .map(|name| claim(name, 1).set("spec.devices.requests.0", request.clone())),
            )
            .run()
    };
    run(json!({"filterTimeout": "10s", "bindingTimeout": "10m0s"})).on("first", "n1").on("second", "n2");
    run(json!({"scoreAlternatives": true})).on("first", "n2").on("second", "n1");
}

#[test]
fn a_gang_shares_a_claim_and_a_failed_gang_keeps_nothing() {
    let outcome = Scene::new()
        .with([slice("n2", gpus(2, "a100")), claim("shared", 2), template(claim("one", 1))])
        .with([pod_group("greedy", 3), pod_group("modest", 3)])
        .with(pods(3).map(|pod| pod.group("greedy").device_template("one")))
        .with(["a", "b", "c"].map(|name| pod(name).group("modest").device_claim("shared")))
        .run();
    outcome.on("a", "n2").on("b", "n2").on("c", "n2");
    assert_eq!(outcome.count_on("n2"), 3);
}

#[test]
fn nobody_is_evicted_for_a_pod_that_other_devices_could_serve() {
    let outcome = Scene::new()
        .with([slice("n1", gpus(1, "a100")), slice("n2", gpus(1, "a100"))])
        .with([claim("stale", 1).set("status", allocated("n1", &["gpu-0"]))])
        .with([pod("filler").request("cpu", "4").on_node("n1")])
        .with([pod("urgent").request("cpu", "1").set("spec.priority", 9).device_claim("stale")])
        .run();
    assert!(outcome.on("urgent", "n2").victims().is_empty());
}

#[test]
fn an_allocation_in_the_way_is_dropped_unless_it_is_in_use() {
    let in_use = [json!({"resource": "pods", "name": "other", "uid": "1"})];
    Scene::new()
        .with([slice("n1", gpus(2, "a100")), slice("n2", gpus(2, "a100"))])
        .with([
            claim("idle", 1).set("status", allocated("n1", &["gpu-0"])),
            claim("busy", 1).set("status", allocated("n1", &["gpu-1"])).set("status.reservedFor", in_use),
        ])
        .with(["idle", "busy"].map(|name| pod(name).device_claim(name).node_selector(HOSTNAME_LABEL, "n2")))
        .run()
        .on("idle", "n2")
        .refused("busy", "1 resourceclaim not available on the node");
}
