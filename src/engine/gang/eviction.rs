//! Preemption for a whole group: victims are evicted only once the quorum is known to fit without them.

use std::{cell::LazyCell, cmp::Reverse, sync::Arc};

use berth_framework::{ObjectKey, Placement, Pod};
use foldhash::HashMap;

use super::{
    area::Area,
    clearing::{Clearing, EvictionCost, Lifted, Means},
    draft::{Draft, Remedy},
    kinship::{are_replicas, depends_on_others},
    roster::Roster,
    search::CYCLES_TO_IMPROVE,
};
use crate::engine::{Engine, Note, cycle::Bounds, setback::Setback};

/// Where the quorum will go, once these pods have left.
pub(super) struct Plan {
    pub seats: Vec<Placement>,
    pub victims: Vec<Lifted>,
    /// How many of the victims are not leaving already.
    pub evictions: usize,
    cost: EvictionCost,
}

impl Engine {
    /// Whether the group may start, given the pods that it could evict.
    pub(super) fn admit_with_evictions(&self, roster: &Roster) -> Result<(), Setback> {
        let priority = LazyCell::new(|| self.preemptors(roster)?.priority);
        self.admit_group(&roster.key, &|pod| Some(pod.shape.priority) < *priority)
    }

    /// The members that may evict, if any pod could be their victim. An extender that vets victims is asked
    /// about one pod at a time, so it could not be honoured.
    fn preemptors(&self, roster: &Roster) -> Option<Roster> {
        let preemptors = roster.of_preemptors().filter(|it| it.priority > self.cache.lowest_priority())?;
        let may_ask = |pod: &Arc<Pod>| {
            self.profile_of(pod).is_some_and(|at| !self.profiles[at].post_filter.is_empty())
                && !self.interest_in(pod).is_some_and(|it| it.vets)
        };
        (self.cache.lowest_priority().is_some() && preemptors.members.iter().all(may_ask))
            .then_some(preemptors)
    }

    /// The least harmful plan that the search finds.
    pub(super) fn plan_evictions(&mut self, roster: &Roster) -> Option<Plan> {
        let roster = &self.preemptors(roster)?;
        let areas = self.areas_to_clear(roster);
        self.best_plan_among(roster, &areas).or_else(|| {
            let areas = self.affinity_areas(roster, true);
            self.best_plan_among(roster, &areas)
        })
    }

    fn best_plan_among(&mut self, roster: &Roster, areas: &[Area]) -> Option<Plan> {
        let (mut best, mut out_of_time) = (None::<Plan>, u64::MAX);
        for area in areas {
            for means in [Means::Eviction, Means::ThriftyEviction] {
                let Some(plan) = self.plan_in(roster, area, means) else { break };
                out_of_time = out_of_time.min(self.cycles + CYCLES_TO_IMPROVE);
                let is_least = plan.evictions <= 1;
                best = best.into_iter().chain([plan]).min_by_key(|plan| plan.cost);
                if is_least || self.cycles > out_of_time {
                    break;
                }
            }
            if best.as_ref().is_some_and(|plan| plan.evictions == 0) || self.cycles > out_of_time {
                break;
            }
        }
        best
    }

    fn plan_in(&mut self, roster: &Roster, area: &Area, means: Means) -> Option<Plan> {
        let bounds = self.bounds(roster, area);
        let mut clearing = Clearing::by(means);
        // Room that is being made already comes first, so that nobody is evicted twice over.
        for (victim, claimant) in self.leaving_for(roster) {
            clearing.lifted.extend(self.lift(&victim, &claimant));
        }
        let leaving_count = clearing.lifted.len();
        let mut seats = self.draft_by_clearing(roster, &bounds, &mut clearing);
        if seats.is_none() && !are_replicas(&roster.members) {
            // The cheapest node for one member may be the only one that another fits.
            self.put_back(&clearing.lifted.split_off(leaving_count));
            clearing.budget_violations = 0;
            seats = self
                .find_packing(roster, &bounds, |engine, pod| engine.may_be_victim(pod, roster))
                .and_then(|it| {
                    self.draft_by_clearing(
                        &Roster { is_pinned: true, ..roster.following(&it) },
                        &bounds,
                        &mut clearing,
                    )
                });
        }
        let seats = seats.map(|seats| self.reprieve(roster, area, &bounds, seats, &mut clearing.lifted));
        self.put_back(&clearing.lifted);
        let victims = clearing.lifted;
        let cost = self.compute_eviction_cost(
            victims.iter().map(|it| &it.pod),
            clearing.budget_violations,
            &self.gangs(),
        );
        Some(Plan { seats: seats?, victims, evictions: cost.evictions, cost })
    }

    /// An estimate: the PostFilter plugins choose the victims.
    fn may_be_victim(&self, pod: &Pod, roster: &Roster) -> bool {
        let is_lower =
            |pod: &Pod| Some(pod.shape.priority) < roster.priority && !self.cache.is_unevictable(pod);
        let is_shielded = |key: &ObjectKey| {
            *key == roster.key
                || (self.terms(key).is_ok_and(|terms| terms.disrupted_whole)
                    && !self.cache.placed_members(key).all(|member| is_lower(&member.pod)))
        };
        is_lower(pod) && !self.cache.groups().of(&pod.uid).is_some_and(is_shielded)
    }

