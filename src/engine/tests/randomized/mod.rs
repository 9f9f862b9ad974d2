//! The engine under random arrivals, completions, node changes, waits at Permit and PreBind, failed binds and
//! evictions, watch lag, reloads and restarts, checked against the [`ClusterModel`].
//!
//! `BERTH_RANDOMIZED_STEPS` makes the run longer, and `BERTH_RANDOMIZED_SEED` sets the first seed.

mod model;
mod plugin;
mod workload;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use berth_framework::{BindOutcome, Denial, NoArgs, Refusal};
use fastrand::Rng;
use serde_json::Value;

use self::{
    model::{ClusterModel, Phase},
    plugin::RecordingPlugin,
};
use super::rig::{Rig, config};
use crate::{
    Command,
    engine::{Action, Change, Eviction, TaskId},
};

const STEPS_PER_SEED: u64 = 250;
const GROUP_TIMEOUT_SECONDS: u32 = 8;
/// The group timeout and the longest backoff, twice. It is far less than the engine's periodic retry.
const MAX_UNSERVED_SECONDS: u32 = 30;
const PLUGINS: &str =
    "plugins: {multiPoint: {enabled: [{name: Recording}]}, bind: {enabled: [{name: Recording}]}}";
const RESERVATIONS: &str =
    "pluginConfig: [{name: Coscheduling, args: {holdRoomAfterSeconds: 5, holdRoomForSeconds: 50}}]";

