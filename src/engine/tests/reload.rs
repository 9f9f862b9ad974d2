//! New profiles, and a new leader, for an engine that has work in hand.

use berth_framework::{BindOutcome, Host};
use berth_harness::{node, pod, pod_group};

use super::rig::{Rig, config};
use crate::{
    Command,
    engine::{Backoff, Change, Source},
};

const NO_TAINTS: &str = "{plugins: {multiPoint: {disabled: [name: TaintToleration]}}}";
const NO_GANGS: &str = "{plugins: {multiPoint: {disabled: [name: Coscheduling]}}}";

impl Rig {
    fn reload(&mut self, profiles: &str) -> &mut Self {
        let config = config(profiles);
        let backoff = Backoff { initial: config.initial_backoff, max: config.max_backoff };
        let profiles = Command::new().profiles(&config, &Host::new(None)).unwrap();
        self.engine.reload(profiles, backoff, self.now);
        self.run()
    }
}

#[test]
fn waiting_pods_are_tried_under_the_new_profile_in_their_old_order() {
    let mut rig = Rig::new();
    rig.put(node("n1").taint("spare", "", "NoSchedule")).put(pod_group("job", 2));
    rig.put(pod("job-0").group("job")).put(pod("job-1").group("job"));
    for name in ["first", "second", "third"] {
        rig.put(pod(name).request("cpu", "2"));
    }
    assert!(rig.run().bound.is_empty());
    rig.reload(NO_TAINTS);
    let mut bound = rig.wait(1).bound_pods();
    bound.sort_unstable();
    assert_eq!(bound, ["first", "job-0", "job-1", "second"]);
    assert_eq!(rig.delete(pod("first")).run().node_of("third"), Some("n1"), "wake-ups still work");
}

#[test]
fn a_pod_in_flight_keeps_its_room_and_its_profile_until_it_is_set_back() {
    let mut rig = Rig::with(Command::new(), NO_TAINTS);
    rig.binds_succeed = false;
    let tainted = node("n1").taint("spare", "", "NoSchedule");
    rig.put(tainted.clone()).put(pod("lucky").request("cpu", "2")).put(pod("unlucky").request("cpu", "2"));
    rig.run().reload("{}");
    rig.reload("{schedulerName: other}, {schedulerName: berth}");
    assert!(rig.has_room("lucky") && rig.has_room("unlucky"));

    // The new profile would recall both on this change, and would not retry a bind.
    rig.put(tainted.label("changed", "yes")).end_bind("lucky", BindOutcome::Unknown("reset".into()));
    rig.end_bind("unlucky", BindOutcome::Failed("denied".into())).wait(1);
    assert!(rig.why("unlucky").contains("untolerated taint"), "{}", rig.why("unlucky"));
    assert_eq!(rig.end_bind("lucky", BindOutcome::Bound).bound_pods(), ["lucky"]);
    assert_eq!(rig.engine.profiles.len(), 2, "the old version is freed with its last pod");
}

#[test]
fn a_gang_in_flight_is_bound_whole_though_its_profile_is_gone() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(node("n1")).put(pod_group("job", 3)).put(pod_group("short", 2)).apply(Change::Window(1));
    let members = ["job-0", "job-1", "job-2"];
    members.iter().for_each(|name| _ = rig.put(pod(name).group("job")));
    rig.put(pod("lonely").group("short")).put(pod("backlog")).run();

    rig.reload("{schedulerName: other}");
    while let Some((name, _)) = rig.binds.first().cloned() {
        rig.end_bind(&name, BindOutcome::Bound);
    }
    assert_eq!(rig.put(node("n2")).wait(600).bound_pods(), members);
    assert!(rig.engine.unbound().is_empty(), "the other pods are no longer ours");
}

#[test]
fn pods_leave_and_join_groups_as_the_profile_says() {
    let mut rig = Rig::new();
    rig.put(pod_group("job", 2)).put(pod("job-0").group("job")).wait(1);
    rig.reload(NO_GANGS);
    assert!(rig.why("job-0").starts_with("Unschedulable"), "{}", rig.why("job-0"));
    rig.reload("{}");
    assert!(rig.put(node("n1")).wait(10).bound.is_empty());
    assert_eq!(rig.put(pod("job-1").group("job")).run().bound.len(), 2);
}

#[test]
fn a_new_profile_takes_the_pods_that_still_wait_for_it_without_a_list() {
    let mut rig = Rig::new();
    let [waiting, deleted, swept, placed] =
        ["waiting", "deleted", "swept", "placed"].map(|name| pod(name).scheduler("other"));
    rig.put(swept).apply(Change::ListStarted(Source::Pods)).put(waiting).put(placed.clone());
    rig.apply(Change::ListEnded(Source::Pods)).put(node("n1"));
    rig.put(placed.on_node("n1")).put(deleted.clone()).delete(deleted);
    assert!(rig.run().bound.is_empty());
    assert_eq!(rig.reload("{schedulerName: berth}, {schedulerName: other}").bound_pods(), ["waiting"]);
    assert!(rig.engine.bystanders.is_empty());
}

#[test]
fn bound_and_finished_pods_count_towards_a_quorum_once_their_profile_groups() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("job", 3)).reload(NO_GANGS);
    let member = |name| pod(name).group("job");
    rig.put(member("bound").on_node("n1")).put(member("done").on_node("n1").set("status.phase", "Succeeded"));
    assert_eq!(rig.reload("{}").put(member("last")).wait(1).bound_pods(), ["last"]);
}

#[test]
fn a_member_that_was_in_flight_as_a_lone_pod_counts_once_it_is_bound() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(pod_group("job", 2)).reload(NO_GANGS);
    let member = |name| pod(name).group("job");
    rig.binds_succeed = false;
    rig.put(member("first")).run().reload("{}").put(member("first").on_node("n1"));
    rig.binds_succeed = true;
    assert!(rig.put(member("last")).wait(1).bound_pods().contains(&"last"));
}

#[test]
fn a_standby_decides_nothing_until_it_has_listed_again() {
    let mut rig = Rig::new();
    rig.engine.stand_by();
    let (theirs, ours) = (pod("theirs").request("cpu", "4"), pod("ours").request("cpu", "4"));
    rig.put(node("n1")).put(ours.clone()).put(theirs.clone()).wait(600);
    rig.engine.await_lists(&[Source::Pods]);
    rig.run().apply(Change::ListStarted(Source::Pods)).put(ours).run();
    assert_eq!((rig.bound.len(), rig.statuses), (0, 0));

    rig.put(theirs.on_node("n1")).apply(Change::ListEnded(Source::Pods)).run();
    assert!(rig.why("ours").contains("Insufficient cpu"), "{}", rig.why("ours"));
}

#[test]
fn a_standby_forgets_a_group_with_its_last_member() {
    let mut rig = Rig::new();
    rig.engine.stand_by();
    let [pending, bound] = [pod("job-0").group("job"), pod("job-1").group("job").on_node("n1")];
    rig.put(pending.clone()).put(bound.clone()).wait(1).delete(pending).wait(1);
    assert_eq!(rig.engine.records.len(), 1);
    rig.delete(bound).wait(1);
    assert!(rig.engine.records.is_empty() && rig.engine.group_statuses.next().is_none());
}
