use berth_framework::BindOutcome;
use berth_harness::{node, pod};

use super::rig::Rig;
use crate::engine::{Change, QueueName, Source};

fn depths(rig: &Rig) -> [usize; 4] {
    QueueName::ALL.map(|queue| rig.engine.queue.depth(queue))
}

#[test]
fn an_urgent_pod_overtakes_a_backlog_that_the_window_holds_back() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.apply(Change::Window(1)).put(node("n1")).put(pod("first")).put(pod("second")).run();
    rig.put(pod("urgent").set("spec.priority", 9)).end_bind("first", BindOutcome::Bound);
    assert!(rig.has_room("urgent") && !rig.has_room("second"));
}

#[test]
fn errors_back_off_longer_each_time() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(node("n1")).put(pod("p")).run();
    for backoff in [1, 2, 4, 8, 10, 10] {
        assert!(rig.end_bind("p", BindOutcome::Failed("denied".into())).wait(backoff - 1).binds.is_empty());
        assert_eq!(depths(&rig), [0, 1, 0, 0]);
        assert_eq!(rig.wait(1).binds.len(), 1);
    }
}

#[test]
fn only_a_change_that_could_help_wakes_a_pod() {
    let mut rig = Rig::new();
    let [small, large] =
        [("small", "1"), ("large", "3")].map(|(name, cpu)| pod(name).request("cpu", cpu).on_node("n1"));
    rig.put(node("n1")).put(small.clone()).put(large.clone()).put(pod("p").request("cpu", "2"));
    rig.put(pod("gated").push("spec.schedulingGates", serde_json::json!({"name": "later"}))).run();
    rig.put(node("n1").label("new", "label")).delete(small);
    assert_eq!(depths(&rig), [0, 0, 1, 1]);
    assert_eq!(rig.delete(large).run().bound_pods(), ["p"]);
    assert_eq!(depths(&rig), [0, 0, 0, 1]);
}

#[test]
fn nothing_is_placed_during_a_relist_and_its_end_sweeps_out_what_is_gone() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod("gone").request("cpu", "4").on_node("n1")).put(pod("also-gone"));
    rig.apply(Change::ListStarted(Source::Pods)).put(pod("p").request("cpu", "4"));
    assert!(rig.run().bound.is_empty());
    assert_eq!(rig.apply(Change::ListEnded(Source::Pods)).run().bound_pods(), ["p"]);
}

#[test]
fn an_update_from_before_our_bind_does_not_queue_the_pod_again() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod("p")).run().put(pod("p").label("late", "news")).run();
    assert_eq!(rig.bound_pods(), ["p"]);
    assert!(rig.has_room("p"));
}

#[test]
fn a_node_that_comes_back_still_holds_its_pods() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod("resident").request("cpu", "4").on_node("n1")).delete(node("n1"));
    assert_eq!(
        rig.put(pod("p").request("cpu", "1")).run().why("p"),
        "Unschedulable: no nodes available to schedule pods"
    );
    assert!(rig.put(node("n1")).run().why("p").contains("1 Insufficient cpu."));
}

#[test]
fn requests_too_large_to_add_up_neither_fit_nor_corrupt_the_node() {
    let huge = |name| pod(name).request("memory", "7Ei").on_node("n1");
    let mut rig = Rig::new();
    rig.put(node("n1").allocatable("memory", "100Ei")).put(huge("a")).put(huge("b")).put(huge("c"));
    rig.put(pod("endless").request("memory", "1e99")).put(pod("p").request("memory", "1Gi")).run();
    assert!(rig.delete(huge("a")).run().bound.is_empty());
    assert_eq!(rig.delete(huge("b")).run().bound_pods(), ["p"]);
    assert_eq!(rig.delete(huge("c")).delete(pod("p")).run().bound_pods(), ["p"]);
}

#[test]
fn a_share_of_the_nodes_is_scored_if_the_profile_asks_for_it() {
    for (percentage, finds_the_best) in [(0, true), (10, false)] {
        let mut rig =
            Rig::with(crate::Command::new(), &format!("{{percentageOfNodesToScore: {percentage}}}"));
        (0..150).for_each(|number| _ = rig.put(node(&format!("n{number}"))));
        let request = |name| pod(name).request("cpu", "2").request("memory", "8Gi");
        rig.put(node("best").allocatable("cpu", "64").allocatable("memory", "256Gi"))
            .put(request("p"))
            .put(request("q"));
        assert_eq!(rig.run().node_of("p") == Some("best"), finds_the_best);
        assert_eq!(rig.node_of("q"), Some("best"));
    }
}

#[test]
fn binds_that_are_being_retried_leave_the_window_to_other_pods() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.apply(Change::Window(1)).put(node("n1")).put(pod("stuck")).run();
    rig.end_bind("stuck", BindOutcome::Unknown("webhook".into())).wait(1).put(pod("p")).run();
    assert_eq!(rig.binds.len(), 2);
}

#[test]
fn a_large_backlog_is_told_of_changing_counts_slowly_but_in_the_end() {
    let mut rig = Rig::new();
    (0..500).for_each(|index| _ = rig.put(pod(&format!("p{index}")).request("cpu", "8")));
    assert_eq!(rig.run().statuses, 500);
    (0..4).for_each(|index| _ = rig.put(node(&format!("n{index}"))).wait(1));
    assert!(rig.statuses < 1000 && rig.why("p0").contains("0/4 nodes"), "{} writes", rig.statuses);
    assert!((1000..1500).contains(&rig.wait(20).statuses));
}

#[test]
fn a_running_pods_overhead_counts_twice_only_from_kubelet_1_37() {
    let total = serde_json::json!({"cpu": "2"});
    let sandboxed = (pod("sandboxed").request("cpu", "1750m").set("spec.overhead.cpu", "250m").on_node("n1"))
        .set("status.allocatedResources", total.clone())
        .set("status.resources.requests", total);
    let create_node = |version| node("n1").set("status.nodeInfo.kubeletVersion", version);
    for (first_version, version, fits) in [
        (None, "v1.36.3", true),
        (Some("v1.36.3"), "v1.36.3", true),
        (Some("v1.36.3"), "v1.37.0-gke.1", false),
        (None, "v1.37.0", false),
    ] {
        let mut rig = Rig::new();
        first_version.into_iter().for_each(|it| _ = rig.put(create_node(it)));
        rig.put(sandboxed.clone()).put(create_node(version)).put(pod("p").request("cpu", "2"));
        assert_eq!(rig.run().has_room("p"), fits, "{first_version:?} {version}");
    }
}
