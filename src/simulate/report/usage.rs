//! How full the nodes are.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_framework::{Cache, NodeView, Phase, Pod, ResourceId, Resources, Sym};
use foldhash::HashSet;
use serde::Serialize;

use crate::simulate::World;

/// Cordoned nodes offer no room, so they count under `cordoned_nodes` alone.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub nodes: usize,
    pub added_nodes: usize,
    pub cordoned_nodes: usize,
    /// Those with a pod other than a daemon.
    pub nodes_in_use: usize,
    /// Likewise before anything was moved or placed, cordoned or not.
    pub nodes_in_use_before: usize,
    /// Free GPUs on nodes that have no room left for the largest GPU pod that they could hold.
    pub stranded_gpus: i64,
    /// CPU, memory and pods first. CPU is in millicores.
    pub resources: Vec<Resource>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub name: String,
    #[serde(flatten)]
    pub all: Share,
    pub on_nodes_in_use: Share,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Share {
    pub requested: i64,
    pub allocatable: i64,
}

impl Share {
    fn add(&mut self, node: NodeView, resource: ResourceId) {
        self.requested = self.requested.saturating_add(node.requested(resource));
        self.allocatable = self.allocatable.saturating_add(node.allocatable(resource));
    }
}

pub fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}

impl Usage {
    pub fn of(world: &World, cache: &Cache) -> Self {
        let views = cache.nodes().iter().map(|id| cache.view(id));
        let open: Vec<_> = views.filter(|view| !view.node().unschedulable).collect();
        let is_in_use = |node: &NodeView| node.pods().any(|pod| !pod.is_daemon());

        let mut shares = BTreeMap::<&Sym, [Share; 2]>::new();
        for node in &open {
            let counted = if is_in_use(node) { 2 } else { 1 };
            for (name, _) in node.node().allocatable.iter() {
                let shares = &mut shares.entry(name).or_default()[..counted];
                shares.iter_mut().for_each(|share| share.add(*node, cache.resource(name)));
            }
        }
        let resource = |(name, [all, on_nodes_in_use]): (&Sym, [Share; 2])| Resource {
            name: name.to_string(),
            all,
            on_nodes_in_use,
        };
        let mut resources: Vec<_> = shares.into_iter().map(resource).collect();
        resources.sort_by_key(|it| (!matches!(&*it.name, "cpu" | "memory" | "pods"), !is_gpu(&it.name)));

        let live = || world.pods.iter().map(|pod| &**pod).filter(|pod| pod.phase == Phase::Live);
        let hosts = live().filter(|pod| !pod.is_daemon()).filter_map(|pod| pod.node_name.as_ref());
        let hosts: HashSet<_> = hosts.chain(world.former_nodes.values()).collect();
        let gpus = resources.iter().filter(|it| is_gpu(&it.name));
        let stranded = gpus.map(|gpu| stranded(&gpu.name, live(), &open, cache));
        Self {
            nodes: open.len(),
            added_nodes: world.added_nodes.len(),
            cordoned_nodes: cache.nodes().len() - open.len(),
            nodes_in_use: open.iter().filter(|node| is_in_use(node)).count(),
            nodes_in_use_before: hosts.into_iter().filter(|name| cache.node_id(name).is_some()).count(),
            stranded_gpus: stranded.fold(0, i64::saturating_add),
            resources,
        }
    }
}

fn stranded<'a>(gpu: &str, pods: impl Iterator<Item = &'a Pod>, nodes: &[NodeView], cache: &Cache) -> i64 {
    let sizes = pods.map(|pod| &pod.shape.requests.exact).filter(|size| size.get(gpu) > 0);
    let mut sizes: Vec<&Resources> = sizes.collect::<HashSet<_>>().into_iter().collect();
    // Of those with the most GPUs, the one that needs least besides.
    sizes.sort_by_cached_key(|size| (Reverse(size.get(gpu)), size.iter().collect::<Vec<_>>()));
    let gpu = cache.resource(&gpu.into());
    let is_stranded = |node: &&NodeView| {
        let fits = |size: &Resources, room: &dyn Fn(ResourceId) -> i64| {
            room(ResourceId::PODS) > 0
                && size.iter().all(|(name, amount)| amount <= room(cache.resource(name)))
        };
        let largest = sizes.iter().find(|size| fits(size, &|it| node.allocatable(it)));
        largest.is_some_and(|size| !fits(size, &|it| node.free(it)))
    };
    let with_free = nodes.iter().filter(|node| node.free(gpu) > 0);
    with_free.filter(is_stranded).map(|node| node.free(gpu)).fold(0, i64::saturating_add)
}
