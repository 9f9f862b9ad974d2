//! The engine's loop: from standing by, through leading, to an orderly stop.

#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use berth_framework::Host;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use super::{Elector, Fence, Pace, informer::Informers, writer};
use crate::{
    engine::{Action, Change, Engine},
    follow::Follower,
    health::Health,
    metrics::Vitals,
};

/// Past this many unread changes, the informers wait for the engine.
pub(super) const INBOX_CAPACITY: usize = 1024;
/// The engine takes this many steps before it reads changes again and hands over its actions.
const STEPS_PER_TURN: usize = 16;
/// While no pod can be placed anyway, changes pile up for this long. Waking for each costs more than applying it.
const LIST_NAP: Duration = Duration::from_millis(1);
/// On a signal, how long binds may take to finish, and then how long statuses and events may.
const SHUTDOWN_TIME: Duration = Duration::from_secs(10);

/// The engine's connection to a cluster: informers that feed it, and a writer that acts for it.
pub struct Link {
    changes: flume::Receiver<Change>,
    to_engine: flume::Sender<Change>,
    /// Each turn adds one batch, and the writer waits for nothing but room in the inbox, which each turn makes.
    actions: mpsc::UnboundedSender<Vec<Action>>,
    informers: Informers,
    writer: JoinHandle<()>,
    edited: Arc<AtomicBool>,
    fence: Fence,
    health: Health,
    vitals: Vitals,
}

impl Link {
    /// Must be called within a tokio runtime.
    pub fn open(
        client: &Client,
        host: &Host,
        fence: &Fence,
        health: &Health,
        vitals: &Vitals,
        pace: Pace,
    ) -> Self {
        let (to_engine, changes) = flume::bounded(INBOX_CAPACITY);
        let (actions, for_writer) = mpsc::unbounded_channel();
        let writer = writer::run(client.clone(), for_writer, to_engine.clone(), pace);
        let link = Self {
            changes,
            actions,
            informers: Informers::new(host.needs(), client.clone(), health.clone(), to_engine.clone()),
            writer: tokio::spawn(fence.clone().confine(writer)),
            to_engine,
            edited: Arc::default(),
            fence: fence.clone(),
            health: health.clone(),
            vitals: vitals.clone(),
        };
        host.on_request(link.poke());
        link
    }

    pub fn stop_on_signals(&self) -> std::io::Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let engine = self.to_engine.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("finishing the binds that are under way");
            engine.send_async(Change::Stop).await.ok();
        });
        Ok(())
    }

    pub fn reload_on_edits(&self, mut file: Follower) {
        let (edited, poke) = (self.edited.clone(), self.poke());
        tokio::spawn(async move {
            loop {
                file.changed().await;
                edited.store(true, SeqCst);
                poke();
            }
        });
    }

    /// Runs the engine until a signal stops it or the lease is lost. The future blocks its thread, which must be
    /// the engine's own.
    pub async fn run(
        mut self,
        mut engine: Engine,
        elector: Option<Elector>,
        reload: impl Fn(&mut Engine),
    ) -> anyhow::Result<()> {
        let campaign = match elector {
            Some(elector) => Some(self.campaign(elector).await),
            None => None,
        };
        self.drive(&mut engine, reload).await;
        if !engine.is_stopping() {
            ensure!(!self.fence.has_lapsed(), "lost the lease, so another replica may be leading");
            bail!("the task that writes to the API server has failed");
        }
        drop((self.changes, self.actions));
        if tokio::time::timeout(SHUTDOWN_TIME, self.writer).await.is_err() {
            tracing::warn!("stopping with statuses or events unwritten");
        }
        if let Some((stop, campaign)) = campaign {
            drop(stop);
            let elector = campaign.await?;
            if engine.is_binding() {
                tracing::warn!("leaving the lease to expire, since a bind may still land");
            } else if !self.fence.has_lapsed() {
                elector.release().await;
            }
        }
        Ok(())
    }

    /// The first attempt comes before the first lists, which a replica that wins it then need not repeat.
    async fn campaign(&self, mut elector: Elector) -> (oneshot::Sender<()>, JoinHandle<Elector>) {
        elector.attempt().await;
        let (poke, (stop, stopped)) = (self.poke(), oneshot::channel());
        let campaign = tokio::spawn(async move {
            tokio::select! {
                () = elector.campaign(&poke) => poke(),
                _ = stopped => {}
            }
            elector
        });
        (stop, campaign)
    }

    async fn drive(&mut self, engine: &mut Engine, reload: impl Fn(&mut Engine)) {
        engine.apply(Change::Window(writer::INITIAL_WINDOW), Instant::now());
        engine.stand_by();
        let (mut leading, mut stop_by) = (false, None);
        if !self.fence.is_open() {
            self.informers.start();
        }
        while !self.fence.has_lapsed() && !self.actions.is_closed() {
            if !leading && self.fence.is_open() {
                leading = true;
                self.vitals.note_leading();
                self.catch_up(engine).await;
            }
            if self.edited.swap(false, SeqCst) {
                reload(engine);
            }
            let busy = self.take_turn(engine);
            let now = Instant::now();
            if engine.is_stopping()
                && (!engine.is_binding() || now >= *stop_by.get_or_insert(now + SHUTDOWN_TIME))
            {
                break;
            }
            if !busy {
                self.health.note_engine(None);
                let change = match engine.next_deadline().into_iter().chain(stop_by).min() {
                    Some(deadline) => self.changes.recv_deadline(deadline).ok(),
                    None => self.changes.recv().ok(),
                };
                engine.apply(change.unwrap_or(Change::Nothing), self.pulse());
                if !engine.is_deciding() {
                    std::thread::sleep(LIST_NAP);
                }
            }
        }
        self.health.note_engine(None);
    }

    /// Says whether the engine has more to do.
    fn take_turn(&self, engine: &mut Engine) -> bool {
        let now = self.pulse();
        engine.set_wall_clock(Timestamp::now(), now);
        let changes = self.changes.try_iter().take(INBOX_CAPACITY);
        let applied = changes.map(|change| engine.apply(change, now)).count();
        let stepped = (0..STEPS_PER_TURN).all(|_| engine.step(self.pulse()));
        let actions = engine.take_actions();
        if !actions.is_empty() {
            self.actions.send(actions).ok();
        }
        // A poke may have been among the changes, and then the loop must look around before it sleeps.
        stepped || applied > 0
    }

    /// A watch can lag by any amount without showing it, so only a new list proves that the engine has seen the
    /// last leader's binds. Objects that have not changed keep their place in the cache.
    async fn catch_up(&mut self, engine: &mut Engine) {
        self.informers.stop().await;
        // The end of an older list may be among these.
        self.changes.drain().for_each(|change| engine.apply(change, self.pulse()));
        engine.await_lists(&self.informers.sources());
        self.informers.start();
    }

    /// The time, which is also noted as a sign of the engine's life.
    fn pulse(&self) -> Instant {
        let now = Instant::now();
        self.health.note_engine(Some(now));
        now
    }

    /// Makes the loop go round. If the inbox is full, it is about to anyway.
    fn poke(&self) -> impl Fn() + Send + Sync + use<> {
        let engine = self.to_engine.clone();
        move || drop(engine.try_send(Change::Nothing))
    }
}
