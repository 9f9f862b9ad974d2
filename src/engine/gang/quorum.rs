//! Whether a group has enough members to be tried.
//!
//! A group that has started may never again have its quorum of members, as when an autoscaler has removed
//! workers. After the group's timeout its quorum is waived, until enough members exist again.

use std::time::Instant;

use berth_framework::{GroupTerms, ObjectKey, Role};

use crate::engine::{
    Engine,
    setback::{Setback, SetbackKind},
};

impl Engine {
    /// The group's terms, if it exists and has enough members to be tried. A waived quorum is lowered to the
    /// members that are scheduled already.
    pub(in crate::engine) fn quorum_terms(&self, key: &ObjectKey) -> Result<GroupTerms, Setback> {
        let (terms, present) = (self.terms(key)?, self.count_present_members(key));
        if present >= terms.quorum {
            return Ok(terms);
        }
        let waiver = self.get_waiver_time(key).filter(|_| self.has_started(key, &terms));
        if waiver.is_some_and(|time| time <= self.now) {
            return Ok(GroupTerms { quorum: self.cache.groups().standing(key), ..terms });
        }
        let GroupTerms { quorum, timeout, .. } = terms;
        let limit = waiver.map(|_| format!(", for at most {timeout:?} since the group has started"));
        let message = format!(
            "group {key} has {present} of the {quorum} members that it needs; waiting for {} more{}",
            quorum - present,
            limit.unwrap_or_default()
        );
        Err(Setback::new(SetbackKind::WaitingForGroup, message))
    }

    /// Starts the timeout of a started group that lacks members, and cancels that of any other.
    pub(super) fn update_waiver(&mut self, key: &ObjectKey) {
        let lacks_members = |terms: &GroupTerms| self.count_present_members(key) < terms.quorum;
        let terms = self.terms(key).ok().filter(|terms| lacks_members(terms) && self.has_started(key, terms));
        if let Some(record) = self.records.get_mut(key) {
            record.waiver_time = terms.and_then(|it| record.waiver_time.or(self.now.checked_add(it.timeout)));
        }
    }

    pub(super) fn cancel_waiver(&mut self, key: &ObjectKey) {
        if let Some(record) = self.records.get_mut(key) {
            record.waiver_time = None;
        }
    }

    pub(super) fn get_waiver_time(&self, key: &ObjectKey) -> Option<Instant> {
        self.records.get(key)?.waiver_time
    }

    /// Whether any group's members will be tried once its timeout has passed.
    pub fn has_pending_waiver(&self) -> bool {
        self.records.values().any(|record| record.waiver_time.is_some_and(|time| time > self.now))
    }

    fn count_present_members(&self, key: &ObjectKey) -> usize {
        self.cache.groups().standing(key) + self.cache.groups().count(key, Role::Pending)
    }

    /// A group without a scheduled member has started if one controller retries a pod after the members of
    /// the others have all succeeded, as in a JobSet.
    fn has_started(&self, key: &ObjectKey, terms: &GroupTerms) -> bool {
        let groups = self.cache.groups();
        groups.standing(key) > 0
            || (groups.count(key, Role::Pending) + groups.count(key, Role::Succeeded) >= terms.quorum
                && groups.has_replacements(key))
    }
}
