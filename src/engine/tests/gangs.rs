use berth_framework::{BindOutcome, Refusal};
use berth_harness::{HOSTNAME_LABEL, Object, Pod, native_pod_group, node, pod, pod_group};

use super::{
    rig::{Rig, ranked},
    stage::Stage,
};
use crate::engine::{Change, Source};

fn member(name: &str) -> Object<Pod> {
    pod(name).group("g").request("cpu", "2")
}

#[test]
fn a_gang_that_falls_short_holds_nothing_and_then_costs_nothing() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 3)).put(member("m1")).put(member("m2")).put(member("m3"));
    rig.put(pod("plain").request("cpu", "4")).run();
    assert_eq!(rig.bound_pods(), ["plain"]);
    assert_eq!(
        rig.why("m1"),
        "Unschedulable: 0/1 nodes are available: 1 Insufficient cpu. Group default/g needs 3 members, and only 2 fit."
    );
    let statuses = rig.wait(600).statuses;
    assert_eq!(rig.wait(600).wait(600).statuses, statuses);
}

#[test]
fn members_that_arrive_together_are_not_told_that_others_are_missing() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(member("m1")).run().put(pod_group("g", 2)).run().put(member("m2")).run();
    assert_eq!((rig.bound.len(), rig.statuses), (2, 0));
}

#[test]
fn a_member_may_depend_on_one_that_is_placed_after_it() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 2)).put(member("worker").affinity("leader", HOSTNAME_LABEL));
    rig.put(pod("leader").group("g").app("leader")).run();
    assert_eq!(rig.bound_pods(), ["leader", "worker"]);
}

#[test]
fn the_largest_member_chooses_first() {
    let mut rig = Rig::new();
    rig.put(node("big")).put(node("small").allocatable("cpu", "1")).put(pod_group("g", 2));
    rig.put(member("little").request("cpu", "1")).put(member("large").request("cpu", "4")).run();
    assert_eq!((rig.node_of("large"), rig.node_of("little")), (Some("big"), Some("small")));
}

#[test]
fn surplus_members_are_placed_as_room_allows() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 2)).put(member("m1")).put(member("m2")).put(member("m3")).run();
    assert!(
        rig.why("m3").starts_with("Unschedulable: 0/1 nodes are available: 1 Insufficient cpu. preemption:")
    );
    assert_eq!(rig.put(node("n2")).wait(1).bound_pods(), ["m1", "m2", "m3"]);
}

#[test]
fn succeeded_members_count_only_beside_a_live_one() {
    let finished = |name| member(name).on_node("n1").set("status.phase", "Succeeded");
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 3)).put(finished("old1")).put(finished("old2")).put(member("new"));
    assert!(rig.wait(1).why("new").starts_with("WaitingForGroup: group default/g has 1 of the 3"));
    assert_eq!(rig.put(member("live").on_node("n1")).run().bound_pods(), ["new"]);
}

#[test]
fn no_member_is_bound_before_every_permit_and_pre_bind_has_passed() {
    let mut stage = Stage::new(&["n1", "n2"]);
    stage.rig.put(pod_group("g", 3)).put(member("m1")).put(member("m2").label("a", "wait"));
    stage.rig.put(member("m3").label("a", "prepare")).run().end_preparation(Ok(()));
    assert!(stage.rig.bound.is_empty());
    stage.handle(0).allow(&"default/m2".into());
    assert_eq!(stage.rig.run().bound.len(), 3);
}

#[test]
fn one_failed_pre_bind_unreserves_the_whole_gang() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod_group("g", 2)).put(member("m1")).put(member("m2").label("a", "prepare"));
    stage
        .rig
        .put(pod("plain").request("cpu", "4"))
        .run()
        .end_preparation(Err(Refusal::Error("no disk".into())));
    assert_eq!(stage.rig.bound_pods(), ["plain"]);
    assert!(stage.rig.why("m1").contains("lost its quorum with default/m2"));
}

