//! CrossNodePreemption, by example and against brute force.

use berth_crossnode::CrossNodePreemption;
use berth_harness::{HOSTNAME_LABEL, Object, Pod, ZONE_LABEL, disruption_budget, node, pod};
use fastrand::Rng;

use super::{
    preemption::daemons::set_daemon_owner,
    rig::{Rig, ranked},
};
use crate::Command;

fn rig(disabled: &str) -> Rig {
    let command = Command::new().with_plugin(CrossNodePreemption::NAME, CrossNodePreemption::new);
    let plugins = format!("multiPoint: {{enabled: [name: CrossNodePreemption], disabled: [{disabled}]}}");
    Rig::with(command, &format!("{{plugins: {{{plugins}}}}}"))
}

/// One zone. The blocker runs on a node that is too small for a pod of 4 CPUs.
fn blocked_zone() -> Rig {
    let mut rig = rig("");
    rig.put(node("small").zone("a").allocatable("cpu", "2")).put(node("large").zone("a"));
    rig.put(ranked("blocker", 0, 1).app("noisy").on_node("small"));
    rig
}

fn picky(name: &str) -> Object<Pod> {
    ranked(name, 9, 4).anti_affinity("noisy", ZONE_LABEL)
}

#[test]
fn the_victims_replacement_stays_out_of_the_domain() {
    let mut rig = blocked_zone();
    rig.put(picky("p")).run().put(ranked("replacement", 0, 1).app("noisy")).run().wait(600);
    assert!(rig.why("replacement").contains("kept for a nominated pod"));
    assert_eq!(rig.drain().bound_pods(), ["p"]);
    assert_eq!(rig.evicted, ["blocker"]);
}

#[test]
fn a_domain_is_free_again_when_its_nominee_goes() {
    let mut rig = blocked_zone();
    rig.put(picky("p").request("memory", "1Gi")).run().put(ranked("replacement", 0, 1).app("noisy")).run();
    assert_eq!(rig.delete(pod("p")).run().bound_pods(), ["replacement"]);
}

#[test]
fn a_budget_holds_until_it_allows_the_eviction() {
    let mut rig = blocked_zone();
    assert!(rig.put(disruption_budget("noisy", 0)).put(picky("p")).run().evicted.is_empty());
    assert!(rig.why("p").ends_with("cross-node preemption: found no victims that would let the pod in."));
    assert_eq!(rig.put(disruption_budget("noisy", 1)).run().evicted, ["blocker"]);
}

#[test]
fn a_configuration_may_name_the_plugin_at_each_of_its_extension_points() {
    let command = Command::new().with_plugin(CrossNodePreemption::NAME, CrossNodePreemption::new);
    let points = ["preFilter", "filter", "postFilter"]
        .map(|it| format!("{it}: {{enabled: [name: CrossNodePreemption]}}"));
    let mut rig = Rig::with(command, &format!("{{plugins: {{{}}}}}", points.join(", ")));
    rig.put(node("small").zone("a").allocatable("cpu", "2")).put(node("large").zone("a"));
    rig.put(ranked("blocker", 0, 1).app("noisy").on_node("small"));
    assert_eq!(rig.put(picky("p")).run().drain().bound_pods(), ["p"]);
}

#[test]
fn a_movable_pod_goes_before_a_daemon_pod() {
    for daemon_zone in ["a", "b"] {
        let mut rig = rig("");
        for zone in ["a", "b"] {
            rig.put(node(&format!("small-{zone}")).zone(zone).allocatable("cpu", "2"))
                .put(node(zone).zone(zone));
            let blocker = ranked(zone, 0, 1).app("noisy").on_node(&format!("small-{zone}"));
            let blocker = blocker.set("status.startTime", "2020-01-01T00:00:00Z");
            rig.put(if zone == daemon_zone { set_daemon_owner(blocker, "DaemonSet") } else { blocker });
        }
        assert_eq!(rig.put(picky("p")).run().evicted, [if daemon_zone == "a" { "b" } else { "a" }]);
    }
}

#[test]
fn an_empty_spread_selector_makes_any_pod_of_the_namespace_a_possible_victim() {
    let mut rig = blocked_zone();
    rig.put(node("cordoned").zone("b").set("spec.unschedulable", true));
    let spread = ranked("p", 9, 4).spread("", ZONE_LABEL);
    rig.put(spread.set("spec.topologySpreadConstraints.0.labelSelector", serde_json::json!({})));
    assert_eq!(rig.run().evicted, ["blocker"]);
}

const APPS: [&str; 3] = ["x", "y", "z"];
const KEYS: [&str; 3] = [ZONE_LABEL, "rack", HOSTNAME_LABEL];
const PRIORITY: i32 = 5;

/// A small cluster and a preemptor of the app `x`, with rules that are written here afresh.
#[derive(Debug)]
struct Puzzle {
    /// Each node's value for each of the keys.
    nodes: Vec<[usize; 3]>,
    pods: Vec<Tenant>,
    /// By app.
    budgets: [Option<u32>; 3],
    cpu: u32,
    /// An app and a key.
    avoids: Option<(usize, usize)>,
    spreads_by: Vec<usize>,
}

#[derive(Debug)]
struct Tenant {
    node: usize,
    app: usize,
    priority: i32,
    cpu: u32,
    /// The key by which it avoids `x`.
    repels_by: Option<usize>,
}

