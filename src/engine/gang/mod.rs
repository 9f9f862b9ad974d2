//! Tries a group's members back to back, and keeps their room only if the quorum has some.
//!
//! It all happens within one step, so no other pod ever meets a half-held gang, and gangs cannot deadlock.
//!
//! A `draft` places a `roster` of members within an `area`. If the `search` finds one that works, it goes on to its
//! `launch`. Otherwise a `clearing` may find room, by `eviction` or to `hold`, and the group gets its `refusal`.

mod area;
mod clearing;
mod draft;
mod eviction;
mod hold;
mod kinship;
mod launch;
mod membership;
mod packing;
mod quorum;
mod record;
mod refusal;
mod roster;
mod search;

use std::{rc::Rc, time::Duration};

use berth_framework::{
    GroupTerms, Grouping, ObjectKey, Placement, Pod, Point, Sym,
    runtime::{Attempt, Diagnosis, Gangs, Hook},
};

pub use self::record::GroupState;
use self::{
    draft::{Draft, Remedy},
    roster::{Claims, Roster},
};
pub(super) use self::{launch::Launch, record::Record};
use super::{
    Claim, Engine,
    cycle::{Misfits, Scope},
    queue::Unit,
    setback::{Retry, Setback, SetbackKind},
};

impl Engine {
    pub(super) fn try_group(&mut self, key: &ObjectKey) {
        let has_launch = self.launches.contains_key(key);
        if has_launch && !self.prepare_to_join_launch(key) {
            return;
        }
        self.update_waiver(key);
        let mut terms = match self.quorum_terms(key) {
            Ok(terms) => terms,
            Err(setback) => {
                self.set_group_back(key, &self.pending_members(key, 0), &setback, Duration::ZERO);
                let waiver_time = self.get_waiver_time(key);
                return waiver_time
                    .into_iter()
                    .for_each(|it| self.queue.retry_by(&Unit::Group(key.clone()), it));
            }
        };
        let unscheduled = terms.quorum.saturating_sub(self.cache.groups().standing(key));
        // A launch's members make up the quorum.
        let mut lacking = if has_launch { 0 } else { unscheduled };
        if terms.required_topology.is_some() && !has_launch && self.cache.groups().count_live(key) == 0 {
            // Even if Succeeded members make up the quorum, the next member has to search for a domain.
            (lacking, terms.quorum) = (lacking.max(1), terms.quorum.max(1));
        }
        let roster = Roster::new(key, terms, self.pending_members(key, lacking), lacking);
        if lacking > 0 {
            self.begin_wait(key);
        }
        if let Err(setback) = self.review_members(&roster.members) {
            return self.set_group_back(key, &roster.members, &setback, roster.terms.backoff);
        }
        if lacking == 0 { self.try_surplus(&roster, unscheduled == 0) } else { self.try_quorum(roster) }
    }

    fn try_quorum(&mut self, mut roster: Roster) {
        let (key, members, first_cycle) = (roster.key.clone(), roster.members.clone(), self.cycles);
        let admitted = self.admit_with_evictions(&roster);
        let old = self.lift_claims(&members);
        let mut nominations = old.clone();
        nominations.retain(|_, claim| claim.nomination().is_some());
        self.cache.groups_mut().set_hold(&key, None);
        roster.wishes = self.wishes(&nominations);

        let mut draft =
            if admitted.is_ok() { self.permitted_draft(&mut roster) } else { self.best_draft(&roster) };
        if draft.has_quorum(&roster) {
            if let Err(setback) = admitted {
                self.release(&draft);
                self.settle_claims(&members, &old, &Claims::default());
                return self.set_group_back(&key, &members, &setback, self.rest_after(&roster, first_cycle));
            }
            nominations.retain(|uid, _| self.flights.contains_key(uid));
            self.settle_claims(&members, &old, &nominations);
            self.tell_group(&key, None);
            return self.start(&roster, &draft);
        }
        let mut setback = draft.worst_setback();
        if setback.is_parked() {
            self.settle_claims(&members, &old, &nominations);
            return self.requeue_group(&key, &setback, Duration::ZERO);
        }

        let mut retry_by = None;
        if admitted.is_ok()
            && let Some(plan) = self.search_avoiding_denials(&roster, Self::plan_evictions)
        {
            let new = self.claims_to(&plan.seats, Claim::Nomination);
            self.settle_claims(&members, &old, &new);
            if plan.evictions > 0 || new != old {
                let outlook = " It will fit once the pods that it preempted have left.";
                self.report_shortfall(&roster, &draft, outlook);
            }
            if plan.victims.is_empty() {
                // The search came upon an order that fits as things are, and the nominations keep it.
                setback.retry = Retry::AfterBackoff;
            }
            self.carry_out(plan);
        } else {
            draft.misfits.iter_mut().for_each(|misfits| self.help_without_evicting(misfits));
            roster.wishes = self.wishes(&old);
            let (seats, until) = self.plan_hold(&roster);
            self.cache.groups_mut().set_hold(&key, seats.iter().map(|seat| seat.pod.created).max());
            self.settle_claims(&members, &old, &self.claims_to(&seats, Claim::Hold));
            let outlook = if seats.is_empty() { "" } else { " Room is held for it as it comes free." };
            retry_by = self.report_shortfall(&roster, &draft, outlook).into_iter().chain(until).min();
        }
        // The extenders' answers were for this trial alone.
        members.iter().for_each(|member| drop(self.consultations.remove(&member.uid)));
        self.requeue_group(&key, &setback, self.rest_after(&roster, first_cycle));
        if let Some(time) = retry_by {
            self.queue.retry_by(&Unit::Group(key), time);
        }
    }

