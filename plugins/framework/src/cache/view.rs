use std::sync::Arc;

use super::{Cache, NodeId, ResourceId};
use crate::model::{Node, Pod};

/// A node and the pods on it. In what-if work, the pods are the imagined ones.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub(super) cache: &'a Cache,
    pub(super) id: NodeId,
    pub(super) overlay: Option<&'a Overlay>,
}

/// Pods imagined onto and off one node.
#[derive(Clone, Default)]
pub(crate) struct Overlay {
    pub added: Vec<Arc<Pod>>,
    pub removed: Vec<Arc<Pod>>,
    /// What they add to each requested amount.
    pub changes: Vec<(ResourceId, i128)>,
}

impl Overlay {
    /// Imagines a pod on with a `sign` of 1, and off with -1.
    pub fn shift(&mut self, pod: &Arc<Pod>, sign: i128, cache: &Cache) {
        let Self { added, removed, changes } = self;
        let (same, opposite) = if sign > 0 { (added, removed) } else { (removed, added) };
        match opposite.iter().position(|other| Arc::ptr_eq(other, pod)) {
            Some(at) => drop(opposite.swap_remove(at)),
            None => same.push(pod.clone()),
        }
        for (resource, amount) in cache.columns.demands(&pod.shape.requests) {
            match changes.iter_mut().find(|(other, _)| *other == resource) {
                Some((_, change)) => *change += sign * i128::from(amount),
                None => changes.push((resource, sign * i128::from(amount))),
            }
        }
    }
}

impl<'a> NodeView<'a> {
    /// For looking the node up in a [`NodeSet`](crate::NodeSet) or in counts.
    #[inline]
    pub fn id(self) -> NodeId {
        self.id
    }

    /// Its labels, taints and the rest. It is blank if the node was deleted and still has pods.
    #[inline]
    pub fn node(self) -> &'a Node {
        &self.cache.slots[self.id.index()].node
    }

    /// What the node offers to pods in all, or 0. CPU is in millicores.
    #[inline]
    pub fn allocatable(self, resource: ResourceId) -> i64 {
        self.cache.columns.amounts(resource, self.id).allocatable
    }

    /// The sum over [`pods`](Self::pods), which leaves out nominees.
    #[inline(always)]
    pub fn requested(self, resource: ResourceId) -> i64 {
        match self.overlay {
            None => self.cache.columns.amounts(resource, self.id).requested,
            Some(overlay) => self.requested_with(overlay, resource),
        }
    }

    /// Negative on an overfull node.
    #[inline(always)]
    pub fn free(self, resource: ResourceId) -> i64 {
        self.allocatable(resource) - self.requested(resource)
    }

    /// What a pod adds to [`requested`](Self::requested).
    pub fn demand(self, resource: ResourceId, pod: &Pod) -> i64 {
        self.cache.columns.demand(resource, &pod.shape.requests)
    }

    /// What is free for this pod, once the nominees that it must not displace have had their share.
    #[inline]
    pub fn free_for(self, resource: ResourceId, pod: &Pod) -> i64 {
        let promised = self.rivals(pod).map(|rival| self.demand(resource, rival));
        promised.fold(self.free(resource), i64::saturating_sub)
    }

    /// Likewise, but with the room that a group [holds](crate::Groups::holder) counted as free. A wake-up rule
    /// uses this, so that a pod which only a hold delays is tried, and told so.
    pub fn free_or_held_for(self, resource: ResourceId, pod: &Pod) -> i64 {
        let firm = self.rivals(pod).filter(|rival| self.cache.groups.holder(rival).is_none());
        firm.map(|rival| self.demand(resource, rival)).fold(self.free(resource), i64::saturating_sub)
    }

    /// The nominees that this pod must not displace.
    #[inline]
    pub fn rivals<'p>(self, pod: &'p Pod) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a, 'p> {
        self.nominees().iter().filter(move |other| {
            other.shape.priority >= pod.shape.priority
                && other.uid != pod.uid
                && !self.cache.groups.yields(other, pod)
        })
    }

    /// Bound pods, and those that have room here while they wait to be bound.
    pub fn pods(self) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let (added, removed) = self.overlay.map_or((&[][..], &[][..]), |it| (&it.added, &it.removed));
        let placed = self.cache.slots[self.id.index()].pods.iter();
        placed.filter(move |pod| !removed.iter().any(|gone| Arc::ptr_eq(gone, pod))).chain(added)
    }

    /// How many of the node's pods are being deleted.
    #[inline]
    pub fn terminating_pods(self) -> usize {
        match self.overlay {
            None => self.cache.slots[self.id.index()].terminating as usize,
            Some(_) => self.pods().filter(|pod| pod.terminating).count(),
        }
    }

    /// Pending pods that expect to run here once others have left.
    #[inline]
    pub fn nominees(self) -> &'a [Arc<Pod>] {
        &self.cache.slots[self.id.index()].nominees
    }

    pub(crate) fn with(self, overlay: Option<&'a Overlay>) -> Self {
        Self { overlay, ..self }
    }

    fn requested_with(self, overlay: &Overlay, resource: ResourceId) -> i64 {
        match self.cache.columns.amounts(resource, self.id).requested {
            i64::MAX => self.pods().map(|pod| self.demand(resource, pod)).fold(0, i64::saturating_add),
            real => {
                let change = overlay.changes.iter().find(|(other, _)| *other == resource);
                (i128::from(real) + change.map_or(0, |(_, change)| *change)).clamp(0, i64::MAX.into()) as i64
            }
        }
    }
}
