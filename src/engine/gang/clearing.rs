//! Drafts in which pods are lifted off their nodes to make room. All are put back before the step ends.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use berth_framework::{
    NodeId, Nomination, Placement, Pod, PostFiltered, Sym,
    runtime::{Failure, Gangs, Harm, WhatIf},
};

use crate::engine::{
    Engine,
    cycle::{Misfits, Scope},
    setback::Setback,
};

/// How many nominations a thrifty search weighs for each member.
const THRIFTY_CHOICES: usize = 32;

/// Who chooses the pods to lift.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Means {
    /// The PostFilter plugins, as for a lone pod.
    Eviction,
    /// The same, but a victim counts for less if its room serves several members.
    ThriftyEviction,
    /// Nobody: they are the work that must end on the nodes that are nearest to having room.
    Patience,
}

pub(super) struct Clearing {
    means: Means,
    pub lifted: Vec<Lifted>,
    pub budget_violations: u32,
}

#[derive(Clone)]
pub(super) struct Lifted {
    pub pod: Arc<Pod>,
    pub node: Sym,
    /// The member that it made room for.
    pub claimant: Arc<Pod>,
    /// Whether it had been preempted before this draft.
    pub was_leaving: bool,
}

/// What a set of evictions costs, compared field by field. Pods that are leaving already cost nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EvictionCost {
    harm: Harm,
    /// The daemon pods at `harm.highest_priority`.
    highest_priority_daemons: usize,
    pub evictions: usize,
    daemons: usize,
}

impl Clearing {
    pub fn by(means: Means) -> Self {
        Self { means, lifted: Vec::new(), budget_violations: 0 }
    }
}

impl Engine {
    pub(super) fn place_by_clearing(
        &mut self,
        pod: &Arc<Pod>,
        scope: Scope,
        seats_wanted: usize,
        clearing: &mut Clearing,
    ) -> Result<(), Setback> {
        let Err(stop) = self.run_cycle(&pod.uid, scope) else { return Ok(()) };
        let nomination = stop.misfits.and_then(|mut misfits| match clearing.means {
            Means::Patience => self.work_to_wait_for(&misfits, scope.wish).ok()?,
            Means::Eviction => self.victims_for(&mut misfits, 1, 1),
            Means::ThriftyEviction => self.victims_for(&mut misfits, THRIFTY_CHOICES, seats_wanted),
        });
        let Some(Nomination { node, victims, budget_violations }) = nomination else {
            return Err(stop.setback);
        };
        let before = clearing.lifted.len();
        clearing.lifted.extend(victims.iter().filter_map(|victim| self.lift(victim, pod)));
        let outcome = self.run_cycle(&pod.uid, Scope { wish: Some(node), ..scope });
        match &outcome {
            Ok(()) => clearing.budget_violations += budget_violations,
            Err(_) => self.put_back(&clearing.lifted.split_off(before)),
        }
        outcome.map_err(|stop| stop.setback)
    }

    /// It is marked as preempted meanwhile, so that disruption budgets count it.
    pub(super) fn lift(&mut self, pod: &Arc<Pod>, claimant: &Arc<Pod>) -> Option<Lifted> {
        let (node, was_leaving) =
            (self.node_name(self.cache.placement(&pod.uid)?.node), self.cache.is_preempted(pod));
        if !was_leaving {
            self.cache.start_eviction(&pod.uid, &claimant.uid);
        }
        let Placement { pod, .. } = self.cache.lift(&pod.uid)?;
        Some(Lifted { pod, node, claimant: claimant.clone(), was_leaving })
    }

    pub(super) fn put_back(&mut self, lifted: &[Lifted]) {
        for Lifted { pod, node, was_leaving, .. } in lifted.iter().rev() {
            self.cache.place(pod.clone(), node);
            if !was_leaving {
                self.cache.end_eviction(&pod.uid);
            }
        }
    }

    /// Of the nominations that do no more serious harm than the best, the one with the fewest victims for each
    /// member that its node could then take.
    fn victims_for(&self, misfits: &mut Misfits, choices: usize, seats_wanted: usize) -> Option<Nomination> {
        let (outcome, _) = self.post_filter_avoiding_denials(misfits, None, choices);
        let Ok(Ok(PostFiltered::Nominate(mut nominations))) = outcome else {
            return None;
        };
        if nominations.len() > 1 {
            let (seats, gangs) = (self.seats(&misfits.trial.pod)?, self.gangs());
            nominations.sort_by_cached_key(|Nomination { node, victims, budget_violations }| {
                let served = seats.without(victims, *node, &self.cache).clamp(1, seats_wanted.max(1));
                let cost = self.compute_eviction_cost(victims.iter(), *budget_violations, &gangs);
                EvictionCost { evictions: cost.evictions * 1000 / served, ..cost }
            });
        }
        nominations.into_iter().next()
    }

    pub(super) fn compute_eviction_cost<'a>(
        &self,
        victims: impl Iterator<Item = &'a Arc<Pod>>,
        budget_violations: u32,
        gangs: &Gangs,
    ) -> EvictionCost {
        let new: Vec<_> = victims.filter(|victim| !self.cache.is_preempted(victim)).collect();
        let highest_priority = new.iter().map(|victim| victim.shape.priority).max();
        let broken_gangs = gangs.broken_by(new.iter().copied());
        let daemons = || new.iter().filter(|victim| victim.is_daemon());
        EvictionCost {
            harm: Harm { budget_violations, highest_priority, broken_gangs },
            highest_priority_daemons: daemons()
                .filter(|it| Some(it.shape.priority) == highest_priority)
                .count(),
            evictions: new.len(),
            daemons: daemons().count(),
        }
    }

    /// The oldest pods first, since they are likeliest to end first.
    fn work_to_wait_for(
        &self,
        misfits: &Misfits,
        wish: Option<NodeId>,
    ) -> Result<Option<Nomination>, Failure> {
        let (member, groups) = (&misfits.trial.pod, self.cache.groups());
        let Some(seats) = self.seats(member) else { return Ok(None) };
        let nearness = |node| Reverse((seats.shortfall_on(node, &self.cache), Some(node) != wish, node));
        let mut nodes: BinaryHeap<_> = misfits.diagnosis.resolvable.iter().map(nearness).collect();
        let mut what_if = WhatIf::new(&misfits.filters, &self.cache)?;
        while let Some(Reverse((.., node))) = nodes.pop() {
            let is_foreign = |pod: &Pod| groups.of(&pod.uid) != groups.of(&member.uid);
            let is_overdue = |pod: &Pod| pod.terminating && self.cache.is_unevictable(pod);
            let pods = self.cache.view(node).pods();
            let mut work: Vec<_> =
                pods.filter(|it| can_end(it) && is_foreign(it) && !is_overdue(it)).collect();
            work.sort_by_key(|pod| (!pod.terminating, pod.created, &pod.uid));
            for (position, pod) in work.iter().enumerate() {
                what_if.remove_pod(pod, node)?;
                if what_if.fits(node)? {
                    let victims = work[..=position].iter().copied().cloned().collect();
                    return Ok(Some(Nomination { node, victims, budget_violations: 0 }));
                }
            }
            work.iter().try_for_each(|pod| what_if.add_pod(pod, node))?;
        }
        Ok(None)
    }
}

/// A DaemonSet's pods and static pods stay as long as their node does.
pub(super) fn can_end(pod: &Pod) -> bool {
    !pod.is_daemon()
}
