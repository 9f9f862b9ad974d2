//! Gangs whose members finish, are replaced, or come after the quorum.

use berth_framework::{BindOutcome, Refusal};
use berth_harness::{HOSTNAME_LABEL, Object, Pod, node, pod, pod_group};

use super::{
    rig::{Rig, ranked},
    stage::Stage,
};

fn create_member(name: &str) -> Object<Pod> {
    pod(name).group("g").request("cpu", "1")
}

fn create_finished(name: &str, job: &str, phase: &str) -> Object<Pod> {
    create_member(name).of_job(job).on_node("n1").set("status.phase", phase)
}

#[test]
fn a_jobs_last_pods_start_after_all_its_others_have_succeeded() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 4));
    (0..4).for_each(|index| _ = rig.put(create_finished(&format!("done{index}"), "job", "Succeeded")));
    assert_eq!(rig.put(create_member("fifth").of_job("job")).run().bound_pods(), ["fifth"]);
}

#[test]
fn succeeded_pods_of_an_earlier_job_of_the_same_name_never_count() {
    let mut rig = Rig::new();
    rig.put(node("n1").allocatable("cpu", "2")).put(pod_group("g", 3));
    (0..3).for_each(|index| _ = rig.put(create_finished(&format!("old{index}"), "earlier", "Succeeded")));
    assert!(rig.put(create_member("m1").of_job("later")).wait(1).wait(600).bound.is_empty());

    // Nor beside a live member: its two replacements start together or not at all.
    rig.put(create_member("m1").of_job("later").on_node("n1"));
    rig.put(create_member("m2").of_job("later")).put(create_member("m3").of_job("later"));
    assert!(rig.run().wait(600).wait(600).bound.is_empty());
    assert!(rig.why("m2").ends_with("needs 3 members, and only 2 fit."), "{}", rig.why("m2"));
}

#[test]
fn a_started_gang_that_lacks_members_places_those_that_exist_after_its_timeout() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 5).timeout_seconds(30)).put(create_member("head").on_node("n1"));
    assert!(rig.put(create_member("w1")).put(create_member("w2")).wait(1).wait(29).bound.is_empty());
    assert!(rig.why("w1").ends_with("waiting for 2 more, for at most 30s since the group has started"));
    assert_eq!(rig.wait(1).bound_pods(), ["w1", "w2"]);

    // The next replacement may be the first of a whole set, so it waits again.
    assert_eq!(rig.put(create_member("w3")).wait(1).wait(29).bound.len(), 2);
    assert_eq!(rig.wait(1).bound.len(), 3);
}

#[test]
fn the_timeout_waives_nothing_once_the_last_live_member_is_gone() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 3)).put(create_member("head").on_node("n1"));
    rig.put(create_member("w1")).wait(1).wait(30).delete(pod("head"));
    assert!(rig.wait(1).wait(600).wait(600).bound.is_empty());
}

#[test]
fn a_retry_starts_after_the_timeout_if_the_gangs_other_jobs_have_succeeded() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("g", 2)).put(create_finished("done", "first", "Succeeded"));
    rig.put(create_finished("failed", "second", "Failed")).put(create_member("retry").of_job("second"));
    assert!(rig.wait(1).wait(59).bound.is_empty());
    assert_eq!(rig.wait(1).bound_pods(), ["retry"]);
}

#[test]
fn a_slow_surplus_member_delays_neither_the_quorum_nor_a_later_member() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod_group("g", 2)).put(create_member("slow").label("a", "prepare"));
    assert_eq!(stage.rig.put(create_member("m1")).put(create_member("m2")).run().bound_pods(), ["m1", "m2"]);
    assert_eq!(stage.rig.put(create_member("later")).run().bound_pods(), ["m1", "m2", "later"]);
    // The slow member is now part of the quorum, and still need not be waited for.
    stage.rig.delete(pod("m1")).delete(pod("m2")).put(create_member("replacement")).run();
    assert_eq!(stage.rig.end_preparation(Ok(())).bound_pods(), ["m1", "m2", "later", "replacement", "slow"]);
}

#[test]
fn a_slow_member_is_not_bound_once_the_rest_of_its_quorum_is_gone() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod_group("g", 2)).put(create_member("slow").label("a", "prepare"));
    stage.rig.put(create_member("m1")).put(create_member("m2")).run().delete(pod("m1")).delete(pod("m2"));
    assert_eq!(stage.rig.end_preparation(Ok(())).bound_pods(), ["m1", "m2"]);
    assert!(!stage.rig.has_room("slow"));
}

#[test]
fn a_member_that_joins_late_keeps_to_the_domain_and_has_a_timeout_of_its_own() {
    let mut stage = Stage::new(&["n1", "n2"]);
    stage.rig.put(pod_group("g", 1).within(HOSTNAME_LABEL).timeout_seconds(10));
    stage.rig.put(create_member("first").label("a", "prepare")).run().wait(6);
    stage.rig.put(create_member("second").label("a", "prepare")).run();
    let get_node = |uid| stage.rig.engine.snapshot().placement(uid).unwrap().node;
    assert_eq!(get_node("default/first"), get_node("default/second"));
    assert_eq!((stage.rig.wait(4).has_room("first"), stage.rig.has_room("second")), (false, true));
    assert_eq!(stage.rig.end_preparation(Ok(())).bound_pods(), ["second"]);
}

