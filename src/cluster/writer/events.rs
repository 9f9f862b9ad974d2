//! Kubernetes events. Each costs the API server as much as a bind, so they wait for a burst to end.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use berth_framework::{Pod, PodEvent, Sym, Task, Uid};
use foldhash::HashMap;
use http::Method;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::Client;
use serde::Serialize;
use tokio::time::Instant;

use super::{Done, request};

/// However long a burst lasts, an event waits no longer than this.
pub const MAX_DELAY: Duration = Duration::from_secs(30);
/// With this many waiting, events stop giving way to binds. At twice as many, the oldest are dropped.
const BACKLOG: usize = 50_000;
const WRITES_AT_ONCE: usize = 24;

const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;
/// Leaves room in an event's name for the suffix that makes it unique.
const MAX_NAME_BYTES: usize = 230;

pub struct Events {
    /// In the order of their places.
    queue: VecDeque<(u64, Event)>,
    /// Where each pod's unwritten warning of each reason is. A newer one replaces it.
    warnings: HashMap<(Uid, &'static str), u64>,
    /// The latest place in the queue: nanoseconds since 1970, made unique. It ends the event's name.
    latest: u64,
    writing: usize,
    dropping: bool,
    host: Arc<str>,
}

/// It only names its pod, since a burst would otherwise keep an old version of every pod.
struct Event {
    namespace: Sym,
    name: Box<str>,
    uid: Uid,
    profile: Sym,
    content: PodEvent,
    time: Timestamp,
    queued: Instant,
}

impl Events {
    pub fn new() -> Self {
        let host = crate::cluster::host_name().into();
        Self {
            queue: VecDeque::new(),
            warnings: HashMap::default(),
            latest: 0,
            writing: 0,
            dropping: false,
            host,
        }
    }

    pub fn push(&mut self, pod: &Pod, profile: Sym, content: PodEvent) {
        let time = Timestamp::now();
        self.latest = (self.latest + 1).max(time.as_nanosecond() as u64);
        let place = match content.warning {
            true => *self.warnings.entry((pod.uid.clone(), content.reason)).or_insert(self.latest),
            false => self.latest,
        };
        let (namespace, name, uid) = (pod.namespace().clone(), pod.name.clone(), pod.uid.clone());
        let event = Event { namespace, name, uid, profile, content, time, queued: Instant::now() };
        match self.queue.binary_search_by_key(&place, |(place, _)| *place) {
            Ok(at) => self.queue[at].1 = Event { queued: self.queue[at].1.queued, ..event },
            Err(_) => self.queue.push_back((place, event)),
        }
        if self.queue.len() > 2 * BACKLOG {
            self.pop();
            if !std::mem::replace(&mut self.dropping, true) {
                tracing::warn!("events come faster than the API server takes them; dropping the oldest");
            }
        }
    }

    /// When the oldest event may be written. `None` if there is none, or a write must end first.
    pub fn next_start(&self, burst_until: Instant) -> Option<Instant> {
        let (_, oldest) = self.queue.front().filter(|_| self.writing < WRITES_AT_ONCE)?;
        Some(if self.queue.len() >= BACKLOG {
            oldest.queued
        } else {
            burst_until.min(oldest.queued + MAX_DELAY)
        })
    }

    pub fn start(&mut self, client: &Client) -> Option<Task<Done>> {
        let (place, event) = self.pop()?;
        self.writing += 1;
        self.dropping &= !self.queue.is_empty();
        Some(Box::pin(write(client.clone(), event, place, self.host.clone())))
    }

    pub fn under_way(&self) -> usize {
        self.writing
    }

    pub fn finished(&mut self) {
        self.writing -= 1;
    }

    fn pop(&mut self) -> Option<(u64, Event)> {
        let (place, event) = self.queue.pop_front()?;
        if event.content.warning {
            self.warnings.remove(&(event.uid.clone(), event.content.reason));
        }
        Some((place, event))
    }
}

async fn write(
    client: Client,
    Event { namespace, name, uid, profile, content, time, .. }: Event,
    suffix: u64,
    host: Arc<str>,
) -> Done {
    let stem = clip(&name, MAX_NAME_BYTES).trim_end_matches(['.', '-']);
    let instance = format!("{profile}-{host}");
    let event = Body {
        api_version: "events.k8s.io/v1",
        kind: "Event",
        metadata: Metadata { name: &format!("{stem}.{suffix:x}") },
        event_time: MicroTime(time),
        reporting_controller: &profile,
        reporting_instance: clip(&instance, MAX_INSTANCE_BYTES),
        r#type: if content.warning { "Warning" } else { "Normal" },
        reason: content.reason,
        action: content.action,
        note: clip(&content.note, MAX_NOTE_BYTES),
        regarding: Regarding {
            api_version: "v1",
            kind: "Pod",
            namespace: &namespace,
            name: &name,
            uid: &uid,
        },
    };
    let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
    request::send_persistently(&client, Method::POST, &path, &event).await;
    Done::Event
}

/// Borrows its text, since there is one for every bind.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Metadata<'a>,
    event_time: MicroTime,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    note: &'a str,
    regarding: Regarding<'a>,
}

#[derive(Serialize)]
struct Metadata<'a> {
    name: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Regarding<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

fn clip(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
