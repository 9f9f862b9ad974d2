//! What happens to a pod whose attempt fails: its owner is told, and it goes back to the queue.

use std::time::{Duration, Instant};

use berth_framework::{
    Pending, PodEvent, Point, Sym, Uid,
    runtime::{Diagnosis, Failure},
};

use super::{
    Action, Candidate, Engine, Note, Status,
    queue::{QueueName, Unit, Waker},
};

/// A parked unit is tried again after this long, in case a plugin depends on something that no watch shows.
pub(super) const RETRY_ANYWAY: Duration = Duration::from_secs(300);

/// Each node that comes or goes changes the counts in every waiting pod's message. Past a small backlog, such
/// changes are written at about one pod for each interval.
const SMALL_BACKLOG: u64 = 100;
const REWORDING_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Setback {
    pub kind: SetbackKind,
    pub message: String,
    /// The plugins whose wake-ups could end it.
    pub plugins: Vec<Sym>,
    pub retry: Retry,
    /// Whether the pod's nomination changed with it.
    pub renominated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SetbackKind {
    Unschedulable,
    /// More nodes would not help, so autoscalers must not see `Unschedulable`.
    WaitingForGroup,
    Error,
    /// Not a failure: the pod waits for an extender's answer, or for room in this lane to ask.
    Parked(Option<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Retry {
    OnWakeUp,
    /// For an attempt that took room and gave it back, which wakes others, who might then wake this one.
    OnWakeUpAfterBackoff,
    AfterBackoff,
}

impl Setback {
    pub fn new(kind: SetbackKind, message: String) -> Self {
        let retry = if kind == SetbackKind::Error { Retry::AfterBackoff } else { Retry::OnWakeUp };
        Self { kind, message, plugins: Vec::new(), retry, renominated: false }
    }

    pub fn error(message: String) -> Self {
        Self::new(SetbackKind::Error, message)
    }

    pub fn parked(lane: Option<u64>) -> Self {
        Self::new(SetbackKind::Parked(lane), String::new())
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.kind, SetbackKind::Parked(_))
    }

    /// As a `PodScheduled` condition puts it.
    pub fn pending(&self) -> Option<Pending> {
        let reason = match self.kind {
            SetbackKind::Unschedulable => "Unschedulable",
            SetbackKind::WaitingForGroup => "WaitingForGroup",
            SetbackKind::Error => "SchedulerError",
            SetbackKind::Parked(_) => return None,
        };
        Some(Pending { reason: reason.into(), message: self.message.as_str().into() })
    }

    pub fn at(point: Point, failure: Failure) -> Self {
        let kind = if failure.is_error() { SetbackKind::Error } else { SetbackKind::Unschedulable };
        let Failure { plugin, refusal } = failure;
        let message = format!("running {} plugin {plugin:?}: {}", point.name(), refusal.message());
        Self { plugins: vec![plugin], ..Self::new(kind, message) }
    }

    pub fn no_fit(diagnosis: &Diagnosis) -> Self {
        Self {
            plugins: diagnosis.plugins.clone(),
            ..Self::new(SetbackKind::Unschedulable, diagnosis.to_string())
        }
    }
}

impl Engine {
    /// Tells the pod's owner why it waits, unless that is what they were last told.
    pub(super) fn report(&mut self, uid: &Uid, setback: &Setback, attempt_started: Instant) {
        let Some((candidate, pending)) = self.candidates.get_mut(uid).zip(setback.pending()) else { return };
        let profile = &self.profiles[candidate.profile].name;
        let result = if setback.kind == SetbackKind::Error { "error" } else { "unschedulable" };
        self.consultations.remove(uid);
        candidate.failures = candidate.failures.saturating_add(1);
        self.observer.note(Note::AttemptEnded { profile, result, started: attempt_started });
        let old = candidate.pending.replace(pending.clone());
        let backlog = QueueName::ALL.iter().map(|&queue| self.queue.depth(queue) as u64).sum::<u64>();
        match old {
            Some(old) if old == pending => {}
            Some(old) if old.reason == pending.reason && backlog > SMALL_BACKLOG => {
                // Spread out, so that the writes do not all fall due at once.
                let turns = u32::try_from(backlog / 2 + candidate.arrival % backlog).unwrap_or(u32::MAX);
                if self.rewordings.get(uid).is_none() {
                    self.rewordings.set(uid.clone(), self.now + REWORDING_INTERVAL * turns);
                }
            }
            _ => return self.tell(uid),
        }
        if setback.renominated {
            self.write_status(uid);
        }
    }

    /// Writes why the pod waits, as an event and as its status.
    pub(super) fn tell(&mut self, uid: &Uid) {
        self.rewordings.clear(uid);
        if let Some(Candidate { pod, profile, pending: Some(pending), .. }) =
            self.candidates.get(uid).map(Box::as_ref)
        {
            let (profile, event) =
                (self.profiles[*profile].name.clone(), failed_scheduling(pending.message.to_string()));
            self.actions.push(Action::Record { pod: pod.clone(), profile, event });
            self.write_status(uid);
        }
    }

    pub(super) fn write_status(&mut self, uid: &Uid) {
        let Some(candidate) = self.candidates.get_mut(uid) else { return };
        let (pod, pending) = (candidate.pod.clone(), candidate.pending.clone());
        let nominated_node = candidate.nominated_node().cloned();
        candidate.has_written_nomination |= nominated_node.is_some();
        self.actions.push(Action::Status(Status { pod, pending, nominated_node }));
    }

    /// Reports a lone pod's setback and requeues it.
    pub(super) fn set_back(&mut self, uid: &Uid, setback: &Setback, attempt_started: Instant) {
        self.report(uid, setback, attempt_started);
        let Some(candidate) = self.candidates.get(uid) else { return };
        let wakers = self.wakers(candidate.profile, |plugin| setback.plugins.contains(plugin)).collect();
        self.requeue(&Unit::Pod(uid.clone()), setback, wakers, Duration::ZERO);
    }

    /// A wake-up within `rest` takes effect only at its end.
    pub(super) fn requeue(&mut self, unit: &Unit, setback: &Setback, wakers: Vec<Waker>, rest: Duration) {
        let cause = "ScheduleAttemptFailure";
        match (setback.kind, setback.retry) {
            (SetbackKind::Parked(None), _) => return,
            (SetbackKind::Parked(Some(lane)), _) => {
                return self.queue.wait_for_lane(unit, lane, self.best_rank(unit));
            }
            (SetbackKind::WaitingForGroup, _) => {}
            (_, Retry::OnWakeUp) => self.queue.penalize(unit, Some(rest), self.now),
            (_, Retry::OnWakeUpAfterBackoff) => self.queue.penalize(unit, None, self.now),
            (_, Retry::AfterBackoff) => {
                self.queue.penalize(unit, None, self.now);
                return self.activate(unit, cause);
            }
        }
        let gated = setback.kind == SetbackKind::WaitingForGroup;
        let queue = self.queue.park(unit, wakers, gated, self.now + RETRY_ANYWAY);
        self.note_enqueued(unit, queue, cause);
    }
}

pub(super) fn failed_scheduling(note: String) -> PodEvent {
    PodEvent { warning: true, reason: "FailedScheduling", action: "Scheduling", note }
}
