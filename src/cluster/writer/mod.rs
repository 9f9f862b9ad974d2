//! Carries out the engine's actions, the most urgent first: binds and evictions, then statuses, then events.

mod events;
mod eviction;
mod request;
mod status;
mod status_queue;
mod window;

use std::{panic::AssertUnwindSafe, time::Duration};

use berth_framework::{BindOutcome, Denial, Outcome, PodEvent, Refusal, Task, Uid};
use foldhash::{HashMap, HashSet};
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use kube::Client;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};

pub use self::window::INITIAL_WINDOW;
use self::{
    events::Events, eviction::Evictions, request::Written, status::Update, status_queue::StatusQueue,
    window::Window,
};
use super::Pace;
use crate::engine::{Action, Answer, Change, Eviction, TaskId};

/// With this many binds and evictions under way, the API server has no time to spare for events.
const BURST_BINDS: usize = 8;
/// A burst is over once it has paused this long.
const BURST_PAUSE: Duration = Duration::from_millis(250);

/// How a piece of work ended.
enum Done {
    Answered(TaskId, Answer),
    Prepared(TaskId, Outcome),
    DryRun(TaskId, Vec<Denial>),
    /// With how long it took, if that says something about the API server.
    Bind(TaskId, BindOutcome, Option<Duration>),
    Status(Update, Written),
    Event,
    /// The first step in the eviction of a gang's member.
    Marked(Eviction, Written),
    Eviction(Eviction, Written),
    Paused(Eviction),
    Nothing,
}

struct HeldBind {
    id: TaskId,
    task: Task<BindOutcome>,
    in_window: bool,
    in_doubt: bool,
}

struct Writer {
    client: Client,
    work: FuturesUnordered<Task<Done>>,
    preparations: HashMap<TaskId, AbortHandle>,
    binds: usize,
    /// Binds that wait for a write of their pod's status, which must not land after them.
    held_binds: HashMap<Uid, HeldBind>,
    /// Pods whose last bind was dropped unsent. The engine may take them for bound a little longer.
    unbound: HashSet<Uid>,
    evictions: Evictions,
    window: Window,
    burst_until: Instant,
    statuses: StatusQueue,
    /// The binds whose pod has an unacknowledged status. If one fails, the engine may not send that status again.
    suspending_binds: HashMap<TaskId, Uid>,
    events: Events,
}

/// Runs until the engine has stopped and nothing is left to write.
pub async fn run(
    client: Client,
    mut actions: mpsc::UnboundedReceiver<Vec<Action>>,
    engine: flume::Sender<Change>,
    pace: Pace,
) {
    let mut writer = Writer {
        client,
        work: FuturesUnordered::new(),
        preparations: HashMap::default(),
        binds: 0,
        held_binds: HashMap::default(),
        unbound: HashSet::default(),
        evictions: Evictions::default(),
        window: Window::default(),
        burst_until: Instant::now(),
        statuses: StatusQueue::default(),
        suspending_binds: HashMap::default(),
        events: Events::new(),
    };
    let mut engine_runs = true;
    loop {
        let next_write = writer.start_queued_writes();
        // Shutdown does not wait out a backoff: the next leader writes each status that differs from the stored one.
        let next_retry = writer.statuses.next_retry_time().filter(|_| engine_runs);
        let wake_at = next_write.into_iter().chain(next_retry).min();
        pace.set_bursting(
            writer.binds + writer.evictions.under_way() + writer.events.under_way() >= BURST_BINDS,
        );
        tokio::select! {
            batch = actions.recv(), if engine_runs => match batch {
                Some(batch) => batch.into_iter().for_each(|action| writer.start(action)),
                None => {
                    engine_runs = false;
                    writer.preparations.values().for_each(AbortHandle::abort);
                }
            },
            Some(done) = writer.work.next() => {
                for change in writer.finish(done).into_iter().flatten() {
                    engine.send_async(change).await.ok();
                }
            }
            () = sleep_until(wake_at.unwrap_or(writer.burst_until)), if wake_at.is_some() => {}
            else => return,
        }
    }
}

