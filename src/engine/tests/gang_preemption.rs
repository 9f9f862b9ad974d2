//! Gangs as preemptors, as victims, and as holders of room.

use berth_harness::{Object, Pod, disruption_budget, node, pod, pod_group};

use super::{
    rig::{Rig, ranked},
    stage::Stage,
};
use crate::Command;

/// Nodes of 4 CPUs. Each pod is `name:priority:cpu`, and is in the group `low` if its name starts with `g`.
fn cluster(nodes: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::new();
    for (name, pods) in nodes {
        rig.put(node(name));
        for spec in pods.split_whitespace() {
            let [pod, priority, cpu] = spec.split(':').collect::<Vec<_>>()[..] else { panic!("{spec}") };
            let running = ranked(pod, priority.parse().unwrap(), cpu.parse().unwrap()).app(pod).on_node(name);
            rig.put(if pod.starts_with('g') { running.group("low") } else { running });
        }
    }
    rig
}

fn member(index: usize, cpu: u32) -> Object<Pod> {
    ranked(&format!("m{index}"), 5, cpu).group("high")
}

impl Rig {
    fn high_gang(&mut self, members: usize, cpu: u32) -> &mut Self {
        (0..members).for_each(|index| _ = self.put(member(index, cpu)));
        self.put(pod_group("high", members)).run()
    }

    fn victims(&self) -> String {
        let mut victims = self.evicted.clone();
        victims.sort();
        victims.join(" ")
    }
}

#[test]
fn a_gang_evicts_the_lowest_and_keeps_the_room_for_every_member() {
    let mut rig = cluster(&[("n1", "a:2:4"), ("n2", "b:1:4"), ("n3", ""), ("n4", "c:0:4")]);
    assert_eq!(rig.high_gang(3, 4).victims(), "b c");
    assert!(rig.why("m0").ends_with("only 1 fit. It will fit once the pods that it preempted have left."));
    let statuses = rig.statuses;
    rig.delete(pod("c")).wait(1).wait(1);
    assert_eq!((rig.victims().as_str(), rig.statuses), ("b c", statuses));
    assert!(rig.put(ranked("c-again", 0, 4)).run().bound.is_empty());
    assert_eq!(rig.delete(pod("b")).wait(1).bound_pods(), ["m0", "m1", "m2"]);
}

#[test]
fn one_large_victim_is_preferred_to_several_small_ones_and_none_is_spare() {
    let mut rig = cluster(&[
        ("n1", "a:0:1 k1:9:3"),
        ("n2", "b:0:1 k2:9:3"),
        ("n3", "c:0:1 k3:9:3"),
        ("n4", "large:0:4"),
    ]);
    assert_eq!(rig.high_gang(3, 1).victims(), "large");
    let mut rig = cluster(&[("n1", "a:0:2 k:9:2"), ("n2", "large:1:4")]);
    assert_eq!(rig.high_gang(2, 2).victims(), "large");
}

#[test]
fn the_members_of_a_gang_share_one_disruption_budget() {
    let mut rig = cluster(&[("n1", ""), ("n2", ""), ("n3", "other:1:4")]);
    rig.put(disruption_budget("db", 1)).put(ranked("db1", 0, 4).app("db").on_node("n1"));
    rig.put(ranked("db2", 0, 4).app("db").on_node("n2"));
    assert_eq!(rig.high_gang(2, 4).victims(), "db1 other");
}

#[test]
fn a_gang_evicts_only_below_the_lowest_member_that_it_needs_and_never_its_own() {
    let mut rig = cluster(&[("n1", "a:3:4"), ("n2", "")]);
    rig.put(pod_group("high", 2)).put(member(0, 4)).put(member(1, 4).set("spec.priority", 3));
    assert_eq!(rig.run().victims(), "");
    let mut rig = cluster(&[("n1", "g1:0:4")]);
    assert_eq!(rig.put(pod_group("low", 1)).put(member(0, 4).group("low")).run().victims(), "");
}

