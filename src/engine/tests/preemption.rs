//! DefaultPreemption, and what the engine does with a nomination.

pub mod daemons;
mod nominated_domains;

use berth_harness::{Object, Pod, ZONE_LABEL, disruption_budget, node, pod, pod_group};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    rig::{Rig, ranked},
    stage::Stage,
};
use crate::engine::Change;

fn started(pod: Object<Pod>, year: u32) -> Object<Pod> {
    pod.set("status.startTime", format!("{year}-01-01T00:00:00Z"))
}

/// Nodes of 4 CPUs.
fn cluster<const N: usize>(nodes: &[&str], pods: [Object<Pod>; N]) -> Rig {
    let mut rig = Rig::new();
    nodes.iter().for_each(|name| _ = rig.put(node(name)));
    pods.into_iter().for_each(|pod| _ = rig.put(pod));
    rig
}

#[test]
fn a_node_is_chosen_by_highest_priority_then_sum_then_start_time() {
    let mut rig = cluster(
        &["highest", "sum", "older", "best"],
        [
            ranked("h", 3, 4).on_node("highest"),
            ranked("s1", 2, 2).on_node("sum"),
            ranked("s2", 1, 2).on_node("sum"),
            started(ranked("o", 2, 4), 2020).on_node("older"),
            started(ranked("b", 2, 4), 2021).on_node("best"),
        ],
    );
    (0..4).for_each(|index| _ = rig.put(ranked(&format!("p{index}"), 9, 4)).run());
    assert_eq!(rig.evicted, ["b", "o", "s1", "s2", "h"]);
    assert_eq!(rig.drain().node_of("p0"), Some("best"));
    assert_eq!((rig.bound.len(), rig.evicted.len()), (4, 5));
}

#[test]
fn a_start_time_that_comes_later_is_noticed() {
    let (a, b) = (ranked("a", 0, 4).on_node("n1"), ranked("b", 0, 4).on_node("n2"));
    let mut rig = cluster(&["n1", "n2"], [started(a, 2021), started(b.clone(), 2020)]);
    rig.put(ranked("never-fits", 9, 4).affinity("nobody", ZONE_LABEL)).run();
    rig.put(started(b, 2022)).put(ranked("p", 9, 4)).run();
    assert_eq!(rig.evicted, ["b"]);
}

#[test]
fn a_budget_outweighs_priority_and_a_burst_cannot_spend_it_twice() {
    let guarded = |name: &str, node| ranked(name, 0, 4).app("db").on_node(node);
    let mut rig = cluster(
        &["n1", "n2", "n3"],
        [guarded("db-1", "n1"), guarded("db-2", "n2"), ranked("web", 5, 4).on_node("n3")],
    );
    rig.put(disruption_budget("db", 1));
    (0..3).for_each(|index| _ = rig.put(ranked(&format!("p{index}"), 9, 4)).run().drain());
    assert_eq!(rig.evicted, ["db-1", "web", "db-2"]);
}

#[test]
fn a_budget_covers_the_pods_that_the_eviction_api_matches() {
    let negative = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]});
    for (selector, namespace, expected) in [
        (json!({}), "default", "other"),
        (negative, "default", "other"),
        (json!({}), "third", "unlabelled"),
        (Value::Null, "default", "unlabelled"),
    ] {
        let other = ranked("other", 1, 4).namespace("other").on_node("n2");
        let mut rig = cluster(&["n1", "n2"], [ranked("unlabelled", 0, 4).on_node("n1"), other]);
        rig.put(disruption_budget("all", 0).namespace(namespace).set("spec.selector", selector.clone()));
        assert_eq!(rig.put(ranked("p", 9, 4)).run().evicted, [expected], "{selector} in {namespace}");
    }
}

#[test]
fn a_budget_without_a_status_allows_what_its_spec_implies() {
    for (field, limit, expected_count) in [
        ("maxUnavailable", json!(0), 0),
        ("maxUnavailable", json!(1), 1),
        ("maxUnavailable", json!("34%"), 2),
        ("minAvailable", json!(1), 2),
        ("minAvailable", json!("34%"), 1),
        ("minAvailable", json!("invalid"), 0),
    ] {
        let mut rig = Rig::new();
        for (app, priority) in [("db", 0), ("web", 1)] {
            for name in (0..3).map(|index| format!("{app}-{index}")) {
                rig.put(node(&name)).put(ranked(&name, priority, 4).app(app).on_node(&name));
            }
        }
        rig.put(disruption_budget("db", 0).set("status", Value::Null).insert("spec", field, limit.clone()));
        (0..3).for_each(|index| _ = rig.put(ranked(&format!("p{index}"), 9, 4)).run().drain());
        let evicted_count = rig.evicted.iter().filter(|name| name.starts_with("db")).count();
        assert_eq!(evicted_count, expected_count, "{field}: {limit}");
    }
}

#[test]
fn preemptors_share_a_large_victim_and_never_its_room() {
    let mut rig = cluster(&["n1", "n2"], [ranked("a", 0, 4).on_node("n1"), ranked("b", 0, 4).on_node("n2")]);
    rig.put(ranked("p1", 9, 2)).put(ranked("p2", 9, 2)).run();
    assert_eq!(rig.evicted, ["a"]);
    rig.put(ranked("p3", 9, 2)).put(ranked("replacement", 0, 4)).run();
    assert_eq!(rig.evicted, ["a", "b"]);
    assert_eq!(rig.drain().bound_pods(), ["p1", "p2", "p3"]);
}

