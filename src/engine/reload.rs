//! New profiles for a running engine. The cache, the queue and every reservation stay.
//!
//! A pod in flight is a straggler: it keeps the version of its profile that it started with, until it is bound
//! or set back.

use std::{rc::Rc, time::Instant};

use berth_framework::{Pod, Sym, Uid, runtime::Profile};
use foldhash::HashMap;

use super::{Backoff, Engine, Note, queue::Unit};

const CAUSE: &str = "ConfigurationChange";

#[derive(Default)]
pub(super) struct Retired {
    /// How many of the engine's profiles, at their end, are there only for stragglers.
    profiles: usize,
    /// With the position of each one's profile.
    stragglers: HashMap<Uid, usize>,
}

impl Engine {
    /// Every waiting pod is tried again. The profiles must need nothing that the first ones did not declare.
    pub fn reload(&mut self, profiles: Vec<Profile>, backoff: Backoff, now: Instant) {
        self.now = now;
        let names: Vec<Sym> = profiles.iter().map(|profile| profile.name.clone()).collect();
        self.observer.note(Note::Profiles(&names));
        (self.settings.backoff, self.queue.backoff) = (backoff, backoff);

        // Ranks and wake-up rules belong to the old profiles.
        self.queue.take_all();
        self.profiles = profiles.into_iter().map(Rc::new).collect();
        self.retire_profiles_in_flight();
        self.readmit(self.candidates.keys().cloned().collect());
        self.reconsider_other_pods();
    }

    /// Another scheduler's pod may now be ours, and any pod may have joined or left a group.
    fn reconsider_other_pods(&mut self) {
        let placed: Vec<_> = self.cache.placements().map(|it| it.pod.clone()).collect();
        placed.iter().for_each(|pod| self.update_bound_role(pod));
        let mut bystanders: Vec<_> = self.bystanders.values().cloned().collect();
        bystanders.sort_unstable_by(|a, b| (a.created, &a.name, &a.uid).cmp(&(b.created, &b.name, &b.uid)));
        bystanders.into_iter().for_each(|pod| self.pod_changed(pod));
    }

    /// A position in `profiles`, if the pod is ours.
    pub(super) fn profile_of(&self, pod: &Pod) -> Option<usize> {
        let named = || self.profiles_in_force().iter().position(|it| it.name == pod.shape.scheduler_name);
        let straggling = self.retired.stragglers.get(&pod.uid).copied();
        straggling.or_else(named).or(self.settings.takes_every_pod.then_some(0))
    }

    /// Moves the stragglers that were bound or set back to the profiles in force, before any is tried again.
    pub(super) fn update_stragglers(&mut self) {
        if self.retired.profiles == 0 {
            return;
        }
        let landed = self.retired.stragglers.extract_if(|uid, _| !self.flights.contains_key(uid));
        let landed: Vec<_> = landed.map(|(uid, _)| uid).collect();
        let placed = landed.iter().filter_map(|uid| Some(self.cache.placement(uid)?.pod.clone()));
        Vec::from_iter(placed).iter().for_each(|pod| self.update_bound_role(pod));
        self.readmit(landed);
        if self.retired.stragglers.is_empty() {
            let in_force = self.profiles_in_force().len();
            let on_old_rules = self.queue.parked_by_waker().filter(|(waker, _)| waker.profile >= in_force);
            let units: Vec<Unit> = on_old_rules.flat_map(|(_, units)| units).cloned().collect();
            self.profiles.truncate(in_force);
            self.retired = Retired::default();
            units.iter().for_each(|unit| self.wake_unit(unit, CAUSE));
        }
    }

    fn profiles_in_force(&self) -> &[Rc<Profile>] {
        &self.profiles[..self.profiles.len() - self.retired.profiles]
    }

    fn retire_profiles_in_flight(&mut self) {
        self.retired = Retired::default();
        for (uid, flight) in &self.flights {
            let version = &flight.trial.profile;
            let position = self.profiles.iter().position(|it| Rc::ptr_eq(it, version)).unwrap_or_else(|| {
                self.profiles.push(version.clone());
                self.retired.profiles += 1;
                self.profiles.len() - 1
            });
            self.retired.stragglers.insert(uid.clone(), position);
        }
    }

    fn readmit(&mut self, uids: Vec<Uid>) {
        let mut pods: Vec<_> = uids.iter().filter_map(|uid| self.candidates.get(uid)).collect();
        pods.sort_unstable_by_key(|candidate| candidate.arrival);
        let pods: Vec<_> = pods.into_iter().map(|it| (it.pod.clone(), self.profile_of(&it.pod))).collect();
        // All positions come first, since queueing one member of a group consults the others.
        for (pod, profile) in &pods {
            self.candidates.entry(pod.uid.clone()).and_modify(|it| it.profile = profile.unwrap_or(0));
        }
        for (pod, profile) in pods {
            if profile.is_none() {
                self.leave_group(&pod.uid);
                self.withdraw(&pod.uid, None);
                self.pod_changed(pod);
            } else if !self.flights.contains_key(&pod.uid) {
                self.admit(&pod.uid, CAUSE);
            }
        }
    }
}