impl Writer {
    fn start(&mut self, action: Action) {
        match action {
            Action::Ask { id, task } => {
                let task = guarded(task, Answer::Review(Err("the extender's client panicked".into())));
                self.work.push(Box::pin(task.map(move |answer| Done::Answered(id, answer))));
            }
            Action::DryRun { id, task } => {
                self.start_cancellable(id, guarded(task, Vec::new()).map(move |it| Done::DryRun(id, it)));
            }
            Action::Prepare { id, task } => {
                let task = guarded(task, Err(Refusal::Error("panicked".into())));
                self.start_cancellable(id, task.map(move |it| Done::Prepared(id, it)));
            }
            Action::Cancel(id) => self.cancel(id),
            Action::Bind { id, pod, task, in_window, in_doubt } => {
                self.binds += usize::from(in_window);
                self.unbound.remove(&pod.uid);
                if self.statuses.suspend(&pod.uid) {
                    self.suspending_binds.insert(id, pod.uid.clone());
                }
                if self.statuses.is_writing(&pod.uid) {
                    self.held_binds.insert(pod.uid.clone(), HeldBind { id, task, in_window, in_doubt });
                } else {
                    self.work.push(bind(id, task, in_window).boxed());
                }
            }
            // Nothing waits for these, so only a deadline keeps stuck ones from piling up.
            Action::Inform(task) => {
                self.work.push(Box::pin(timeout(request::DEADLINE, guarded(task, ())).map(|_| Done::Nothing)))
            }
            Action::Bound { pod, profile, node } => {
                tracing::debug!(%pod, %node, "bound");
                let note = format!("Successfully assigned {pod} to {node}");
                self.events.push(
                    &pod,
                    profile,
                    PodEvent { warning: false, reason: "Scheduled", action: "Binding", note },
                );
            }
            Action::Status(status) => {
                tracing::debug!(pod = %status.pod, why = ?status.pending.as_ref().map(|it| &it.message), "not bound");
                self.statuses.push(Update::Pod(status), Instant::now());
            }
            Action::ObjectStatus(status) => self.statuses.push(Update::Object(status), Instant::now()),
            Action::Settled(uid) => {
                self.unbound.remove(&uid);
                self.statuses.cancel(&uid);
            }
            Action::CallOff(preemptor) => self.work.extend(self.evictions.call_off(&preemptor)),
            // The end of its bind frees its room, and makes the engine forget the eviction.
            Action::Evict(eviction) if self.unbound.contains(&eviction.victim.uid) => {}
            Action::Evict(eviction) => self.evictions.push(eviction),
            Action::Record { pod, profile, event } => {
                self.events.push(&pod, profile, event);
                // At once, so that only a warning that really has to wait can be replaced by the next.
                self.start_events(Instant::now());
            }
        }
    }

    fn start_cancellable(&mut self, id: TaskId, task: impl Future<Output = Done> + Send + 'static) {
        let (task, abort) = abortable(task);
        self.preparations.insert(id, abort);
        self.work.push(Box::pin(task.map(|it| it.unwrap_or(Done::Nothing))));
    }

    fn cancel(&mut self, id: TaskId) {
        self.preparations.remove(&id).iter().for_each(AbortHandle::abort);
        for (uid, held) in self.held_binds.extract_if(|_, held| held.id == id) {
            self.unbound.extend((!held.in_doubt).then_some(uid));
            self.binds -= usize::from(held.in_window);
            let outcome = if held.in_doubt { BindOutcome::Unknown } else { BindOutcome::Failed };
            let outcome = outcome("its room was taken back before the bind was sent".into());
            self.work.push(Box::pin(async move { Done::Bind(id, outcome, None) }));
        }
    }

