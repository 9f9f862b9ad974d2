//! The volume plugins' decisions, through `berth simulate`.

mod binding;
mod capacity;
mod limits;
mod preemption;
mod restrictions;
mod shared_claims;
mod zones;

use berth_harness::{HOSTNAME_LABEL, Object, Report, Volume, node, volume};
use serde_json::{Value, json};

/// Objects of any kinds, beside nodes n1 and n2 in zone a and n3 in zone b. Pods are tried in order.
#[macro_export]
macro_rules! cluster {
    ($($object:expr),* $(,)?) => { $crate::Cluster::of([$(serde_json::Value::from($object)),*]) };
}

pub struct Cluster {
    objects: Vec<Value>,
    profiles: Value,
}

impl Cluster {
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let nodes = [("n1", "a"), ("n2", "a"), ("n3", "b")].map(|(name, zone)| node(name).zone(zone).into());
        Self { objects: nodes.into_iter().chain(objects).collect(), profiles: json!([{}]) }
    }

    pub fn with(mut self, object: impl Into<Value>) -> Self {
        self.objects.push(object.into());
        self
    }

    pub fn profiles(self, profiles: Value) -> Self {
        Self { profiles, ..self }
    }

    pub fn run(&self) -> Report {
        Report::of(env!("CARGO_BIN_EXE_berth"), &self.objects, &self.profiles).unwrap()
    }
}

/// A volume of the class `local`, on one node.
pub fn local(name: &str, size: &str, node: &str) -> Object<Volume> {
    volume(name, "local", size).reachable_from(HOSTNAME_LABEL, node)
}

/// A pod that may run on one node alone.
pub fn pod_for(name: &str, node: &str) -> Object<berth_harness::Pod> {
    berth_harness::pod(name).node_selector(HOSTNAME_LABEL, node)
}
