//! What each extension point promises a plugin's author.

use berth_framework::{BindOutcome, Refusal};
use berth_harness::{node, pod};

use super::{rig::Rig, stage::Stage};
use crate::Command;

#[test]
fn a_pod_meets_every_point_in_order_and_the_first_bind_that_does_not_skip_binds_it() {
    let mut stage = Stage::new(&["n1", "n2"]);
    stage.rig.put(pod("p").label("a", "bind")).run();
    assert_eq!(
        stage.calls_from("pre_filter"),
        "a.pre_filter b.pre_filter a.pre_score b.pre_score a.reserve b.reserve a.permit b.permit \
         a.pre_bind b.pre_bind a.bind a.post_bind b.post_bind"
    );
    assert_eq!(stage.rig.bound_pods(), ["p"]);
}

#[test]
fn a_failed_reserve_runs_every_unreserve_in_reverse() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod("p").label("a", "refuse-reserve")).run();
    assert_eq!(stage.calls_from("reserve"), "a.reserve b.unreserve a.unreserve");
    assert_eq!(stage.rig.why("p"), r#"Unschedulable: running Reserve plugin "a": as told"#);
    assert!(!stage.rig.has_room("p"));
}

#[test]
fn a_waiting_pod_keeps_its_room_until_every_plugin_allows_it() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod("p").request("cpu", "4").label("a", "wait").label("b", "wait")).run();
    stage.rig.put(pod("rival").request("cpu", "4")).run();
    assert_eq!(stage.rig.engine.snapshot().waiting_pods().count(), 1);
    stage.handle(0).allow(&"default/p".into());
    assert!(stage.rig.run().bound.is_empty());
    stage.handle(1).allow(&"default/p".into());
    assert_eq!(stage.rig.run().bound_pods(), ["p"]);
    assert_eq!(stage.rig.engine.snapshot().waiting_pods().count(), 0);
}

#[test]
fn a_rejection_or_a_timeout_hands_the_room_on() {
    for rejected in [true, false] {
        let mut stage = Stage::new(&["n1"]);
        stage.rig.put(pod("p").request("cpu", "4").label("b", "wait")).put(pod("rival").request("cpu", "4"));
        assert!(stage.rig.run().wait(29).bound.is_empty());
        stage.calls_from("permit");
        if rejected {
            stage.handle(0).reject(&"default/p".into(), "no");
        }
        stage.rig.wait(u64::from(!rejected));
        assert!(stage.calls_from("unreserve").starts_with("b.unreserve a.unreserve"));
        assert_eq!(stage.rig.bound_pods(), ["rival"]);
    }
}

#[test]
fn pre_binds_run_one_after_another_and_a_failure_rolls_back() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod("p").label("a", "prepare").label("b", "prepare")).run();
    assert_eq!(stage.calls_from("pre_bind"), "a.pre_bind");
    stage.rig.end_preparation(Ok(())).end_preparation(Err(Refusal::Error("no disk".into())));
    assert_eq!(stage.calls_from("pre_bind"), "b.pre_bind b.unreserve a.unreserve");
    assert_eq!(stage.rig.why("p"), r#"SchedulerError: running PreBind plugin "b": no disk"#);
}

#[test]
fn a_pod_whose_node_is_deleted_before_its_bind_goes_elsewhere() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod("p").label("a", "prepare")).run().put(node("n2")).delete(node("n1")).run();
    assert!(stage.rig.preparations.is_empty());
    assert_eq!(stage.rig.wait(1).end_preparation(Ok(())).node_of("p"), Some("n2"));
}

#[test]
fn a_bind_with_an_unknown_outcome_keeps_its_room_until_the_watch_settles_it() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.binds_succeed = false;
    let p = pod("p").request("cpu", "4");
    stage.rig.put(p.clone()).put(pod("rival").request("cpu", "4")).run();
    stage.calls_from("bind");
    stage.rig.end_bind("p", BindOutcome::Unknown("reset".into())).wait(1);
    stage.rig.end_bind("p", BindOutcome::Unknown("reset".into())).put(p.on_node("n1")).wait(60);
    assert_eq!(stage.calls_from("bind"), "a.bind b.bind a.post_bind b.post_bind");
    assert_eq!(stage.rig.bound_pods(), ["p"]);
}

