//! Which domains a gang gets.

use berth_harness::{HOSTNAME_LABEL, Object, Pod, ZONE_LABEL, node, pod, pod_group};

use super::rig::{Rig, ranked};

/// Nodes of 4 CPUs. A name such as `a1x` gives the zone `a` and the rack `a1`.
fn racks(names: &str) -> Rig {
    let mut rig = Rig::new();
    names.split(' ').for_each(|name| _ = rig.put(node(name).zone(&name[..1]).label("rack", &name[..2])));
    rig
}

fn member(index: usize) -> Object<Pod> {
    ranked(&format!("m{index}"), 5, 4).group("g")
}

impl Rig {
    fn gang(&mut self, members: usize) -> &mut Self {
        (0..members).for_each(|index| _ = self.put(member(index)));
        self.run()
    }

    /// The sorted beginnings of the names of the nodes that pods were bound to.
    fn domains(&self, length: usize) -> String {
        let mut domains: Vec<_> = self.bound.iter().map(|(_, node)| &node[..length]).collect();
        domains.sort_unstable();
        domains.join(" ")
    }
}

#[test]
fn a_required_topology_takes_the_tightest_domain_that_fits() {
    let mut rig = racks("a1x a2x a2y a2z a3x a3y a4x a4y");
    rig.put(node("a4y").label("rack", "a4").taint("broken", "", "NoSchedule"));
    assert_eq!(rig.put(pod_group("g", 2).within("rack")).gang(2).domains(2), "a3 a3");
}

#[test]
fn a_domain_for_every_member_comes_before_a_tighter_one_for_the_quorum() {
    let mut rig = racks("a1x a1y a2x a2y a2z");
    assert_eq!(rig.put(pod_group("g", 2).within("rack")).gang(3).domains(2), "a2 a2 a2");
}

#[test]
fn a_gang_that_fits_no_domain_says_which_came_nearest_and_wakes_when_one_grows() {
    let mut rig = racks("a1x a2x a2y");
    assert_eq!(
        rig.put(pod_group("g", 3).within("rack")).gang(3).why("m0"),
        "Unschedulable: 0/3 nodes are available: 1 node(s) were outside the group's best domain, rack=a2, \
         2 Insufficient cpu. Group default/g needs 3 members, and only 2 fit."
    );
    let key = berth_framework::ObjectKey { namespace: "default".into(), name: "g".into() };
    let trial = rig.engine.trial_of(&key).unwrap();
    assert_eq!(trial.iter().map(|(_, node)| node.is_some()).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(rig.put(node("a1x").label("rack", "a2")).wait(1).bound.len(), 3);
}

#[test]
fn a_label_that_no_node_has_is_named() {
    let why = racks("a1x").put(pod_group("g", 1).within("row")).gang(1).why("m0");
    assert!(why.contains("1 node(s) didn't have the group's topology label row"), "{why}");
}

#[test]
fn a_preferred_topology_takes_the_narrowest_level_and_then_as_few_domains_as_it_can() {
    let nodes = "a1x a1y a2x b1x b1y b1z b2x b2y b3x c1x";
    for (members, racks_used) in
        [(2, "a1 a1"), (3, "b1 b1 b1"), (5, "b1 b1 b1 b2 b2"), (8, "a1 a1 b1 b1 b1 b2 b2 b3")]
    {
        let group = pod_group("g", members).close_by(&format!("rack, {ZONE_LABEL}"));
        assert_eq!(racks(nodes).put(group).gang(members).domains(2), racks_used);
    }
}

#[test]
fn a_preference_applies_within_the_required_domain() {
    let group = pod_group("g", 2).within(ZONE_LABEL).close_by("rack");
    assert_eq!(racks("a1x a2x b1x b2x b2y").put(group).gang(2).domains(2), "b2 b2");
}

#[test]
fn replacements_and_surplus_members_join_their_siblings() {
    for quorum in [1, 2] {
        for group in [pod_group("g", quorum).within("rack"), pod_group("g", quorum).close_by("rack")] {
            let mut rig = racks("a1x a2x a2y a2z a3x");
            assert_eq!(rig.put(group).put(member(9).on_node("a2x")).gang(1).domains(2), "a2");
        }
    }
    let mut rig = racks("a1x a2x");
    assert!(rig.put(pod_group("g", 2).within("rack")).put(member(9).on_node("a2x")).gang(1).bound.is_empty());
}

#[test]
fn preemption_clears_the_domain_that_costs_least_and_never_serves_a_mere_preference() {
    let fill = |rig: &mut Rig| {
        for (node, priority) in [("a1x", 2), ("a2x", 1), ("a2y", 1), ("a3x", 0), ("a3y", 9)] {
            rig.put(ranked(node, priority, 4).on_node(node));
        }
    };
    let mut rig = racks("a1x a1y a2x a2y a3x a3y a4x");
    fill(&mut rig);
    rig.put(pod_group("g", 2).within("rack")).gang(2).evicted.sort();
    assert_eq!(rig.evicted, ["a2x", "a2y"]);
    assert_eq!(rig.drain().wait(1).domains(2), "a2 a2");

    let mut rig = racks("a1x a1y a2x a2y a3x a3y a4x");
    fill(&mut rig);
    assert_eq!(rig.put(pod_group("g", 2).close_by("rack")).gang(2).domains(2), "a1 a4");
    assert!(rig.evicted.is_empty());
}

#[test]
fn a_leader_does_not_draw_its_workers_onto_a_node_that_is_too_small() {
    let mut rig = Rig::new();
    rig.put(node("empty"))
        .put(node("large").allocatable("cpu", "16"))
        .put(ranked("old", 0, 8).on_node("large"));
    rig.put(pod_group("g", 3)).put(pod("leader").group("g").app("leader"));
    (0..2).for_each(|index| _ = rig.put(member(index).affinity("leader", HOSTNAME_LABEL)));
    assert_eq!(rig.run().domains(5), "large large large");
    assert!(rig.evicted.is_empty());
}
