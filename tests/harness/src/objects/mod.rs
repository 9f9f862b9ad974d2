//! Builders for the JSON of API objects. [`Object::set`] reaches any field without a method.

pub mod devices;
mod node;
mod pod;
mod storage;

use std::marker::PhantomData;

use serde_json::{Value, json};

pub use node::{Node, node};
pub use pod::{Pod, pod};
pub use storage::*;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";

/// The JSON of an object of kind `K`. It converts into a [`Value`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Object<K> {
    json: Value,
    kind: PhantomData<K>,
}

impl<K> Object<K> {
    fn new(api_version: &str, kind: &str, name: &str) -> Self {
        Self {
            json: json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
            kind: PhantomData,
        }
    }

    /// Sets the field at a dotted path, such as `spec.containers.0.image`, creating the objects above it.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.field(path) = value.into();
        self
    }

    /// Appends to the list at a dotted path.
    pub fn push(mut self, path: &str, item: impl Into<Value>) -> Self {
        match self.field(path) {
            Value::Array(items) => items.push(item.into()),
            unset => *unset = Value::Array(vec![item.into()]),
        }
        self
    }

    /// Sets an entry of the map at a dotted path. The key may have dots of its own.
    pub fn insert(mut self, path: &str, key: &str, value: impl Into<Value>) -> Self {
        self.field(path)[key] = value.into();
        self
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.set("metadata.namespace", namespace)
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.insert("metadata.labels", key, value)
    }

    fn field(&mut self, path: &str) -> &mut Value {
        path.split('.').fold(&mut self.json, |parent, step| match step.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[step],
        })
    }
}

impl<K> From<Object<K>> for Value {
    fn from(object: Object<K>) -> Self {
        object.json
    }
}

/// Marks an [`Object`] as a PodGroup.
#[derive(Clone, Debug)]
pub struct PodGroup;

/// A PodGroup in the `default` namespace.
pub fn pod_group(name: &str, min_member: usize) -> Object<PodGroup> {
    Object::new("scheduling.x-k8s.io/v1alpha1", "PodGroup", name)
        .namespace("default")
        .set("spec.minMember", min_member)
}

/// A gang of Kubernetes' own PodGroup API, in the `default` namespace.
pub fn native_pod_group(name: &str, min_count: usize) -> Object<()> {
    Object::new("scheduling.k8s.io/v1beta1", "PodGroup", name)
        .namespace("default")
        .set("spec.schedulingPolicy.gang.minCount", min_count)
}

impl Object<PodGroup> {
    pub fn within(self, label: &str) -> Self {
        self.insert("metadata.annotations", "berth.sched/required-topology", label)
    }

    pub fn close_by(self, labels: &str) -> Self {
        self.insert("metadata.annotations", "berth.sched/preferred-topology", labels)
    }

    pub fn disrupted_whole(self) -> Self {
        self.insert("metadata.annotations", "berth.sched/disruption", "all")
    }

    pub fn min_resource(self, resource: &str, quantity: &str) -> Self {
        self.insert("spec.minResources", resource, quantity)
    }

    pub fn timeout_seconds(self, seconds: u32) -> Self {
        self.set("spec.scheduleTimeoutSeconds", seconds)
    }
}

pub fn namespace(name: &str) -> Object<()> {
    Object::new("v1", "Namespace", name)
}

/// A PodDisruptionBudget over the pods of `app` in the `default` namespace. The API server ignores a status
/// on creation, so there it must be patched in.
pub fn disruption_budget(app: &str, allowed: u32) -> Object<()> {
    Object::new("policy/v1", "PodDisruptionBudget", app)
        .namespace("default")
        .set("spec.selector.matchLabels.app", app)
        .set("status.disruptionsAllowed", allowed)
}

pub fn priority_class(name: &str, value: i32) -> Object<()> {
    Object::new("scheduling.k8s.io/v1", "PriorityClass", name).set("value", value)
}

/// As `kubectl get` wraps objects of many kinds.
pub fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// A KubeSchedulerConfiguration, with a request rate that does not hold kube-scheduler back.
pub fn configuration(profiles: &Value) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": 5000, "burst": 5000},
        "profiles": profiles,
    })
}
