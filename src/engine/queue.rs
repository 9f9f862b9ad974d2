//! Which pod or group goes next, and where the others wait.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use berth_framework::{ObjectKey, Rank, Uid};
use foldhash::HashMap;

use super::timers::Timers;

/// What the queue orders: a lone pod, or the pending members of a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Pod(Uid),
    Group(ObjectKey),
}

/// A plugin whose wake-up rule a parked unit waits on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waker {
    pub profile: usize,
    /// In the profile's `wake_ups`.
    pub position: usize,
    /// Otherwise it is asked only in case it could move some other member of a group.
    pub refused: bool,
}

/// The queues as kube-scheduler's metrics name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueName {
    Active,
    Backoff,
    Unschedulable,
    Gated,
}

impl QueueName {
    pub const ALL: [Self; 4] = [Self::Active, Self::Backoff, Self::Unschedulable, Self::Gated];

    pub fn label(self) -> &'static str {
        ["active", "backoff", "unschedulable", "gated"][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn after(self, failures: u32) -> Duration {
        self.initial.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max)
    }
}

enum Place {
    Active(Rank),
    /// Active, but only once an extender's lane has room.
    InLane(u64, Rank),
    /// Woken within its backoff. It goes early if nothing is active.
    Cooling(Rank),
    /// Not to be tried before its time, however idle the scheduler is.
    Resting,
    /// Waiting for a wake-up.
    Parked {
        wakers: Vec<Waker>,
        gated: bool,
    },
    /// Being placed or bound.
    Taken,
    /// In Permit or PreBind, and offered events as if parked, so that a rejection does not miss them.
    Recording(Vec<Waker>),
    /// In Permit or PreBind, where an event has woken it.
    Woken,
}

struct Entry {
    place: Place,
    arrival: i64,
    turn: i64,
    pods: usize,
    failures: u32,
    cool_at: Option<Instant>,
    rested_at: Option<Instant>,
}

pub struct Queue {
    pub backoff: Backoff,
    /// Boxed, since a table keeps the size of its largest burst.
    entries: HashMap<Unit, Box<Entry>>,
    active: BTreeMap<(Rank, i64), Unit>,
    lanes: BTreeMap<u64, BTreeMap<(Rank, i64), Unit>>,
    cooling: BTreeMap<(Rank, i64), Unit>,
    parked: BTreeMap<i64, Unit>,
    parked_by_waker: BTreeMap<Waker, BTreeMap<i64, Unit>>,
    timers: Timers<Unit>,
    turns: i64,
    depths: [usize; 4],
}

