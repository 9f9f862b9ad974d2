//! A victim's way from being chosen to having left, and what follows if it does not leave.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_framework::{Denial, ObjectKey, Placement, Pod, Sym, Task, Uid};
use foldhash::HashMap;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    Action, Engine, Eviction, GroupEviction, QueueName, TaskId,
    queue::Unit,
    setback::{RETRY_ANYWAY, Setback},
    timers::Timers,
};

/// How long after its grace period a terminating pod is still expected to leave. The kubelet needs a few seconds
/// to unmount its volumes and to report that.
const TERMINATION_MARGIN: SignedDuration = SignedDuration::from_secs(20);
/// After this many failed evictions of one pod, other victims are chosen for `EVICTION_BACKOFF`.
const MAX_EVICTION_FAILURES: u32 = 3;
const EVICTION_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Evictions {
    /// By the dry run of their preemptors' Bindings.
    unsent: HashMap<TaskId, UnsentEvictions>,
    /// When a terminating pod becomes overdue, or when any other may be evicted again.
    pub deadlines: Timers<Uid>,
    failures: HashMap<Uid, u32>,
    /// Whether an earlier leader may have left a gang partly evicted.
    pub must_resume: bool,
    /// The same moment on both clocks. A simulation has none, so no pod is ever overdue in it.
    wall_clock: Option<(Timestamp, Instant)>,
}

struct UnsentEvictions {
    evictions: Vec<Eviction>,
    bindings: Vec<(Arc<Pod>, Sym)>,
}

impl Evictions {
    /// For a pod that has left its node.
    pub fn remove_pod(&mut self, uid: &Uid) {
        self.deadlines.clear(uid);
        self.failures.remove(uid);
    }

    pub fn awaits_dry_run(&self, task: TaskId) -> bool {
        self.unsent.contains_key(&task)
    }
}

impl Engine {
    /// Lets the engine compare the API's timestamps with its own time.
    pub fn set_wall_clock(&mut self, wall_time: Timestamp, now: Instant) {
        self.evictions.wall_clock = Some((wall_time, now));
    }

    /// Each victim comes with the pod that it makes room for. The preemptors are one pod or one group, and have
    /// their nominations already.
    pub(super) fn evict(&mut self, victims: Vec<(Arc<Pod>, Arc<Pod>)>) {
        // A victim that is not bound yet only has to give its room back. Its gang may give back more with it, so
        // the preemptor looks again before anyone is deleted.
        let mut recalled = false;
        for (victim, preemptor) in &victims {
            if self.recall(&victim.uid, Setback::error("a pod of higher priority took its room".into())) {
                // The preemptor is not parked yet, so it has missed that wake-up.
                self.host.handle(&Sym::default(), &Sym::default()).wake(&preemptor.uid);
                recalled = true;
            }
        }
        if recalled {
            return;
        }
        let gangs = self.gangs();
        let find_group = |victim: &Pod| Some(gangs.of(victim).filter(|gang| gang.goes_whole)?.key.clone());
        let cutoffs = find_latest(victims.iter().filter_map(|(it, _)| Some((find_group(it)?, it.created))));
        let eviction = |(victim, preemptor): (Arc<Pod>, Arc<Pod>)| {
            Some(Eviction {
                node: self.node_name(self.cache.placement(&victim.uid)?.node),
                profile: self.profiles[self.profile_of(&preemptor)?].name.clone(),
                group: find_group(&victim).map(|key| GroupEviction { cutoff: cutoffs[&key], key }),
                victim,
                preemptor,
            })
        };
        let mut evictions: Vec<_> = victims.into_iter().filter_map(eviction).collect();
        evictions.retain(|it| {
            self.cache.start_eviction(&it.victim.uid, &it.preemptor.uid) && !it.victim.terminating
        });
        evictions.iter().for_each(|it| self.update_bound_role(&it.victim));

        let Some(preemptor) = evictions.first().and_then(|it| self.candidates.get(&it.preemptor.uid)) else {
            return;
        };
        let unit = preemptor.unit.clone();
        let is_surplus = matches!(&unit, Unit::Group(key) if self.is_scheduled(key));
        let nominees = self.members_of(&unit).filter(|it| !is_surplus || it.pod.uid == preemptor.pod.uid);
        let mut bindings: Vec<_> =
            nominees.filter_map(|it| Some((it.pod.clone(), it.nominated_node()?.clone()))).collect();
        bindings.sort_unstable_by(|a, b| a.0.name.cmp(&b.0.name));
        match self.create_dry_run(&bindings).or_else(|| self.repeat_recent_refusal(&bindings)) {
            Some(dry_run) => {
                let task = self.start_dry_run(unit, dry_run);
                self.evictions.unsent.insert(task, UnsentEvictions { evictions, bindings });
            }
            None => self.actions.extend(evictions.into_iter().map(Action::Evict)),
        }
    }

