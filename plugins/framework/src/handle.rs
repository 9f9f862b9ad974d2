use std::{
    any::TypeId,
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use serde_json::Value;

use crate::{Cache, Index, IndexKind, Needs, NodeId, Pod, Sym, Uid, Watch, Watched, Whole};

/// A plugin's line to the scheduler. It can be cloned into async tasks.
#[derive(Clone)]
pub struct Handle {
    plugin: Sym,
    profile: Sym,
    host: Host,
}

impl Handle {
    /// The API client. There is none in a simulation.
    pub fn client(&self) -> Option<&kube::Client> {
        self.host.client()
    }

    /// In a factory: has objects of this kind watched, and kept in the snapshot.
    pub fn watch<T: Watched>(&self) {
        let (watch, mut needs) = (Watch::of::<T>(), lock(&self.host.0.needs));
        if needs.watches.iter().all(|other| other.view != watch.view) {
            needs.watches.push(watch);
        }
    }

    /// In a factory: has this index kept in the snapshot, once for all profiles.
    pub fn index<T: Index + Default>(&self) {
        let (kind, mut needs) = (IndexKind::of::<T>(), lock(&self.host.0.needs));
        if needs.indexes.iter().all(|other| other.id != kind.id) {
            needs.indexes.push(kind);
        }
    }

    /// In a factory: has this annotation kept on pods and nodes.
    pub fn keep_annotation(&self, key: &str) {
        lock(&self.host.0.needs).annotations.push(key.into());
    }

    /// In a factory: has these objects kept whole, as JSON.
    pub fn keep_whole(&self, objects: Whole) {
        lock(&self.host.0.needs).whole.push(objects);
    }

    /// In a factory: says what an arg comes to once its default is applied, for `berth check` to print.
    /// `path` is like `scoringStrategy.type`.
    pub fn show_arg(&self, path: &'static str, value: impl Into<Value>) {
        let key = (self.profile.clone(), self.plugin.clone());
        lock(&self.host.0.shown_args).entry(key).or_default().push((path, value.into()));
    }

    /// The profile's plugin, if any, that supplies resources which nodes do not list. It sets the cell in its
    /// factory, and others read it in their hooks.
    pub fn supplier(&self) -> Arc<OnceLock<Supplier>> {
        lock(&self.host.0.suppliers).entry(self.profile.clone()).or_default().clone()
    }

    /// Ends this plugin's hold on a pod that waits at Permit.
    pub fn allow(&self, pod: &Uid) {
        self.send(Request::Allow { pod: pod.clone(), plugin: self.plugin.clone() });
    }

    /// Denies a pod that waits at Permit.
    pub fn reject(&self, pod: &Uid, message: impl Into<String>) {
        self.send(Request::Reject { pod: pod.clone(), plugin: self.plugin.clone(), message: message.into() });
    }

    /// Has a refused or gated pod tried again, for a cause that no watch shows.
    pub fn wake(&self, pod: &Uid) {
        self.send(Request::Wake(pod.clone()));
    }

    /// Records a Kubernetes event about a pod.
    pub fn record(&self, pod: &Arc<Pod>, event: PodEvent) {
        self.send(Request::Record { pod: pod.clone(), profile: self.profile.clone(), event });
    }

    fn send(&self, request: Request) {
        lock(&self.host.0.requests).push(request);
        if let Some(notify) = self.host.0.notify.get() {
            notify();
        }
    }
}

/// A plugin that finds some extended resources itself, on the nodes that have none of them allocatable.
pub struct Supplier {
    /// Whether the plugin can find this resource, so that a node without it must not be refused.
    pub supplies: fn(resource: &Sym, snapshot: &Cache) -> bool,
    /// How many units of the resource it could still give to pods on these nodes.
    pub count_free: fn(resource: &Sym, nodes: &[NodeId], snapshot: &Cache) -> i64,
    /// The watched view whose changes can change the answer of `supplies`.
    pub view: TypeId,
}

/// What [`Handle::record`] reports. It shows in `kubectl describe pod`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodEvent {
    /// The event's type is `Warning` if set, and `Normal` otherwise.
    pub warning: bool,
    /// Why it happened, as one word in UpperCamelCase for programs to match: `FailedScheduling`.
    pub reason: &'static str,
    /// What the scheduler was doing, in the same form: `Binding`.
    pub action: &'static str,
    /// The sentence for people.
    pub note: String,
}

/// What a plugin has asked of the engine.
pub enum Request {
    /// From [`Handle::allow`].
    Allow {
        /// It is ignored unless the pod is waiting.
        pod: Uid,
        /// Other plugins' holds stay.
        plugin: Sym,
    },
    /// From [`Handle::reject`].
    Reject {
        /// It is ignored unless the pod is waiting.
        pod: Uid,
        /// Its wake-up rule decides when the pod is tried again.
        plugin: Sym,
        /// For the pod's status.
        message: String,
    },
    /// From [`Handle::wake`].
    Wake(Uid),
    /// From [`Handle::record`].
    Record {
        /// What the event is about.
        pod: Arc<Pod>,
        /// The scheduler that the event names as its source.
        profile: Sym,
        /// Its content.
        event: PodEvent,
    },
}

/// The scheduler's end of every [`Handle`].
#[derive(Clone, Default)]
pub struct Host(Arc<Shared>);

type ShownArgs = Vec<(&'static str, Value)>;

#[derive(Default)]
struct Shared {
    client: Option<kube::Client>,
    needs: Mutex<Needs>,
    suppliers: Mutex<BTreeMap<Sym, Arc<OnceLock<Supplier>>>>,
    /// By profile and plugin.
    shown_args: Mutex<BTreeMap<(Sym, Sym), ShownArgs>>,
    requests: Arc<Mutex<Vec<Request>>>,
    notify: Arc<OnceLock<Box<dyn Fn() + Send + Sync>>>,
}

impl Host {
    /// A simulation has no client.
    pub fn new(client: Option<kube::Client>) -> Self {
        Self(Arc::new(Shared { client, ..Shared::default() }))
    }

    /// The client that every [`Handle`] gives out.
    pub fn client(&self) -> Option<&kube::Client> {
        self.0.client.as_ref()
    }

    /// For the plugins of a new configuration: they declare their needs afresh, and reach the same engine.
    pub fn successor(&self) -> Self {
        let Shared { client, requests, notify, .. } = &*self.0;
        let (client, requests, notify) = (client.clone(), requests.clone(), notify.clone());
        Self(Arc::new(Shared { client, requests, notify, ..Shared::default() }))
    }

    /// The handle to give to one plugin's factory in one profile.
    pub fn handle(&self, profile: &Sym, plugin: &Sym) -> Handle {
        Handle { plugin: plugin.clone(), profile: profile.clone(), host: self.clone() }
    }

    /// What the factories that have run so far declared.
    pub fn needs(&self) -> Needs {
        lock(&self.0.needs).clone()
    }

    /// What a plugin's factory has passed to [`Handle::show_arg`].
    pub fn take_shown_args(&self, profile: &Sym, plugin: &Sym) -> ShownArgs {
        lock(&self.0.shown_args).remove(&(profile.clone(), plugin.clone())).unwrap_or_default()
    }

    /// Sets, once, what to call when a request arrives. It must not block.
    pub fn on_request(&self, notify: impl Fn() + Send + Sync + 'static) {
        self.0.notify.get_or_init(|| Box::new(notify));
    }

    /// Those made since the last call, oldest first.
    pub fn take_requests(&self) -> Vec<Request> {
        mem::take(&mut lock(&self.0.requests))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
