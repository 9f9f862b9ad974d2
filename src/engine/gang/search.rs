//! The search for a draft that seats the quorum: in which areas, and in which orders, the members are tried.

use std::{cell::LazyCell, cmp::Reverse, sync::Arc};

use berth_framework::{Placement, Pod};

use super::{
    area::Area,
    draft::{Draft, Remedy},
    kinship::{are_replicas, needs},
    roster::Roster,
};
use crate::engine::{
    Engine,
    cycle::{Bounds, Scope},
};

/// Once a search has found something that works, it looks for better only within this many cycles.
pub(super) const CYCLES_TO_IMPROVE: u64 = 10_000;

impl Engine {
    /// The best draft whose members Permit does not deny. Those that it does are struck off the roster.
    pub(super) fn permitted_draft(&mut self, roster: &mut Roster) -> Draft {
        let mut denied = Vec::new();
        loop {
            let (mut draft, earlier) = (self.best_draft(roster), denied.len());
            if draft.has_quorum(roster) {
                let mut permit = |it: &Placement| {
                    self.permit(&it.pod.uid).map_err(|why| denied.push((it.pod.clone(), why)))
                };
                draft.placed.retain(|member| permit(member).is_ok());
                roster.members.retain(|member| denied.iter().all(|(pod, _)| pod.uid != member.uid));
                let is_missed = |(pod, _): &(Arc<Pod>, _)| draft.placed.iter().any(|it| needs(&it.pod, pod));
                if !draft.has_quorum(roster) || denied[earlier..].iter().any(is_missed) {
                    self.release(&draft);
                    if roster.members.len() >= roster.lacking {
                        continue;
                    }
                }
            }
            draft.refused.extend(denied);
            return draft;
        }
    }

    /// Places as many members as any area takes. They keep their room only if they make up the quorum.
    pub(super) fn best_draft(&mut self, roster: &Roster) -> Draft {
        let mut last = Draft::default();
        let found = self.search_avoiding_denials(roster, |engine, roster| {
            last = engine.search_areas(roster);
            last.has_quorum(roster).then(|| std::mem::take(&mut last))
        });
        found.unwrap_or(last)
    }

    fn search_areas(&mut self, roster: &Roster) -> Draft {
        let draft = self.best_draft_among(roster, &self.areas(roster));
        if draft.has_quorum(roster) {
            return draft;
        }
        // The first member may have drawn the others into a domain that is too small for them.
        let together = self.best_draft_among(roster, &self.affinity_areas(roster, false));
        if together.has_quorum(roster) { together } else { draft }
    }

    fn best_draft_among(&mut self, roster: &Roster, areas: &[Area]) -> Draft {
        let merit = |area: &Area, members: usize| (members, Reverse(area.level));
        let (mut best, mut refused) = (None::<(Draft, &Area)>, None::<Draft>);
        let (mut out_of_time, hasty_from) = (u64::MAX, self.cycles + CYCLES_TO_IMPROVE);
        let hasty = LazyCell::new(|| Roster { is_hasty: true, ..roster.clone() });
        for (at, area) in areas.iter().enumerate() {
            let is_hopeless = area.most < roster.lacking;
            if is_hopeless && (refused.is_some() || !area.is_widest) {
                continue;
            }
            let is_hasty = self.cycles > hasty_from && at + 1 < areas.len();
            let draft = self.draft_in(if is_hasty { &hasty } else { roster }, &self.bounds(roster, area));
            if !draft.has_quorum(roster) {
                // Only what stops the group in the widest kind of area is a reason for it to wait.
                if area.is_widest && refused.as_ref().is_none_or(|it| it.placed.len() < draft.placed.len()) {
                    refused = Some(draft);
                }
                continue;
            }
            out_of_time = out_of_time.min(self.cycles + CYCLES_TO_IMPROVE);
            let own = merit(area, draft.placed.len());
            let so_far = best.as_ref().map(|(draft, area)| merit(area, draft.placed.len()));
            let promise = areas.get(at + 1).map(|next| merit(next, next.most));
            let is_last = promise <= so_far.max(Some(own)) || self.cycles > out_of_time;
            if is_last && Some(own) >= so_far {
                return draft;
            }
            self.release(&draft);
            if Some(own) > so_far {
                best = Some((draft, area));
            }
            if is_last {
                break;
            }
        }
        match best {
            Some((draft, area)) => {
                self.draft_in(&roster.following(&draft.placed), &self.bounds(roster, area))
            }
            None => refused.unwrap_or_default(),
        }
    }

    /// Tries the few orders that matter, and then a search. The members keep their room only if they make up the quorum.
    pub(super) fn draft_in(&mut self, roster: &Roster, bounds: &Bounds) -> Draft {
        let (members, scope) = (&roster.members, roster.scope(bounds));
        let mut best = self.draft(roster, members.clone(), scope, &mut Remedy::None);
        if best.has_quorum(roster) {
            return best;
        }
        self.release(&best);
        if roster.is_hasty || best.placed.is_empty() || are_replicas(members) {
            return best;
        }
        let orders = [
            // Scores spread pods out, which can leave no gap large enough for the last.
            (members.clone(), true),
            (best.refused_first(members), false),
            // A large member that the quorum can do without may have taken the room of several that it needs.
            (members.iter().rev().cloned().collect(), false),
        ];
        let afresh = Roster { wishes: Default::default(), ..roster.clone() };
        for (order, packs) in orders {
            let draft = self.draft(&afresh, order, Scope { packs, ..scope }, &mut Remedy::None);
            if draft.has_quorum(roster) {
                return draft;
            }
            self.release(&draft);
            if draft.placed.len() > best.placed.len() {
                best = draft;
            }
        }
        if let Some(packing) = self.find_packing(roster, bounds, |_, _| false) {
            let packed = roster.following(&packing);
            let draft = self.draft(&packed, packed.members.clone(), scope, &mut Remedy::None);
            if draft.has_quorum(roster) {
                return draft;
            }
            self.release(&draft);
        }
        best
    }
}