    /// Other members make up the quorum, so each of these is placed for itself. It may preempt once the quorum
    /// `is_bound`.
    fn try_surplus(&mut self, roster: &Roster, is_bound: bool) {
        let first_cycle = self.cycles;
        if is_bound {
            self.end_wait(&roster.key);
        }
        for member in &roster.members {
            if self.candidates.get(&member.uid).is_some_and(|it| matches!(it.claim, Some(Claim::Hold(_)))) {
                self.renominate(member, None);
            }
        }
        let area = self.areas(roster).into_iter().find(|area| area.is_widest);
        let bounds = area.map(|area| self.bounds(roster, &area));
        let scope = Scope { bounds: bounds.as_ref(), ..Scope::default() };
        let draft =
            self.draft(roster, roster.members.clone(), scope, &mut Remedy::Alone { may_preempt: is_bound });
        if !draft.placed.is_empty() {
            return self.start(roster, &draft);
        }
        draft.refused.iter().for_each(|(pod, setback)| self.report(&pod.uid, setback, self.now));
        let setback = draft.worst_setback();
        self.tell_group(&roster.key, Some(&setback));
        self.requeue_group(&roster.key, &setback, self.rest_after(roster, first_cycle));
    }

    fn start(&mut self, roster: &Roster, draft: &Draft) {
        // The rest are tried again after the launch, but a launch that keeps failing must not silence them.
        draft.refused.iter().for_each(|(pod, setback)| self.report(&pod.uid, setback, self.now));
        self.launch(&roster.key, &draft.placed, roster.terms.timeout);
    }

    /// A PostFilter may help in other ways, as by giving up a device on a node that is full.
    fn help_without_evicting(&self, Misfits { trial, filters, diagnosis }: &mut Misfits) {
        let attempt = Attempt { filters, diagnosis, nominated: None, choices: 0, gangs: &self.gangs() };
        self.post_filter(trial, &attempt).ok();
    }

    fn claims_to(&self, seats: &[Placement], claim: fn(Sym) -> Claim) -> Claims {
        seats.iter().map(|seat| (seat.pod.uid.clone(), claim(self.node_name(seat.node)))).collect()
    }

    pub(super) fn terms(&self, key: &ObjectKey) -> Result<GroupTerms, Setback> {
        let terms = self.ask_grouping(key, |grouping| grouping.terms(key, &self.cache))?;
        terms.map_err(|message| Setback::new(SetbackKind::WaitingForGroup, message))
    }

    fn admit_group(&self, key: &ObjectKey, gives_way: &dyn Fn(&Pod) -> bool) -> Result<(), Setback> {
        if self.cache.groups().standing(key) > 0 {
            return Ok(());
        }
        let admitted = self.ask_grouping(key, |it| it.admit(key, gives_way, &self.cache))?;
        admitted.map_err(|cause| Setback::no_fit(&Diagnosis::everywhere(cause, &self.cache)))
    }

    /// Asks the first profile that groups and has a pending member, or else the first that groups.
    fn ask_grouping<T>(
        &self,
        key: &ObjectKey,
        ask: impl FnOnce(&Rc<dyn Grouping>) -> T,
    ) -> Result<T, Setback> {
        let unit = Unit::Group(key.clone());
        let has_member = |at: usize| self.members_of(&unit).any(|member| member.profile == at);
        let mut hooks =
            self.profiles.iter().enumerate().filter_map(|(at, it)| Some((at, it.grouping.as_ref()?)));
        let hook = hooks.find(|&(at, _)| has_member(at)).map(|(_, hook)| hook).or(self.any_grouping());
        let hook = hook.ok_or_else(|| Setback::error(format!("no profile knows group {key}")))?;
        hook.call(ask).map_err(|failure| Setback::at(Point::Permit, failure))
    }

    pub(super) fn any_grouping(&self) -> Option<&Hook<dyn Grouping>> {
        self.profiles.iter().find_map(|profile| profile.grouping.as_ref())
    }

    pub(super) fn gangs(&self) -> Gangs<'_> {
        Gangs::new(self.any_grouping(), &self.cache)
    }
}
