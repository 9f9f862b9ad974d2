//! The members of a group that have a node reserved, on their way to being bound.
//!
//! No Bind is sent until a quorum has passed Permit and PreBind and has been confirmed. Members beyond the quorum
//! follow as they become ready, and further ones may join meanwhile, so a slow member delays no other.

use std::{mem, time::Duration};

use berth_framework::{Denial, ObjectKey, Outcome, Placement, Pod, Refusal, Role, Uid};
use foldhash::HashSet;

use super::{
    kinship::{depends_on_others, needs},
    membership::MEMBER_UPDATE,
};
use crate::engine::{Action, Engine, Note, TaskId, flight::Flight, queue::Unit, setback::Setback};

/// A group that is being confirmed takes up this much of the window, whatever its size: enough to keep the
/// engine from running ahead, too little for one slow read to stop everything else.
const WINDOW_PER_CONFIRMATION: usize = 8;

#[derive(Default)]
pub(in crate::engine) struct Launch {
    /// In the order of their placing. Some may have landed or failed since.
    members: Vec<Uid>,
    in_flight: usize,
    /// Those that may not be bound yet.
    unconfirmed: HashSet<Uid>,
    /// Those of the unconfirmed that are still in Permit or PreBind.
    unprepared: HashSet<Uid>,
    /// Those of the unconfirmed that `check` is about.
    confirming: HashSet<Uid>,
    /// The dry run of their Bindings, and then the group's own last check.
    check: Option<TaskId>,
    is_aborting: bool,
    timeout: Duration,
    /// Whether a member's failure has started a backoff since the group was last tried.
    is_backing_off: bool,
    /// Whether something has happened that could help the members that have no node.
    is_woken: bool,
}

impl Launch {
    pub fn is_binding(&self) -> bool {
        !self.is_aborting && self.count_confirmed() > 0
    }

    fn count_confirmed(&self) -> usize {
        self.in_flight - self.unconfirmed.len()
    }
}

impl Engine {
    /// Starts the group's launch, or adds the members to the one under way.
    pub(in crate::engine) fn launch(&mut self, key: &ObjectKey, members: &[Placement], timeout: Duration) {
        let members: Vec<_> = members.iter().map(|member| member.pod.uid.clone()).collect();
        let launch = self.launches.entry(key.clone()).or_default();
        launch.unprepared.extend(members.iter().cloned());
        launch.unconfirmed.extend(members.iter().cloned());
        let joining: HashSet<_> = members.iter().collect();
        launch.members.retain(|uid| self.flights.contains_key(uid) && !joining.contains(uid));
        launch.members.extend(members.iter().cloned());
        launch.in_flight += members.len();
        launch.timeout = timeout;
        self.set_launch_deadline(key);
        self.changed_launches.insert(key.clone());
        members.iter().for_each(|uid| self.take_off(uid));
    }

    /// Says whether the group has a launch, which then decides when it is queued.
    pub(super) fn notify_launch(&mut self, key: &ObjectKey, is_wake_up: bool) -> bool {
        let Some(launch) = self.launches.get_mut(key) else { return false };
        launch.is_woken |= is_wake_up;
        self.changed_launches.insert(key.clone());
        true
    }

    pub(in crate::engine) fn window_held_by_launches(&self) -> usize {
        self.launches.values().map(|launch| launch.confirming.len().min(WINDOW_PER_CONFIRMATION)).sum()
    }

    pub(in crate::engine) fn member_prepared(&mut self, key: &ObjectKey, uid: &Uid) {
        if let Some(launch) = self.launches.get_mut(key) {
            launch.unprepared.remove(uid);
            self.changed_launches.insert(key.clone());
        }
    }

