//! An index of the priorities on each node, and of what evicting pods there would free.

use berth_framework::{Cache, Index, NodeId, NodeSet, Pod, ResourceId, Update};

use crate::{Cost, Importance};

#[derive(Default)]
pub(crate) struct Tenants {
    /// By node. `i32::MAX` for one without pods.
    lowest_priority: Vec<i32>,
    /// For each resource that a preemptor has lacked, by node. Built when asked for, dropped on any change.
    ladders: Vec<(ResourceId, Vec<Option<Ladder>>)>,
}

impl Index for Tenants {
    fn update(&mut self, update: &Update, cache: &Cache) {
        let node = match *update {
            Update::PodPlaced(pod, node) => {
                self.lowest_priority.resize(cache.slot_count(), i32::MAX);
                let lowest = &mut self.lowest_priority[node.index()];
                *lowest = pod.shape.priority.min(*lowest);
                node
            }
            Update::PodRemoved(pod, node) => {
                let priorities = || cache.view(node).pods().map(|other| other.shape.priority);
                if !priorities().any(|other| other <= pod.shape.priority) {
                    self.lowest_priority[node.index()] = priorities().min().unwrap_or(i32::MAX);
                }
                node
            }
            Update::Eviction(_, node) => node,
            _ => return,
        };
        let ladders = self.ladders.iter_mut().filter_map(|(_, by_node)| by_node.get_mut(node.index()));
        ladders.for_each(|ladder| *ladder = None);
    }
}

impl Tenants {
    #[inline]
    pub fn has_victims(&self, node: NodeId, priority: i32) -> bool {
        self.lowest_priority.get(node.index()).is_some_and(|&lowest| lowest < priority)
    }

    pub fn ladder(&mut self, node: NodeId, resource: ResourceId, snapshot: &Cache) -> &Ladder {
        let column = self.ladders.iter().position(|(other, _)| *other == resource).unwrap_or_else(|| {
            self.ladders.push((resource, Vec::new()));
            self.ladders.len() - 1
        });
        let by_node = &mut self.ladders[column].1;
        by_node.resize_with(snapshot.slot_count(), || None);
        by_node[node.index()].get_or_insert_with(|| Ladder::new(node, resource, snapshot))
    }
}

/// Those of the nodes that hold a pod which this one may evict.
pub fn nodes_with_victims(pod: &Pod, nodes: &NodeSet, snapshot: &Cache) -> NodeSet {
    let (Some(tenants), priority) = (snapshot.index::<Tenants>(), pod.shape.priority) else {
        return NodeSet::default();
    };
    let mut nodes = nodes.clone();
    nodes.retain(|node| tenants.has_victims(node, priority));
    nodes
}

/// The pods that hold one resource on one node, from the least important up.
pub(crate) struct Ladder {
    /// What the pods that have been preempted already hold. They have no rung.
    leaving: i64,
    rungs: Box<[Rung]>,
}

struct Rung {
    importance: Importance,
    /// By this pod and all below it.
    held: i64,
    /// The most that one pod of this priority or less holds.
    largest: i64,
}

impl Ladder {
    fn new(node: NodeId, resource: ResourceId, snapshot: &Cache) -> Self {
        let (node, mut leaving, mut rungs) = (snapshot.view(node), 0i64, Vec::new());
        for pod in node.pods() {
            match node.demand(resource, pod) {
                0 => {}
                amount if snapshot.is_preempted(pod) => leaving = leaving.saturating_add(amount),
                amount => rungs.push(Rung { importance: Importance::of(pod), held: amount, largest: amount }),
            }
        }
        rungs.sort_unstable_by_key(|rung| rung.importance);
        let (mut held, mut largest) = (0i64, 0);
        for peers in rungs.chunk_by_mut(|a, b| a.importance.priority == b.importance.priority) {
            largest = peers.iter().map(|rung| rung.largest).fold(largest, i64::max);
            for rung in peers {
                held = held.saturating_add(rung.held);
                (rung.held, rung.largest) = (held, largest);
            }
        }
        Self { leaving, rungs: rungs.into() }
    }

    /// The most that a pod of this priority could have freed.
    pub fn freeable(&self, priority: i32) -> i64 {
        let below = self.rungs.partition_point(|rung| rung.importance.priority < priority);
        self.rungs[..below].last().map_or(0, |rung| rung.held).saturating_add(self.leaving)
    }

    /// What freeing the amount costs a pod of this priority at least. `None` if it cannot be freed.
    ///
    /// Some victim must be as important as the first rung that holds enough. Unless one has a higher priority,
    /// which costs more anyway, none is larger than that rung's `largest`. Daemon pods sort last in their priority,
    /// so the floor counts one only where the other pods of that priority cannot replace it.
    pub fn floor(&self, amount: i64, priority: i32) -> Option<Cost> {
        let amount = amount.saturating_sub(self.leaving);
        if amount <= 0 {
            return Some(Cost::default());
        }
        let top = self.rungs.get(self.rungs.partition_point(|rung| rung.held < amount))?;
        let others = u32::try_from((amount - 1) / top.largest).unwrap_or(u32::MAX);
        let floor = Cost::default().and(1, top.importance).and(others, self.rungs[0].importance);
        (top.importance.priority < priority).then_some(floor)
    }
}