#[test]
fn a_timeout_drops_a_late_member_and_with_it_a_quorum_that_needs_it() {
    for (quorum, bound) in [(1, vec!["m1"]), (2, vec![])] {
        let mut stage = Stage::new(&["n1"]);
        stage.rig.put(pod_group("g", quorum).timeout_seconds(5)).put(member("m1"));
        assert!(stage.rig.put(member("m2").label("a", "wait")).run().wait(4).has_room("m2"));
        assert_eq!(stage.rig.wait(1).bound_pods(), bound);
        assert_eq!((stage.rig.has_room("m1"), stage.rig.has_room("m2")), (quorum == 1, false));
    }
}

#[test]
fn a_member_deleted_or_a_quorum_raised_before_the_binds_stops_them() {
    for raise in [false, true] {
        let mut stage = Stage::new(&["n1"]);
        stage.rig.put(pod_group("g", 2)).put(member("m1").label("a", "wait")).put(member("m2")).run();
        if raise {
            stage.rig.put(pod_group("g", 3))
        } else {
            stage.rig.delete(member("m2"))
        };
        stage.handle(0).allow(&"default/m1".into());
        assert!(stage.rig.run().bound.is_empty());
        assert!(!stage.rig.has_room("m1"));
    }
}

#[test]
fn a_gang_larger_than_the_window_is_admitted_whole_and_a_refused_first_bind_stops_the_rest() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.apply(Change::Window(1))
        .put(node("n1"))
        .put(pod_group("g", 2))
        .put(member("m1"))
        .put(member("m2"))
        .run();
    assert!(rig.has_room("m2") && rig.binds.len() == 1);
    rig.end_bind("m1", BindOutcome::Failed("denied".into()));
    assert!(!rig.has_room("m2") && rig.binds.is_empty());
}

#[test]
fn a_refused_bind_beside_others_under_way_keeps_the_gang_and_that_members_room() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.apply(Change::Window(2)).put(node("n1").allocatable("cpu", "6")).put(pod_group("g", 3));
    rig.put(member("m1")).put(member("m2")).put(member("m3")).put(pod("plain").request("cpu", "2")).run();
    rig.end_bind("m1", BindOutcome::Failed("denied".into()));
    rig.end_bind("m2", BindOutcome::Bound).end_bind("m3", BindOutcome::Unknown("reset".into()));
    assert!(rig.engine.is_binding() && !rig.has_room("plain"));
    rig.binds_succeed = true;
    assert_eq!(rig.wait(1).wait(1).bound_pods(), ["m2", "m3", "m1"]);
}

#[test]
fn a_gang_whose_binds_are_all_refused_keeps_no_claim() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(node("n1")).put(pod_group("g", 2)).put(member("m1")).put(member("m2"));
    rig.put(pod("plain").request("cpu", "4")).run();
    rig.end_bind("m1", BindOutcome::Failed("denied".into()))
        .end_bind("m2", BindOutcome::Failed("denied".into()));
    assert!(rig.has_room("plain"));
}

#[test]
fn a_partly_bound_gang_goes_first_and_needs_its_min_resources_no_more() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 2).min_resource("cpu", "8")).put(member("m1").on_node("n1"));
    rig.put(pod("older").request("cpu", "2")).put(member("replacement")).run();
    assert_eq!(rig.bound_pods(), ["replacement"]);
}

#[test]
fn a_gang_that_cannot_start_loses_its_nominations() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(member("m1").set("status.nominatedNodeName", "n1"));
    assert_eq!(rig.put(pod("plain").request("cpu", "4")).run().wait(1).bound_pods(), ["plain"]);
}

#[test]
fn a_large_spare_member_does_not_keep_a_quorum_of_small_ones_out() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 2)).put(member("large").request("cpu", "4"));
    assert_eq!(rig.put(member("m1")).put(member("m2")).run().bound_pods(), ["m1", "m2"]);
}

#[test]
fn a_member_that_waits_for_its_gang_can_be_rejected_like_any_waiting_pod() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod_group("g", 2)).put(member("m1")).put(member("m2").label("a", "wait")).run();
    assert_eq!(stage.rig.engine.snapshot().waiting_pods().count(), 2);
    stage.handle(1).reject(&"default/m1".into(), "no");
    assert!(!stage.rig.run().has_room("m2"));
}

