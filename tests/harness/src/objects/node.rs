use serde_json::json;

use super::{HOSTNAME_LABEL, Object, ZONE_LABEL};

/// Marks an [`Object`] as a node.
#[derive(Clone, Debug)]
pub struct Node;

/// A ready node with 4 CPUs, 16 GiB, room for 110 pods and its hostname label.
pub fn node(name: &str) -> Object<Node> {
    Object::<Node>::new("v1", "Node", name)
        .label(HOSTNAME_LABEL, name)
        .allocatable("cpu", "4")
        .allocatable("memory", "16Gi")
        .allocatable("pods", "110")
        .push("status.conditions", json!({"type": "Ready", "status": "True"}))
}

impl Object<Node> {
    /// Sets both the capacity and the allocatable amount.
    pub fn allocatable(self, resource: &str, quantity: &str) -> Self {
        self.insert("status.capacity", resource, quantity).insert("status.allocatable", resource, quantity)
    }

    pub fn zone(self, zone: &str) -> Self {
        self.label(ZONE_LABEL, zone)
    }

    pub fn taint(self, key: &str, value: &str, effect: &str) -> Self {
        self.push("spec.taints", json!({"key": key, "value": value, "effect": effect}))
    }
}
