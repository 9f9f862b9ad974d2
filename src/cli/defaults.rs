//! The default profile: kube-scheduler's plugins in its order and with its weights, and then Coscheduling.

use berth_coscheduling::Coscheduling;
use berth_devices::DynamicResources;
use berth_framework::Registry;
use berth_preemption::DefaultPreemption;

use crate::config::DefaultPlugin;

pub const PLUGINS: &[DefaultPlugin] = &[
    plugin("SchedulingGates", 1),
    plugin("PrioritySort", 1),
    plugin("NodeUnschedulable", 1),
    plugin("NodeName", 1),
    plugin("TaintToleration", 3),
    plugin("NodeAffinity", 2),
    plugin("NodePorts", 1),
    plugin("NodeResourcesFit", 1),
    plugin("VolumeRestrictions", 1),
    plugin("NodeVolumeLimits", 1),
    plugin("VolumeBinding", 1),
    plugin("VolumeZone", 1),
    plugin("PodTopologySpread", 2),
    plugin("InterPodAffinity", 2),
    plugin(DynamicResources::NAME, 2),
    plugin(DefaultPreemption::NAME, 1),
    plugin("NodeResourcesBalancedAllocation", 1),
    plugin("ImageLocality", 1),
    plugin("DefaultBinder", 1),
    plugin("NodeDeclaredFeatures", 1),
    plugin(Coscheduling::NAME, 1),
];

const fn plugin(name: &'static str, weight: i32) -> DefaultPlugin {
    DefaultPlugin { name, weight }
}

/// Has a factory for each of [`PLUGINS`].
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    berth_stock::register(&mut registry);
    berth_volumes::register(&mut registry);
    registry.register(DynamicResources::NAME, DynamicResources::new);
    registry.register(DefaultPreemption::NAME, DefaultPreemption::new);
    registry.register(Coscheduling::NAME, Coscheduling::new);
    registry
}