    /// Where the quorum fits, if it does. No member keeps its room, but the pods in their way stay lifted.
    pub(super) fn draft_by_clearing(
        &mut self,
        roster: &Roster,
        bounds: &Bounds,
        clearing: &mut Clearing,
    ) -> Option<Vec<Placement>> {
        let scope = roster.scope(bounds);
        let (lifted_before, violations_before) = (clearing.lifted.len(), clearing.budget_violations);
        let mut draft = self.draft(roster, roster.members.clone(), scope, &mut Remedy::Clear(clearing));
        self.release(&draft);
        if !draft.has_quorum(roster) && !draft.placed.is_empty() && !are_replicas(&roster.members) {
            // Another order may do with the room that this one has made, or make other room.
            if let Some(seats) = self.quorum_seats(roster, bounds) {
                return Some(seats);
            }
            self.put_back(&clearing.lifted.split_off(lifted_before));
            clearing.budget_violations = violations_before;
            draft =
                self.draft(roster, draft.refused_first(&roster.members), scope, &mut Remedy::Clear(clearing));
            self.release(&draft);
        }
        if !draft.has_quorum(roster) {
            return None;
        }
        // A later member's victim may be the very pod that an earlier one needs beside it.
        match roster.members.iter().any(|member| depends_on_others(member)) {
            true => self.quorum_seats(&roster.following(&draft.placed), bounds),
            false => Some(draft.placed),
        }
    }

    fn quorum_seats(&mut self, roster: &Roster, bounds: &Bounds) -> Option<Vec<Placement>> {
        let draft = self.draft_in(roster, bounds);
        self.release(&draft);
        let Draft { mut placed, .. } = draft;
        placed.truncate(roster.lacking);
        (placed.len() == roster.lacking).then_some(placed)
    }

    /// The preempted pods that members wait for, or that are on their nominated nodes, each with that member.
    fn leaving_for(&self, roster: &Roster) -> Vec<(Arc<Pod>, Arc<Pod>)> {
        let mut leaving = Vec::new();
        for member in &roster.members {
            let Some(&node) = roster.wishes.get(&member.uid) else { continue };
            let here = self.cache.view(node).pods().filter(|pod| self.cache.is_preempted(pod));
            let all = here.chain(self.cache.victims_of(&member.uid).map(|victim| &victim.pod));
            leaving.extend(all.map(|victim| (victim.clone(), member.clone())));
        }
        leaving
    }

    /// Puts back each victim that the quorum can do without, the most important first.
    fn reprieve(
        &mut self,
        roster: &Roster,
        area: &Area,
        bounds: &Bounds,
        mut seats: Vec<Placement>,
        lifted: &mut Vec<Lifted>,
    ) -> Vec<Placement> {
        let (leaving, doomed): (Vec<_>, Vec<_>) = lifted.drain(..).partition(|it| it.was_leaving);
        *lifted = leaving;
        let out_of_time = self.cycles + CYCLES_TO_IMPROVE;
        for lot in self.lots(doomed) {
            if self.cycles <= out_of_time {
                self.put_back(&lot);
                let may_fit = self.free_seats(roster, area) >= roster.lacking;
                match may_fit.then(|| self.quorum_seats(&roster.following(&seats), bounds)).flatten() {
                    Some(without_it) => seats = without_it,
                    None => lifted.extend(lot.iter().filter_map(|it| self.lift(&it.pod, &it.claimant))),
                }
            } else {
                lifted.extend(lot);
            }
        }
        seats
    }

    /// The victims that are spared together, the most important first. Within a priority, members of groups
    /// come first, and then daemon pods.
    fn lots(&self, victims: Vec<Lifted>) -> Vec<Vec<Lifted>> {
        let (mut lots, mut wholes) = (Vec::<Vec<Lifted>>::new(), HashMap::default());
        let group_of = |victim: &Lifted| self.cache.groups().of(&victim.pod.uid);
        for victim in victims {
            let goes_whole = |key: &_| self.terms(key).is_ok_and(|terms| terms.disrupted_whole);
            let at = match group_of(&victim).filter(|key| goes_whole(key)) {
                Some(key) => *wholes.entry(key).or_insert(lots.len()),
                None => lots.len(),
            };
            lots.resize_with(lots.len().max(at + 1), Vec::new);
            lots[at].push(victim);
        }
        lots.sort_by_cached_key(|lot| {
            let rank = |it: &Lifted| (it.pod.shape.priority, group_of(it).is_some(), it.pod.is_daemon());
            Reverse((lot.iter().map(rank).max(), lot.len()))
        });
        lots
    }

    /// The members have their nominations already.
    pub(super) fn carry_out(&mut self, plan: Plan) {
        if plan.evictions > 0 {
            self.observer.note(Note::Preempted { victims: plan.evictions });
        }
        plan.seats.iter().for_each(|seat| self.drop_outranked_nominations(seat));
        self.evict(plan.victims.into_iter().map(|it| (it.pod, it.claimant)).collect());
    }
}
