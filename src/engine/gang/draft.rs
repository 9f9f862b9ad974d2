//! One attempt to reserve room for a group's members. No Permit plugin and no other pod hears of it.

use std::sync::Arc;

use berth_framework::{Placement, Pod, Uid};
use foldhash::HashSet;

use super::{
    clearing::Clearing,
    kinship::{depends_on_others, is_replica},
    roster::Roster,
};
use crate::engine::{
    Engine,
    cycle::{Bounds, Misfits, Scope},
    setback::Setback,
};

#[derive(Default)]
pub(super) struct Draft {
    pub placed: Vec<Placement>,
    pub refused: Vec<(Arc<Pod>, Setback)>,
    /// Of those among the refused that went through a cycle, and fitted no node.
    pub misfits: Vec<Misfits>,
}

impl Draft {
    pub fn has_quorum(&self, roster: &Roster) -> bool {
        self.placed.len() >= roster.lacking
    }

    pub fn refused_first(&self, members: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let refused: HashSet<&Uid> = self.refused.iter().map(|(pod, _)| &pod.uid).collect();
        let mut members = members.to_vec();
        members.sort_by_key(|member| !refused.contains(&member.uid));
        members
    }
}

/// What is done for a member that fits nowhere.
pub(super) enum Remedy<'a> {
    None,
    /// Its group has a quorum without it, so it goes through Permit, or else PostFilter, for itself.
    Alone {
        may_preempt: bool,
    },
    /// Pods are lifted out of its way, until the quorum has room.
    Clear(&'a mut Clearing),
}

impl Engine {
    /// Tries the members in one order. Those that are placed keep their room.
    pub(super) fn draft(
        &mut self,
        roster: &Roster,
        mut untried: Vec<Arc<Pod>>,
        scope: Scope,
        remedy: &mut Remedy,
    ) -> Draft {
        let spare = untried.len().saturating_sub(roster.lacking);
        let mut draft = Draft::default();
        loop {
            let (mut worth_another_pass, mut just_refused) = (false, false);
            for pod in untried {
                let seats_wanted = roster.lacking.saturating_sub(draft.placed.len());
                if matches!(remedy, Remedy::Clear(_)) && seats_wanted == 0 {
                    return draft;
                }
                let is_lost = draft.refused.len() > spare;
                let twin = draft.refused.last().filter(|(other, setback)| {
                    just_refused && self.shares_fate(&pod, other, setback, is_lost, roster)
                });
                let wish = roster.wishes.get(&pod.uid).copied();
                let pinned = wish.filter(|_| roster.is_pinned).map(Bounds::from_node);
                let scope = Scope { wish, bounds: pinned.as_ref().or(scope.bounds), ..scope };
                let outcome = match (twin, &mut *remedy) {
                    (Some((_, setback)), _) => Err(setback.clone()),
                    (None, Remedy::None) => self.run_cycle(&pod.uid, scope).map_err(|stop| {
                        draft.misfits.extend(stop.misfits.map(|it| *it));
                        stop.setback
                    }),
                    (None, Remedy::Alone { may_preempt }) => {
                        self.place_alone(&pod.uid, scope.bounds, *may_preempt)
                    }
                    (None, Remedy::Clear(clearing)) => {
                        self.place_by_clearing(&pod, scope, seats_wanted, clearing)
                    }
                };
                just_refused = outcome.is_err();
                match outcome {
                    Ok(()) => {
                        // It may be the very pod that an earlier one needs beside it.
                        worth_another_pass |= !draft.refused.is_empty();
                        draft.placed.extend(
                            self.cache.placement(&pod.uid).map(|it| Placement { pod, node: it.node }),
                        );
                    }
                    Err(setback) => draft.refused.push((pod, setback)),
                }
            }
            let (needy, others): (Vec<_>, _) =
                draft.refused.drain(..).partition(|(pod, _)| worth_another_pass && depends_on_others(pod));
            draft.refused = others;
            if needy.is_empty() {
                return draft;
            }
            untried = needy.into_iter().map(|(pod, _)| pod).collect();
        }
    }

    /// Whether a member would be refused just as the one before it was. A label that differs between replicas
    /// could matter, but not once the quorum is lost. In haste, nothing but the shape does then.
    fn shares_fate(
        &self,
        pod: &Pod,
        refused: &Pod,
        setback: &Setback,
        is_lost: bool,
        roster: &Roster,
    ) -> bool {
        if is_lost && roster.is_hasty && pod.shape == refused.shape {
            return true;
        }
        let has_claim = |pod: &Pod| self.cache.nomination(&pod.uid).is_some();
        (pod.schedules_like(refused) || (is_lost && is_replica(pod, refused)))
            && !(setback.renominated || has_claim(pod) || has_claim(refused))
            && self.interest_in(pod).is_none()
    }

    pub(super) fn release(&mut self, draft: &Draft) {
        draft.placed.iter().rev().for_each(|member| drop(self.unreserve(&member.pod.uid, false)));
    }
}
