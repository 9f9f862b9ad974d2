//! Lists and watches one kind of object, and feeds the engine with it.

#[cfg(test)]
mod tests;
mod versions;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use berth_framework::{Needs, Whole};
use futures::StreamExt;
use kube::Client;
use tokio::{
    task::{JoinHandle, yield_now},
    time::{Instant, sleep, timeout},
};

use self::versions::ServedVersions;
use super::{
    collection::{Collection, EventType, Failure, Identity, within},
    pages::{Pages, Progress},
};
use crate::{
    engine::{Backoff, Change, Feed, Source},
    health::Health,
};

/// The server is asked to end each watch after this many seconds, and it resumes where it stopped.
const NODE_AND_POD_WATCH_SECONDS: u32 = 10;
const OTHER_WATCH_SECONDS: u32 = 30;
/// A watch that stays silent this much longer has stalled.
const WATCH_GRACE: Duration = Duration::from_secs(5);
/// A watch holds once it has brought news, or has lasted this long.
const WATCH_PROBATION: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff { initial: Duration::from_millis(250), max: Duration::from_secs(15) };
/// Failures further apart than this are unrelated, and start the backoff afresh.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
/// A watch that fails this often, without holding in between, makes Berth unready.
const WATCH_FAILURES: u32 = 3;
/// How often to look for a CRD that the cluster lacks. A built-in API comes only with an upgrade.
const ABSENT_CRD_POLL: Duration = Duration::from_secs(2);
const ABSENT_BUILT_IN_POLL: Duration = Duration::from_secs(60);

/// The informers for all that the plugins declared.
pub struct Informers {
    needs: Needs,
    client: Client,
    health: Health,
    engine: flume::Sender<Change>,
    served_versions: ServedVersions,
    running: Vec<JoinHandle<()>>,
}

impl Informers {
    pub fn new(needs: Needs, client: Client, health: Health, engine: flume::Sender<Change>) -> Self {
        Feed::all(&needs)
            .for_each(|feed| health.set_unready(format_condition(feed, &needs), "not listed yet"));
        let served_versions = ServedVersions::new(Feed::all(&needs).map(Feed::kind));
        Self { needs, client, health, engine, served_versions, running: Vec::new() }
    }

    /// Each begins with a list of what the API server has now.
    pub fn start(&mut self) {
        self.running = Feed::all(&self.needs).map(|feed| tokio::spawn(self.informer(feed).run())).collect();
    }

    /// Once this returns, they send nothing more.
    pub async fn stop(&mut self) {
        for task in self.running.drain(..) {
            task.abort();
            task.await.ok();
        }
    }

    pub fn sources(&self) -> Vec<Source> {
        Feed::all(&self.needs).map(Feed::source).collect()
    }

    fn informer(&self, feed: Feed) -> Informer {
        let condition = format_condition(feed, &self.needs);
        self.health.set_unready(&condition, "not listed yet");
        // A plugin that keeps whole objects needs the fields that the protobuf schema leaves out.
        let is_slim = match feed {
            Feed::Pods => self.needs.whole.iter().all(|objects| *objects == Whole::Nodes),
            Feed::Nodes => !self.needs.whole.contains(&Whole::Nodes),
            Feed::Objects(_) => false,
        };
        let collection = if is_slim { Collection::slim } else { Collection::new };
        Informer {
            feed,
            needs: self.needs.clone(),
            collection: collection(self.client.clone(), feed.kind()),
            name: resource_name(feed),
            condition,
            health: self.health.clone(),
            engine: self.engine.clone(),
            failures: 0,
            last_failure: Instant::now(),
            served_versions: self.served_versions.clone(),
            failed_watches: 0,
        }
    }
}

/// As RBAC spells it.
pub fn resource_name(feed: Feed) -> String {
    let kind = feed.kind();
    format!("{}.{}", kind.plural, kind.group).trim_end_matches('.').to_owned()
}

/// Each version of a resource has its own readiness, so that an absent one does not hide another's failure.
fn format_condition(feed: Feed, needs: &Needs) -> String {
    let (name, version) = (resource_name(feed), feed.kind().version);
    let has_other_versions =
        Feed::all(needs).any(|it| it.kind().version != version && resource_name(it) == name);
    if has_other_versions { format!("{name}/{version}") } else { name }
}

struct Informer {
    feed: Feed,
    needs: Needs,
    collection: Collection,
    name: String,
    /// Its key in `health`.
    condition: String,
    health: Health,
    engine: flume::Sender<Change>,
    failures: u32,
    last_failure: Instant,
    served_versions: ServedVersions,
    /// From [`WATCH_FAILURES`] on, a list that succeeds is not enough to be ready.
    failed_watches: u32,
}

impl Informer {
    async fn run(mut self) {
        while !self.engine.is_disconnected() {
            match self.list().await {
                Ok(version) => self.follow(version).await,
                Err(failure) if self.lacks_api(&failure).await => self.await_api().await,
                Err(failure) => self.back_off("list", &failure, true).await,
            }
        }
    }

    /// Returns the resource version that the engine has been brought to.
    async fn list(&mut self) -> Result<String, Failure> {
        self.send(Change::ListStarted(self.feed.source())).await;
        let mut pages = Pages::of(&self.collection);
        loop {
            match pages.read().await? {
                Progress::Items(items) => {
                    // All are decoded first, so that the engine wakes once for the batch.
                    let changes: Vec<_> = items.iter().filter_map(|json| self.decode(json)).collect();
                    for change in changes {
                        self.send(change).await;
                    }
                    // The lease is renewed on this thread too.
                    yield_now().await;
                }
                Progress::End(version) => {
                    self.served_versions.insert(self.feed.kind());
                    self.listed().await;
                    return Ok(version);
                }
            }
        }
    }