#[test]
fn binds_and_evictions_keep_their_invariants_under_random_events() {
    let get_setting = |name, default| std::env::var(name).map_or(default, |it| it.parse::<u64>().unwrap());
    let first_seed = get_setting("BERTH_RANDOMIZED_SEED", 0);
    let steps = get_setting("BERTH_RANDOMIZED_STEPS", 10_000);
    let mut totals = BTreeMap::<_, u64>::new();
    for seed in first_seed..first_seed + steps / STEPS_PER_SEED {
        let mut run = Run::new(seed);
        for step in 1..=STEPS_PER_SEED {
            run.apply_random_event();
            run.run_until_idle();
            if step % 50 == 0 {
                run.check_liveness();
            }
        }
        run.counts.iter().for_each(|(name, count)| *totals.entry(*name).or_default() += count);
    }
    println!("{totals:?}");
    let minimums =
        [("binds", 10), ("evictions", 100), ("failed evictions", 5000), ("waits", 100), ("denials", 1000)];
    for (name, steps_for_each) in minimums {
        assert!(totals.get(name).unwrap_or(&0) >= &(steps / steps_for_each), "too few {name}: {totals:?}");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum BindResult {
    Success,
    Denied,
    RequestLost,
    ReplyLost,
}

struct Run {
    rng: Rng,
    /// Whether gangs reserve capacity against starvation.
    has_reservations: bool,
    /// Whether any request may fail.
    injects_faults: bool,
    model: ClusterModel,
    rig: Rig,
    plugin: RecordingPlugin,
    name_count: u32,
    /// The pod events that the engine has yet to see.
    watch: VecDeque<Value>,
    binds: Vec<(TaskId, String)>,
    pre_binds: Vec<TaskId>,
    /// Of gangs that are about to be bound, with their members.
    dry_runs: Vec<(TaskId, Vec<String>)>,
    evictions: Vec<Eviction>,
    counts: BTreeMap<&'static str, u64>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut model = ClusterModel::default();
        model.seed = seed;
        let mut run = Self {
            rng: Rng::with_seed(seed),
            has_reservations: seed % 4 == 3,
            injects_faults: true,
            model,
            rig: Rig::new(),
            plugin: RecordingPlugin::default(),
            name_count: 0,
            watch: VecDeque::new(),
            binds: Vec::new(),
            pre_binds: Vec::new(),
            dry_runs: Vec::new(),
            evictions: Vec::new(),
            counts: BTreeMap::new(),
        };
        run.restart();
        (0..4).for_each(|_| run.add_node());
        run
    }

    fn apply_random_event(&mut self) {
        match self.rng.u32(..133) {
            130.. => self.reload(),
            0..12 if self.model.pods.len() < 40 => self.add_group(),
            12..20 if self.model.pods.len() < 40 => self.add_single_pod(),
            0..38 => self.end_pod(),
            38..40 if self.model.nodes.len() < 7 => self.add_node(),
            38..45 => self.change_node(),
            45..47 => self.restart(),
            47..58 => (0..self.rng.u64(1..4)).for_each(|_| self.advance_one_second()),
            58..66 => {
                let mut rng = self.rng.fork();
                self.delete_pods(|pod| pod.phase == Phase::Terminating && rng.bool());
            }
            66..74 => {
                let count = self.rng.usize(1..4);
                self.deliver_watch_events(count);
            }
            74..92 => (0..2).for_each(|_| self.end_wait()),
            92..102 => (0..2).for_each(|_| self.end_eviction()),
            _ => {
                let failures = [BindResult::Denied, BindResult::RequestLost, BindResult::ReplyLost];
                let result = failures.get(self.rng.usize(..10)).copied().unwrap_or(BindResult::Success);
                (0..3).for_each(|_| self.end_bind(result));
            }
        }
    }

    fn format_profile(&self) -> String {
        format!("{{{PLUGINS}, {}}}", if self.has_reservations { RESERVATIONS } else { "" })
    }

    fn create_command(&self) -> Command {
        let plugin = self.plugin.clone();
        Command::new().with_plugin("Recording", move |NoArgs {}, handle| {
            plugin.0.borrow_mut().handle = Some(handle.clone());
            Ok(plugin.clone())
        })
    }

    fn reload(&mut self) {
        let profiles = self.create_command().profiles(&config(&self.format_profile()), &self.rig.engine.host);
        self.rig.engine.reload(profiles.unwrap(), self.rig.engine.settings.backoff, self.rig.now);
    }

    fn advance_one_second(&mut self) {
        self.model.second += 1;
        self.rig.advance(1);
    }

    fn count(&mut self, name: &'static str) {
        *self.counts.entry(name).or_default() += 1;
    }

    fn should_fail(&mut self) -> bool {
        self.injects_faults && self.rng.u32(..6) == 0
    }

    /// Ends one wait at Permit, one PreBind and one dry run.
    fn end_wait(&mut self) {
        let (mut calls, plugin) = (self.plugin.0.take(), self.plugin.clone());
        if let Some(name) = self.rng.choice(&calls.at_permit).cloned() {
            calls.at_permit.remove(&name);
            let (handle, uid) = (calls.handle.as_ref().unwrap(), format!("default/{name}").into());
            if self.should_fail() {
                handle.reject(&uid, "rejected")
            } else {
                handle.allow(&uid)
            }
            // The cause of a rejection has ended by the next attempt.
            handle.wake(&uid);
            self.count("waits");
        }
        plugin.0.replace(calls);
        if let Some(task) = take_random(&mut self.pre_binds, &mut self.rng) {
            let outcome = if self.should_fail() { Err(Refusal::Error("failed".into())) } else { Ok(()) };
            self.rig.apply(Change::Prepared(task, outcome));
            self.count("waits");
        }
        if let Some((task, pods)) = take_random(&mut self.dry_runs, &mut self.rng) {
            self.end_dry_run(task, &pods);
        }
    }

    fn end_dry_run(&mut self, task: TaskId, pods: &[String]) {
        let denied = self.rng.choice(pods).filter(|_| self.should_fail());
        let denial =
            denied.map(|name| Denial { pod: format!("default/{name}").into(), message: "denied".into() });
        denial.iter().for_each(|_| self.count("denials"));
        self.rig.apply(Change::DryRunEnded(task, denial.into_iter().collect()));
    }

    fn end_bind(&mut self, result: BindResult) {
        let Some((task, name)) = take_random(&mut self.binds, &mut self.rng) else { return };
        let is_settling = self.plugin.0.borrow().settling.contains(&name);
        let outcome = match self.model.pods.get_mut(&name) {
            Some(_) if result == BindResult::RequestLost => BindOutcome::Unknown("reset".into()),
            Some(pod) if pod.node.is_some() => BindOutcome::Bound,
            Some(pod) if !is_settling && result != BindResult::Denied => {
                (pod.phase, pod.node, pod.nominated) = (Phase::Running, pod.sent_to.take(), None);
                self.publish_pod(&name);
                if result == BindResult::Success {
                    BindOutcome::Bound
                } else {
                    BindOutcome::Unknown("reset".into())
                }
            }
            Some(pod) => {
                // The engine forgets the eviction of a pod that was never bound.
                (pod.sent_to, pod.is_victim) = (None, false);
                self.evictions.retain(|it| *it.victim.name != name);
                BindOutcome::Failed("denied".into())
            }
            None => BindOutcome::Failed("not found".into()),
        };
        self.rig.apply(Change::BindEnded(task, outcome));
    }

    fn end_eviction(&mut self) {
        let Some(eviction) = take_random(&mut self.evictions, &mut self.rng) else { return };
        if eviction.group.is_none() && self.should_fail() {
            self.count("failed evictions");
            return self.spare_victim(&eviction);
        }
        // A gang's members are all marked before the first is deleted.
        let siblings = self.evictions.iter().filter(|it| it.group.is_some() && it.group == eviction.group);
        let marked: Vec<_> = siblings.chain([&eviction]).map(|it| it.victim.name.to_string()).collect();
        for name in marked {
            let Some(pod) = self.model.pods.get_mut(&name).filter(|it| it.get_host().is_some()) else {
                continue;
            };
            // The bind of a victim that is still on its way lands first.
            if let Some(node) = pod.sent_to.take() {
                (pod.phase, pod.node, pod.nominated) = (Phase::Running, Some(node), None);
            }
            pod.eviction_cutoff = eviction.group.as_ref().map(|group| group.cutoff.to_string());
            if *eviction.victim.name == name {
                pod.phase = Phase::Terminating;
            }
            self.publish_pod(&name);
        }
    }

    fn spare_victim(&mut self, eviction: &Eviction) {
        if let Some(pod) = self.model.pods.get_mut(&*eviction.victim.name) {
            (pod.is_victim, pod.spared_until) = (false, self.model.second + 60);
        }
        self.rig.apply(Change::EvictionFailed(eviction.victim.uid.clone()));
    }

    /// Some of the binds under way land. The others, and all other requests, never do.
    fn restart(&mut self) {
        for pod in self.model.pods.values_mut() {
            pod.is_victim = false;
            if let Some(node) = pod.sent_to.take().filter(|_| self.rng.bool()) {
                (pod.phase, pod.node, pod.nominated) = (Phase::Running, Some(node), None);
            }
        }
        (self.watch, self.binds, self.pre_binds, self.dry_runs, self.evictions) = Default::default();
        self.plugin = RecordingPlugin::default();
        self.rig = Rig::with(self.create_command(), &self.format_profile());
        self.rig.engine.await_lists(&[]);
        Vec::from_iter(self.model.nodes.keys().cloned()).iter().for_each(|it| self.publish_node(it));
        Vec::from_iter(self.model.groups.keys().cloned()).iter().for_each(|it| self.publish_group(it));
        Vec::from_iter(self.model.pods.keys().cloned()).iter().for_each(|it| self.publish_pod(it));
        self.flush_watch();
    }

    /// Lets every request succeed, until no pod is left unserved and the engine has come to rest.
    fn check_liveness(&mut self) {
        self.injects_faults = false;
        let (mut unserved_seconds, mut idle_seconds) = (BTreeMap::<String, u32>::new(), 0);
        for _ in 0..280 {
            let cycles = self.rig.engine.cycles;
            self.advance_one_second();
            let was_active = self.complete_requests();
            idle_seconds = if was_active || self.rig.engine.cycles > cycles { 0 } else { idle_seconds + 1 };
            self.model.check_promises();
            let unserved = self.model.find_unserved_pods();
            unserved_seconds.retain(|name, _| unserved.contains_key(name));
            for (name, problem) in &unserved {
                let seconds = unserved_seconds.entry(name.clone()).or_default();
                *seconds += 1;
                assert!(*seconds <= MAX_UNSERVED_SECONDS, "{name} {problem}");
            }
            // Reservations begin and end on a timer, so with them the engine rests only briefly.
            if unserved.is_empty() && idle_seconds >= if self.has_reservations { 2 } else { 12 } {
                self.injects_faults = true;
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    /// Says whether the engine had anything to do.
    fn complete_requests(&mut self) -> bool {
        let mut was_active = false;
        for _ in 0..1000 {
            self.delete_pods(|pod| pod.phase == Phase::Terminating);
            was_active |= self.run_until_idle();
            let has_waits = !self.plugin.0.borrow().at_permit.is_empty();
            let task_count =
                self.binds.len() + self.pre_binds.len() + self.dry_runs.len() + self.evictions.len();
            if !has_waits && task_count + self.watch.len() == 0 {
                return was_active;
            }
            self.end_wait();
            self.end_bind(BindResult::Success);
            self.end_eviction();
        }
        panic!("the engine keeps making requests");
    }

    /// Steps until the engine has nothing to do now, and says whether it did anything.
    fn run_until_idle(&mut self) -> bool {
        for steps in 0..10_000 {
            let (stepped, actions) = self.rig.step();
            let is_idle = !stepped && actions.is_empty();
            self.perform(actions);
            if is_idle {
                return steps > 0;
            }
        }
        panic!("the engine spins");
    }

    fn copy_reservations_to_model(&mut self, keeps_ended_promises: bool) {
        let (calls, snapshot) = (self.plugin.0.borrow(), self.rig.engine.snapshot());
        for (name, pod) in &mut self.model.pods {
            pod.reserved = calls.reserved.get(name).cloned();
            let nomination = snapshot.nomination(&format!("default/{name}"));
            let promised = nomination.map(|it| snapshot.view(it.node).node().name.to_string());
            pod.promised = promised.or(pod.promised.take().filter(|_| keeps_ended_promises));
        }
    }

    fn perform(&mut self, actions: Vec<Action>) {
        // A preemptor decides before it ends the nominations of pods with a lower priority.
        self.copy_reservations_to_model(true);
        let mut dry_run_pods = mem::take(&mut self.plugin.0.borrow_mut().dry_runs).into_iter();
        let (mut sent, mut evictions, mut preemptions, mut called_off) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for action in actions {
            match action {
                Action::Prepare { id, .. } => self.pre_binds.push(id),
                Action::DryRun { id, .. } => match dry_run_pods.next().unwrap() {
                    pods if self.model.pods[&pods[0]].is_waiting() => preemptions.push((id, pods)),
                    pods => self.dry_runs.push((id, pods)),
                },
                Action::Bind { id, pod, .. } => {
                    let model = self.model.pods.get_mut(&*pod.name).unwrap();
                    if model.node.is_none()
                        && mem::replace(&mut model.sent_to, model.reserved.clone()).is_none()
                    {
                        sent.push(pod.name.clone());
                    }
                    self.binds.push((id, pod.name.to_string()));
                }
                Action::Status(status) => {
                    let pod =
                        self.model.pods.get_mut(&*status.pod.name).filter(|it| it.phase == Phase::Pending);
                    let Some(pod) = pod else { continue };
                    pod.nominated = status.nominated_node.map(|node| node.to_string());
                    self.publish_pod(&status.pod.name);
                }
                Action::Evict(eviction) => evictions.push(eviction),
                Action::CallOff(preemptor) => called_off.push(preemptor),
                _ => {}
            }
        }
        for name in sent {
            self.model.check_bind(&name);
            self.count("binds");
        }
        evictions.iter().for_each(|it| self.model.pods.get_mut(&*it.victim.name).unwrap().is_victim = true);
        for eviction in &evictions {
            self.model.check_eviction(&eviction.victim.name, &eviction.preemptor.name);
            self.count("evictions");
        }
        // The writer drops a called-off eviction only if it has not begun.
        let is_dropped = |it: &mut Eviction| {
            it.group.is_none() && called_off.contains(&it.preemptor.uid) && self.rng.bool()
        };
        let dropped: Vec<_> = self.evictions.extract_if(.., is_dropped).collect();
        self.evictions.extend(evictions);
        // A preemptor's dry run ends at once, so that its evictions are checked on the state they were chosen in.
        for (task, pods) in preemptions {
            self.model.check_need(&pods[0]);
            self.end_dry_run(task, &pods);
            let actions = self.rig.engine.take_actions();
            self.perform(actions);
        }
        dropped.iter().for_each(|eviction| self.spare_victim(eviction));
        self.copy_reservations_to_model(false);
    }
}

fn take_random<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.remove(rng.usize(..items.len())))
}
