//! Victims that do not leave, and evictions that an earlier leader began.

use berth_framework::GROUP_EVICTION_CONDITION;
use berth_harness::{Object, Pod, node, pod, pod_group};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::rig::{Rig, ranked};
use crate::engine::Change;

fn format_time(second: i64) -> String {
    Timestamp::from_second(second).unwrap().to_string()
}

/// Its wall clock starts at second 0.
fn create_rig(nodes: &[&str]) -> Rig {
    let mut rig = Rig::new();
    rig.engine.set_wall_clock(Timestamp::UNIX_EPOCH, rig.now);
    nodes.iter().for_each(|name| _ = rig.put(node(name)));
    rig
}

fn terminate(victim: Object<Pod>, grace_period_end: i64) -> Object<Pod> {
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    victim
        .set("metadata.deletionTimestamp", format_time(grace_period_end))
        .push("status.conditions", condition)
}

#[test]
fn another_victim_is_chosen_once_the_first_has_outlived_its_grace_period() {
    let (mut rig, stuck) = (create_rig(&["n1", "n2"]), ranked("stuck", 0, 4).on_node("n1"));
    rig.put(stuck.clone()).put(ranked("other", 1, 4).on_node("n2")).put(ranked("p", 9, 4)).run();
    assert_eq!(rig.put(terminate(stuck, 600)).wait(600).wait(19).evicted, ["stuck"]);
    assert_eq!(rig.wait(1).evicted, ["stuck", "other"]);
    assert_eq!(rig.delete(pod("other")).run().node_of("p"), Some("n2"));
}

#[test]
fn a_nomination_from_before_a_restart_ends_with_its_victims_grace_period_too() {
    let mut rig = create_rig(&["n1"]);
    rig.put(terminate(ranked("stuck", 0, 4).on_node("n1"), 5));
    assert_eq!(
        rig.put(ranked("p", 9, 4).set("status.nominatedNodeName", "n1")).wait(24).nomination_of("p"),
        Some("n1")
    );
    assert_eq!(rig.wait(1).nomination_of("p"), None);
    assert_eq!(rig.delete(pod("stuck")).run().bound_pods(), ["p"]);
}

#[test]
fn a_gang_frees_its_other_nodes_if_a_stuck_victim_has_no_alternative() {
    let (mut rig, stuck) = (create_rig(&["n1", "n2"]), ranked("stuck", 0, 4).on_node("n1"));
    rig.put(stuck.clone())
        .put(pod_group("g", 2))
        .put(ranked("m1", 9, 4).group("g"))
        .put(ranked("m2", 9, 4).group("g"));
    assert!(rig.run().put(terminate(stuck, 30)).put(ranked("small", 9, 1)).wait(49).bound.is_empty());
    assert_eq!(rig.wait(1).bound_pods(), ["small"]);
    assert_eq!((rig.nomination_of("m1"), rig.nomination_of("m2")), (None, None));
}

#[test]
fn a_victim_that_cannot_be_deleted_is_passed_over_for_a_minute() {
    for has_alternative in [true, false] {
        let mut rig = create_rig(&["n1", "n2"]);
        rig.put(ranked("protected", 0, 4).on_node("n1"));
        rig.put(ranked("other", if has_alternative { 1 } else { 9 }, 4).on_node("n2"))
            .put(ranked("p", 9, 4))
            .run();
        for _ in 0..3 {
            assert_eq!(rig.evicted.pop().unwrap(), "protected");
            rig.apply(Change::EvictionFailed("default/protected".into())).wait(10);
        }
        assert_eq!(rig.wait(49).evicted, Vec::from_iter(has_alternative.then_some("other")));
        assert_eq!(rig.wait(1).evicted, [if has_alternative { "other" } else { "protected" }]);
    }
}

#[test]
fn a_new_leader_evicts_the_rest_of_a_marked_gang_but_not_its_replacements() {
    let mut rig = create_rig(&["n1"]);
    let create_member = |name, created| {
        pod(name).group("g").on_node("n1").set("metadata.creationTimestamp", format_time(created))
    };
    let mark = json!({"type": GROUP_EVICTION_CONDITION, "status": "True", "message": format!("up to {}", format_time(5))});
    rig.put(pod_group("g", 3).disrupted_whole())
        .put(create_member("marked", 4).push("status.conditions", mark));
    rig.put(create_member("unmarked", 5))
        .put(create_member("replacement", 6))
        .put(pod("unrelated").on_node("n1"));
    rig.engine.await_lists(&[]);
    assert_eq!(rig.run().wait(600).evicted, ["marked", "unmarked"]);
}

#[test]
fn a_lagging_watch_does_not_replace_a_newer_nomination() {
    let mut rig = create_rig(&["n1", "n2"]);
    rig.put(ranked("v1", 0, 4).on_node("n1"))
        .put(ranked("v2", 1, 4).on_node("n2"))
        .put(ranked("p", 5, 4))
        .run();
    assert_eq!(rig.put(ranked("top", 9, 4).on_node("n1")).run().nomination_of("p"), Some("n2"));
    assert_eq!(
        rig.put(ranked("p", 5, 4).set("status.nominatedNodeName", "n1")).nomination_of("p"),
        Some("n2")
    );
}

#[test]
fn a_restart_does_not_evict_a_member_that_was_bound_after_the_gangs_eviction() {
    let create_aged =
        |name, created| ranked(name, 0, 1).group("g").set("metadata.creationTimestamp", format_time(created));
    let message = format!("up to {}", format_time(5));
    let mark = json!({"type": GROUP_EVICTION_CONDITION, "status": "True", "message": message});
    let stuck = create_aged("stuck", 5).on_node("n1").set("metadata.deletionTimestamp", format_time(40));
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 2).disrupted_whole()).put(stuck.push("status.conditions", mark));
    // `surplus` was pending during the eviction, and has since started with `replacement`.
    rig.put(create_aged("surplus", 5).on_node("n1")).put(create_aged("replacement", 50).on_node("n1"));
    rig.engine.await_lists(&[]);
    assert!(!rig.run().evicted.contains(&"surplus".into()), "{:?}", rig.evicted);
}
