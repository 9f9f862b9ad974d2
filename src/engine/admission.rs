//! Puts pending pods, alone or as groups, in their place in the queue.

use std::sync::Arc;

use berth_framework::{Pending, Pod, Queued, Rank, Refusal, Role, Uid, runtime::Failure};

use super::{Candidate, Engine, Note, QueueName, queue::Unit, setback::RETRY_ANYWAY};

impl Engine {
    pub(super) fn candidate_changed(&mut self, pod: Arc<Pod>, profile: usize) {
        let known = self.candidates.get(&pod.uid).map(|candidate| candidate.pod.clone());
        let candidate = self.candidates.entry(pod.uid.clone()).or_insert_with(|| {
            self.arrivals += 1;
            Box::new(Candidate {
                pod: pod.clone(),
                profile,
                unit: Unit::Pod(pod.uid.clone()),
                arrival: self.arrivals,
                failures: 0,
                refused_binds: 0,
                last_refused_bind: None,
                was_denied: false,
                first_attempt: None,
                claim: None,
                has_written_nomination: false,
                pending: pod.pending.as_deref().cloned(),
            })
        });
        candidate.pod = pod.clone();
        // The watch may show any of our earlier nominations after we have made a later one.
        if !candidate.has_written_nomination
            && known.as_ref().and_then(|old| old.nominated_node.as_ref()) != pod.nominated_node.as_ref()
            && candidate.nominated_node() != pod.nominated_node.as_ref()
        {
            candidate.nominate(pod.nominated_node.clone());
        }
        let claimed = candidate.claim.as_ref().map(|claim| claim.node().clone());
        self.nominate(&pod, claimed.as_ref());
        match known {
            None => self.admit(&pod.uid, "UnschedulablePodAdd"),
            Some(old) if !old.schedules_like(&pod) => self.admit(&pod.uid, "UnschedulablePodUpdate"),
            Some(_) => {}
        }
    }

    /// Runs PreEnqueue, and queues the pod alone or with its group.
    pub(super) fn admit(&mut self, uid: &Uid, cause: &'static str) {
        let Some(Candidate { pod, profile, .. }) = self.candidates.get(uid).map(Box::as_ref) else { return };
        let (pod, profile) = (pod.clone(), *profile);
        self.consultations.remove(uid);
        let alone = Unit::Pod(uid.clone());
        let gates = self.profiles[profile].pre_enqueue.iter().try_for_each(|hook| {
            hook.ask(|it| it.pre_enqueue(&pod, &self.cache).map_err(Refusal::UnschedulableAndUnresolvable))
        });
        let group = gates.and_then(|()| self.group_of(&pod));
        let unit = group.as_ref().ok().cloned().flatten().map_or(alone.clone(), Unit::Group);
        if let Some(candidate) = self.candidates.get_mut(uid) {
            candidate.unit = unit.clone();
        }
        match group {
            Ok(Some(key)) => {
                self.queue.remove(&alone);
                self.records.entry(key.clone()).or_default();
                self.join_group(&pod, key.clone(), Role::Pending);
                self.regroup(&key, Some(&pod), cause);
            }
            Ok(None) => {
                self.leave_group(uid);
                self.queue.track(&alone, 1);
                self.activate(&alone, cause);
            }
            Err(failure) => {
                self.leave_group(uid);
                self.gate(uid, profile, &failure, cause);
            }
        }
    }

    /// The API server says itself why a pod with `schedulingGates` waits, so no status is written.
    fn gate(&mut self, uid: &Uid, profile: usize, failure: &Failure, cause: &'static str) {
        let unit = Unit::Pod(uid.clone());
        if let Some(candidate) = self.candidates.get_mut(uid) {
            candidate.pending =
                Some(Pending { reason: "SchedulingGated".into(), message: failure.refusal.message().into() });
        }
        let wakers = self.wakers(profile, |plugin| *plugin == failure.plugin).collect();
        self.queue.track(&unit, 1);
        let queue = self.queue.park(&unit, wakers, true, self.now + RETRY_ANYWAY);
        self.note_enqueued(&unit, queue, cause);
    }

    pub(super) fn activate(&mut self, unit: &Unit, cause: &'static str) {
        if self.goes_first(unit) {
            self.queue.skip_cooling(unit);
        }
        let queue = self.queue.activate(unit, self.best_rank(unit), self.now);
        self.note_enqueued(unit, queue, cause);
    }

    pub(super) fn best_rank(&self, unit: &Unit) -> Rank {
        let best =
            self.members_of(unit).map(|candidate| self.rank(&candidate.pod, unit)).min().unwrap_or_default();
        if self.goes_first(unit) { [best[0], i64::MIN, i64::MIN, i64::MIN] } else { best }
    }

    /// Room that comes free is for a partly bound group, or one that holds room, before others of its priority.
    fn goes_first(&self, unit: &Unit) -> bool {
        self.is_partly_bound(unit) || matches!(unit, Unit::Group(key) if self.cache.groups().holds_room(key))
    }

    /// Its bound members idle until the rest join them.
    pub(super) fn is_partly_bound(&self, unit: &Unit) -> bool {
        let Unit::Group(key) = unit else { return false };
        let standing = self.cache.groups().standing(key);
        standing > 0 && self.quorum_terms(key).is_ok_and(|terms| standing < terms.quorum)
    }

    /// A pod whose ranking panics goes last.
    pub(super) fn rank(&self, pod: &Pod, unit: &Unit) -> Rank {
        let queued = Queued { pod, turn: self.queue.turn_of(unit) };
        let sort = self.profiles.first().and_then(|profile| profile.queue_sort.as_ref());
        sort.and_then(|hook| hook.call(|it| it.rank(&queued, &self.cache)).ok()).unwrap_or([i64::MAX; 4])
    }

    /// The unit's pending pods, in no particular order.
    pub(super) fn members_of<'a>(&'a self, unit: &'a Unit) -> impl Iterator<Item = &'a Candidate> {
        let (alone, group) = match unit {
            Unit::Pod(uid) => (Some(uid), None),
            Unit::Group(key) => (None, Some(self.cache.groups().members(key, Role::Pending))),
        };
        alone
            .into_iter()
            .chain(group.into_iter().flatten())
            .filter_map(|uid| self.candidates.get(uid).map(Box::as_ref))
    }

    pub(super) fn note_enqueued(&mut self, unit: &Unit, queue: Option<QueueName>, cause: &'static str) {
        if let Some(queue) = queue {
            self.observer.note(Note::Enqueued { queue, cause, pods: self.queue.pods_in(unit) });
        }
    }
}
