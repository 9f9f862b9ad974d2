//! What becomes of a group that does not start: what it and its members are told, and how long it rests.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_framework::{ObjectKey, Pod};

use super::{draft::Draft, roster::Roster};
use crate::engine::{
    Engine,
    queue::{Unit, Waker},
    setback::{Setback, SetbackKind},
};

/// A refused group rests this long for each cycle that its trial took, so that a large one cannot keep a busy
/// engine to itself.
const REST_PER_CYCLE: Duration = Duration::from_micros(500);
const MAX_REST: Duration = Duration::from_secs(2);
/// On a busy cluster the counts in a message change with each trial, and each member's costs two writes.
pub(super) const QUIET_PER_MEMBER: Duration = Duration::from_millis(50);

impl Draft {
    /// The setback that decides when the group is tried again, with the plugins of all the others.
    pub fn worst_setback(&self) -> Setback {
        let setbacks = self.refused.iter().map(|(_, setback)| setback);
        let worst = setbacks.clone().rev().max_by_key(|it| (it.is_parked(), it.retry)).cloned();
        let plugins: BTreeSet<_> = setbacks.flat_map(|it| &it.plugins).collect();
        let worst = worst.unwrap_or_else(|| Setback::error("no member could be tried".into()));
        Setback { plugins: plugins.into_iter().cloned().collect(), ..worst }
    }
}

impl Engine {
    /// Says how many of how many fit, and then the `outlook`. Returns when to say it if that has to wait.
    pub(super) fn report_shortfall(
        &mut self,
        roster: &Roster,
        draft: &Draft,
        outlook: &str,
    ) -> Option<Instant> {
        let Roster { key, terms, lacking, members, .. } = roster;
        let fit = terms.quorum - lacking + draft.placed.len();
        let tally = format!("Group {key} needs {} members, and only {fit} fit.{outlook}", terms.quorum);
        let told = |setback: &Setback| Setback {
            message: format!("{} {tally}", setback.message),
            ..setback.clone()
        };
        let summary = told(&draft.worst_setback());

        let placed = draft.placed.iter().map(|it| (it.pod.clone(), Some(self.node_name(it.node))));
        let trial = placed.chain(draft.refused.iter().map(|(pod, _)| (pod.clone(), None))).collect();
        let (now, news) = (self.now, summary.pending());
        let same_reason = |pod: &Arc<Pod>| {
            let old = self.candidates.get(&pod.uid).and_then(|it| it.pending.as_ref());
            old.zip(news.as_ref()).is_some_and(|(old, new)| old.reason == new.reason)
        };
        let (may_wait, is_news) = (members.iter().all(same_reason), self.pending_of(key) != news.as_ref());
        let wait = self.wait_of(key)?;
        wait.trial = trial;
        if may_wait && now < wait.quiet_until {
            return is_news.then_some(wait.quiet_until);
        }
        if is_news {
            wait.quiet_until = now + QUIET_PER_MEMBER.saturating_mul(members.len() as u32);
        }
        self.tell_group(key, Some(&summary));
        draft.refused.iter().for_each(|(pod, own)| self.report(&pod.uid, &told(own), now));
        // Those that fit wait for the same cause, and an autoscaler must count them all.
        draft.placed.iter().for_each(|member| self.report(&member.pod.uid, &summary, now));
        None
    }

    /// For a cause that holds for all members alike. A group that cannot start claims no room.
    pub(super) fn set_group_back(
        &mut self,
        key: &ObjectKey,
        members: &[Arc<Pod>],
        setback: &Setback,
        rest: Duration,
    ) {
        if !setback.is_parked() {
            let claims = self.lift_claims(members);
            self.cache.groups_mut().set_hold(key, None);
            self.tell_group(key, Some(setback));
            members.iter().for_each(|member| self.report(&member.uid, setback, self.now));
            self.settle_claims(members, &claims, &Default::default());
        }
        self.requeue_group(key, setback, rest);
    }

    pub(super) fn rest_after(&self, roster: &Roster, first_cycle: u64) -> Duration {
        let cycles = u32::try_from(self.cycles - first_cycle).unwrap_or(u32::MAX);
        roster.terms.backoff.max(MAX_REST.min(REST_PER_CYCLE.saturating_mul(cycles)))
    }

    /// Any plugin's wake-up may help: moving a member that fits can make room for one that does not.
    pub(super) fn requeue_group(&mut self, key: &ObjectKey, setback: &Setback, rest: Duration) {
        let unit = Unit::Group(key.clone());
        let profiles: BTreeSet<_> = self.members_of(&unit).map(|member| member.profile).collect();
        let all: Vec<_> = profiles.iter().flat_map(|&profile| self.wakers(profile, |_| true)).collect();
        let refused =
            |it: &Waker| setback.plugins.contains(&self.profiles[it.profile].wake_ups[it.position].0);
        let wakers = match setback.kind {
            SetbackKind::WaitingForGroup => self.grouping_wakers(),
            _ => all.into_iter().map(|waker| Waker { refused: refused(&waker), ..waker }).collect(),
        };
        let rest = if self.is_partly_bound(&unit) { Duration::ZERO } else { rest };
        self.requeue(&unit, setback, wakers, rest);
    }
}
