use serde_json::{Value, json};

use super::{Object, POD_GROUP_LABEL};

/// Marks an [`Object`] as a pod.
#[derive(Clone, Debug)]
pub struct Pod;

/// A pod for the scheduler `berth`, in the `default` namespace, with one container that requests nothing.
pub fn pod(name: &str) -> Object<Pod> {
    Object::<Pod>::new("v1", "Pod", name)
        .namespace("default")
        .scheduler("berth")
        .push("spec.containers", json!({"name": "main", "image": "app:1"}))
}

impl Object<Pod> {
    pub fn scheduler(self, name: &str) -> Self {
        self.set("spec.schedulerName", name)
    }

    pub fn request(self, resource: &str, quantity: &str) -> Self {
        self.insert("spec.containers.0.resources.requests", resource, quantity)
    }

    /// The API server copies a limit to a missing request. Extended resources must be given this way.
    pub fn limit(self, resource: &str, quantity: &str) -> Self {
        self.insert("spec.containers.0.resources.limits", resource, quantity)
    }

    /// Makes the pod one that is already bound.
    pub fn on_node(self, node: &str) -> Self {
        self.set("spec.nodeName", node)
    }

    pub fn node_selector(self, key: &str, value: &str) -> Self {
        self.insert("spec.nodeSelector", key, value)
    }

    /// Tolerates every taint with this key.
    pub fn tolerate(self, key: &str) -> Self {
        self.push("spec.tolerations", json!({"key": key, "operator": "Exists"}))
    }

    /// Joins a PodGroup.
    pub fn group(self, name: &str) -> Self {
        self.label(POD_GROUP_LABEL, name)
    }

    /// Makes the pod one of the Job named `job` with this UID.
    pub fn of_job(self, uid: &str) -> Self {
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": uid, "controller": true});
        self.push("metadata.ownerReferences", owner)
    }

    /// Sets the `app` label, which the three rules below select by.
    pub fn app(self, app: &str) -> Self {
        self.label("app", app)
    }

    /// Requires an even spread of `app`'s pods over the values of the node label `topology`.
    pub fn spread(self, app: &str, topology: &str) -> Self {
        let mut constraint = term(app, topology);
        constraint["maxSkew"] = 1.into();
        constraint["whenUnsatisfiable"] = "DoNotSchedule".into();
        self.push("spec.topologySpreadConstraints", constraint)
    }

    /// Requires a pod of `app` in the same `topology` domain.
    pub fn affinity(self, app: &str, topology: &str) -> Self {
        self.push(
            "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            term(app, topology),
        )
    }

    /// Forbids a pod of `app` in the same `topology` domain.
    pub fn anti_affinity(self, app: &str, topology: &str) -> Self {
        self.push(
            "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            term(app, topology),
        )
    }
}

fn term(app: &str, topology: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology})
}
