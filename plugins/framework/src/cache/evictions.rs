//! Which pods this scheduler has asked to leave, and for whom. The watch shows that only later.

use foldhash::{HashMap, HashSet};

use super::{Cache, Placement, Update};
use crate::model::{Pod, Uid};

/// One large victim may make room for several preemptors.
#[derive(Default)]
pub(super) struct Evictions {
    preemptors: HashMap<Uid, Vec<Uid>>,
    victims: HashMap<Uid, Vec<Uid>>,
    pub unevictable: HashSet<Uid>,
}

impl Evictions {
    /// Returns the victim's preemptors.
    pub fn forget(&mut self, victim: &str) -> Vec<Uid> {
        let preemptors = self.preemptors.remove(victim).unwrap_or_default();
        for preemptor in &preemptors {
            let Some(victims) = self.victims.get_mut(preemptor) else { continue };
            victims.retain(|other| **other != *victim);
            if victims.is_empty() {
                self.victims.remove(preemptor);
            }
        }
        preemptors
    }
}

impl Cache {
    /// Whether the pod is on its way out because some scheduler preempted it.
    pub fn is_preempted(&self, pod: &Pod) -> bool {
        (pod.terminating && pod.preempted && !self.is_unevictable(pod))
            || self.evictions.preemptors.contains_key(&pod.uid)
    }

    /// Whether an eviction would not free the pod's resources: it is still there after its grace period, or
    /// its eviction keeps failing.
    #[inline]
    pub fn is_unevictable(&self, pod: &Pod) -> bool {
        !self.evictions.unevictable.is_empty() && self.evictions.unevictable.contains(&pod.uid)
    }

    /// Sets what [`is_unevictable`](Self::is_unevictable) answers, until the pod leaves its node.
    pub fn set_unevictable(&mut self, uid: &Uid, is_unevictable: bool) {
        match is_unevictable && self.placed.contains_key(uid) {
            true => self.evictions.unevictable.insert(uid.clone()),
            false => self.evictions.unevictable.remove(uid),
        };
        self.announce_eviction(uid);
    }

    /// The pods that this one waits for, and that have not left yet.
    pub fn victims_of(&self, preemptor: &str) -> impl Iterator<Item = &Placement> {
        self.evictions
            .victims
            .get(preemptor)
            .into_iter()
            .flatten()
            .filter_map(|victim| self.placed.get(victim))
    }

    /// Whether `preemptor` still waits for `victim` to leave.
    pub fn is_awaited_by(&self, victim: &Uid, preemptor: &Uid) -> bool {
        self.evictions.victims.get(preemptor).is_some_and(|victims| victims.contains(victim))
    }

    /// Whether any pod still waits for `victim` to leave.
    pub fn is_awaited(&self, victim: &Uid) -> bool {
        self.evictions.preemptors.get(victim).into_iter().flatten().any(|it| self.is_awaited_by(victim, it))
    }

    /// Says whether this is the first eviction of the victim.
    pub fn start_eviction(&mut self, victim: &Uid, preemptor: &Uid) -> bool {
        let preemptors = self.evictions.preemptors.entry(victim.clone()).or_default();
        let is_first = preemptors.is_empty();
        if !preemptors.contains(preemptor) {
            preemptors.push(preemptor.clone());
        }
        let victims = self.evictions.victims.entry(preemptor.clone()).or_default();
        if !victims.contains(victim) {
            victims.push(victim.clone());
        }
        if is_first {
            self.announce_eviction(victim);
        }
        is_first
    }

    /// The pod no longer waits for its victims, though they still leave. Says whether it had any.
    pub fn disown_victims(&mut self, preemptor: &str) -> bool {
        self.evictions.victims.remove(preemptor).is_some()
    }

    /// The victim will not leave after all. Returns the pods that waited for it.
    pub fn end_eviction(&mut self, victim: &str) -> Vec<Uid> {
        let preemptors = self.evictions.forget(victim);
        self.announce_eviction(victim);
        preemptors
    }

    fn announce_eviction(&self, victim: &str) {
        if let Some(Placement { pod, node }) = self.placed.get(victim) {
            self.update_indexes(&Update::Eviction(pod, *node));
        }
    }
}
