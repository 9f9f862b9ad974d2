//! The objects of each workload's cluster.

use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, Object, Pod, User, ZONE_LABEL, claim, csi_node, devices, namespace, node,
    pod, pod_group, priority_class, volume,
};
use serde_json::{Value, json};

pub const ZONES: usize = 10;
const RACK_LABEL: &str = "example.com/rack";
const NODES_PER_RACK: usize = 25;
const POOLS: [&str; 3] = ["general", "compute", "memory"];
const MIXED_APPS: usize = 300;
const GANG_SIZES: [usize; 4] = [8, 16, 32, 64];
const ATTACH_LIMIT: u32 = 25;
const GPUS_PER_NODE: usize = 8;
/// kube-scheduler reads every slice for each node that it tries, so more would take it many minutes.
const MAX_GPU_PODS: usize = 1_000;
const MAX_VOLUME_PODS: usize = 1_500;
const NAMESPACES: usize = 1_000;
const VICTIMS_PER_NODE: usize = 3;

#[derive(Clone, Copy)]
pub struct Size {
    pub nodes: usize,
    pub pods: usize,
}

impl Size {
    pub fn at_most(self, pods: usize) -> Self {
        Self { pods: self.pods.min(pods), ..self }
    }
}

/// What a cluster holds besides its nodes.
pub struct Contents {
    /// Created before the pending pods. Lazy, because it can be very large.
    pub setting: Box<dyn Iterator<Item = Value>>,
    /// Named by [`pod_name`], from 0 up.
    pub pending: Vec<Object<Pod>>,
    /// How many the pending pods are dealt out to.
    pub namespaces: usize,
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

pub fn pod_name(index: usize) -> String {
    format!("pod-{index:06}")
}

pub fn namespace_name(index: usize) -> String {
    if index == 0 { "default".into() } else { format!("team-{index}") }
}

fn zone_name(index: usize) -> String {
    format!("zone-{}", index % ZONES)
}

pub fn nodes(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|index| {
        node(&node_name(index))
            .zone(&zone_name(index))
            .label(RACK_LABEL, &format!("rack-{}-{}", index % ZONES, index / ZONES / NODES_PER_RACK))
            .label("pool", POOLS[index % POOLS.len()])
            .allocatable("cpu", "32")
            .allocatable("memory", "128Gi")
            .into()
    })
}

pub fn small_pod(name: &str, app: &str) -> Object<Pod> {
    pod(name).app(app).request("cpu", "100m").request("memory", "256Mi")
}

pub fn urgent_class() -> Value {
    priority_class("urgent", 1_000).into()
}

pub fn urgent(pod: Object<Pod>) -> Object<Pod> {
    pod.set("spec.priorityClassName", "urgent")
}

fn only(pending: impl Iterator<Item = Object<Pod>>) -> Contents {
    Contents { setting: Box::new(std::iter::empty()), pending: pending.collect(), namespaces: 1 }
}

pub fn replicas(count: usize, with_rule: fn(Object<Pod>) -> Object<Pod>) -> Contents {
    only((0..count).map(|index| with_rule(small_pod(&pod_name(index), "app"))))
}

pub fn mixed(size: Size) -> Contents {
    only((0..size.pods).map(|index| {
        let number = index % MIXED_APPS;
        let app = format!("app-{number}");
        let pod = small_pod(&pod_name(index), &app)
            .request("cpu", &format!("{}m", 100 + 50 * (number % 19)))
            .request("memory", &format!("{}Mi", 128 * (1 + number % 23)));
        match number % 5 {
            0 => pod,
            1 => pod.node_selector("pool", POOLS[number % POOLS.len()]),
            2 => pod.spread(&app, ZONE_LABEL),
            3 => pod.anti_affinity(&app, HOSTNAME_LABEL),
            _ => pod.affinity(&app, ZONE_LABEL),
        }
    }))
}

pub fn gangs(size: Size) -> Contents {
    let mut unassigned = size.pods;
    let gangs: Vec<(String, usize)> = (0..)
        .map_while(|number| {
            let members = GANG_SIZES[number % GANG_SIZES.len()].min(unassigned);
            unassigned -= members;
            (members > 0).then(|| (format!("gang-{number}"), members))
        })
        .collect();
    // Every gang's first member, then every gang's second, and so on.
    let members = (0..).flat_map(|rank| gangs.iter().filter(move |(_, members)| rank < *members));
    let pending =
        (0..size.pods).zip(members).map(|(index, (gang, _))| small_pod(&pod_name(index), gang).group(gang));
    let contents = only(pending);
    Contents {
        setting: Box::new(gangs.into_iter().map(|(name, members)| pod_group(&name, members).into())),
        ..contents
    }
}

pub fn preemption(size: Size) -> Contents {
    let running = (0..size.nodes * VICTIMS_PER_NODE).map(move |index| {
        // No kubelet is there to end a grace period.
        small_pod(&format!("running-{index:06}"), "running")
            .request("cpu", "10")
            .set("spec.terminationGracePeriodSeconds", 0)
            .on_node(&node_name(index % size.nodes))
            .into()
    });
    Contents {
        setting: Box::new([urgent_class()].into_iter().chain(running)),
        ..replicas(size.pods.min(size.nodes.div_ceil(5)), |pod| urgent(pod).request("cpu", "30"))
    }
}