#[test]
fn members_are_packed_when_spreading_them_leaves_no_gap_for_the_last() {
    let mut rig = Rig::new();
    rig.put(node("n1").allocatable("cpu", "6"))
        .put(node("n2").allocatable("cpu", "6"))
        .put(pod_group("g", 5));
    for (index, cpu) in ["3", "3", "2", "2", "2"].into_iter().enumerate() {
        rig.put(member(&format!("m{index}")).request("cpu", cpu));
    }
    assert_eq!(rig.run().bound.len(), 5);
}

#[test]
fn a_spare_member_that_permit_denies_leaves_its_room_to_the_others() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod_group("g", 2)).put(member("m1").label("a", "refuse-permit")).put(member("m2"));
    assert_eq!(stage.rig.put(member("m3")).run().bound_pods(), ["m2", "m3"]);
}

#[test]
fn a_native_group_is_apart_from_its_namesake_and_what_it_cannot_have_is_named() {
    let native = |name| pod(name).set("spec.schedulingGroup.podGroupName", "g");
    let mut rig = Rig::new();
    rig.put(node("n1"))
        .put(pod_group("g", 2))
        .put(native_pod_group("g", 2))
        .put(member("m1"))
        .put(native("m2"));
    assert!(rig.wait(1).why("m2").contains("default/g@scheduling.k8s.io has 1 of the 2"));
    rig.put(native_pod_group("g", 2).set("spec.parentCompositePodGroupName", "all")).put(native("m3"));
    assert!(rig.wait(1).wait(1).why("m3").contains("does not support spec.parentCompositePodGroupName"));
    assert_eq!(rig.put(native_pod_group("g", 2)).run().bound_pods(), ["m2", "m3"]);
}

#[test]
fn workers_do_not_start_without_the_leader_that_they_need() {
    for fate in ["refuse-permit", "prepare"] {
        let mut stage = Stage::new(&["n1"]);
        stage.rig.put(pod_group("g", 2)).put(pod("leader").group("g").app("leader").label("a", fate));
        ["w1", "w2"]
            .iter()
            .for_each(|name| _ = stage.rig.put(member(name).affinity("leader", HOSTNAME_LABEL)));
        if !stage.rig.run().preparations.is_empty() {
            stage.rig.end_preparation(Err(Refusal::Error("no disk".into())));
        }
        assert!(stage.rig.bound.is_empty() && !stage.rig.has_room("w1"));
    }
}

#[test]
fn a_large_gang_that_arrives_slowly_is_not_told_of_each_newcomer() {
    let mut rig = Rig::new();
    rig.put(pod_group("g", 1000));
    (0..400).for_each(|index| _ = rig.put(member(&format!("m{index}"))).wait(u64::from(index % 10 == 0)));
    assert!(rig.statuses < 1200, "{} writes", rig.statuses);
}

#[test]
fn a_stop_during_a_relist_finishes_a_gang_that_has_begun_and_begins_no_other() {
    let mut rig = Stage::new(&[]).rig;
    rig.binds_succeed = false;
    rig.apply(Change::Window(1)).put(node("n1")).put(pod_group("h", 1));
    rig.put(pod("other").group("h").label("a", "prepare")).run();
    rig.put(pod_group("g", 2)).put(member("m1")).put(member("m2")).run().end_preparation(Ok(()));
    rig.apply(Change::ListStarted(Source::Pods)).end_bind("m1", BindOutcome::Unknown("reset".into()));
    assert!(rig.wait(1).binds.is_empty());
    rig.binds_succeed = true;
    assert_eq!(rig.apply(Change::Stop).run().bound_pods(), ["m1", "m2"]);
    assert!(rig.has_room("other"));
}

#[test]
fn a_mixed_gang_that_no_greedy_order_places_starts_with_or_without_evictions() {
    for is_full in [false, true] {
        let mut rig = Rig::new();
        for (name, cpu) in [("n1", 7), ("n2", 4), ("n3", 5)] {
            rig.put(node(name).allocatable("cpu", &cpu.to_string()));
            if is_full {
                rig.put(ranked(name, 0, cpu).on_node(name));
            }
        }
        rig.put(pod_group("g", 5));
        for (index, cpu) in [4, 4, 3, 3, 2].into_iter().enumerate() {
            rig.put(ranked(&format!("m{index}"), 9, cpu).group("g"));
        }
        assert_eq!(rig.run().drain().wait(1).bound.len(), 5, "{is_full}");
    }
}