    /// Evicts what is left of each gang whose members record a [`GroupEviction`], once after a takeover.
    pub(super) fn resume_group_evictions(&mut self) {
        if !mem::take(&mut self.evictions.must_resume) {
            return;
        }
        let get_cutoff = |pod: &Pod| pod.extras.as_ref()?.group_eviction_cutoff;
        let marked = self.cache.placements().filter_map(|it| {
            let cutoff = get_cutoff(&it.pod)?;
            Some((self.group_of(&it.pod).ok()??, cutoff, it.pod.terminating))
        });
        let marked: Vec<_> = marked.collect();
        let deleting: BTreeSet<_> =
            marked.iter().filter(|(.., terminating)| *terminating).map(|it| it.0.clone()).collect();
        let cutoffs = find_latest(marked.into_iter().map(|(key, cutoff, _)| (key, cutoff)));
        for (key, cutoff) in cutoffs {
            // Once a victim is terminating, all have been marked, and an unmarked member has started since.
            let may_be_unmarked = |pod: &Pod| !deleting.contains(&key) && pod.created <= cutoff;
            let mut victims: Vec<_> = self.cache.placed_members(&key).cloned().collect();
            victims.retain(|it| {
                it.pod.node_name.is_some() && (get_cutoff(&it.pod).is_some() || may_be_unmarked(&it.pod))
            });
            victims.sort_unstable_by(|a, b| a.pod.name.cmp(&b.pod.name));
            for Placement { pod, node } in victims {
                self.cache.start_eviction(&pod.uid, &pod.uid);
                self.update_bound_role(&pod);
                self.actions.push(Action::Evict(Eviction {
                    node: self.node_name(node),
                    profile: self.profile_for(&pod).name.clone(),
                    group: Some(GroupEviction { key: key.clone(), cutoff }),
                    victim: pod.clone(),
                    preemptor: pod,
                }));
            }
        }
    }

    /// Without a dry run, a pod whose Bind was refused recently is taken to be refused again.
    fn repeat_recent_refusal(&self, bindings: &[(Arc<Pod>, Sym)]) -> Option<Task<Vec<Denial>>> {
        let get_refusal_time = |pod: &Pod| self.candidates.get(&pod.uid)?.last_refused_bind;
        let is_recent = |time: Instant| self.now - time < RETRY_ANYWAY;
        let (pod, _) = bindings.iter().find(|(pod, _)| get_refusal_time(pod).is_some_and(is_recent))?;
        let message = format!("its last bind failed, so it evicts no pod for {RETRY_ANYWAY:?}");
        Some(Box::pin(ready(vec![Denial { pod: pod.uid.clone(), message }])))
    }

    /// Sends all the evictions or none, since a part of them would free too little or split a gang.
    pub(super) fn finish_eviction_dry_run(&mut self, task: TaskId, unit: &Unit, denials: &[Denial]) {
        let Some(UnsentEvictions { mut evictions, bindings }) = self.evictions.unsent.remove(&task) else {
            return;
        };
        evictions.retain(|it| self.cache.placement(&it.victim.uid).is_some());
        let is_needed =
            evictions.iter().all(|it| self.cache.is_awaited_by(&it.victim.uid, &it.preemptor.uid));
        if is_needed && denials.is_empty() {
            return self.actions.extend(evictions.into_iter().map(Action::Evict));
        }
        if is_needed && self.queue.queue_of(unit).is_some() {
            // First, so that the end of its own nominations does not wake the preemptor within its backoff.
            self.queue.penalize(unit, None, self.now);
            self.activate(unit, "ScheduleAttemptFailure");
            self.deny_preemptors(unit, &bindings, denials);
        }
        evictions.iter().for_each(|it| self.cancel_eviction(&it.victim.uid));
    }

