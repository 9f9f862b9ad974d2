//! Decides which waiting pods a change could help.

use berth_framework::{Event, Sym};

use super::{
    Engine, QueueName,
    queue::{Unit, Waker},
};

/// The units to try again, and the name of the cause in metrics.
pub(super) struct Woken(Vec<Unit>, &'static str);

impl Engine {
    pub(super) fn announce(&mut self, event: &Event) {
        let woken = self.woken_by(event);
        self.wake_all(woken);
    }

    pub(super) fn woken_by(&self, event: &Event) -> Woken {
        let mut units = self.nominees_affected_by(event);
        if matches!(event, Event::NodeAdded) || self.exposes_a_gang(event) {
            // No plugin has judged a new node yet, so any of them may be the one that the pod must wait on.
            let refused = |unit: &&Unit| self.queue.queue_of(unit) != Some(QueueName::Gated);
            units.extend(self.queue.parked().filter(refused).cloned());
        }
        for (Waker { profile, position, refused }, parked) in self.queue.parked_by_waker() {
            // Placements are too frequent to put to every plugin for every member of every waiting group.
            if !refused && matches!(event, Event::Pod { old: None, .. }) {
                continue;
            }
            let Some(hook) = &self.profiles[profile].wake_ups[position].1 else {
                units.extend(parked.cloned());
                continue;
            };
            // A rule that panics errs on the side of waking.
            if hook.call(|it| it.notices(event)).unwrap_or(true) {
                let helped = |unit: &&Unit| {
                    let mut previous = None;
                    let mut distinct = self.members_of(unit).map(|member| &member.pod).filter(|&pod| {
                        previous.replace(pod).is_none_or(|previous| !previous.schedules_like(pod))
                    });
                    distinct.any(|pod| hook.call(|it| it.could_cure(event, pod, &self.cache)).unwrap_or(true))
                };
                units.extend(parked.filter(helped).cloned());
            }
        }
        Woken(units, cause(event))
    }

    /// Whether a gang that is evicted whole has lost the member whose priority shielded the rest.
    fn exposes_a_gang(&self, event: &Event) -> bool {
        let Event::Pod { old: Some(old), new, .. } = event else { return false };
        let group = self.cache.groups().of(&old.uid).filter(|_| new.is_none_or(|new| new.terminating));
        group.is_some_and(|key| {
            let mut others = self.cache.placed_members(key).filter(|it| it.pod.uid != old.uid).peekable();
            others.peek().is_some()
                && others.all(|it| it.pod.shape.priority < old.shape.priority)
                && self.terms(key).is_ok_and(|terms| terms.disrupted_whole)
        })
    }

    pub(super) fn wake_all(&mut self, Woken(units, cause): Woken) {
        self.events += 1;
        units.iter().for_each(|unit| self.wake_unit(unit, cause));
    }

    pub(super) fn wake_unit(&mut self, unit: &Unit, cause: &'static str) {
        match (self.queue.queue_of(unit), unit) {
            (Some(QueueName::Gated), Unit::Pod(uid)) => self.admit(uid, cause),
            (Some(QueueName::Gated | QueueName::Unschedulable), Unit::Group(key)) => {
                self.regroup(key, None, cause)
            }
            (Some(QueueName::Unschedulable), _) => self.activate(unit, cause),
            _ => self.queue.record_wake_up(unit),
        }
    }

    /// The unit's timer has run out.
    pub(super) fn retry(&mut self, unit: &Unit) {
        match (self.queue.queue_of(unit), unit) {
            (Some(QueueName::Backoff), _) => self.activate(unit, "BackoffComplete"),
            (Some(QueueName::Gated), Unit::Pod(uid)) => self.admit(uid, "UnschedulableTimeout"),
            _ => self.activate(unit, "UnschedulableTimeout"),
        }
    }

    /// The wake-up rules of those of a profile's plugins that pass the test.
    pub(super) fn wakers(&self, profile: usize, test: impl Fn(&Sym) -> bool) -> impl Iterator<Item = Waker> {
        let plugins = self.profiles[profile].wake_ups.iter().enumerate();
        plugins.filter(move |(_, (plugin, _))| test(plugin)).map(move |(position, _)| Waker {
            profile,
            position,
            refused: true,
        })
    }

    pub(super) fn grouping_wakers(&self) -> Vec<Waker> {
        let grouping =
            self.profiles.iter().enumerate().filter_map(|(at, it)| Some((at, it.grouping.as_ref()?)));
        grouping.flat_map(|(at, hook)| self.wakers(at, |plugin| *plugin == hook.plugin)).collect()
    }
}

fn cause(event: &Event) -> &'static str {
    match event {
        Event::NodeAdded => "NodeAdd",
        Event::NodeUpdated { .. } => "NodeUpdate",
        Event::NodeRemoved => "NodeDelete",
        Event::Pod { old: None, .. } => "AssignedPodAdd",
        Event::Pod { new: None, .. } => "AssignedPodDelete",
        Event::Pod { .. } => "AssignedPodUpdate",
        Event::Object { .. } => "ObjectUpdate",
    }
}
