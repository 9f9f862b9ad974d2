//! A nomination protects its topology domains under the default profile.

use berth_harness::{Object, Pod, ZONE_LABEL, node, pod, pod_group};
use fastrand::Rng;

use crate::engine::tests::rig::{Rig, ranked};

const IN_NOMINATED_DOMAIN: &str = "node(s) were in a domain that is kept for a nominated pod";

/// Zone `a` has `victim` on `a-large`, and the empty `a-small`, which is too small for a pod of 4 CPUs. Zone `b`
/// is cordoned, so it counts for spread but takes no pod.
fn build_cluster(victim: Object<Pod>) -> Rig {
    let mut rig = Rig::new();
    rig.put(node("a-large").zone("a")).put(node("a-small").zone("a").allocatable("cpu", "2"));
    rig.put(node("b").zone("b").set("spec.unschedulable", true)).put(victim.on_node("a-large"));
    rig
}

/// Four nodes of 4 CPUs in each of zones `a` and `b`, each filled by one pod. Zone `a` has the cheaper victims.
fn build_full_zones() -> Rig {
    let mut rig = Rig::new();
    for (zone, priority) in [("a", 0), ("b", 1)] {
        for name in (0..4).map(|index| format!("{zone}{index}")) {
            rig.put(node(&name).zone(zone)).put(ranked(&format!("on-{name}"), priority, 4).on_node(&name));
        }
    }
    rig
}

fn build_web_pod(name: &str, priority: i32, cpu: u32) -> Object<Pod> {
    ranked(name, priority, cpu).app("web")
}

fn nominate(pod: Object<Pod>, node: &str) -> Object<Pod> {
    pod.set("status.nominatedNodeName", node)
}

type AddRule = fn(Object<Pod>) -> Object<Pod>;

const NO_RULE: AddRule = |pod| pod;
const ANTI_AFFINITY: AddRule = |pod| pod.anti_affinity("web", ZONE_LABEL);
const SPREAD: AddRule = |pod| pod.spread("web", ZONE_LABEL);
const AFFINITY: AddRule = |pod| pod.affinity("web", ZONE_LABEL);

/// The rule of the nominee, and that of the pod that would conflict with it.
const CONFLICTS: [(AddRule, AddRule); 6] = [
    (ANTI_AFFINITY, NO_RULE),
    (NO_RULE, ANTI_AFFINITY),
    (ANTI_AFFINITY, ANTI_AFFINITY),
    (SPREAD, NO_RULE),
    (NO_RULE, SPREAD),
    (SPREAD, SPREAD),
];

/// `nominee` has preempted `victim`, and `other` has been tried.
fn run_conflict((nominee_rule, other_rule): (AddRule, AddRule), other_priority: i32) -> Rig {
    let mut rig = build_cluster(ranked("victim", 0, 4));
    rig.put(nominee_rule(build_web_pod("nominee", 5, 4))).run();
    rig.put(other_rule(build_web_pod("other", other_priority, 1))).run();
    rig
}

#[test]
fn a_pod_of_equal_or_lower_priority_stays_out_of_the_domain() {
    for (index, rules) in CONFLICTS.into_iter().enumerate() {
        for priority in [0, 5] {
            let mut rig = run_conflict(rules, priority);
            assert!(rig.bound.is_empty(), "conflict {index}, priority {priority}");
            assert!(rig.why("other").contains(IN_NOMINATED_DOMAIN), "{}", rig.why("other"));
            assert_eq!(rig.drain().node_of("nominee"), Some("a-large"), "conflict {index}");
            assert_eq!(rig.evicted, ["victim"]);
        }
    }
}

#[test]
fn a_pod_of_higher_priority_takes_the_domain() {
    for rules in CONFLICTS {
        assert_eq!(run_conflict(rules, 6).node_of("other"), Some("a-small"));
    }
}

#[test]
fn a_blocked_pod_is_requeued_when_the_nomination_ends() {
    let cordoned = || node("a-large").zone("a").set("spec.unschedulable", true);
    for rules in CONFLICTS {
        assert_eq!(run_conflict(rules, 0).delete(pod("nominee")).wait(1).bound_pods(), ["other"]);
        assert_eq!(run_conflict(rules, 0).put(cordoned()).wait(1).bound_pods(), ["other"]);
    }
    // A spread constraint restricts only its own pod, so placing the nominee opens the domain.
    assert_eq!(run_conflict((SPREAD, NO_RULE), 0).drain().wait(1).bound_pods(), ["nominee", "other"]);
}