    /// A member's flight has ended: it was bound, is gone, or failed with a setback.
    pub(in crate::engine) fn member_left(&mut self, key: &ObjectKey, pod: &Pod, setback: Option<&Setback>) {
        let Some(launch) = self.launches.get_mut(key) else { return };
        launch.in_flight -= 1;
        for members in [&mut launch.unconfirmed, &mut launch.unprepared, &mut launch.confirming] {
            members.remove(&pod.uid);
        }
        if setback.is_some() && !mem::replace(&mut launch.is_backing_off, true) {
            // Wake-ups were missed during the launch, so the failed members retry, after a backoff.
            self.queue.penalize(&Unit::Group(key.clone()), None, self.now);
        }
        if launch.in_flight == 0 {
            if let Some(setback) = setback.filter(|_| !launch.is_aborting) {
                self.tell_group(key, Some(setback));
            }
            return self.end_launch(key);
        }
        launch.is_woken |= setback.is_some();
        self.changed_launches.insert(key.clone());
        if launch.is_aborting {
            return;
        }
        let explain = |lost: String| match setback {
            Some(cause) => Setback::new(cause.kind, format!("{lost}: {}", cause.message)),
            None => Setback::error(lost),
        };
        let is_committed = self.is_committed(key);
        if !is_committed && !self.launch_has_quorum(key) {
            return self.abort(key, &explain(format!("group {key} lost its quorum with {pod}")));
        }
        let Some(launch) = self.launches.get(key).filter(|_| self.cache.placement(&pod.uid).is_none()) else {
            return;
        };
        let must_drop = |uid: &&Uid| {
            (!is_committed || launch.unconfirmed.contains(*uid))
                && self.flights.get(*uid).is_some_and(|it| needs(&it.trial.pod, pod))
        };
        for uid in Vec::from_iter(launch.members.iter().filter(must_drop).cloned()) {
            self.recall(
                &uid,
                explain(format!("group {key} lost {pod}, which other members need beside them")),
            );
        }
    }

    /// Confirms the members that have become ready, and queues the group if other members wait for a node.
    pub(in crate::engine) fn advance_launches(&mut self) {
        while let Some(key) = self.changed_launches.pop_first() {
            self.confirm_if_prepared(&key);
            let is_woken = self.launches.get_mut(&key).is_some_and(|it| mem::take(&mut it.is_woken));
            let Some(launch) = self.launches.get(&key) else { continue };
            let waiting = self.cache.groups().count(&key, Role::Pending).saturating_sub(launch.in_flight);
            let is_busy = launch.is_binding() || launch.check.is_some();
            let may_join = waiting > 0 && !launch.is_aborting && (!is_busy || self.is_scheduled(&key));
            if !is_busy && self.is_scheduled(&key) {
                self.end_wait(&key);
            }
            let unit = Unit::Group(key);
            if may_join {
                self.queue.track(&unit, waiting);
                if is_woken || self.queue.queue_of(&unit).is_none() {
                    self.activate(&unit, MEMBER_UPDATE);
                }
            } else {
                self.queue.take(&unit);
            }
        }
    }

    /// Says whether waiting members may be placed beside the launch's. One that no longer makes up a quorum is
    /// aborted, so that the whole group is tried again.
    pub(super) fn prepare_to_join_launch(&mut self, key: &ObjectKey) -> bool {
        let Some(launch) = self.launches.get_mut(key).filter(|launch| !launch.is_aborting) else {
            return false;
        };
        launch.is_backing_off = false;
        let has_quorum = self.launch_has_quorum(key);
        if !has_quorum && !self.is_committed(key) {
            self.abort(key, &Setback::error(format!("group {key} lost its quorum before it was bound")));
        }
        has_quorum
    }

    /// Once a member may be bound there is no way back, and each further one brings the quorum closer.
    pub(in crate::engine) fn is_committed(&self, key: &ObjectKey) -> bool {
        let Some(launch) = self.launches.get(key).filter(|launch| launch.is_binding()) else { return false };
        let may_be_bound = |uid| self.flights.get(uid).is_some_and(Flight::may_be_bound);
        self.cache.groups().standing(key) > 0 || launch.members.iter().any(may_be_bound)
    }

    pub(in crate::engine) fn committed_members(&self) -> HashSet<Uid> {
        let committed = self.launches.keys().filter(|key| self.is_committed(key));
        committed.flat_map(|key| self.members_in_flight(key)).collect()
    }

    /// Confirmed members do not wait for the others, so they must be a quorum by themselves.
    fn launch_has_quorum(&self, key: &ObjectKey) -> bool {
        self.launches.get(key).is_some_and(|launch| {
            self.has_quorum_with(
                key,
                if launch.is_binding() { launch.count_confirmed() } else { launch.in_flight },
            )
        })
    }

