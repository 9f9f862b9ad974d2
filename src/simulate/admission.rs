//! What the API server's default admission plugins do to a pod, as far as that bears on its place.
//!
//! The defaults that need no other object, such as requests from limits, come with the pod's decoding.

mod objects;

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    sync::Arc,
};

use anyhow::Context;
use berth_framework::{Effect, Interned, List, Needs, Pod, Shape, Toleration, TolerationOperator};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use self::objects::{LimitRange, PriorityClass, Requirements, RuntimeClass, Scheduling, Spec};
use super::{
    files::{Object, in_field},
    kinds::{LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS},
};

/// Every cluster has these.
const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
/// Every pod puts up with these for a while.
const TOLERATED: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// A pod that has yet to be admitted.
#[derive(Clone)]
pub struct Draft {
    pub pod: Arc<Pod>,
    /// Whether an API server has seen it.
    pub stored: bool,
    /// `None` if there is nothing to do. Replicas share one.
    spec: Option<Interned<Spec>>,
}

pub struct Admission {
    priority_classes: HashMap<String, PriorityClass>,
    runtime_classes: HashMap<String, RuntimeClass>,
    /// By namespace, then by the LimitRange's name.
    container_defaults: HashMap<String, BTreeMap<String, Requirements>>,
    missing_runtime_classes: BTreeSet<String>,
    /// With its JSON. Replicas tend to come one after another.
    last_spec: (String, Interned<Spec>),
}

impl Default for Admission {
    fn default() -> Self {
        let class = |(name, value): (&str, _)| (name.into(), PriorityClass { value, ..Default::default() });
        Self {
            priority_classes: SYSTEM_CLASSES.into_iter().map(class).collect(),
            runtime_classes: HashMap::default(),
            container_defaults: HashMap::default(),
            missing_runtime_classes: BTreeSet::new(),
            last_spec: Default::default(),
        }
    }
}