impl Queue {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            backoff,
            entries: HashMap::default(),
            active: BTreeMap::new(),
            lanes: BTreeMap::new(),
            cooling: BTreeMap::new(),
            parked: BTreeMap::new(),
            parked_by_waker: BTreeMap::new(),
            timers: Timers::default(),
            turns: 0,
            depths: [0; 4],
        }
    }

    /// Makes sure that the unit is known, with this many pods. A new one must then be activated or parked.
    pub fn track(&mut self, unit: &Unit, pods: usize) {
        let entry = self.entries.entry(unit.clone()).or_insert_with(|| {
            self.turns += 1;
            let (arrival, place) = (self.turns, Place::Resting);
            Box::new(Entry {
                place,
                arrival,
                turn: arrival,
                pods: 0,
                failures: 0,
                cool_at: None,
                rested_at: None,
            })
        });
        if let Some(queue) = entry.place.queue() {
            self.depths[queue as usize] = self.depths[queue as usize] + pods - entry.pods;
        }
        entry.pods = pods;
    }

    pub fn remove(&mut self, unit: &Unit) {
        self.take(unit);
        self.entries.remove(unit);
    }

    /// Takes the unit out of its place, but keeps its turn and its backoff.
    pub fn take(&mut self, unit: &Unit) {
        self.relocate(unit, Place::Taken, None);
    }

    /// For a taken unit: has [`Self::was_woken`] tell whether any of `wakers` accepts an event from now on.
    pub fn record_events(&mut self, unit: &Unit, wakers: Vec<Waker>) {
        self.relocate(unit, Place::Recording(wakers), None);
    }

    pub fn record_wake_up(&mut self, unit: &Unit) {
        if self.entries.get(unit).is_some_and(|entry| matches!(entry.place, Place::Recording(_))) {
            self.relocate(unit, Place::Woken, None);
        }
    }

    pub fn was_woken(&self, unit: &Unit) -> bool {
        self.entries.get(unit).is_some_and(|entry| matches!(entry.place, Place::Woken))
    }

    /// Takes every unit out of its place, but keeps its turn and its backoff. Each must be placed again.
    pub fn take_all(&mut self) {
        for unit in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.take(&unit);
        }
    }

    /// Lines the unit up as soon as its backoff allows.
    pub fn activate(&mut self, unit: &Unit, rank: Rank, now: Instant) -> Option<QueueName> {
        let entry = self.entries.get(unit)?;
        let ahead = |time: Option<Instant>| time.filter(|&time| time > now);
        match (ahead(entry.rested_at), ahead(entry.cool_at)) {
            (Some(rested_at), _) => self.relocate(unit, Place::Resting, Some(rested_at)),
            (None, Some(cool_at)) => self.relocate(unit, Place::Cooling(rank), Some(cool_at)),
            (None, None) => self.relocate(unit, Place::Active(rank), None),
        }
    }

    pub fn park(
        &mut self,
        unit: &Unit,
        wakers: Vec<Waker>,
        gated: bool,
        until: Instant,
    ) -> Option<QueueName> {
        self.relocate(unit, Place::Parked { wakers, gated }, Some(until))
    }

    /// Brings forward the time at which a parked unit is tried again without a wake-up.
    pub fn retry_by(&mut self, unit: &Unit, time: Instant) {
        if matches!(self.queue_of(unit), Some(QueueName::Unschedulable | QueueName::Gated))
            && self.due_at(unit).is_some_and(|due| time < due)
        {
            self.timers.set(unit.clone(), time);
        }
    }

    /// Notes a failed attempt. With no `rest`, the whole backoff is one.
    pub fn penalize(&mut self, unit: &Unit, rest: Option<Duration>, now: Instant) {
        let Some(entry) = self.entries.get_mut(unit) else { return };
        self.turns += 1;
        entry.turn = self.turns;
        entry.failures = entry.failures.saturating_add(1);
        let backoff = self.backoff.after(entry.failures);
        entry.cool_at = now.checked_add(backoff);
        entry.rested_at = now.checked_add(rest.unwrap_or(backoff));
    }

    /// Ends the unit's backoff, and forgets its failures.
    pub fn pardon(&mut self, unit: &Unit) {
        if let Some(entry) = self.entries.get_mut(unit) {
            (entry.failures, entry.cool_at, entry.rested_at) = (0, None, None);
        }
    }

    /// Lets the unit compete with the active ones once it has rested.
    pub fn skip_cooling(&mut self, unit: &Unit) {
        if let Some(entry) = self.entries.get_mut(unit) {
            entry.cool_at = None;
        }
    }

    pub fn wait_for_lane(&mut self, unit: &Unit, lane: u64, rank: Rank) {
        self.relocate(unit, Place::InLane(lane, rank), None);
    }

    pub fn pop(&mut self, has_room: impl Fn(u64) -> bool) -> Option<Unit> {
        let open_lanes = self.lanes.iter().filter(|(lane, _)| has_room(**lane)).map(|(_, units)| units);
        let heads = open_lanes.chain([&self.active]).filter_map(BTreeMap::first_key_value);
        let unit = heads.min_by_key(|(key, _)| *key).or(self.cooling.first_key_value())?.1.clone();
        self.take(&unit);
        Some(unit)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Unit> {
        self.timers.pop_due(now)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub fn due_at(&self, unit: &Unit) -> Option<Instant> {
        self.timers.get(unit)
    }

    /// `None` while the unit is being placed or bound, or is unknown.
    pub fn queue_of(&self, unit: &Unit) -> Option<QueueName> {
        self.entries.get(unit)?.place.queue()
    }

    pub fn rank_of(&self, unit: &Unit) -> Option<Rank> {
        match self.entries.get(unit)?.place {
            Place::Active(rank) | Place::InLane(_, rank) | Place::Cooling(rank) => Some(rank),
            _ => None,
        }
    }

    pub fn turn_of(&self, unit: &Unit) -> i64 {
        self.entries.get(unit).map_or(self.turns, |entry| entry.turn)
    }

    pub fn pods_in(&self, unit: &Unit) -> usize {
        self.entries.get(unit).map_or(0, |entry| entry.pods)
    }

    pub fn depth(&self, queue: QueueName) -> usize {
        self.depths[queue as usize]
    }

    /// In order of arrival.
    pub fn parked(&self) -> impl Iterator<Item = &Unit> {
        self.parked.values()
    }

    pub fn parked_by_waker(&self) -> impl Iterator<Item = (Waker, impl Iterator<Item = &Unit>)> {
        self.parked_by_waker
            .iter()
            .filter(|(_, units)| !units.is_empty())
            .map(|(waker, units)| (*waker, units.values()))
    }

    /// Moves an entry, keeping every index in step. Returns its new queue if that differs from the old.
    fn relocate(&mut self, unit: &Unit, place: Place, due: Option<Instant>) -> Option<QueueName> {
        let entry = self.entries.get_mut(unit)?;
        let old = std::mem::replace(&mut entry.place, place);
        let arrival = entry.arrival;
        for (place, present) in [(&old, None), (&entry.place, Some(unit))] {
            match place {
                Place::Active(rank) => file(&mut self.active, (*rank, arrival), present),
                Place::InLane(lane, rank) => {
                    file(self.lanes.entry(*lane).or_default(), (*rank, arrival), present)
                }
                Place::Cooling(rank) => file(&mut self.cooling, (*rank, arrival), present),
                Place::Parked { wakers, .. } | Place::Recording(wakers) => {
                    file(&mut self.parked, arrival, present);
                    for waker in wakers {
                        file(self.parked_by_waker.entry(*waker).or_default(), arrival, present);
                    }
                }
                Place::Resting | Place::Taken | Place::Woken => {}
            }
            if let Some(depth) = place.queue().map(|queue| &mut self.depths[queue as usize]) {
                *depth = if present.is_some() { *depth + entry.pods } else { *depth - entry.pods };
            }
        }
        match due {
            Some(due) => self.timers.set(unit.clone(), due),
            None => self.timers.clear(unit),
        }
        entry.place.queue().filter(|&queue| old.queue() != Some(queue))
    }
}

impl Place {
    fn queue(&self) -> Option<QueueName> {
        match self {
            Self::Active(_) | Self::InLane(..) => Some(QueueName::Active),
            Self::Cooling(_) | Self::Resting => Some(QueueName::Backoff),
            Self::Parked { gated: false, .. } => Some(QueueName::Unschedulable),
            Self::Parked { gated: true, .. } => Some(QueueName::Gated),
            Self::Taken | Self::Recording(_) | Self::Woken => None,
        }
    }
}

fn file<K: Ord>(index: &mut BTreeMap<K, Unit>, key: K, unit: Option<&Unit>) {
    match unit {
        Some(unit) => index.insert(key, unit.clone()),
        None => index.remove(&key),
    };
}
