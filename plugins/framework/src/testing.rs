//! Tests one plugin against a few objects, with no cluster and no clock.
//!
//! A [`Rig`] builds the plugin from its factory and calls its hooks as the scheduler does. Like an assertion,
//! it panics if a manifest is malformed or a hook fails with an error.
//!
//! ```
//! use berth_framework::{testing::{Rig, node, pod}, *};
//! use serde_json::json;
//!
//! struct NoSpot;
//!
//! impl Plugin for NoSpot {
//!     fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
//!         hooks.filter()
//!     }
//! }
//!
//! impl Filter for NoSpot {
//!     type State = Sym;
//!
//!     fn pre_filter(&self, _: &mut Cycle) -> Outcome<PreFiltered<Sym>> {
//!         Ok(PreFiltered::AllNodes("spot".into()))
//!     }
//!
//!     fn filter(&self, key: &Sym, node: NodeView) -> Result<(), Misfit> {
//!         Misfit::unresolvable("node(s) were spot nodes").unless(node.node().label(key).is_none())
//!     }
//! }
//!
//! let mut rig = Rig::new(|_: NoArgs, _: &Handle| Ok(NoSpot), json!({})).unwrap();
//! let web = pod("web", &[]);
//! rig.apply(&node("cheap", &[("spot", "yes")]));
//! assert_eq!(rig.filter(&web).unwrap_err(), "0/1 nodes are available: 1 node(s) were spot nodes.");
//! assert!(rig.wakes(&web, &node("cheap", &[])));
//! assert_eq!(rig.filter(&web).unwrap(), ["cheap"]);
//! ```

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{
    Cache, Cycle, CycleState, Event, Feasible, Handle, Host, InvalidArgs, Kind, Node, NodeId, ObjectKey,
    Permitted, Plugin, Pod, Point, Registry, Request, Uid,
    runtime::{Enabled, Failure, Profile},
};

const NAME: &str = "UnderTest";

/// The manifest of a node with these labels, 4 CPUs, 16 GiB and room for 110 pods.
pub fn node(name: &str, labels: &[(&str, &str)]) -> Value {
    let mut node = manifest("Node", name, labels);
    node["status"] = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 110}});
    node
}

/// The manifest of a pending pod with these labels, whose one container requests nothing.
pub fn pod(name: &str, labels: &[(&str, &str)]) -> Value {
    let mut pod = manifest("Pod", name, labels);
    pod["spec"] = json!({"containers": [{"name": "main"}]});
    pod
}

fn manifest(kind: &str, name: &str, labels: &[(&str, &str)]) -> Value {
    let labels: Map<_, _> = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}})
}

/// Where a pod stands with the plugin's Reserve and Permit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on to be bound.
    Allowed,
    /// It keeps its room for at most this long.
    Waiting(Duration),
    /// It has lost its room, with this message.
    Denied(String),
}

/// One plugin, enabled wherever it can be, and a cluster that starts empty.
pub struct Rig {
    host: Host,
    profile: Profile,
    cache: Cache,
    reserved: BTreeMap<Uid, (CycleState, Verdict)>,
}

impl Rig {
    /// Builds the plugin as a configuration with these `args` would. Its handle has no client.
    pub fn new<A: DeserializeOwned, P: Plugin>(
        factory: impl Fn(A, &Handle) -> Result<P, InvalidArgs> + 'static,
        args: Value,
    ) -> Result<Self, InvalidArgs> {
        let (host, mut registry, name) = (Host::new(None), Registry::default(), NAME.into());
        registry.register(NAME, factory);
        let instance = registry.build(NAME, args, &host.handle(&name, &name)).expect("it is registered")?;
        let points = Point::ALL.into_iter().filter(|point| instance.implements(*point));
        let enabled = || vec![Enabled { name: name.clone(), instance: instance.clone(), weight: 1 }];
        let profile = Profile::new(name.clone(), 0, &points.map(|point| (point, enabled())).collect());
        Ok(Self { cache: Cache::new(&host.needs()), host, profile, reserved: BTreeMap::new() })
    }

    /// What the plugin's hooks see.
    pub fn snapshot(&self) -> &Cache {
        &self.cache
    }

    /// Adds or replaces a node, a pod that has a `spec.nodeName`, or an object that the plugin watches.
    #[track_caller]
    pub fn apply(&mut self, manifest: &Value) {
        self.change(manifest, |_, _, _| true);
    }

    /// Applies the manifest, and says whether that gives a pod which the plugin refused another try.
    #[track_caller]
    pub fn wakes(&mut self, pod: &Value, manifest: &Value) -> bool {
        let pod = self.decode(pod);
        self.change(manifest, |profile, event, cache| match profile.wake_ups.first() {
            Some((_, Some(hook))) if !matches!(event, Event::NodeAdded) => {
                passed(hook.call(|it| it.notices(event) && it.could_cure(event, &pod, cache)))
            }
            _ => true,
        })
    }

    /// The nodes that pass the plugin's Filter, or else the message that the pod would get.
    #[track_caller]
    pub fn filter(&self, pod: &Value) -> Result<Vec<String>, String> {
        let (pod, state) = (&self.decode(pod), &mut CycleState::default());
        let filters = passed(self.profile.pre_filter(&mut Cycle { pod, snapshot: &self.cache, state }));
        match passed(filters.fitting(&self.cache)) {
            none if none.is_empty() => Err(passed(filters.diagnose(&self.cache)).to_string()),
            nodes => Ok(nodes.iter().map(|node| self.name_of(node)).collect()),
        }
    }

