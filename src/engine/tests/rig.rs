use std::time::{Duration, Instant};

use berth_framework::{BindOutcome, Host, Kind, Needs, Outcome};
use berth_harness::{Object, Pod, pod};
use futures::FutureExt;
use serde_json::Value;

use crate::{
    Command,
    config::Config,
    engine::{Action, Backoff, Change, Engine, Feed, Settings, TaskId},
};

pub struct Rig {
    pub engine: Engine,
    needs: Needs,
    pub now: Instant,
    /// Whether each Bind succeeds as soon as it is sent.
    pub binds_succeed: bool,
    pub binds: Vec<(String, TaskId)>,
    pub preparations: Vec<TaskId>,
    /// Pod names and node names, in order.
    pub bound: Vec<(String, String)>,
    pub evicted: Vec<String>,
    pub statuses: usize,
}

pub fn config(profiles: &str) -> Config {
    let header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration";
    Config::parse("test.yaml", &format!("{header}\nprofiles: [{profiles}]")).unwrap()
}

pub fn ranked(name: &str, priority: i32, cpu: u32) -> Object<Pod> {
    pod(name).set("spec.priority", priority).request("cpu", &cpu.to_string())
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Command::new(), "{}")
    }

    /// `profile` is one entry of a configuration's `profiles`, in flow style.
    pub fn with(command: Command, profile: &str) -> Self {
        let config = config(profile);
        let host = Host::new(None);
        let profiles = command.profiles(&config, &host).unwrap();
        let (needs, now) = (host.needs(), Instant::now());
        let backoff = Backoff { initial: config.initial_backoff, max: config.max_backoff };
        let settings = Settings { backoff, seed: 1, takes_every_pod: false };
        let mut engine = Engine::new(profiles, host, settings, Box::new(()), now);
        Feed::all(&needs).for_each(|feed| engine.apply(Change::ListEnded(feed.source()), now));
        Self {
            engine,
            needs,
            now,
            binds_succeed: true,
            binds: Vec::new(),
            preparations: Vec::new(),
            bound: Vec::new(),
            evicted: Vec::new(),
            statuses: 0,
        }
    }

    pub fn apply(&mut self, change: Change) -> &mut Self {
        self.engine.apply(change, self.now);
        self
    }

    /// Adds or updates an object. Nothing is scheduled until `run`.
    pub fn put(&mut self, object: impl Into<Value>) -> &mut Self {
        let object = object.into();
        let (feed, namespace, name) = self.identify(&object);
        self.apply(feed.present(namespace, name, &object.to_string(), &self.needs).unwrap())
    }

    pub fn delete(&mut self, object: impl Into<Value>) -> &mut Self {
        let object = object.into();
        let (feed, namespace, name) = self.identify(&object);
        self.apply(feed.gone(namespace, name, &format!("{namespace}/{name}")))
    }

    fn identify<'a>(&self, object: &'a Value) -> (Feed, &'a str, &'a str) {
        let is_its = |kind: Kind| object["kind"] == kind.kind && object["apiVersion"] == kind.api_version();
        let feed = Feed::all(&self.needs).find(|feed| is_its(feed.kind())).unwrap();
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or(""));
        (feed, namespace, name)
    }

    /// Steps until the engine has nothing to do at the present time.
    pub fn run(&mut self) -> &mut Self {
        loop {
            let (stepped, actions) = self.step();
            if !stepped && actions.is_empty() {
                return self;
            }
            actions.into_iter().for_each(|action| self.perform(action));
        }
    }

    /// One step, whose actions are left to the caller.
    pub fn step(&mut self) -> (bool, Vec<Action>) {
        (self.engine.step(self.now), self.engine.take_actions())
    }

    pub fn advance(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Prepare { id, .. } => self.preparations.push(id),
            Action::DryRun { id, task } => {
                _ = self.apply(Change::DryRunEnded(id, task.now_or_never().expect("the dry run does no I/O")))
            }
            Action::Cancel(id) => self.preparations.retain(|other| *other != id),
            Action::Bind { id, .. } if self.binds_succeed => {
                _ = self.apply(Change::BindEnded(id, BindOutcome::Bound))
            }
            Action::Bind { id, pod, .. } => self.binds.push((pod.name.to_string(), id)),
            Action::Bound { pod, node, .. } => self.bound.push((pod.name.to_string(), node.to_string())),
            Action::Evict(eviction) => self.evicted.push(eviction.victim.name.to_string()),
            Action::Status(_) => self.statuses += 1,
            _ => {}
        }
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.advance(seconds);
        self.run()
    }

    /// Advances the clock a second at a time until `condition` holds, and fails after `limit_seconds`.
    #[track_caller]
    pub fn wait_until(&mut self, limit_seconds: u64, condition: impl Fn(&Self) -> bool) {
        self.run();
        assert!((0..limit_seconds).any(|_| condition(self.wait(1))), "not within {limit_seconds} s");
    }

    pub fn end_bind(&mut self, pod: &str, outcome: BindOutcome) -> &mut Self {
        let at =
            self.binds.iter().position(|(name, _)| name == pod).expect("no Bind is under way for this pod");
        let (_, id) = self.binds.remove(at);
        self.apply(Change::BindEnded(id, outcome)).run()
    }

    /// Ends the oldest PreBind or confirmation.
    pub fn end_preparation(&mut self, outcome: Outcome) -> &mut Self {
        let id = self.preparations.remove(0);
        self.apply(Change::Prepared(id, outcome)).run()
    }

    pub fn bound_pods(&self) -> Vec<&str> {
        self.bound.iter().map(|(pod, _)| pod.as_str()).collect()
    }

    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.bound.iter().find(|(name, _)| name == pod).map(|(_, node)| node.as_str())
    }

    pub fn nomination_of(&self, pod: &str) -> Option<&str> {
        let snapshot = self.engine.snapshot();
        Some(&snapshot.view(snapshot.nomination(&format!("default/{pod}"))?.node).node().name)
    }

    /// Lets every victim so far leave.
    pub fn drain(&mut self) -> &mut Self {
        self.evicted.clone().iter().for_each(|name| _ = self.delete(pod(name)));
        self.run()
    }

    pub fn has_room(&self, pod: &str) -> bool {
        self.engine.snapshot().placement(&format!("default/{pod}")).is_some()
    }

    /// `Reason: message`.
    pub fn why(&self, pod: &str) -> String {
        let (_, pending) =
            self.engine.unbound().into_iter().find(|(it, _)| *it.name == *pod).expect("not pending");
        pending.map(|it| format!("{}: {}", it.reason, it.message)).unwrap_or_default()
    }
}