#[test]
fn a_gang_does_not_evict_if_its_quorum_needs_a_member_that_never_preempts() {
    for (min_member, never_count, expected) in [(2, 3, ""), (3, 1, ""), (2, 1, "a b")] {
        let mut rig = cluster(&[("n1", "a:0:4"), ("n2", "b:1:4"), ("n3", "c:2:4")]);
        for index in 0..3 {
            let policy = if index < never_count { "Never" } else { "PreemptLowerPriority" };
            rig.put(member(index, 4).set("spec.preemptionPolicy", policy));
        }
        assert_eq!(rig.put(pod_group("high", min_member)).run().victims(), expected);
        assert_eq!(rig.nomination_of("m0"), None);
        assert_eq!(rig.drain().wait(1).wait(1).victims(), expected);
    }
}

#[test]
fn a_plan_that_a_cordon_spoils_is_mended_or_given_up() {
    let cordoned = |name| node(name).set("spec.unschedulable", true);
    let mut rig = cluster(&[("n1", "a:0:4"), ("n2", "b:1:4"), ("n3", "c:2:4")]);
    assert_eq!(rig.high_gang(2, 4).put(cordoned("n1")).wait(1).victims(), "a b c");
    rig.put(cordoned("n2")).wait(1);
    assert_eq!((rig.nomination_of("m0"), rig.nomination_of("m1")), (None, None));
}

#[test]
fn loose_pods_and_surplus_members_go_before_a_gang_is_broken() {
    for nodes in [
        &[("n1", "g1:0:1 loose:0:1 g2:0:1 g3:0:1")][..],
        &[("n1", "g1:0:2 g2:0:2"), ("n2", "g3:0:2 loose:0:2")],
    ] {
        assert_eq!(cluster(nodes).put(pod_group("low", 3)).put(ranked("p", 5, 1)).run().victims(), "loose");
    }
    let mut rig = cluster(&[("n1", "g1:0:2 g2:0:2"), ("n2", "g3:0:2 k:9:2"), ("n3", "a:0:1 b:0:1 c:0:2")]);
    assert_eq!(rig.put(pod_group("low", 2)).put(ranked("p", 5, 4)).run().victims(), "a b c");
    assert_eq!(rig.put(ranked("q", 5, 2)).run().evicted.len(), 4);
}

#[test]
fn a_loose_pod_is_found_among_many_nodes_full_of_gangs() {
    let mut rig = cluster(&[]);
    for index in 0..300 {
        let (name, running) = (format!("n{index}"), ranked(&format!("p{index}"), 0, 4));
        rig.put(node(&name)).put(if index < 299 { running.group("low") } else { running }.on_node(&name));
    }
    assert_eq!(rig.put(pod_group("low", 299)).put(ranked("p", 5, 4)).run().victims(), "p299");
}

#[test]
fn a_gang_that_asks_for_it_goes_whole_or_not_at_all() {
    for (last, victims) in [("g3:0:4", "g1 g2 g3"), ("g3:9:4", "")] {
        let mut rig = cluster(&[("n1", "g1:0:2 g2:0:2"), ("n2", last)]);
        assert_eq!(
            rig.put(pod_group("low", 2).disrupted_whole()).put(ranked("p", 5, 1)).run().victims(),
            victims
        );
    }
}

#[test]
fn nobody_is_deleted_while_recalling_a_gang_may_make_the_room() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(ranked("bound", 0, 2).on_node("n1")).put(pod_group("high", 2));
    stage.rig.put(member(0, 1).label("a", "wait")).put(member(1, 1)).run();
    stage.rig.put(ranked("p", 9, 2)).run();
    assert_eq!((stage.rig.victims().as_str(), stage.rig.bound_pods()), ("bound", vec![]));

    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(ranked("bound", 0, 1).on_node("n1")).put(pod_group("high", 2));
    stage.rig.put(member(0, 2).label("a", "wait")).put(member(1, 1)).run();
    stage.rig.put(ranked("p", 9, 3)).run();
    assert_eq!((stage.rig.victims().as_str(), stage.rig.bound_pods()), ("", vec!["p"]));
}

/// Two full nodes, and a gang that needs both.
fn starving(filler: impl Fn(Object<Pod>) -> Object<Pod>) -> Rig {
    let args = "{holdRoomAfterSeconds: 60, holdRoomForSeconds: 100}";
    let mut rig =
        Rig::with(Command::new(), &format!("{{pluginConfig: [{{name: Coscheduling, args: {args}}}]}}"));
    rig.put(node("n1"))
        .put(node("n2"))
        .put(ranked("a", 5, 4).on_node("n1"))
        .put(filler(ranked("b", 5, 4).on_node("n2")));
    (0..2).for_each(|index| _ = rig.put(created(member(index, 4), 2020)));
    rig.put(pod_group("high", 2)).run();
    rig
}