    fn has_quorum_with(&self, key: &ObjectKey, member_count: usize) -> bool {
        self.quorum_terms(key).is_ok_and(|it| self.cache.groups().standing(key) + member_count >= it.quorum)
    }

    fn confirm_if_prepared(&mut self, key: &ObjectKey) {
        let Some(launch) = self.launches.get(key).filter(|it| !it.is_aborting && it.check.is_none()) else {
            return;
        };
        let Launch { unconfirmed, unprepared, in_flight, .. } = launch;
        if unconfirmed.len() == unprepared.len()
            || !(unprepared.is_empty() || self.has_quorum_with(key, in_flight - unprepared.len()))
        {
            return;
        }
        let prepared =
            launch.members.iter().filter(|it| unconfirmed.contains(*it) && !unprepared.contains(*it));
        let mut ready: Vec<_> = prepared.filter_map(|uid| self.flights.get(uid)).collect();
        let mut blocked: Vec<_> = unprepared.iter().filter_map(|uid| self.flights.get(uid)).collect();
        // A member waits for those that it needs beside it, and so do the members that need that one.
        while !blocked.is_empty() {
            let must_wait = |it: &mut &Flight| {
                depends_on_others(&it.trial.pod)
                    && blocked.iter().any(|other| needs(&it.trial.pod, &other.trial.pod))
            };
            blocked = ready.extract_if(.., must_wait).collect();
        }
        if ready.is_empty()
            || !(unprepared.is_empty() || self.has_quorum_with(key, launch.count_confirmed() + ready.len()))
        {
            return;
        }
        let bindings: Vec<_> = ready.iter().map(|it| (it.trial.pod.clone(), it.node.clone())).collect();
        // A denial leaves the group partly bound only if it takes several of these members to start.
        let needs_several = !self.has_quorum_with(key, launch.count_confirmed() + 1);
        if let Some(launch) = self.launches.get_mut(key) {
            launch.confirming = bindings.iter().map(|(pod, _)| pod.uid.clone()).collect();
        }
        match needs_several.then(|| self.create_dry_run(&bindings)).flatten() {
            Some(dry_run) => {
                let task = self.start_dry_run(Unit::Group(key.clone()), dry_run);
                self.set_check(key, Some(task));
            }
            None => self.confirm_group(key),
        }
    }

    pub(in crate::engine) fn finish_launch_dry_run(&mut self, key: &ObjectKey, mut denials: Vec<Denial>) {
        self.set_check(key, None);
        denials.retain(|denial| self.launches.get(key).is_some_and(|it| it.confirming.contains(&denial.pod)));
        // All are recorded first, since one failure may abort the launch.
        for denial in &denials {
            if let Some(flight) = self.flights.get(&denial.pod) {
                self.record_denial(&denial.pod, flight.node.clone());
            }
        }
        denials.iter().for_each(|denial| self.fail(&denial.pod, denial.into()));
        self.confirm_group(key);
    }

    fn confirm_group(&mut self, key: &ObjectKey) {
        if self.launches.get(key).is_none_or(|launch| launch.is_aborting) {
            return;
        }
        match self.ask_grouping(key, |grouping| grouping.confirm(key, &self.cache)) {
            Ok(Some(check)) => {
                let id = self.start_task(Unit::Group(key.clone()));
                self.set_check(key, Some(id));
                let task = Box::pin(async { check.await.map_err(Refusal::Error) });
                self.actions.push(Action::Prepare { id, task });
            }
            Ok(None) => self.confirmation_ended(key, Ok(())),
            Err(setback) => self.confirmation_ended(key, Err(Refusal::Error(setback.message))),
        }
    }

