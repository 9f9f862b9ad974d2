use std::time::Duration;

use berth::framework::testing::{Rig, Verdict, node, pod};
use serde_json::{Value, json};

use crate::{approval::Approval, cheapest::Cheapest};

#[test]
fn a_node_scores_by_what_a_cent_buys() {
    let mut rig = Rig::new(Cheapest::new, json!({})).unwrap();
    rig.apply(&node("cheap", &[("example.com/price", "10")]));
    rig.apply(&node("dear", &[("example.com/price", "40")]));
    rig.apply(&node("unpriced", &[]));
    let scores = rig.score(&pod("web", &[]));
    assert_eq!([scores["cheap"], scores["dear"], scores["unpriced"]], [100, 25, 0]);
}

fn approval() -> Rig {
    let mut rig = Rig::new(Approval::new, json!({"timeoutSeconds": 60})).unwrap();
    rig.apply(&node("n1", &[]));
    rig
}

fn change(name: &str, approved: bool) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Change", "metadata": {"name": name}, "spec": {"approved": approved}})
}

#[test]
fn a_pod_waits_for_its_own_change_to_be_approved() {
    let (mut rig, web) = (approval(), pod("web", &[("example.com/change", "launch")]));
    let waiting = Verdict::Waiting(Duration::from_secs(60));
    assert_eq!(rig.permit(&pod("unlabelled", &[]), "n1"), Verdict::Allowed);
    assert_eq!(rig.permit(&web, "n1"), waiting);
    rig.apply(&change("other", true));
    assert_eq!(rig.verdict(&web), waiting);
    rig.apply(&change("launch", true));
    assert_eq!(rig.verdict(&web), Verdict::Allowed);
}

#[test]
fn a_declined_pod_gives_up_its_room_until_the_decision_is_reversed() {
    let (mut rig, web) = (approval(), pod("web", &[("example.com/change", "launch")]));
    rig.permit(&web, "n1");
    rig.apply(&change("launch", false));
    assert_eq!(rig.verdict(&web), Verdict::Denied("change launch was declined".into()));
    assert_eq!(rig.snapshot().placements().count(), 0);
    assert!(!rig.wakes(&web, &change("other", true)));
    assert!(rig.wakes(&web, &change("launch", true)));
    assert_eq!(rig.permit(&web, "n1"), Verdict::Allowed);
}

#[test]
fn bad_args_are_refused_by_name() {
    let error = |args| Rig::new(Approval::new, args).err().unwrap().to_string();
    assert_eq!(error(json!({"timeoutSeconds": 0})), "timeoutSeconds: `0` is out of range: use 1 to 900");
    assert_eq!(error(json!({"timeoutSeconds": 1, "timeout": 1})), "timeout: unknown field `timeout`");
}