    /// Every node's normalised score, by its name, as if all had passed the filters.
    #[track_caller]
    pub fn score(&self, pod: &Value) -> BTreeMap<String, i64> {
        let (pod, state) = (&self.decode(pod), &mut CycleState::default());
        let feasible = Feasible::from(self.cache.nodes().clone());
        let scorers = self.profile.pre_score(&mut Cycle { pod, snapshot: &self.cache, state }, &feasible);
        let scores = passed(passed(scorers).totals(&feasible, &self.cache));
        feasible.list().iter().map(|&node| self.name_of(node)).zip(scores).collect()
    }

    /// Gives the pod room on the node, and runs Reserve and Permit. A denial runs Unreserve.
    #[track_caller]
    pub fn permit(&mut self, manifest: &Value, node: &str) -> Verdict {
        let (pod, node, mut state) = (&self.decode(manifest), &node.into(), CycleState::default());
        self.cache.place(pod.clone(), node);
        let cycle = &mut Cycle { pod, snapshot: &self.cache, state: &mut state };
        let reserved =
            self.profile.reserve.iter().try_for_each(|hook| hook.ask(|it| it.reserve(cycle, node)));
        let permitted = reserved.and_then(|()| match self.profile.permit.first() {
            Some(hook) => hook.ask(|it| it.permit(cycle, node)),
            None => Ok(Permitted::Now),
        });
        let verdict = match permitted {
            Err(failure) if !failure.is_error() => Verdict::Denied(failure.refusal.message().into()),
            other => match passed(other) {
                Permitted::Now => Verdict::Allowed,
                Permitted::Wait(timeout) => Verdict::Waiting(timeout),
            },
        };
        self.decide(&pod.uid, state, verdict);
        self.verdict(manifest)
    }

    /// Where a pod stands now that has been through [`permit`](Self::permit). The plugin may have allowed or
    /// rejected it since, through its [`Handle`].
    #[track_caller]
    pub fn verdict(&mut self, pod: &Value) -> Verdict {
        for request in self.host.take_requests() {
            let (uid, verdict) = match request {
                Request::Allow { pod, .. } => (pod, Verdict::Allowed),
                Request::Reject { pod, message, .. } => (pod, Verdict::Denied(message)),
                _ => continue,
            };
            if let Some((state, Verdict::Waiting(_))) = self.reserved.get_mut(&uid) {
                let state = std::mem::take(state);
                self.decide(&uid, state, verdict);
            }
        }
        self.reserved.get(&self.decode(pod).uid).expect("the pod has not been through `permit`").1.clone()
    }

    fn decide(&mut self, uid: &Uid, mut state: CycleState, verdict: Verdict) {
        let placement = self.cache.placement(uid).expect("`permit` placed it").clone();
        self.cache.set_waiting(&placement.pod, matches!(verdict, Verdict::Waiting(_)));
        if matches!(verdict, Verdict::Denied(_)) {
            let cycle = &mut Cycle { pod: &placement.pod, snapshot: &self.cache, state: &mut state };
            let node = &self.cache.view(placement.node).node().name;
            self.profile.reserve.iter().for_each(|hook| passed(hook.call(|it| it.unreserve(cycle, node))));
            self.cache.unplace(uid);
        }
        self.reserved.insert(uid.clone(), (state, verdict));
    }

    /// Says whether `wakes` holds for any event that the manifest causes.
    #[track_caller]
    fn change(&mut self, manifest: &Value, wakes: impl Fn(&Profile, &Event, &Cache) -> bool) -> bool {
        let (json, needs) = (manifest.to_string(), self.host.needs());
        let is = |kind: Kind| manifest["kind"] == kind.kind && manifest["apiVersion"] == kind.api_version();
        if is(Kind::NODE) {
            let (id, old) = self.cache.set_node(Node::from_json(&json, &needs).expect("a valid node"));
            let new = self.cache.view(id).node();
            let event = old.as_ref().map_or(Event::NodeAdded, |old| Event::NodeUpdated { id, old, new });
            return old.as_ref() != Some(new) && wakes(&self.profile, &event, &self.cache);
        }
        if is(Kind::POD) {
            let pod = self.decode(manifest);
            let (node, old) = self.cache.place(pod.clone(), pod.node_name.as_ref().expect("a spec.nodeName"));
            let event = Event::Pod { node, old: old.as_ref().map(|old| &*old.pod), new: Some(&pod) };
            return wakes(&self.profile, &event, &self.cache);
        }
        let watches: Vec<_> = needs.watches.iter().filter(|watch| is(watch.kind)).collect();
        assert!(
            !watches.is_empty(),
            "the plugin does not watch {} {}",
            manifest["apiVersion"],
            manifest["kind"]
        );
        watches.into_iter().fold(false, |woken, watch| {
            let field = |name, unset| manifest["metadata"][name].as_str().unwrap_or(unset);
            let namespace = if watch.namespaced { field("namespace", "default") } else { "" };
            let key = &ObjectKey { namespace: namespace.into(), name: field("name", "").into() };
            let object = (watch.decode)(&json).expect("an object that the plugin's view can decode");
            let changed = self.cache.set_object(watch.view, key, Some(object));
            woken || (changed && wakes(&self.profile, &Event::Object { view: watch.view, key }, &self.cache))
        })
    }

    #[track_caller]
    fn decode(&self, pod: &Value) -> Arc<Pod> {
        Pod::from_json(&pod.to_string(), &self.host.needs()).expect("a valid pod").into()
    }

    fn name_of(&self, node: NodeId) -> String {
        self.cache.view(node).node().name.to_string()
    }
}

#[track_caller]
fn passed<T>(outcome: Result<T, Failure>) -> T {
    match outcome {
        Ok(value) => value,
        Err(failure) => panic!("the plugin failed: {}", failure.refusal.message()),
    }
}
