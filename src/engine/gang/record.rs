//! What the engine remembers of each group that has had a member of ours, and what it tells of them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_framework::{Event, ObjectKey, Pending, Pod, Progress, Role, Sym};

use super::hold::Patience;
use crate::engine::{Action, Engine, Note, setback::Setback};

/// A group's members change in bursts, and one status can tell of a whole burst.
const STATUS_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    /// It lacks members, or its own object.
    Incomplete,
    /// It has members enough, and its quorum is not bound.
    Waiting,
    /// Its quorum is bound.
    Scheduled,
    /// Every member has ended.
    Ended,
}

impl GroupState {
    pub const ALL: [Self; 4] = [Self::Incomplete, Self::Waiting, Self::Scheduled, Self::Ended];

    pub fn label(self) -> &'static str {
        ["incomplete", "waiting", "scheduled", "ended"][self as usize]
    }
}

#[derive(Default)]
pub(in crate::engine) struct Record {
    /// As last counted in metrics.
    state: Option<GroupState>,
    /// Why it has no quorum.
    pending: Option<Pending>,
    wait: Option<Wait>,
    /// When the group's members are placed although too few exist.
    pub(super) waiver_time: Option<Instant>,
}

/// From the first trial of a complete group until its quorum is bound.
pub(super) struct Wait {
    since: Instant,
    pub patience: Option<Patience>,
    /// Until then its members' messages change only if their reason does.
    pub quiet_until: Instant,
    /// Where each member fitted in the latest trial.
    pub trial: Vec<(Arc<Pod>, Option<Sym>)>,
}

impl Engine {
    /// Where each member of a group that does not fit had room in its latest trial, if it had any.
    pub fn trial_of(&self, key: &ObjectKey) -> Option<&[(Arc<Pod>, Option<Sym>)]> {
        Some(&self.records.get(key)?.wait.as_ref()?.trial[..]).filter(|trial| !trial.is_empty())
    }

    pub(super) fn begin_wait(&mut self, key: &ObjectKey) {
        let wait = Wait { since: self.now, patience: None, quiet_until: self.now, trial: Vec::new() };
        self.records.entry(key.clone()).or_default().wait.get_or_insert(wait);
    }

    pub(super) fn wait_of(&mut self, key: &ObjectKey) -> Option<&mut Wait> {
        self.records.get_mut(key)?.wait.as_mut()
    }

    /// The group has started, or is no longer one that could. Says whether it was waiting.
    pub(in crate::engine) fn end_wait(&mut self, key: &ObjectKey) -> bool {
        self.cache.groups_mut().set_hold(key, None);
        let Some(wait) = self.records.get_mut(key).and_then(|record| record.wait.take()) else {
            return false;
        };
        if self.is_scheduled(key) {
            self.observer.note(Note::GroupBound { waiting_since: wait.since });
        }
        true
    }

    pub(in crate::engine) fn is_scheduled(&self, key: &ObjectKey) -> bool {
        let standing = self.cache.groups().standing(key);
        standing > 0 && self.terms(key).is_ok_and(|terms| standing >= terms.quorum)
    }

    pub(super) fn pending_of(&self, key: &ObjectKey) -> Option<&Pending> {
        self.records.get(key)?.pending.as_ref()
    }

    pub(in crate::engine) fn tell_group(&mut self, key: &ObjectKey, setback: Option<&Setback>) {
        if let Some(record) = self.records.get_mut(key) {
            record.pending = setback.and_then(Setback::pending);
            self.group_changed(key);
        }
    }

    pub(in crate::engine) fn group_changed(&mut self, key: &ObjectKey) {
        // A standby publishes nothing, and it is otherwise publishing that forgets a group.
        if self.lists.standing_by && !self.cache.groups().has_members(key) {
            self.records.remove(key);
            self.group_statuses.clear(key);
        } else if self.records.contains_key(key) && self.group_statuses.get(key).is_none() {
            self.group_statuses.set(key.clone(), self.now + STATUS_DELAY);
        }
    }

    pub(in crate::engine) fn notice_group_in(&mut self, event: &Event) {
        if let Some(key) = self.any_grouping().and_then(|hook| hook.call(|it| it.group_in(event)).ok()?) {
            self.group_changed(&key);
        }
    }

    pub(in crate::engine) fn publish_group(&mut self, key: &ObjectKey) {
        let count =
            |roles: &[Role]| roles.iter().map(|&role| self.cache.groups().count(key, role)).sum::<usize>();
        let has_quorum = self.is_scheduled(key);
        let state = if has_quorum {
            Some(GroupState::Scheduled)
        } else if count(&[Role::Pending, Role::Bound, Role::Running]) == 0 {
            (count(&[Role::Succeeded, Role::Failed]) > 0).then_some(GroupState::Ended)
        } else if self.quorum_terms(key).is_ok() {
            Some(GroupState::Waiting)
        } else {
            Some(GroupState::Incomplete)
        };
        let waits = !has_quorum && count(&[Role::Pending]) > 0;
        let pending = self.pending_of(key).filter(|_| waits);
        // A group that has yet to be tried keeps the message that it has, as after a restart.
        if !waits || pending.is_some() || self.launches.contains_key(key) {
            let status =
                self.ask_grouping(key, |it| it.status(key, &Progress { has_quorum, pending }, &self.cache));
            self.actions.extend(status.ok().flatten().map(Action::ObjectStatus));
        }

        let Some(record) = self.records.get_mut(key) else { return };
        self.observer.note(Note::GroupMoved { from: std::mem::replace(&mut record.state, state), to: state });
        if state.is_none() {
            self.records.remove(key);
        }
    }
}
