//! kube-scheduler's default plugins, with its names, args and decisions.

#![warn(missing_docs)]

pub mod binding;
mod default_binder;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
mod node_declared_features;
mod node_labels;
mod node_name;
mod node_ports;
mod node_resources;
mod node_unschedulable;
mod nominated_domains;
mod pod_topology_spread;
mod priority_sort;
mod scheduling_gates;
mod taint_toleration;

use berth_framework::{NoArgs, Registry};

/// Adds those of kube-scheduler's default plugins that have no crate of their own.
pub fn register(registry: &mut Registry) {
    registry.register("SchedulingGates", |NoArgs {}, _| Ok(scheduling_gates::SchedulingGates));
    registry.register("PrioritySort", |NoArgs {}, _| Ok(priority_sort::PrioritySort));
    registry.register("NodeUnschedulable", node_unschedulable::NodeUnschedulable::new);
    registry.register("NodeName", |NoArgs {}, _| Ok(node_name::NodeName));
    registry.register("TaintToleration", |NoArgs {}, _| Ok(taint_toleration::TaintToleration));
    registry.register("NodeAffinity", node_affinity::NodeAffinity::new);
    registry.register("NodePorts", |NoArgs {}, _| Ok(node_ports::NodePorts));
    registry.register("NodeResourcesFit", node_resources::Fit::new);
    registry.register("PodTopologySpread", pod_topology_spread::PodTopologySpread::new);
    registry.register("InterPodAffinity", inter_pod_affinity::InterPodAffinity::new);
    registry.register("NodeResourcesBalancedAllocation", node_resources::BalancedAllocation::new);
    registry.register("ImageLocality", |NoArgs {}, _| Ok(image_locality::ImageLocality));
    registry.register("DefaultBinder", default_binder::DefaultBinder::new);
    registry
        .register("NodeDeclaredFeatures", |NoArgs {}, _| Ok(node_declared_features::NodeDeclaredFeatures));
}