#[test]
fn a_failed_pre_bind_leaves_a_pod_nominated_only_if_it_pins_the_pod() {
    for (group, pins) in [("", true), ("", false), ("g", true), ("g", false)] {
        let mut stage = Stage::new(&["n1"]);
        let slow = pod("p").group(group).label("a", "prepare").label("b", if pins { "pin" } else { "" });
        stage
            .rig
            .put(pod_group("g", 1))
            .put(slow)
            .run()
            .end_preparation(Err(Refusal::Error("timeout".into())));
        assert_eq!(stage.rig.nomination_of("p"), pins.then_some("n1"), "{group:?} {pins}");
    }
}

#[test]
fn a_misspelt_or_misplaced_setting_keeps_the_group_waiting_and_is_named() {
    let misspelt = pod_group("g", 1).insert("metadata.annotations", "berth.sched/require-topology", "rack");
    let misplaced = pod_group("g", 1).label("berth.sched/required-topology", "rack");
    for (group, expected) in [(misspelt, "berth.sched/require-topology is not"), (misplaced, "not a label")] {
        let mut rig = Rig::new();
        let message = rig.put(node("n1")).put(group).put(create_member("m")).wait(1).why("m");
        assert!(message.starts_with("WaitingForGroup") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_pod_that_joins_a_group_by_workload_ref_is_not_placed_alone() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod("p").set("spec.workloadRef.name", "train")).run();
    assert!(rig.why("p").contains("spec.workloadRef"), "{}", rig.why("p"));
}

#[test]
fn a_last_pod_without_live_siblings_may_preempt_in_any_domain() {
    for victim_node in ["n1", "n2"] {
        let mut rig = Rig::new();
        for name in ["n1", "n2"] {
            rig.put(node(name)).put(ranked(name, if name == victim_node { 0 } else { 9 }, 4).on_node(name));
        }
        rig.put(pod_group("g", 1).within(HOSTNAME_LABEL)).put(create_finished("done", "job", "Succeeded"));
        assert_eq!(rig.put(ranked("last", 5, 4).group("g").of_job("job")).run().evicted, [victim_node]);
    }
}

#[test]
fn a_member_refused_beside_a_slow_one_is_woken_by_free_resources() {
    let mut stage = Stage::new(&["n1"]);
    let rig = &mut stage.rig;
    rig.put(pod_group("g", 1)).put(create_member("head").on_node("n1"));
    rig.put(create_member("slow").label("a", "prepare")).put(ranked("large", 0, 4).group("g")).run().wait(2);
    rig.put(node("n2"));
    rig.wait_until(10, |it| it.node_of("large").is_some());
}

#[test]
fn a_slow_surplus_member_delays_only_the_members_that_need_it() {
    let mut stage = Stage::new(&["n1"]);
    let rig = &mut stage.rig;
    rig.put(pod_group("g", 2)).put(create_member("m1")).put(create_member("m2"));
    rig.put(create_member("slow").app("slow").label("a", "prepare"));
    rig.put(create_member("dependent").affinity("slow", HOSTNAME_LABEL));
    rig.wait_until(10, |it| it.node_of("m1").is_some());
}

#[test]
fn a_member_is_not_bound_without_the_sibling_that_its_affinity_requires() {
    let mut stage = Stage::new(&["n1"]);
    let rig = &mut stage.rig;
    rig.binds_succeed = false;
    rig.put(pod_group("g", 1)).put(create_member("head").on_node("n1")).put(create_member("m1")).run();
    rig.put(create_member("leader").app("leader").label("a", "prepare"));
    rig.put(create_member("worker").affinity("leader", HOSTNAME_LABEL)).run();
    assert!(rig.has_room("worker") && rig.binds.len() == 1, "precondition");
    rig.end_preparation(Err(Refusal::Error("no disk".into())));
    let sent: Vec<_> = rig.binds.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(sent, ["m1"]);
}

#[test]
fn a_retried_last_index_starts_after_a_succeeded_pod_was_garbage_collected() {
    let mut rig = Rig::new();
    let create_job_pod = |name: &str| create_member(name).of_job("job");
    rig.put(node("n1")).put(pod_group("g", 4));
    let names = ["p0", "p1", "p2", "p3"];
    names.iter().for_each(|name| _ = rig.put(create_job_pod(name)));
    assert_eq!(rig.run().bound.len(), 4);
    names[..3]
        .iter()
        .for_each(|it| _ = rig.put(create_job_pod(it).on_node("n1").set("status.phase", "Succeeded")));
    rig.wait(600).delete(pod("p0")).put(create_job_pod("p3").on_node("n1").set("status.phase", "Failed"));
    rig.wait(10).put(create_job_pod("retry"));
    rig.wait_until(120, |it| it.node_of("retry").is_some());
}

#[test]
fn members_that_do_not_fit_are_not_tried_again_after_each_siblings_bind() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(pod_group("g", 1));
    (0..50).for_each(|index| _ = rig.put(node(&format!("n{index}"))));
    (0..60).for_each(|index| _ = rig.put(ranked(&format!("m{index}"), 0, 4).group("g")));
    let cycles = rig.run().engine.cycles;
    while let Some((name, _)) = rig.binds.first().cloned() {
        rig.end_bind(&name, BindOutcome::Bound).wait(1);
    }
    assert!(rig.bound.len() == 50 && rig.engine.cycles - cycles < 5, "{} cycles", rig.engine.cycles - cycles);
}
