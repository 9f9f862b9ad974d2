//! How many replicas of a pod each node could take at most, known without placing any.

use std::sync::Arc;

use super::{Failure, Profile, filtering::prepare};
use crate::{Cache, Cycle, CycleState, NodeId, NodeSet, NodeView, Pod, ResourceId};

/// An upper bound, from resources and from the rules that judge a node by itself.
pub struct Seats {
    pod: Arc<Pod>,
    needs: Vec<(ResourceId, i64)>,
    /// Those that the pod may use, however full.
    allowed: NodeSet,
    fitting: NodeSet,
}

impl Profile {
    /// The answer holds for every pod of the same shape, whatever volumes and devices it claims.
    pub fn seats(&self, pod: &Pod, snapshot: &Cache) -> Result<Seats, Failure> {
        let pod = Arc::new(Pod { volumes: None, device_claims: Default::default(), ..pod.clone() });
        let cycle = &mut Cycle { pod: &pod, snapshot, state: &mut CycleState::default() };
        let mut filters = prepare(&self.local_filters, cycle)?;
        filters.candidates.intersect_with(
            &snapshot.nodes_required_by(&pod.shape).unwrap_or_else(|| snapshot.nodes().clone()),
        );
        let needs = filters.room_needed()?.into_iter().map(|(_, need)| need).collect();
        Ok(Seats { needs, fitting: filters.fitting(snapshot)?, allowed: filters.candidates, pod })
    }
}

impl Seats {
    /// In the room that is free now.
    pub fn free_on(&self, node: NodeId, snapshot: &Cache) -> usize {
        let view = snapshot.view(node);
        if self.fitting.contains(node) { self.within(view, |it| view.free_for(it, &self.pod)) } else { 0 }
    }

    /// If every other pod left.
    pub fn all_on(&self, node: NodeId, snapshot: &Cache) -> usize {
        let view = snapshot.view(node);
        if self.allowed.contains(node) { self.within(view, |it| view.allocatable(it)) } else { 0 }
    }

    /// In the room that is free once these pods have left the node.
    pub fn without(&self, leaving: &[Arc<Pod>], node: NodeId, snapshot: &Cache) -> usize {
        let view = snapshot.view(node);
        let here =
            || leaving.iter().filter(|pod| snapshot.placement(&pod.uid).is_some_and(|it| it.node == node));
        self.within(view, |resource| {
            here()
                .map(|pod| view.demand(resource, pod))
                .fold(view.free_for(resource, &self.pod), i64::saturating_add)
        })
    }

    /// The share of its scarcest resource that the pod lacks on the node, in thousandths.
    pub fn shortfall_on(&self, node: NodeId, snapshot: &Cache) -> i64 {
        let view = snapshot.view(node);
        let lacking = |&(resource, amount): &(ResourceId, i64)| {
            let free = view.free_for(resource, &self.pod).clamp(0, amount);
            (i128::from(amount - free) * 1000 / i128::from(amount.max(1))) as i64
        };
        self.needs.iter().map(lacking).max().unwrap_or(0)
    }

    /// A resource that the node does not offer sets no bound, since a plugin may supply it.
    fn within(&self, node: NodeView, room: impl Fn(ResourceId) -> i64) -> usize {
        let offered = self.needs.iter().filter(|(resource, _)| node.allocatable(*resource) > 0);
        let counts = offered.map(|&(resource, amount)| room(resource).max(0) / amount.max(1));
        counts.fold(i32::MAX.into(), i64::min) as usize
    }
}
