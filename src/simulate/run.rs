//! Plays a cluster in which every write succeeds at once.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_framework::{BindOutcome, Host, Pod, Sym, runtime::Profile};

use super::World;
use crate::engine::{Action, Backoff, Change, Engine, Eviction, Feed, Settings};

/// The run ends once nothing has been placed for this long on its own clock, which jumps to each deadline.
const PATIENCE: Duration = Duration::from_secs(60);
/// Likewise while a Permit plugin holds a pod, which it may do for 15 minutes, or a started gang waits
/// for its timeout.
const PATIENCE_WITH_PERMITS: Duration = Duration::from_secs(20 * 60);

/// An engine that knows a [`World`]. A pod that names no profile goes to the first.
pub struct Simulation {
    pub engine: Engine,
    now: Instant,
}

/// What the engine did, in order. [`Engine::unbound`] has the pods that are left.
#[derive(Default)]
pub struct Decisions {
    pub placed: Vec<(Arc<Pod>, Sym)>,
    pub evicted: Vec<Eviction>,
}

impl Simulation {
    /// Tries no pod yet. Plugins keep state, so each simulation needs its own `profiles`, built on `host`.
    pub fn new(world: &World, profiles: Vec<Profile>, host: Host, backoff: Backoff, seed: u64) -> Self {
        let (needs, now) = (host.needs(), Instant::now());
        let settings = Settings { backoff, seed, takes_every_pod: true };
        let mut engine = Engine::new(profiles, host, settings, Box::new(()), now);
        let list_ends = Feed::all(&needs).map(|feed| Change::ListEnded(feed.source()));
        world.changes().chain(list_ends).for_each(|change| engine.apply(change, now));
        Self { engine, now }
    }

    /// Runs until no more pods can be placed. Extenders are asked, but no other task is run.
    pub fn settle(&mut self) -> io::Result<Decisions> {
        self.settle_watched(|_| {})
    }

    /// Likewise, and shows `watch` the decisions so far after each step.
    pub fn settle_watched(&mut self, mut watch: impl FnMut(&Decisions)) -> io::Result<Decisions> {
        let Self { engine, now } = self;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut decisions = Decisions::default();
        let mut last_placed = *now;
        loop {
            let stepped = engine.step(*now);
            let actions = engine.take_actions();
            let busy = stepped || !actions.is_empty();
            for action in actions {
                match action {
                    Action::Ask { id, task } => {
                        engine.apply(Change::Answered(id, runtime.block_on(task)), *now)
                    }
                    Action::DryRun { id, .. } => engine.apply(Change::DryRunEnded(id, Vec::new()), *now),
                    Action::Prepare { id, .. } => engine.apply(Change::Prepared(id, Ok(())), *now),
                    Action::Bind { id, .. } => engine.apply(Change::BindEnded(id, BindOutcome::Bound), *now),
                    Action::Bound { pod, node, .. } => {
                        decisions.placed.push((pod, node));
                        last_placed = *now;
                    }
                    Action::Evict(eviction) => {
                        engine.apply(Change::PodGone(eviction.victim.uid.clone()), *now);
                        decisions.evicted.push(eviction);
                    }
                    _ => {}
                }
            }
            watch(&decisions);
            let has_timeouts = || engine.has_flights() || engine.has_pending_waiver();
            match engine.next_deadline() {
                _ if busy => {}
                Some(deadline) if deadline <= last_placed + PATIENCE => *now = deadline,
                Some(deadline) if deadline <= last_placed + PATIENCE_WITH_PERMITS && has_timeouts() => {
                    *now = deadline
                }
                _ => return Ok(decisions),
            }
        }
    }
}
