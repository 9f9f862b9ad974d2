//! Keeps the latest unacknowledged status of each object, and decides when it is written.
//!
//! The engine sends a status only when it changes, so a failed write is retried from here.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use berth_framework::Uid;
use foldhash::HashMap;
use tokio::time::Instant;

use super::{events::MAX_DELAY, request::Written, status::Update};
use crate::engine::Backoff;

const WRITES_AT_ONCE: usize = 16;
const WRITES_DURING_A_BURST: usize = 4;
/// A retry lane pauses after each failure, so it sends at most this many failing requests per [`LANE_PAUSE`].
const RETRIES_AT_ONCE: usize = 4;
const LANE_PAUSE: Duration = Duration::from_secs(1);
const RETRY_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(60) };

/// Each has its own concurrency limit, so retries never delay first attempts, and a backlog of rejected
/// statuses never delays the retry of a transient failure.
#[derive(Clone, Copy, PartialEq)]
enum LaneId {
    FirstAttempt,
    Transient,
    Rejected,
}

const RETRY_LANES: [LaneId; 2] = [LaneId::Transient, LaneId::Rejected];

/// A time and a sequence number. A retry is due at that time, and a first attempt stops yielding to a burst.
type SortKey = (Instant, u64);

#[derive(Default)]
struct Lane {
    queue: BTreeMap<SortKey, Entry>,
    in_flight_count: usize,
    paused_until: Option<Instant>,
}

struct Entry {
    update: Update,
    failure_count: u32,
}

struct InFlight {
    lane: LaneId,
    failure_count: u32,
    next_step: NextStep,
}

/// What follows a write that is in flight.
enum NextStep {
    RetryOnFailure,
    Write(Update),
    Discard,
}

#[derive(Default)]
pub struct StatusQueue {
    lanes: [Lane; 3],
    positions: HashMap<Uid, (LaneId, SortKey)>,
    sequence_number: u64,
    in_flight: HashMap<Uid, InFlight>,
    /// Pods that are being bound, each with the status to write if the bind fails.
    suspended: HashMap<Uid, Option<Entry>>,
}

impl StatusQueue {
    /// Replaces any earlier status of the object. The new one is not subject to that one's backoff.
    pub fn push(&mut self, update: Update, now: Instant) {
        self.suspended.remove(update.uid());
        if let Some(in_flight) = self.in_flight.get_mut(update.uid()) {
            in_flight.next_step = NextStep::Write(update);
        } else if let Some((LaneId::FirstAttempt, key)) = self.positions.get(update.uid())
            && let Some(entry) = self.lanes[LaneId::FirstAttempt as usize].queue.get_mut(key)
        {
            entry.update = update;
        } else {
            let failure_count = self.dequeue(update.uid()).map_or(0, |entry| entry.failure_count);
            self.enqueue_first_attempt(Entry { update, failure_count }, now);
        }
    }

    pub fn cancel(&mut self, uid: &Uid) {
        self.dequeue(uid);
        self.suspended.remove(uid);
        if let Some(in_flight) = self.in_flight.get_mut(uid) {
            in_flight.next_step = NextStep::Discard;
        }
    }

    /// Starts no write for the pod until `resume` or `push`. Returns whether it has an unacknowledged status.
    pub fn suspend(&mut self, uid: &Uid) -> bool {
        let entry = self.dequeue(uid).or_else(|| self.suspended.remove(uid)?);
        let is_unacknowledged = entry.is_some() || self.is_writing(uid);
        if is_unacknowledged {
            self.suspended.insert(uid.clone(), entry);
        }
        is_unacknowledged
    }

    pub fn resume(&mut self, uid: &Uid, now: Instant) {
        if let Some(Some(entry)) = self.suspended.remove(uid) {
            let lane = if entry.failure_count == 0 { LaneId::FirstAttempt } else { LaneId::Rejected };
            self.enqueue(entry, lane, now);
        }
    }

    pub fn is_writing(&self, uid: &Uid) -> bool {
        self.in_flight.contains_key(uid)
    }

    pub fn has_first_attempts(&self) -> bool {
        !self.lanes[LaneId::FirstAttempt as usize].queue.is_empty()
    }