impl Admission {
    /// Says whether the object is one that admission reads.
    pub fn add(&mut self, object: Object) -> anyhow::Result<bool> {
        if object.is(PRIORITY_CLASS) {
            self.priority_classes.insert(object.name.into(), object.parse()?);
        } else if object.is(RUNTIME_CLASS) {
            self.runtime_classes.insert(object.name.into(), object.parse()?);
        } else if object.is(LIMIT_RANGE) {
            let ranges = self.container_defaults.entry(object.namespace_or_default().into()).or_default();
            ranges.insert(object.name.into(), object.parse::<LimitRange>()?.defaults());
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Keeps what admitting the pod will take, since its JSON is not kept.
    pub fn draft(&mut self, pod: Arc<Pod>, json: &str) -> anyhow::Result<Draft> {
        #[derive(Deserialize)]
        struct Manifest<'a> {
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
        }
        // Decoding gives a manifest its `namespace/name` for a UID.
        let name = pod.uid.strip_prefix(pod.namespace().as_str()).and_then(|it| it.strip_prefix('/'));
        let stored = name != Some(&pod.name);
        // A stored pod is spared a second reading, unless it was written by hand and lacks its priority.
        if stored && (pod.shape.priority != 0 || !json.contains("priorityClassName")) {
            return Ok(Draft { pod, stored, spec: None });
        }
        let json = serde_json::from_str::<Manifest>(json)?.spec.map_or("{}", RawValue::get);
        if self.last_spec.0 != json {
            let spec = serde_json::from_str(json).map_err(|error| in_field("spec", json, &error))?;
            self.last_spec = (json.into(), Interned::new(spec));
        }
        Ok(Draft { pod, stored, spec: Some(self.last_spec.1.clone()) })
    }

    pub fn admit(
        &mut self,
        drafts: impl Iterator<Item = Draft>,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Vec<Arc<Pod>>> {
        let mut admitted = HashMap::default();
        let pods = drafts.map(|Draft { mut pod, stored, spec }| {
            let Some(spec) = spec else { return Ok(pod) };
            let shape = match admitted.entry((pod.shape.clone(), spec.clone(), stored)) {
                Entry::Occupied(entry) => Interned::clone(entry.get()),
                Entry::Vacant(entry) => {
                    let shape = self.admitted(&pod.shape, &spec, stored);
                    entry.insert(Interned::new(shape.with_context(|| format!("Pod {pod}"))?)).clone()
                }
            };
            Arc::make_mut(&mut pod).shape = shape;
            Ok(pod)
        });
        let pods = pods.collect();
        warnings.extend(self.missing_runtime_classes.iter().map(|name| {
            format!("RuntimeClass {name} is not in the input, so its overhead and its nodes are left out")
        }));
        pods
    }

    fn admitted(&mut self, shape: &Shape, spec: &Spec, stored: bool) -> anyhow::Result<Shape> {
        let mut shape = shape.clone();
        if let Some(class) = self.priority_class(spec)? {
            shape.priority = class.value;
            shape.preempts &= class.preemption_policy.as_deref() != Some("Never");
        }
        if stored {
            return Ok(shape);
        }
        let mut sized = spec.clone();
        self.apply_limit_ranges(&shape.namespace, &mut sized);
        tolerate_outages(&mut shape);
        self.apply_runtime_class(&mut shape, &mut sized);
        if sized != *spec {
            let Pod { shape: sized, .. } =
                Pod::from_json(&json!({"spec": sized}).to_string(), &Needs::default())?;
            shape.requests = sized.requests.clone();
            shape.extended_requests = sized.extended_requests.clone();
            shape.qos = sized.qos;
        }
        Ok(shape)
    }

    fn priority_class(&self, spec: &Spec) -> anyhow::Result<Option<&PriorityClass>> {
        Ok(match spec.priority_class_name.as_deref() {
            _ if spec.priority.is_some() => None,
            None | Some("") => {
                let defaults = self.priority_classes.values().filter(|it| it.global_default == Some(true));
                defaults.min_by_key(|class| class.value)
            }
            Some(name) => Some(self.priority_classes.get(name).with_context(|| {
                format!("its PriorityClass {name:?} is not in the input: add it, or set spec.priority")
            })?),
        })
    }

    fn apply_limit_ranges(&self, namespace: &str, spec: &mut Spec) {
        for defaults in self.container_defaults.get(namespace).into_iter().flat_map(BTreeMap::values) {
            for container in spec.containers.iter_mut().chain(&mut spec.init_containers).flatten() {
                let Requirements { requests, limits } = container.resources.get_or_insert_default();
                // The container's own limit comes before a default request.
                requests.fill_from(limits);
                requests.fill_from(&defaults.requests);
                limits.fill_from(&defaults.limits);
            }
        }
    }

    fn apply_runtime_class(&mut self, shape: &mut Shape, spec: &mut Spec) {
        let Some(name) = &spec.runtime_class_name else { return };
        let Some(RuntimeClass { overhead, scheduling }) = self.runtime_classes.get(name) else {
            self.missing_runtime_classes.insert(name.clone());
            return;
        };
        overhead.iter().for_each(|overhead| spec.overhead.fill_from(&overhead.pod_fixed));
        if let Some(Scheduling { node_selector, tolerations }) = scheduling {
            shape.node_selector = shape.node_selector.and(&node_selector.clone().into());
            tolerate(shape, tolerations.iter().cloned());
        }
    }
}

fn tolerate_outages(shape: &mut Shape) {
    for key in TOLERATED {
        let covers = |it: &Toleration| {
            (it.key.is_empty() || *it.key == *key) && matches!(it.effect, Effect::Unset | Effect::NoExecute)
        };
        if !shape.tolerations.iter().any(covers) {
            let (operator, effect) = (TolerationOperator::Exists, Effect::NoExecute);
            tolerate(shape, [Toleration { key: key.into(), operator, effect, ..Toleration::default() }]);
        }
    }
}

fn tolerate(shape: &mut Shape, more: impl IntoIterator<Item = Toleration>) {
    shape.tolerations = shape.tolerations.iter().cloned().chain(more).collect::<List<_>>().into();
}