    pub(in crate::engine) fn confirmation_ended(&mut self, key: &ObjectKey, outcome: Outcome) {
        self.set_check(key, None);
        let Some(launch) = self.launches.get_mut(key) else { return };
        let confirming = mem::take(&mut launch.confirming);
        let members: Vec<_> =
            launch.members.iter().filter(|uid| confirming.contains(*uid)).cloned().collect();
        let (confirmed, has_unprepared) = (launch.count_confirmed(), !launch.unprepared.is_empty());
        let has_others = launch.in_flight > confirmed + members.len();
        self.changed_launches.insert(key.clone());
        let message = match outcome {
            Err(refusal) => refusal.message().into(),
            Ok(()) if self.has_quorum_with(key, confirmed + members.len()) => {
                if let Some(launch) = self.launches.get_mut(key) {
                    launch.unconfirmed.retain(|uid| !confirming.contains(uid));
                }
                self.set_launch_deadline(key);
                return members.iter().for_each(|uid| self.line_up(uid));
            }
            // Members that were not ready for this confirmation can still complete the quorum.
            Ok(()) if has_others && (!has_unprepared || self.launch_has_quorum(key)) => return,
            // The group has grown, or lost bound members, since it was tried.
            Ok(()) => format!("group {key} lost its quorum before it was bound"),
        };
        match confirmed {
            0 => self.abort(key, &Setback::error(message)),
            _ => members.iter().for_each(|uid| self.fail(uid, Setback::error(message.clone()))),
        }
    }

    /// Drops the members that are late, first those that are not ready. Losing one may abort the rest.
    pub(in crate::engine) fn launch_timed_out(&mut self, key: &ObjectKey) {
        let Some(launch) = self.launches.get(key) else { return };
        let setback =
            Setback::error(format!("group {key} timed out after waiting {:?} to be bound", launch.timeout));
        let is_late = |uid: &&Uid| {
            launch.unconfirmed.contains(*uid)
                && self.flights.get(*uid).is_some_and(|it| self.now - it.started >= launch.timeout)
        };
        let mut late: Vec<_> = launch.members.iter().filter(is_late).cloned().collect();
        late.sort_by_key(|uid| !launch.unprepared.contains(uid));
        late.iter().for_each(|uid| self.fail(uid, setback.clone()));
        self.set_launch_deadline(key);
    }

    /// The timeout of the unconfirmed member that was placed first.
    fn set_launch_deadline(&mut self, key: &ObjectKey) {
        let deadline = self.launches.get(key).and_then(|launch| {
            let first = launch.members.iter().find(|uid| launch.unconfirmed.contains(*uid))?;
            self.flights.get(first)?.started.checked_add(launch.timeout)
        });
        match deadline {
            Some(deadline) => self.deadlines.set(Unit::Group(key.clone()), deadline),
            None => self.deadlines.clear(&Unit::Group(key.clone())),
        }
    }

    /// Unreserves every member whose Bind has not been sent.
    fn abort(&mut self, key: &ObjectKey, setback: &Setback) {
        self.set_check(key, None);
        if let Some(launch) = self.launches.get_mut(key) {
            launch.is_aborting = true;
        }
        self.observer.note(Note::GroupRolledBack);
        self.tell_group(key, Some(setback));
        for uid in self.members_in_flight(key).iter().rev() {
            self.recall(uid, setback.clone());
        }
    }

    fn end_launch(&mut self, key: &ObjectKey) {
        self.set_check(key, None);
        let unit = Unit::Group(key.clone());
        self.deadlines.clear(&unit);
        if self.launches.remove(key).is_some_and(|it| it.is_backing_off) && !self.is_partly_bound(&unit) {
            let refused =
                self.members_of(&unit).filter(|it| it.refused_binds > 0 && it.nominated_node().is_some());
            for member in refused.map(|member| member.pod.clone()).collect::<Vec<_>>() {
                self.renominate(&member, None);
                self.write_status(&member.uid);
            }
        }
        if self.is_scheduled(key) {
            self.end_wait(key);
        }
        // The unit may be queued for members that were waiting, with a rank and a count that leave out the rest.
        self.queue.take(&unit);
        self.regroup(key, None, "ScheduleAttemptFailure");
    }

    /// Cancels the previous check, if it has not ended.
    fn set_check(&mut self, key: &ObjectKey, check: Option<TaskId>) {
        if let Some(previous) = self.launches.get_mut(key).and_then(|it| mem::replace(&mut it.check, check)) {
            self.cancel_task(previous);
        }
    }

    fn members_in_flight(&self, key: &ObjectKey) -> Vec<Uid> {
        let unit = Unit::Group(key.clone());
        let members = self.launches.get(key).into_iter().flat_map(|launch| &launch.members);
        members
            .filter(|uid| self.flights.get(*uid).is_some_and(|flight| flight.unit == unit))
            .cloned()
            .collect()
    }
}