    /// Keeps a watch open. Returns when only a fresh list can help.
    async fn follow(&mut self, mut version: String) {
        while !self.engine.is_disconnected() {
            let Err(failure) = self.watch(&mut version).await else { continue };
            match failure.code {
                None | Some(429) => {
                    self.failed_watches = self.failed_watches.saturating_add(1);
                    self.back_off("watch", &failure, self.failed_watches >= WATCH_FAILURES).await;
                    // One truncated line is no reason for a list, but an event that never decodes is.
                    if failure.is_malformed && self.failed_watches >= WATCH_FAILURES {
                        return;
                    }
                }
                Some(410) => return self.back_off("resume a watch", &failure, false).await,
                Some(code) => {
                    if code == 403 {
                        self.failed_watches = WATCH_FAILURES;
                    }
                    return self.back_off("watch", &failure, true).await;
                }
            }
        }
    }

    /// One watch, until it ends or stalls. It moves `version` along.
    async fn watch(&mut self, version: &mut String) -> Result<(), Failure> {
        let seconds = match self.feed {
            Feed::Pods | Feed::Nodes => NODE_AND_POD_WATCH_SECONDS,
            Feed::Objects(_) => OTHER_WATCH_SECONDS,
        };
        let silence = Duration::from_secs(seconds.into()) + WATCH_GRACE;
        let mut events = within(silence, self.collection.watch(version, seconds)).await?;
        let (mut holds, mut patience) = (false, WATCH_PROBATION);
        loop {
            match timeout(patience, events.next()).await {
                Ok(Some(event)) => {
                    let event = event?;
                    let json = event.object.get();
                    let Identity { namespace, name, uid, resource_version } =
                        Identity::of(json).map_err(Failure::from_malformed)?;
                    let change = match event.r#type {
                        EventType::Added | EventType::Modified => self.decode(json),
                        EventType::Deleted => Some(self.feed.gone(&namespace, &name, &uid)),
                        EventType::Bookmark | EventType::Error => None,
                    };
                    if let Some(change) = change {
                        self.send(change).await;
                    }
                    if resource_version.is_empty() || resource_version == *version {
                        continue;
                    }
                    (*version, patience) = (resource_version, silence);
                }
                Ok(None) | Err(_) if holds => return Ok(()),
                Ok(None) => return Err(Failure::new("the server ended the watch at once")),
                Err(_) => patience = silence - WATCH_PROBATION,
            }
            holds = true;
            if std::mem::take(&mut self.failed_watches) >= WATCH_FAILURES {
                self.health.set_ready(&self.condition);
            }
        }
    }

    fn decode(&self, json: &str) -> Option<Change> {
        let present = || {
            // Pods and nodes are many, and their models have their names already.
            let Identity { namespace, name, .. } =
                if matches!(self.feed, Feed::Objects(_)) { Identity::of(json)? } else { Identity::default() };
            self.feed.present(&namespace, &name, json, &self.needs)
        };
        // A plugin's decoder that panics must not end the watch.
        let error = match catch_unwind(AssertUnwindSafe(present)) {
            Ok(Ok(change)) => return Some(change),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the decoder panicked".into(),
        };
        let Identity { namespace, name, .. } = Identity::of(json).unwrap_or_default();
        tracing::error!(
            resource = self.name,
            namespace,
            name,
            ?error,
            "ignoring an object that cannot be decoded"
        );
        None
    }

    async fn listed(&self) {
        self.send(Change::ListEnded(self.feed.source())).await;
        if self.failed_watches < WATCH_FAILURES {
            self.health.set_ready(&self.condition);
        }
    }

    /// No role need cover an API that is absent.
    async fn lacks_api(&self, failure: &Failure) -> bool {
        match failure.code {
            Some(404) => matches!(self.feed, Feed::Objects(_)),
            Some(403) => self.collection.is_unserved().await,
            _ => false,
        }
    }

    /// An API that is not installed has no objects, and holds up no pod that does not need one.
    async fn await_api(&mut self) {
        if self.served_versions.remove(self.feed.kind()) {
            tracing::info!(
                resource = self.name,
                "the cluster does not serve this API; it will be used once it does"
            );
        }
        self.failed_watches = 0;
        self.listed().await;
        let is_built_in = self.feed.kind().group.ends_with(".k8s.io");
        sleep(if is_built_in { ABSENT_BUILT_IN_POLL } else { ABSENT_CRD_POLL }).await;
    }

    async fn back_off(&mut self, verb: &str, failure: &Failure, unready: bool) {
        if std::mem::replace(&mut self.last_failure, Instant::now()).elapsed() > FAILURE_MEMORY {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        tracing::warn!(resource = self.name, error = failure.cause, "cannot {verb}");
        if unready {
            self.health.set_unready(&self.condition, format!("cannot {verb} {}", self.name));
        }
        sleep(RETRY.after(self.failures).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    /// An engine that has stopped is noticed once the list or the watch ends.
    async fn send(&self, change: Change) {
        self.engine.send_async(change).await.ok();
    }
}