    /// Returns what the engine needs to hear.
    fn finish(&mut self, done: Done) -> [Option<Change>; 2] {
        match done {
            Done::Answered(id, answer) => return [Some(Change::Answered(id, answer)), None],
            Done::DryRun(id, denials) => {
                self.preparations.remove(&id);
                return [Some(Change::DryRunEnded(id, denials)), None];
            }
            Done::Prepared(id, outcome) => {
                self.preparations.remove(&id);
                return [Some(Change::Prepared(id, outcome)), None];
            }
            Done::Bind(id, outcome, latency) => {
                self.binds -= usize::from(latency.is_some());
                if let BindOutcome::Failed(error) | BindOutcome::Unknown(error) = &outcome {
                    tracing::warn!(error, "a bind did not succeed");
                }
                if let (Some(uid), BindOutcome::Failed(_)) = (self.suspending_binds.remove(&id), &outcome) {
                    self.statuses.resume(&uid, Instant::now());
                }
                let resized = latency
                    .and_then(|it| self.window.observe(it, matches!(outcome, BindOutcome::Unknown(_))));
                return [resized.map(Change::Window), Some(Change::BindEnded(id, outcome))];
            }
            Done::Status(update, written) => {
                self.work.extend(
                    self.held_binds.remove(update.uid()).map(|it| bind(it.id, it.task, it.in_window).boxed()),
                );
                self.statuses.finish(update, written, Instant::now());
            }
            Done::Event => self.events.finished(),
            Done::Marked(eviction, written) => {
                if let Some(eviction) = self.evictions.finish_marking(eviction, written) {
                    return self.finish(Done::Eviction(eviction, written));
                }
            }
            Done::Eviction(eviction, written) => {
                if let Some(pause) = self.evictions.finished(&eviction, written) {
                    self.work.push(Box::pin(sleep(pause).map(|()| Done::Paused(eviction))));
                    return [None, None];
                }
                match written {
                    Written::Yes => self.events.push(
                        &eviction.victim,
                        eviction.profile.clone(),
                        eviction::event(&eviction),
                    ),
                    Written::Moot => {}
                    _ => return [Some(Change::EvictionFailed(eviction.victim.uid.clone())), None],
                }
            }
            Done::Paused(eviction) => self.evictions.push(eviction),
            Done::Nothing => {}
        }
        [None, None]
    }

    /// Starts the queued writes that may go now, and says when the next may.
    fn start_queued_writes(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(eviction) = self.evictions.start(&self.client) {
            self.work.push(eviction);
        }
        if self.binds + self.evictions.under_way() >= BURST_BINDS {
            self.burst_until = now + BURST_PAUSE;
        }
        let in_burst = now < self.burst_until;
        while let Some(status) = self.statuses.start_next(in_burst, now) {
            self.work.push(Box::pin(status::write(self.client.clone(), status)));
        }
        let next_status = (in_burst && self.statuses.has_first_attempts()).then_some(self.burst_until);
        self.start_events(now).or(next_status)
    }

    fn start_events(&mut self, now: Instant) -> Option<Instant> {
        while self.events.next_start(self.burst_until)? <= now {
            self.work.extend(self.events.start(&self.client));
        }
        self.events.next_start(self.burst_until)
    }
}

async fn bind(id: TaskId, task: Task<BindOutcome>, in_window: bool) -> Done {
    let started = Instant::now();
    let outcome = timeout(request::DEADLINE, guarded(task, BindOutcome::Unknown("panicked".into()))).await;
    Done::Bind(
        id,
        outcome.unwrap_or_else(|_| BindOutcome::Unknown("no answer in time".into())),
        in_window.then(|| started.elapsed()),
    )
}

/// A plugin's panic fails its own task and nothing else.
async fn guarded<T>(task: Task<T>, on_panic: T) -> T {
    AssertUnwindSafe(task).catch_unwind().await.unwrap_or(on_panic)
}
