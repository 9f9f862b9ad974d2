use berth_framework::BindOutcome;
use berth_harness::{HOSTNAME_LABEL, ZONE_LABEL, node, pod, pod_group};

use super::{
    rig::{Rig, ranked},
    stage::Stage,
};
use crate::engine::Action;

#[test]
fn a_pod_loses_its_room_with_the_node_label_that_it_needs() {
    let mut stage = Stage::new(&[]);
    let ssd = node("n1").label("disk", "ssd");
    stage.rig.put(ssd.clone()).put(pod("p").node_selector("disk", "ssd").label("a", "prepare")).run();
    assert!(stage.rig.put(ssd.label("other", "label")).has_room("p"));
    assert!(!stage.rig.put(node("n1")).has_room("p"));
}

#[test]
fn a_pod_loses_its_room_to_a_stranger_in_its_domain_if_either_avoids_the_other() {
    for (host, stays) in [("n1", false), ("n2", false), ("n3", true)] {
        for is_avoided in [false, true] {
            let mut stage = Stage::new(&[]);
            let (ours, theirs) = (pod("p").app("db").label("a", "prepare"), pod("q").app("db").on_node(host));
            let (ours, theirs) = match is_avoided {
                true => (ours, theirs.anti_affinity("db", ZONE_LABEL)),
                false => (ours.anti_affinity("db", ZONE_LABEL), theirs),
            };
            stage.rig.put(node("n1").zone("a")).put(ours).run();
            stage.rig.put(node("n2").zone("a")).put(node("n3").zone("b"));
            assert!(stage.rig.put(pod("harmless").on_node("n1")).has_room("p"));
            assert_eq!(stage.rig.put(theirs).has_room("p"), stays, "{host} {is_avoided}");
        }
    }
}

#[test]
fn members_keep_their_room_under_the_affinity_and_spread_that_held_when_they_were_placed() {
    let mut stage = Stage::new(&["n1"]);
    let member = |name| pod(name).group("g").app("job").label("a", "prepare");
    stage.rig.put(pod_group("g", 2)).put(member("m1").affinity("job", HOSTNAME_LABEL));
    stage.rig.put(pod("m2").group("g").app("web").spread("web", HOSTNAME_LABEL)).run();
    stage.rig.put(node("n2")).put(pod("kin").app("job").on_node("n2"));
    stage.rig.put(pod("web").app("web").on_node("n1")).run();
    assert_eq!(stage.rig.end_preparation(Ok(())).bound.len(), 2);
}

#[test]
fn a_recalled_bind_is_cancelled_and_keeps_its_room_until_it_is_answered() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(node("n1")).put(pod("p").request("cpu", "4")).run();
    let (_, actions) = rig.put(pod("q").request("cpu", "4").on_node("n1")).step();
    assert!(matches!(actions[..], [Action::Cancel(id)] if id == rig.binds[0].1) && rig.has_room("p"));
    assert!(!rig.end_bind("p", BindOutcome::Failed("dropped".into())).has_room("p"));
}

#[test]
fn a_pod_that_preemption_spared_keeps_its_reservation_while_the_victim_terminates() {
    let mut stage = Stage::new(&["n1"]);
    let victim = ranked("victim", 0, 3).on_node("n1");
    stage.rig.put(victim.clone()).put(ranked("spared", 1, 1).label("a", "prepare")).run();
    assert_eq!(stage.rig.put(ranked("p", 9, 3)).run().evicted, ["victim"]);
    assert!(
        stage.rig.put(victim.set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z")).has_room("spared")
    );
    assert!(!stage.rig.put(ranked("foreign", 9, 1).on_node("n1")).has_room("spared"));
}

#[test]
fn a_binder_without_settle_is_not_asked_to_bind_again_once_the_node_no_longer_fits() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.binds_succeed = false;
    stage.rig.put(pod("p").label("a", "bind")).run().end_bind("p", BindOutcome::Unknown("reset".into()));
    stage.calls_from("bind");
    stage.rig.put(node("n1").set("spec.unschedulable", true)).wait(1);
    assert_eq!((stage.calls_from("bind").as_str(), stage.rig.binds.len()), ("", 1));
}