#[test]
fn the_replacement_of_a_victim_stays_out_of_the_domain() {
    for rule in [ANTI_AFFINITY, SPREAD] {
        let mut rig = build_cluster(build_web_pod("victim", 0, 4));
        rig.put(rule(build_web_pod("nominee", 5, 4))).run();
        let terminating =
            build_web_pod("victim", 0, 4).set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z");
        rig.put(terminating.on_node("a-large")).put(build_web_pod("replacement", 0, 1)).run();
        assert_eq!(rig.drain().bound_pods().first(), Some(&"nominee"));
        assert_eq!(rig.evicted, ["victim"]);
    }
}

#[test]
fn a_domain_takes_as_many_pods_as_the_nominees_max_skew_allows() {
    let mut rig = build_cluster(ranked("victim", 0, 4));
    let nominee = SPREAD(build_web_pod("nominee", 5, 4)).set("spec.topologySpreadConstraints.0.maxSkew", 2);
    rig.put(nominee).run().put(build_web_pod("first", 0, 1)).put(build_web_pod("second", 0, 1));
    assert_eq!(rig.put(ranked("unrelated", 0, 0)).run().bound_pods(), ["first", "unrelated"]);
    assert_eq!(rig.drain().wait(1).bound_pods(), ["first", "unrelated", "nominee", "second"]);
}

#[test]
fn replicas_that_preempt_evict_one_victim_each_in_any_order_of_termination() {
    for (rule, replica_count) in [(ANTI_AFFINITY, 2), (SPREAD, 6)] {
        for seed in 0..20 {
            let (mut rig, mut rng) = (build_full_zones(), Rng::with_seed(seed));
            for index in 0..replica_count {
                rig.put(rule(build_web_pod(&format!("web-{index}"), 5, 4)));
            }
            rig.run();
            for _ in 0..200 {
                let victim = rng.choice(rig.evicted.clone()).unwrap();
                rig.delete(pod(&victim)).wait(1);
            }
            assert_eq!((rig.bound.len(), rig.evicted.len()), (replica_count, replica_count), "seed {seed}");
        }
    }
}

#[test]
fn the_first_pod_to_match_a_nominees_affinity_stays_in_its_domain() {
    let mut rig = build_cluster(ranked("victim", 0, 4));
    rig.put(node("b").zone("b").allocatable("cpu", "3")).put(AFFINITY(build_web_pod("nominee", 5, 4))).run();
    rig.put(build_web_pod("other", 5, 3)).run();
    assert!(rig.why("other").contains("outside the domain of a nominated pod"), "{}", rig.why("other"));
    assert_eq!(rig.drain().wait(1).bound_pods(), ["nominee", "other"]);
}

#[test]
fn of_two_conflicting_nominees_the_first_with_free_resources_binds() {
    for rule in [ANTI_AFFINITY, SPREAD] {
        for (name, node) in [("first", "a0"), ("second", "a1")] {
            let mut rig = build_full_zones();
            rig.put(nominate(rule(build_web_pod("first", 5, 4)), "a0"));
            rig.put(nominate(rule(build_web_pod("second", 5, 4)), "a1"));
            rig.delete(pod(&format!("on-{node}"))).run();
            assert_eq!(rig.node_of(name), Some(node));
            assert_eq!(rig.wait(1).drain().wait(1).drain().bound.len(), 2);
        }
    }
}

#[test]
fn the_nominated_members_of_a_gang_do_not_block_each_other() {
    let mut rig = build_full_zones();
    for index in 0..6 {
        rig.put(SPREAD(build_web_pod(&format!("web-{index}"), 5 + index % 2, 4)).group("web"));
    }
    assert_eq!(rig.put(pod_group("web", 6)).run().evicted.len(), 6);
    rig.put(build_web_pod("other", 0, 0)).run();
    assert!(rig.why("other").contains(IN_NOMINATED_DOMAIN), "{}", rig.why("other"));
    rig.drain().wait(1).wait(1);
    assert_eq!((rig.bound.len(), rig.evicted.len()), (7, 6));
}