/// The claims are bound already: otherwise the volume controller would set the pace.
pub fn volumes(size: Size) -> Contents {
    let names = move || (0..size.pods.min(size.nodes).min(MAX_VOLUME_PODS)).map(pod_name);
    let limits =
        (0..size.nodes).map(|index| csi_node(&node_name(index), &[(CSI_DRIVER, ATTACH_LIMIT)]).into());
    let storage = names().enumerate().flat_map(|(index, name)| {
        let volume = volume(&name, "zonal", "10Gi").reachable_from(ZONE_LABEL, &zone_name(index));
        [volume.kept_for(&name).into(), claim(&name, "zonal", "10Gi").bound_to(&name).into()]
    });
    let pending = names().map(|name| small_pod(&name, "app").claim(&name));
    Contents { setting: Box::new(limits.chain(storage)), ..only(pending) }
}

pub fn gpu_pods(size: Size) -> Contents {
    let slices = (0..size.nodes).map(|node| {
        let mut gpus = devices::gpus(GPUS_PER_NODE, "a100");
        for (index, gpu) in gpus.iter_mut().enumerate() {
            gpu["attributes"]["uuid"]["string"] = format!("GPU-{node}-{index}").into();
        }
        devices::slice(&node_name(node), gpus)
    });
    let names = (0..size.pods.min(MAX_GPU_PODS).min(size.nodes * GPUS_PER_NODE)).map(pod_name);
    let claims = names.clone().map(|name| {
        let selectors = [devices::cel("ATTR.model == 'a100'")];
        devices::claim(&name, 1).set("spec.devices.requests.0.exactly.selectors", selectors)
    });
    Contents {
        setting: Box::new(slices.chain(claims).chain([devices::class(devices::CLASS)]).map(Value::from)),
        ..only(names.map(|name| small_pod(&name, "app").device_claim(&name)))
    }
}

pub fn running(size: Size, per_node: usize) -> Box<dyn Iterator<Item = Value>> {
    Box::new((0..size.nodes * per_node).map(move |index| {
        let app = format!("running-{}", index % MIXED_APPS);
        small_pod(&format!("running-{index:06}"), &app).on_node(&node_name(index % size.nodes)).into()
    }))
}

pub fn plain(size: Size) -> Contents {
    replicas(size.pods, |pod| pod)
}

pub fn distinct(size: Size) -> Contents {
    only((0..size.pods).map(|index| {
        small_pod(&pod_name(index), &format!("app-{index}"))
            .request("cpu", &format!("{}m", 100 + index % 997))
            .request("memory", &format!("{}Ki", 262_144 + 64 * index))
    }))
}

/// Two apps in each namespace, each with two rules of its own.
pub fn selectors(size: Size) -> Contents {
    let namespaces = NAMESPACES.min(size.pods.div_ceil(3));
    let pending = (0..size.pods).map(|index| {
        let app = format!("app-{}", index % (2 * namespaces));
        let pod = small_pod(&pod_name(index), &app).namespace(&namespace_name(index % namespaces));
        pod.spread(&app, ZONE_LABEL).anti_affinity(&app, HOSTNAME_LABEL)
    });
    let setting = (1..namespaces).map(|index| namespace(&namespace_name(index)).into());
    Contents { setting: Box::new(setting), pending: pending.collect(), namespaces }
}

/// The gang takes half of a zone.
pub fn topology(size: Size) -> Contents {
    let members = size.pods.min(size.nodes.div_ceil(5));
    let group = pod_group("gang", members).within(ZONE_LABEL).close_by(RACK_LABEL);
    let setting = Box::new([group.into()].into_iter());
    Contents { setting, ..replicas(members, |pod| pod.request("cpu", "8").group("gang")) }
}

/// The waiting pods would fit an empty node. They do not preempt, or kube-scheduler would take many minutes
/// to try each of them once.
pub fn backlog(size: Size) -> Contents {
    let patient = priority_class("patient", 0).set("preemptionPolicy", "Never").into();
    let full = (0..size.nodes).map(|index| {
        small_pod(&format!("running-{index:06}"), "running")
            .request("cpu", "30")
            .on_node(&node_name(index))
            .into()
    });
    let waiting = (0..size.pods).map(|index| {
        small_pod(&pod_name(index), &format!("app-{}", index % MIXED_APPS))
            .request("cpu", &format!("{}m", 4_000 + 10 * (index % MIXED_APPS)))
            .set("spec.priorityClassName", "patient")
    });
    Contents { setting: Box::new([urgent_class(), patient].into_iter().chain(full)), ..only(waiting) }
}

/// The proxy speaks as Berth's user, which therefore needs kube-scheduler's rights too.
pub fn behind_proxy(size: Size) -> Contents {
    let rights = ["system:kube-scheduler", "system:volume-scheduler"].map(|role| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": format!("bench:{role}")},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": User::Scheduler.name()}],
        })
    });
    Contents { setting: Box::new(running(size, 6).chain(rights)), ..plain(size.at_most(0)) }
}