    /// `None` if no retry is queued, or a write must finish first.
    pub fn next_retry_time(&self) -> Option<Instant> {
        RETRY_LANES.into_iter().filter_map(|lane| self.lanes[lane as usize].next_retry_time()).min()
    }

    /// Returns a status to write now. The caller must pass the result to `finish`.
    pub fn start_next(&mut self, in_burst: bool, now: Instant) -> Option<Update> {
        loop {
            let lane = self.find_ready_lane(in_burst, now)?;
            let (_, Entry { update, failure_count }) = self.lanes[lane as usize].queue.pop_first()?;
            self.positions.remove(update.uid());
            if !update.is_obsolete() {
                self.lanes[lane as usize].in_flight_count += 1;
                let in_flight = InFlight { lane, failure_count, next_step: NextStep::RetryOnFailure };
                self.in_flight.insert(update.uid().clone(), in_flight);
                return Some(update);
            }
        }
    }

    pub fn finish(&mut self, update: Update, written: Written, now: Instant) {
        let Some(InFlight { lane, failure_count, next_step }) = self.in_flight.remove(update.uid()) else {
            return;
        };
        let retry_lane = match (written, &update) {
            // The schema of pods is fixed, so the same status would be invalid again. A CRD can be corrected.
            (Written::Yes | Written::Moot, _) | (Written::Invalid, Update::Pod(_)) => None,
            (Written::Refused | Written::Invalid, _) => Some(LaneId::Rejected),
            (Written::TryAgain, _) => Some(LaneId::Transient),
        };
        let failure_count = retry_lane.map_or(0, |_| failure_count.saturating_add(1));
        self.lanes[lane as usize].in_flight_count -= 1;
        if retry_lane.is_some() && lane != LaneId::FirstAttempt {
            self.lanes[lane as usize].paused_until = Some(now + LANE_PAUSE);
        }
        match (next_step, retry_lane) {
            (NextStep::Write(update), _) => self.enqueue_first_attempt(Entry { update, failure_count }, now),
            (NextStep::RetryOnFailure, Some(lane)) => {
                self.enqueue(Entry { update, failure_count }, lane, now + RETRY_BACKOFF.after(failure_count));
            }
            _ => {}
        }
    }

    fn find_ready_lane(&self, in_burst: bool, now: Instant) -> Option<LaneId> {
        let first_attempts = &self.lanes[LaneId::FirstAttempt as usize];
        let limit = if in_burst { WRITES_DURING_A_BURST } else { WRITES_AT_ONCE };
        if first_attempts.next_start_time(limit).is_some_and(|time| !in_burst || time <= now) {
            return Some(LaneId::FirstAttempt);
        }
        let is_due = |lane: &LaneId| self.lanes[*lane as usize].next_retry_time().is_some_and(|it| it <= now);
        RETRY_LANES.into_iter().find(is_due)
    }

    fn enqueue_first_attempt(&mut self, entry: Entry, now: Instant) {
        let time = match entry.update {
            Update::Pod(_) => now,
            // Like an event, it only informs, and costs the API server more than a bind.
            Update::Object(_) => now + MAX_DELAY,
        };
        self.enqueue(entry, LaneId::FirstAttempt, time);
    }

    fn enqueue(&mut self, entry: Entry, lane: LaneId, time: Instant) {
        if let Some(suspended) = self.suspended.get_mut(entry.update.uid()) {
            *suspended = Some(entry);
            return;
        }
        self.sequence_number += 1;
        let key = (time, self.sequence_number);
        self.positions.insert(entry.update.uid().clone(), (lane, key));
        self.lanes[lane as usize].queue.insert(key, entry);
    }

    fn dequeue(&mut self, uid: &Uid) -> Option<Entry> {
        let (lane, key) = self.positions.remove(uid)?;
        self.lanes[lane as usize].queue.remove(&key)
    }
}

impl Lane {
    fn next_start_time(&self, concurrency_limit: usize) -> Option<Instant> {
        let (&(time, _), _) = self.queue.first_key_value()?;
        (self.in_flight_count < concurrency_limit).then(|| time.max(self.paused_until.unwrap_or(time)))
    }

    fn next_retry_time(&self) -> Option<Instant> {
        self.next_start_time(RETRIES_AT_ONCE)
    }
}