fn created(pod: Object<Pod>, year: u32) -> Object<Pod> {
    pod.set("metadata.creationTimestamp", format!("{year}-01-01T00:00:00Z"))
}

#[test]
fn a_gang_that_has_waited_long_keeps_freed_room_from_younger_work_and_says_so() {
    let mut rig = starving(|pod| pod);
    rig.put(created(ranked("young", 5, 2), 2021)).wait(60).delete(pod("a")).wait(1);
    assert!(rig.bound.is_empty() && rig.why("m0").ends_with("Room is held for it as it comes free."));
    assert!(rig.why("young").contains("is held for group default/high"), "{}", rig.why("young"));
    assert_eq!(rig.delete(pod("b")).wait(1).bound_pods(), ["m0", "m1"]);
}

#[test]
fn a_hold_yields_to_older_and_to_more_urgent_work_and_ends_in_time() {
    let mut rig = starving(|pod| pod);
    rig.wait(60).delete(pod("a")).put(created(ranked("young", 5, 1), 2021));
    rig.put(created(ranked("old", 0, 1), 2019)).put(created(ranked("urgent", 6, 1), 2021));
    assert_eq!(rig.wait(99).bound_pods(), ["urgent", "old"]);
    assert_eq!(rig.wait(1).bound_pods(), ["urgent", "old", "young"]);
}

#[test]
fn there_is_no_hold_before_its_time_or_for_a_gang_that_cannot_fit() {
    let daemon =
        serde_json::json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": true});
    let hopeless = starving(|pod| pod.push("metadata.ownerReferences", daemon.clone()));
    for (mut rig, seconds) in [(starving(|pod| pod), 59), (hopeless, 61)] {
        rig.wait(seconds).delete(pod("a")).put(created(ranked("young", 5, 1), 2021));
        assert_eq!(rig.run().bound_pods(), ["young"]);
    }
}

#[test]
fn a_gang_does_not_evict_the_pod_that_one_of_its_members_needs() {
    let mut rig = cluster(&[("n1", ""), ("n2", "cache:0:4")]);
    rig.put(node("n1").zone("a")).put(node("n2").zone("a")).put(pod_group("high", 2));
    rig.put(member(0, 4).affinity("cache", berth_harness::ZONE_LABEL)).put(member(1, 4));
    assert_eq!(rig.run().victims(), "");
}

#[test]
fn a_member_with_one_possible_node_gets_to_choose_its_victim_first() {
    let mut rig = cluster(&[("n1", "a:0:4"), ("n2", "b:1:4")]);
    rig.put(node("n2").taint("special", "", "NoSchedule")).put(pod_group("high", 2));
    assert_eq!(rig.put(member(0, 4).tolerate("special")).put(member(1, 4)).run().victims(), "a b");
}

#[test]
fn a_departure_that_lets_an_eviction_seat_one_more_member_wakes_the_gang() {
    let mut rig = cluster(&[("n1", "low:0:3 top:9:1")]);
    assert_eq!(rig.high_gang(2, 2).victims(), "");
    assert_eq!(rig.delete(pod("top")).wait(1).victims(), "low");
}

#[test]
fn a_gang_that_permit_denies_claims_no_room() {
    let mut stage = Stage::new(&["n1"]);
    stage.rig.put(ranked("low", 0, 0).on_node("n1")).put(pod_group("high", 2));
    stage.rig.put(member(0, 2)).put(member(1, 2).label("a", "refuse-permit")).run();
    assert_eq!(stage.rig.put(ranked("plain", 0, 4)).run().bound_pods(), ["plain"]);
}

#[test]
fn min_resources_do_not_keep_a_gang_from_holding_room_unless_the_cluster_lacks_them() {
    for (cpu, bound) in [("8", vec![]), ("9", vec!["young"])] {
        let mut rig = starving(|pod| pod);
        rig.put(pod_group("high", 2).min_resource("cpu", cpu)).wait(1).wait(60).delete(pod("a"));
        assert_eq!(rig.put(created(ranked("young", 5, 1), 2021)).wait(1).bound_pods(), bound);
    }
}
