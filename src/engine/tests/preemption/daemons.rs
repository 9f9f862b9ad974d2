//! Among victims of one priority, pods that can move to another node go before DaemonSet and mirror pods.

use berth_harness::{Object, Pod, ZONE_LABEL, node, pod_group};
use fastrand::Rng;
use serde_json::json;

use super::{cluster, started};
use crate::engine::tests::rig::{Rig, ranked};

/// It has the latest start, which would otherwise make it the first victim.
pub fn set_daemon_owner(pod: Object<Pod>, kind: &str) -> Object<Pod> {
    let owner = json!({"apiVersion": "v1", "kind": kind, "name": "owner", "controller": true});
    started(pod, 2030).push("metadata.ownerReferences", owner)
}

fn build_daemon_pod(name: &str, priority: i32, cpu: u32, node: &str) -> Object<Pod> {
    set_daemon_owner(ranked(name, priority, cpu).on_node(node), "DaemonSet")
}

fn build_movable_pod(name: &str, priority: i32, cpu: u32, node: &str) -> Object<Pod> {
    started(ranked(name, priority, cpu).on_node(node), 2020)
}

fn preempt(mut rig: Rig, cpu: u32) -> Vec<String> {
    rig.put(ranked("preemptor", 9, cpu)).run().evicted.sort();
    rig.evicted
}

#[test]
fn a_daemon_pod_is_reprieved_first_within_a_node() {
    for kind in ["DaemonSet", "Node"] {
        let daemon = set_daemon_owner(ranked("daemon", 0, 2).on_node("n1"), kind);
        assert_eq!(preempt(cluster(&["n1"], [daemon, build_movable_pod("a", 0, 2, "n1")]), 2), ["a"]);
    }
}

#[test]
fn a_node_with_movable_victims_is_chosen_even_if_it_has_more() {
    let pods = [
        build_daemon_pod("daemon", 0, 4, "n1"),
        build_movable_pod("a", 0, 2, "n2"),
        build_movable_pod("b", 0, 2, "n2"),
    ];
    assert_eq!(preempt(cluster(&["n1", "n2"], pods), 4), ["a", "b"]);
}

#[test]
fn a_daemon_pod_goes_before_a_pod_of_higher_priority() {
    for (other_priority, expected) in [(1, ["a", "daemon"]), (0, ["b", "other"])] {
        let pods = [
            build_movable_pod("a", 1, 2, "n1"),
            build_daemon_pod("daemon", 0, 2, "n1"),
            started(ranked("b", 1, 2).on_node("n2"), 2010),
            build_movable_pod("other", other_priority, 2, "n2"),
        ];
        assert_eq!(preempt(cluster(&["n1", "n2"], pods), 4), expected);
    }
}

/// A lower bound that is too high would skip the best node, so each node is also tried in a cluster of its own.
#[test]
fn the_lower_bounds_never_skip_the_cheapest_node() {
    let mut daemon_victim_count = 0;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        // Priority, CPU and whether it is a daemon pod. Pod `index` is on node `index / 4`.
        let specs: Vec<_> = (0..16).map(|_| (rng.i32(0..2), rng.u32(1..=3), rng.bool())).collect();
        let cpu = rng.u32(3..=7);
        let compute_cost = |nodes: &[usize]| {
            let mut rig = Rig::new();
            for (node_index, specs) in specs.chunks(4).enumerate().filter(|(index, _)| nodes.contains(index))
            {
                let name = format!("n{node_index}");
                let allocatable: u32 = specs.iter().map(|(_, cpu, _)| cpu).sum();
                rig.put(node(&name).allocatable("cpu", &allocatable.to_string()));
                for (index, &(priority, cpu, is_daemon)) in (node_index * 4..).zip(specs) {
                    let build_pod = if is_daemon { build_daemon_pod } else { build_movable_pod };
                    rig.put(build_pod(&index.to_string(), priority, cpu, &name));
                }
            }
            let victims: Vec<_> =
                preempt(rig, cpu).iter().map(|it| specs[it.parse::<usize>().unwrap()]).collect();
            let highest = victims.iter().map(|(priority, ..)| *priority).max()?;
            let daemons = || victims.iter().filter(|(.., is_daemon)| *is_daemon);
            let highest_daemon_count = daemons().filter(|(priority, ..)| *priority == highest).count();
            let priority_sum: i32 = victims.iter().map(|(priority, ..)| priority).sum();
            Some((highest, highest_daemon_count, victims.len(), priority_sum, daemons().count()))
        };
        let expected = (0..4).filter_map(|node| compute_cost(&[node])).min();
        assert_eq!(compute_cost(&[0, 1, 2, 3]), expected, "seed {seed}");
        daemon_victim_count += expected.map_or(0, |(.., daemon_count)| daemon_count);
    }
    assert!(daemon_victim_count > 20, "only {daemon_victim_count} victims were daemon pods");
}

fn preempt_for_gang(mut rig: Rig, topology: &str, cpus: [u32; 2]) -> Vec<String> {
    for (index, cpu) in cpus.into_iter().enumerate() {
        rig.put(ranked(&format!("member-{index}"), 9, cpu).group("gang"));
    }
    rig.put(pod_group("gang", 2).within(topology)).run().evicted.sort();
    rig.evicted
}

#[test]
fn a_gang_prefers_two_movable_victims_to_one_daemon_pod() {
    for topology in ["", ZONE_LABEL] {
        let pods = [
            build_daemon_pod("daemon", 0, 4, "n1"),
            build_movable_pod("a", 0, 2, "n2"),
            build_movable_pod("b", 0, 2, "n2"),
        ];
        let mut rig = cluster(&[], pods);
        rig.put(node("n1").zone("a")).put(node("n2").zone("b"));
        assert_eq!(preempt_for_gang(rig, topology, [2, 2]), ["a", "b"], "topology {topology:?}");
    }
}

#[test]
fn a_gang_reprieves_a_daemon_pod_first() {
    // Each member evicts on a node of its own. The third victim, of a higher priority, then frees enough for a
    // second member, so either of the first two victims can be reprieved.
    let pods = [
        build_movable_pod("a", 0, 2, "n1"),
        ranked("pinned-1", 9, 2).on_node("n1"),
        started(build_daemon_pod("daemon", 0, 2, "n2"), 2010),
        ranked("pinned-2", 9, 2).on_node("n2"),
        build_movable_pod("large", 1, 4, "n3"),
    ];
    let mut rig = cluster(&["n1", "n2", "n3"], pods);
    (0..3).for_each(|index| _ = rig.put(ranked(&format!("member-{index}"), 9, 2).group("gang")));
    rig.put(pod_group("gang", 3)).run().evicted.sort();
    assert_eq!(rig.evicted, ["a", "large"]);
}
