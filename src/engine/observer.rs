use std::time::Instant;

use berth_framework::{Point, Sym};

use super::{GroupState, QueueName};

/// Hears what the engine does, as it happens. The engine has no clock, so the observer does the timing.
pub trait Observer {
    fn note(&mut self, note: Note);
}

/// Observes nothing.
impl Observer for () {
    fn note(&mut self, _: Note) {}
}

pub enum Note<'a> {
    CycleStarted,
    /// An extension point ran. With no `started`, it began when the previous note of a cycle was made.
    PointEnded {
        profile: &'a Sym,
        point: Point,
        status: &'static str,
        started: Option<Instant>,
    },
    AttemptEnded {
        profile: &'a Sym,
        result: &'static str,
        started: Instant,
    },
    PermitWaitEnded {
        result: &'static str,
        started: Instant,
    },
    PodBound {
        attempts: u32,
        first_attempt: Instant,
    },
    Enqueued {
        queue: QueueName,
        cause: &'static str,
        pods: usize,
    },
    /// How many pods each of [`QueueName::ALL`] holds.
    Depths([usize; 4]),
    /// These are the profiles from now on.
    Profiles(&'a [Sym]),
    /// PostFilter ran, and named this many victims.
    Preempted {
        victims: usize,
    },
    /// `None` is a group without members.
    GroupMoved {
        from: Option<GroupState>,
        to: Option<GroupState>,
    },
    /// A group's quorum is bound.
    GroupBound {
        waiting_since: Instant,
    },
    /// A group that had room for its quorum gave it back.
    GroupRolledBack,
}
