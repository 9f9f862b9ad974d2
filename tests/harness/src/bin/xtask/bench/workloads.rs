//! What the benchmark runs, and Berth's targets. A new workload needs only an entry in [`WORKLOADS`].

use std::path::Path;

use berth_harness::{HOSTNAME_LABEL, ZONE_LABEL};
use clap::builder::PossibleValue;

use super::clusters::{self, Contents, Size, plain, replicas};
use super::offline;
use super::report::Target::{self, Better, PercentOfBindOnly};
use super::report::{CPU, MEMORY, P99, RATE, Results, SIMULATED, SIMULATED_NET, START, Targets};
use super::scenarios::Scenario;

const AT_THE_LIMIT: (&str, Target) = (RATE, PercentOfBindOnly(90.0));
const LEAN: (&str, Target) = (MEMORY, Better(8.0));
const PLAIN: Targets =
    &[AT_THE_LIMIT, (CPU, Better(10.0)), LEAN, (SIMULATED, Better(1e3)), (SIMULATED_NET, Better(1e3))];
const RULES: Targets =
    &[AT_THE_LIMIT, (CPU, Better(25.0)), LEAN, (SIMULATED, Better(400.0)), (SIMULATED_NET, Better(400.0))];
const PREEMPTION: Targets = &[(RATE, Better(3.0)), (CPU, Better(10.0)), LEAN];
const PRE_BIND: Targets = &[(CPU, Better(25.0)), LEAN];
const CROWDED: Targets = &[AT_THE_LIMIT, (CPU, Better(10.0)), (MEMORY, Better(20.0)), (START, Better(2.0))];

pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it runs only when named.
    pub slow: bool,
    pub kind: Kind,
}

pub enum Kind {
    Live(Live),
    Offline(fn(&Path, Size) -> Vec<Results>),
}

/// A workload on a control plane.
pub struct Live {
    pub contents: fn(Size) -> Contents,
    pub targets: Targets,
    /// Without one, the contenders race to bind the pending pods, all of which must fit. With one, none may.
    pub scenario: Option<Scenario>,
    pub max_nodes: usize,
    /// Whether `berth simulate` is measured too.
    pub simulated: bool,
    /// Whether the schedulers call an extender.
    pub extended: bool,
}

/// Where there is a limit on pods, it keeps kube-scheduler's run under about a minute.
pub const WORKLOADS: &[Workload] = &[
    Live { simulated: true, ..race(PLAIN, plain) }.named("plain", "Identical pods with no rules"),
    race(RULES, |size| replicas(size.pods.min(5_000), |pod| pod.spread("app", ZONE_LABEL)))
        .named("spread", "Up to 5,000 pods of one app, spread evenly over 10 zones"),
    race(RULES, |size| replicas(size.pods.min(size.nodes), |pod| pod.anti_affinity("app", HOSTNAME_LABEL)))
        .named("anti-affinity", "One app, never two pods on a node; so at most as many pods as nodes"),
    race(RULES, |size| replicas(size.pods.min(5_000), |pod| pod.affinity("app", ZONE_LABEL)))
        .named("affinity", "Up to 5,000 pods of one app, all in one of 10 zones"),
    Live { simulated: true, ..race(RULES, clusters::mixed) }
        .named("mixed", "300 apps of different sizes and rules, interleaved"),
    race(PLAIN, clusters::gangs)
        .named("gangs", "Interleaved gangs of 8 to 64, which kube-scheduler places as plain pods"),
    race(PREEMPTION, clusters::preemption)
        .named("preemption", "Full nodes, and for every fifth a pod that must evict 3"),
    race(CROWDED, |size| Contents { setting: clusters::running(size, 30), ..plain(size) })
        .named("crowded", "Plain pods beside 30 bound pods a node"),
    Live { targets: &[(P99, Better(2.0))], ..scenario(Scenario::Latency, |size| plain(size.at_most(0))) }
        .named("latency", "100 plain pods a second, for 20 s"),
    Workload {
        name: "offline",
        about: "simulate, explain and check on files; a gang in a topology; gang and cross-node preemption",
        slow: false,
        kind: Kind::Offline(offline::commands),
    },
    race(RULES, clusters::volumes)
        .named("volumes", "Up to 1,500 pods, each with a bound zonal volume, under attach limits"),
    race(PRE_BIND, clusters::gpu_pods)
        .named("devices", "Up to 1,000 pods that each claim one of their node's 8 GPUs"),
    race(PLAIN, |size| clusters::distinct(size.at_most(5_000)))
        .named("distinct", "Up to 5,000 pods, no two alike in requests or labels"),
    race(RULES, |size| clusters::selectors(size.at_most(3_000))).named(
        "selectors",
        "Up to 3,000 pods of 2,000 apps in 1,000 namespaces, with spread and anti-affinity",
    ),
    Live { max_nodes: 10, ..race(&[AT_THE_LIMIT], |size| plain(size.at_most(100 * size.nodes))) }
        .named("small", "Up to 1,000 plain pods on 10 nodes"),
    Live { extended: true, ..race(PLAIN, |size| plain(size.at_most(2_000))) }
        .named("extender", "Up to 2,000 plain pods, and an extender that filters and scores by node name"),
    race(PLAIN, clusters::topology).named(
        "topology",
        "A gang of 1,000 in one zone and few racks, which kube-scheduler places as plain pods",
    ),
    scenario(Scenario::Idle, |size| plain(size.at_most(0)))
        .named("idle", "100 node heartbeats a second, for 20 s"),
    scenario(Scenario::Relist, clusters::behind_proxy)
        .named("relist", "The watches of nodes and pods expire, with 6 bound pods a node"),
    scenario(Scenario::Backlog, clusters::backlog)
        .named("backlog", "Pods wait for room on full nodes, while others and nodes come and go for 20 s"),
    Workload {
        name: "scale",
        about: "simulate with 30 pods a node, then with ten times the nodes; slow",
        slow: true,
        kind: Kind::Offline(|berth, size| offline::scale(berth, size.nodes)),
    },
];

const fn race(targets: Targets, contents: fn(Size) -> Contents) -> Live {
    Live { contents, targets, scenario: None, max_nodes: usize::MAX, simulated: false, extended: false }
}

const fn scenario(scenario: Scenario, contents: fn(Size) -> Contents) -> Live {
    Live { scenario: Some(scenario), ..race(&[], contents) }
}

impl Live {
    const fn named(self, name: &'static str, about: &'static str) -> Workload {
        Workload { name, about, slow: false, kind: Kind::Live(self) }
    }

    pub fn races_bind_only(&self) -> bool {
        self.targets.iter().any(|(_, target)| matches!(target, PercentOfBindOnly(_)))
    }
}

impl Workload {
    pub fn choice(&self) -> PossibleValue {
        PossibleValue::new(self.name).help(self.about)
    }
}