#[test]
fn there_is_no_second_round_while_a_victim_is_leaving() {
    let mut rig = cluster(&["n1"], [ranked("a", 5, 2).on_node("n1"), ranked("b", 5, 2).on_node("n1")]);
    rig.put(ranked("p", 9, 4)).run().delete(pod("a"));
    rig.put(ranked("cheaper", 0, 4).on_node("n2")).put(node("n2")).run().wait(600);
    assert_eq!((rig.evicted.len(), rig.nomination_of("p")), (2, Some("n1")));
}

#[test]
fn an_outranked_nominee_gives_up_its_room_and_looks_elsewhere() {
    let mut rig = cluster(&["n1", "n2"], [ranked("a", 0, 4).on_node("n1"), ranked("b", 1, 4).on_node("n2")]);
    rig.put(ranked("middle", 5, 4)).run().put(ranked("top", 9, 4)).run();
    assert_eq!((rig.nomination_of("top"), rig.nomination_of("middle")), (Some("n1"), Some("n2")));
    assert_eq!(rig.evicted, ["a", "b"]);
}

#[test]
fn a_nomination_is_cleared_when_a_pod_that_cannot_be_evicted_takes_the_room() {
    let mut rig = cluster(&["n1"], [ranked("a", 0, 4).on_node("n1")]);
    assert_eq!(rig.put(ranked("p", 9, 4)).run().nomination_of("p"), Some("n1"));
    assert_eq!(rig.put(ranked("intruder", 9, 1).on_node("n1")).run().nomination_of("p"), None);
}

#[test]
fn a_victim_that_is_not_bound_yet_only_loses_its_room() {
    let mut stage = Stage::new(&["n1"]);
    assert!(stage.rig.put(ranked("held", 0, 4).label("a", "wait")).run().has_room("held"));
    assert_eq!(stage.rig.put(ranked("p", 9, 4)).run().bound_pods(), ["p"]);
    assert!(stage.rig.evicted.is_empty() && !stage.rig.has_room("held"));
}

#[test]
fn a_victim_whose_bind_has_been_sent_is_evicted() {
    let mut rig = cluster(&["n1"], [ranked("sent", 0, 4)]);
    rig.binds_succeed = false;
    assert_eq!(rig.run().put(ranked("p", 9, 4)).run().evicted, ["sent"]);
    assert!(rig.has_room("sent") && !rig.has_room("p"));
}

#[test]
fn of_the_members_beyond_the_quorum_the_most_urgent_goes_first() {
    let mut rig = cluster(&["n1"], [ranked("running", 9, 0).group("g").on_node("n1")]);
    rig.put(pod_group("g", 1)).put(ranked("large", 0, 4).group("g")).put(ranked("urgent", 9, 1).group("g"));
    assert_eq!(rig.run().wait(5).bound_pods(), ["urgent"]);
}

#[test]
fn a_failed_eviction_is_tried_again_after_a_backoff() {
    let mut rig = cluster(&["n1"], [ranked("a", 0, 4).on_node("n1")]);
    rig.put(ranked("p", 9, 4)).run().apply(Change::EvictionFailed("default/a".into())).run();
    assert_eq!(rig.evicted, ["a"]);
    assert_eq!(rig.wait(3).evicted, ["a", "a"]);
}

#[test]
fn a_refusal_says_why_evictions_cannot_help() {
    let mut rig = cluster(
        &["peer", "mixed"],
        [
            ranked("a", 9, 4).on_node("peer"),
            ranked("b", 9, 3).on_node("mixed"),
            ranked("c", 0, 1).on_node("mixed"),
        ],
    );
    rig.put(node("tainted").taint("k", "v", "NoSchedule")).put(ranked("p", 9, 2));
    rig.put(ranked("polite", 99, 2).set("spec.preemptionPolicy", "Never")).run();
    assert!(rig.why("p").ends_with(
        ". preemption: 0/3 nodes are available: 1 Insufficient cpu, \
         1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling."
    ));
    assert!(rig.why("polite").ends_with(". preemption: not eligible due to preemptionPolicy=Never."));
    assert!(rig.evicted.is_empty());
}

#[test]
fn a_refused_pod_is_woken_once_evictions_could_help() {
    let mut rig = cluster(&["n1"], [ranked("peer", 9, 2).on_node("n1"), ranked("low", 0, 2).on_node("n1")]);
    assert!(rig.put(ranked("p", 9, 4)).run().evicted.is_empty());
    assert_eq!(rig.delete(pod("peer")).run().evicted, ["low"]);

    // Only a lack of room shows at first. The missing partner shows once the victim is imagined away.
    let mut rig = cluster(&[], [ranked("low", 0, 4).on_node("n1")]);
    rig.put(node("n1").zone("a")).put(ranked("p", 9, 4).affinity("partner", ZONE_LABEL));
    assert!(rig.run().evicted.is_empty());
    assert_eq!(rig.put(ranked("partner", 9, 0).app("partner").on_node("n1")).run().evicted, ["low"]);
}

#[test]
fn a_burst_evicts_exactly_what_it_needs() {
    for seed in 0..20 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        for host in (0..12).map(|index| format!("n{index}")) {
            rig.put(node(&host));
            (0..4).for_each(|slot| {
                _ = rig.put(ranked(&format!("{host}-{slot}"), rng.i32(0..3), 1).on_node(&host))
            });
        }
        let sizes: Vec<_> = (0..12).map(|_| rng.u32(1..=3)).collect();
        for (index, &size) in sizes.iter().enumerate() {
            rig.put(ranked(&format!("p{index}"), 9, size)).run();
            if let Some(victim) = rng.choice(rig.evicted.clone()) {
                rig.delete(pod(&victim));
            }
        }
        assert_eq!(rig.drain().bound.len(), sizes.len(), "seed {seed}");
        assert_eq!(rig.evicted.len() as u32, sizes.iter().sum::<u32>(), "seed {seed}");
    }
}
