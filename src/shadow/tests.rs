//! The orders in which binds can arrive, which a real scheduler cannot be made to produce at will.

use berth_framework::{Host, Needs};
use berth_harness::{Object, ZONE_LABEL, node, pod};
use serde_json::Value;

use super::*;
use crate::{
    Command,
    config::Config,
    engine::{Backoff, Feed, Settings},
};

type PodJson = Object<berth_harness::Pod>;

struct Rig {
    shadow: Shadow,
    now: Instant,
    verdicts: Vec<(String, Verdict)>,
}

impl Rig {
    /// With the nodes `a` and `b`, each in a zone of its own.
    fn new() -> Self {
        let (host, now) = (Host::default(), Instant::now());
        let profiles = Command::new().profiles(&Config::load(None).unwrap(), &host).unwrap();
        let backoff = Backoff { initial: GRACE, max: GRACE };
        let settings = Settings { backoff, seed: 0, takes_every_pod: false };
        let engine = Engine::new(profiles, host.clone(), settings, Box::new(()), now);
        let mut rig = Self { shadow: Shadow::new(engine, now), now, verdicts: Vec::new() };
        ["a", "b"].into_iter().for_each(|name| rig.see(Feed::Nodes, node(name).zone(name)));
        Feed::all(&host.needs()).for_each(|feed| rig.apply(Change::ListEnded(feed.source())));
        rig
    }

    fn apply(&mut self, change: Change) {
        let report = &mut |bind: &Bind, verdict| self.verdicts.push((bind.pod.name.to_string(), verdict));
        self.shadow.apply(change, self.now, report);
    }

    fn see(&mut self, feed: Feed, object: impl Into<Value>) {
        self.apply(feed.present("", "", &object.into().to_string(), &Needs::default()).unwrap());
    }

    /// All are pending together, and then bound in this order.
    fn burst(&mut self, binds: &[(PodJson, &str)]) {
        binds.iter().for_each(|(pod, _)| self.see(Feed::Pods, pod.clone().scheduler("other")));
        binds
            .iter()
            .for_each(|(pod, node)| self.see(Feed::Pods, pod.clone().scheduler("other").on_node(node)));
    }

    /// The first word of each pod's verdict, once the grace is over.
    fn outcome(mut self) -> Vec<String> {
        self.now += GRACE;
        self.apply(Change::Nothing);
        let first_word = |verdict| format!("{verdict:?}").split([' ', '(']).next().unwrap().to_owned();
        self.verdicts.into_iter().map(|(pod, verdict)| format!("{pod} {}", first_word(verdict))).collect()
    }
}

fn spread(name: &str) -> PodJson {
    pod(name).app("web").spread("web", ZONE_LABEL)
}

#[test]
fn a_feasible_placement_is_ranked_at_once() {
    let mut rig = Rig::new();
    rig.see(Feed::Pods, pod("old").request("cpu", "2").on_node("a"));
    rig.burst(&[(pod("new").request("cpu", "1"), "a")]);
    let [(_, Verdict::Feasible { rank: 2, feasible: 2, score, best_score, best })] = &rig.verdicts[..] else {
        panic!("{:?}", rig.verdicts)
    };
    assert!(score < best_score && best.as_str() == "b");
}

#[test]
fn a_skew_is_infeasible_one_at_a_time_and_unsure_in_a_burst() {
    let mut rig = Rig::new();
    rig.burst(&[(spread("p"), "a")]);
    rig.burst(&[(spread("q"), "a")]);
    assert_eq!(rig.outcome(), ["p Feasible", "q Infeasible"]);

    // Decided as p, q, r, and even the last look finds p on the fuller zone.
    let mut rig = Rig::new();
    rig.burst(&[(spread("r"), "a"), (spread("p"), "a"), (spread("q"), "b")]);
    rig.burst(&[(pod("later").app("web"), "a")]);
    assert_eq!(rig.outcome(), ["r Feasible", "q Feasible", "later Feasible", "p Unsure"]);
}

#[test]
fn a_pod_may_be_seen_before_its_partner_or_its_node() {
    let mut rig = Rig::new();
    rig.burst(&[
        (pod("web").affinity("db", ZONE_LABEL), "a"),
        (pod("db").app("db"), "a"),
        (pod("early"), "c"),
    ]);
    rig.see(Feed::Nodes, node("c"));
    assert_eq!(rig.outcome(), ["db Feasible", "web Unsure", "early Unsure"]);
}

#[test]
fn berths_own_pending_pods_take_up_no_room() {
    let mut rig = Rig::new();
    ["x", "y"].into_iter().for_each(|name| rig.see(Feed::Pods, pod(name).request("cpu", "4")));
    rig.burst(&[(pod("p").request("cpu", "4"), "a")]);
    assert_eq!(rig.outcome(), ["p Feasible"]);
}

#[test]
fn no_order_excuses_an_overfull_node() {
    let mut rig = Rig::new();
    rig.burst(&[(pod("p").request("cpu", "3"), "a"), (pod("q").request("cpu", "3"), "a")]);
    assert_eq!(rig.outcome(), ["p Feasible", "q Infeasible"]);
}

#[test]
fn a_bind_that_only_a_list_shows_is_not_judged() {
    let mut rig = Rig::new();
    rig.see(Feed::Pods, pod("p").request("cpu", "9"));
    rig.apply(Change::ListStarted(Source::Pods));
    rig.see(Feed::Pods, pod("p").request("cpu", "9").on_node("a"));
    rig.apply(Change::ListEnded(Source::Pods));
    assert_eq!(rig.outcome(), [""; 0]);
}
