//! The demo's nodes and apps. They are sized so that the same pods fit whatever the order.

use berth_harness::{HOSTNAME_LABEL, Object, Pod, PodGroup, ZONE_LABEL, node, pod, pod_group};
use serde_json::Value;

pub const GPU: &str = "nvidia.com/gpu";

/// Three zones, each with two ordinary nodes and a tainted one with four GPUs.
pub fn nodes() -> Vec<Value> {
    let in_zone = |zone: &str| {
        let machine = |name: &str, cpus| {
            node(&format!("{name}-{zone}")).zone(&format!("zone-{zone}")).allocatable("cpu", cpus)
        };
        let gpu_machine = machine("gpu", "16").allocatable(GPU, "4").taint(GPU, "present", "NoSchedule");
        [machine("node1", "8"), machine("node2", "8"), gpu_machine]
    };
    ["a", "b", "c"].into_iter().flat_map(in_zone).map(Value::from).collect()
}

/// Identical pods.
pub struct App {
    pub name: &'static str,
    pub wants: &'static str,
    pub replicas: usize,
    /// How many replicas the cluster has a place for.
    pub fitting: usize,
    template: Object<Pod>,
}

pub fn apps() -> Vec<App> {
    let cpus = |count| pod("").request("cpu", count).request("memory", "1Gi");
    let gpus = |count| cpus("2").limit(GPU, count).tolerate(GPU);
    let app = |name, wants, replicas, fitting, template| App { name, wants, replicas, fitting, template };
    vec![
        app("web", "1 CPU each, spread evenly over the zones", 6, 6, cpus("1").spread("web", ZONE_LABEL)),
        app(
            "cache",
            "2 CPUs each, never two on a node",
            7,
            6,
            cpus("2").anti_affinity("cache", HOSTNAME_LABEL),
        ),
        app("infer", "1 GPU each", 2, 2, gpus("1")),
        app("tune", "2 GPUs each, as a gang: all or none", 4, 4, gpus("2").group("tune")),
        app("train", "2 GPUs each, as a gang: all or none", 8, 0, gpus("2").group("train")),
        app("giant", "64 CPUs", 1, 0, cpus("64")),
    ]
}

impl App {
    pub fn pods(&self) -> impl Iterator<Item = Object<Pod>> {
        let replica = |index| {
            self.template.clone().app(self.name).set("metadata.name", format!("{}-{index}", self.name))
        };
        (0..self.replicas).map(replica)
    }

    pub fn pod_group(&self) -> Option<Object<PodGroup>> {
        let template = Value::from(self.template.clone());
        Some(pod_group(
            template["metadata"]["labels"][berth_harness::POD_GROUP_LABEL].as_str()?,
            self.replicas,
        ))
    }
}