#[test]
fn a_panic_or_a_wild_score_fails_that_pod_alone() {
    let points = ["pre_filter", "filter", "pre_score", "reserve", "permit", "pre_bind", "bind"];
    for order in points
        .map(|point| format!("panic-{point}"))
        .into_iter()
        .chain(["overscore".into(), "refuse-pre_score".into()])
    {
        let mut stage = Stage::new(&["n1", "n2"]);
        stage.rig.put(pod("bad").label("b", &order)).put(pod("good")).run();
        assert_eq!(stage.rig.bound_pods(), ["good"], "{order}");
        assert!(stage.rig.why("bad").starts_with("SchedulerError"), "{order}");
        assert!(!stage.rig.has_room("bad"), "{order}");
    }
}

#[test]
fn post_filters_run_until_one_succeeds_and_its_nominee_keeps_the_room() {
    let mut stage = Stage::new(&["n1"]);
    let victim = pod("victim").request("cpu", "4").on_node("n1");
    stage.rig.put(victim.clone()).put(pod("early").request("cpu", "4")).run();
    assert!(stage.rig.why("early").ends_with("for incoming pod., a cannot help, b cannot help"));
    stage.calls_from("post_filter");

    stage.rig.put(pod("p").request("cpu", "4").label("a", "preempt")).run();
    assert_eq!(stage.calls_from("post_filter"), "a.post_filter");
    assert_eq!(stage.rig.evicted, ["victim"]);
    assert_eq!(stage.rig.delete(victim).run().bound_pods(), ["p"]);
}

#[test]
fn a_waiting_pod_is_recalled_if_a_stranger_takes_its_room_or_its_node_is_cordoned() {
    let stranger = |cpu| pod("stranger").scheduler("other").request("cpu", cpu).on_node("n1").into();
    let cordoned = node("n1").set("spec.unschedulable", true).into();
    let changes: [(serde_json::Value, _); 3] =
        [(stranger("1"), true), (stranger("2"), false), (cordoned, false)];
    for (change, stays) in changes {
        let mut stage = Stage::new(&["n1"]);
        stage.rig.put(pod("p").request("cpu", "3").label("a", "wait")).run().put(change).run();
        assert_eq!(stage.rig.has_room("p"), stays);
    }
}

#[test]
fn pods_that_keep_being_rejected_do_not_wake_each_other_without_pause() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(pod("p").label("a", "wait")).put(pod("q").label("a", "wait")).run();
    ["default/p", "default/q"].into_iter().for_each(|uid| stage.handle(0).reject(&uid.into(), "no"));
    assert!(!stage.rig.run().engine.has_flights());
}

#[test]
fn the_highest_total_wins_among_many_nodes_whatever_the_weights() {
    for weight in [1, 326, 327, 328, i32::MAX] {
        let score =
            format!("{{disabled: [{{name: '*'}}], enabled: [{{name: NodeResourcesFit, weight: {weight}}}]}}");
        let mut rig = Rig::with(Command::new(), &format!("{{plugins: {{score: {score}}}}}"));
        for number in 0..150 {
            rig.put(node(&format!("n{number}")).allocatable("cpu", if number == 141 { "64" } else { "2" }));
        }
        rig.put(pod("p").request("cpu", "1")).run();
        assert_eq!(rig.node_of("p"), Some("n141"), "weight {weight}");
    }
}

#[test]
fn an_event_during_a_permit_wait_has_the_pod_tried_again_after_its_rejection() {
    for has_event in [true, false] {
        let mut stage = Stage::new(&["n1"]);
        stage.rig.put(pod("p").label("a", "wait")).run();
        if has_event {
            stage.rig.put(node("n1").label("approved", "true"));
        }
        stage.handle(0).reject(&"default/p".into(), "no");
        assert_eq!(stage.rig.run().wait(1).has_room("p"), has_event);
    }
}