impl Puzzle {
    fn new(rng: &mut Rng) -> Self {
        let nodes: Vec<_> =
            (0..rng.usize(2..=5)).map(|host| [rng.usize(..2), rng.usize(..2), host]).collect();
        let tenant = |_| Tenant {
            node: rng.usize(..nodes.len()),
            app: rng.usize(..5).saturating_sub(2),
            priority: rng.i32(0..=PRIORITY),
            cpu: rng.u32(0..=2),
            repels_by: (rng.u8(..6) == 0).then(|| rng.usize(..3)),
        };
        let pods = (0..10).map(tenant).collect();
        Self {
            nodes,
            pods,
            budgets: APPS.map(|_| (rng.u8(..3) == 0).then(|| rng.u32(0..=2))),
            cpu: rng.u32(1..=4),
            avoids: rng.bool().then(|| (rng.usize(1..3), rng.usize(..3))),
            spreads_by: (0..3).filter(|_| rng.bool()).collect(),
        }
    }

    /// The pods whose bit in `victims` is as given.
    fn pods(&self, victims: u32, gone: bool) -> impl Iterator<Item = &Tenant> {
        self.pods.iter().enumerate().filter(move |(at, _)| (victims >> at & 1 == 1) == gone).map(|it| it.1)
    }

    fn may_evict(&self, victims: u32) -> bool {
        let within = |app: usize, allowed| {
            self.pods(victims, true).filter(|it| it.app == app).count() as u32 <= allowed
        };
        self.pods(victims, true).all(|it| it.priority < PRIORITY)
            && (0..3).all(|app| self.budgets[app].is_none_or(|allowed| within(app, allowed)))
    }

    fn fits(&self, node: usize, victims: u32) -> bool {
        let near = |node: usize, key: usize| {
            self.pods(victims, false).filter(move |it| self.nodes[it.node][key] == self.nodes[node][key])
        };
        let peers = |node, key| near(node, key).filter(|it| it.app == 0).count();
        near(node, 2).map(|it| it.cpu).sum::<u32>() + self.cpu <= 4
            && self.avoids.is_none_or(|(app, key)| near(node, key).all(|it| it.app != app))
            && (0..3).all(|key| near(node, key).all(|it| it.repels_by != Some(key)))
            && self
                .spreads_by
                .iter()
                .all(|&key| (0..self.nodes.len()).all(|other| peers(node, key) <= peers(other, key)))
    }

    fn play(&self) -> Rig {
        let mut rig = rig("name: DefaultPreemption");
        for [zone, rack, host] in &self.nodes {
            rig.put(node(&host.to_string()).zone(&zone.to_string()).label("rack", &rack.to_string()));
        }
        for (name, it) in self.pods.iter().enumerate() {
            let pod = ranked(&name.to_string(), it.priority, it.cpu)
                .app(APPS[it.app])
                .on_node(&it.node.to_string());
            rig.put(it.repels_by.iter().fold(pod, |pod, &key| pod.anti_affinity("x", KEYS[key])));
        }
        for (app, allowed) in APPS.iter().zip(self.budgets) {
            allowed.into_iter().for_each(|allowed| _ = rig.put(disruption_budget(app, allowed)));
        }
        let pod = ranked("p", PRIORITY, self.cpu).app("x");
        let pod = self.avoids.iter().fold(pod, |pod, &(app, key)| pod.anti_affinity(APPS[app], KEYS[key]));
        rig.put(self.spreads_by.iter().fold(pod, |pod, &key| pod.spread("x", KEYS[key]))).run();
        rig
    }
}

#[test]
fn victims_are_found_whenever_brute_force_finds_some_and_none_can_be_spared() {
    let (mut across_nodes, mut hopeless) = (0, 0);
    for seed in 0..600 {
        let puzzle = Puzzle::new(&mut Rng::with_seed(seed));
        let mut rig = puzzle.play();
        let victims = rig.evicted.iter().map(|name| 1 << name.parse::<u32>().unwrap()).sum();
        let context = format!("seed {seed}, victims {:?}: {puzzle:?}", rig.evicted);
        let works = |victims| (0..puzzle.nodes.len()).any(|node| puzzle.fits(node, victims));
        let Some(node) = rig.nomination_of("p").map(|name| name.parse().unwrap()) else {
            assert_eq!((victims, rig.node_of("p").is_some()), (0, works(0)), "{context}");
            let solvable =
                (0..1 << puzzle.pods.len()).any(|victims| puzzle.may_evict(victims) && works(victims));
            assert_eq!(solvable, works(0), "{context}");
            hopeless += usize::from(!solvable);
            continue;
        };
        assert!(puzzle.may_evict(victims) && puzzle.fits(node, victims), "{context}");
        let mut without_one =
            (0..puzzle.pods.len()).map(|at| victims & !(1 << at)).filter(|&it| it != victims);
        assert!(!without_one.any(works), "{context}");
        assert!(rig.drain().node_of("p").is_some(), "{context}");
        across_nodes += usize::from(puzzle.pods(victims, true).any(|it| it.node != node));
    }
    assert!(across_nodes > 50 && hopeless > 50, "{across_nodes} across nodes, {hopeless} hopeless");
}