    fn deny_preemptors(&mut self, unit: &Unit, bindings: &[(Arc<Pod>, Sym)], denials: &[Denial]) {
        let Some(first) = denials.first() else { return };
        for (pod, node) in bindings {
            let Some(pod) = self.candidates.get(&pod.uid).map(|it| it.pod.clone()) else { continue };
            let own = denials.iter().find(|denial| denial.pod == pod.uid);
            let mut setback = Setback::from(own.unwrap_or(first));
            match own {
                Some(_) => self.record_denial(&pod.uid, node.clone()),
                None => {
                    setback.message = format!("another member's Binding would be denied: {}", first.message)
                }
            }
            setback.renominated = self.renominate(&pod, None);
            self.report(&pod.uid, &setback, self.now);
        }
        if let Unit::Group(key) = unit {
            self.tell_group(key, Some(&Setback::from(first)));
        }
    }

    /// The pod no longer needs the room that it asked for.
    pub(super) fn call_off_evictions(&mut self, preemptor: &Uid) {
        if self.cache.disown_victims(preemptor) {
            self.actions.push(Action::CallOff(preemptor.clone()));
        }
    }

    pub(super) fn eviction_failed(&mut self, victim: &Uid) {
        // An eviction that was called off has not failed.
        if self.cache.is_awaited(victim) {
            let failures = self.evictions.failures.entry(victim.clone()).or_default();
            *failures = failures.saturating_add(1);
            if *failures >= MAX_EVICTION_FAILURES {
                self.cache.set_unevictable(victim, true);
                self.evictions.deadlines.set(victim.clone(), self.now + EVICTION_BACKOFF);
            }
        }
        self.cancel_eviction(victim);
    }

    /// Each pod that counted on the victim tries again after a backoff, and may then choose others.
    fn cancel_eviction(&mut self, victim: &Uid) {
        for preemptor in self.cache.end_eviction(victim) {
            let Some(unit) = self.candidates.get(&preemptor).map(|it| it.unit.clone()) else { continue };
            if self.queue.queue_of(&unit) == Some(QueueName::Unschedulable) {
                self.queue.penalize(&unit, None, self.now);
                self.activate(&unit, "EvictionFailure");
            }
        }
        if let Some(victim) = self.cache.placement(victim).map(|it| it.pod.clone()) {
            self.update_bound_role(&victim);
            self.set_termination_deadline(&victim);
        }
    }

    /// For any terminating pod, since one that another client deleted can be chosen as a victim too.
    pub(super) fn set_termination_deadline(&mut self, pod: &Pod) {
        let grace_period_end = pod.extras.as_ref().and_then(|extras| extras.grace_period_end);
        let Some((end, (wall_time, instant))) = grace_period_end.zip(self.evictions.wall_clock) else {
            return;
        };
        let remaining = end.duration_since(wall_time).saturating_add(TERMINATION_MARGIN);
        if let Some(deadline) = instant.checked_add(remaining.try_into().unwrap_or_default()) {
            self.evictions.deadlines.set(pod.uid.clone(), deadline);
        }
    }

    pub(super) fn handle_victim_deadline(&mut self, victim: &Uid) {
        let Some(placement) = self.cache.placement(victim).cloned() else { return };
        self.cache.set_unevictable(victim, placement.pod.terminating);
        let units: Vec<_> = if placement.pod.terminating {
            // After a restart only their nominations tell which pods wait for it.
            let preemptors = self.cache.end_eviction(victim);
            let nominees = self.cache.view(placement.node).nominees().iter().map(|pod| &pod.uid);
            let waiting = preemptors.iter().chain(nominees).filter_map(|uid| self.candidates.get(uid));
            waiting.map(|candidate| candidate.unit.clone()).collect()
        } else {
            let outranks = |unit: &&Unit| {
                self.members_of(unit).any(|it| it.pod.shape.priority > placement.pod.shape.priority)
            };
            self.queue.parked().filter(outranks).cloned().collect()
        };
        units.iter().for_each(|unit| self.wake_unit(unit, "EvictionFailure"));
    }
}

fn find_latest(times: impl Iterator<Item = (ObjectKey, Timestamp)>) -> BTreeMap<ObjectKey, Timestamp> {
    let mut latest = BTreeMap::new();
    for (key, time) in times {
        let entry = latest.entry(key).or_insert(time);
        *entry = time.max(*entry);
    }
    latest
}
