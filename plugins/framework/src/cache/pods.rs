use std::sync::Arc;

use super::{Cache, NodeId, NodeSet, Update};
use crate::model::{Pod, Sym, Uid};

/// A pod and the node that it is on, or is nominated to.
#[derive(Clone, Debug)]
pub struct Placement {
    /// Its latest version. An assumed pod has no `node_name` yet.
    pub pod: Arc<Pod>,
    /// The node itself may have been deleted.
    pub node: NodeId,
}

impl Cache {
    /// Where the pod takes up room, bound or only assumed.
    pub fn placement(&self, uid: &str) -> Option<&Placement> {
        self.placed.get(uid)
    }

    /// Every pod that takes up room, in no particular order.
    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.placed.values()
    }

    /// Where a pending pod expects to run once its victims have left.
    pub fn nomination(&self, uid: &str) -> Option<&Placement> {
        self.nominated.get(uid)
    }

    /// Every nominated pod, in no particular order.
    pub fn nominations(&self) -> impl Iterator<Item = &Placement> {
        self.nominated.values()
    }

    pub(crate) fn nodes_with_nominees(&self) -> &NodeSet {
        &self.with_nominees
    }

    /// The pods that a Permit plugin is holding.
    pub fn waiting_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.waiting.values()
    }

    /// Adds the pod to [`waiting_pods`](Self::waiting_pods), or takes it out.
    pub fn set_waiting(&mut self, pod: &Arc<Pod>, waiting: bool) {
        if waiting {
            self.waiting.insert(pod.uid.clone(), pod.clone());
        } else {
            self.waiting.remove(&pod.uid);
        }
    }

    /// Gives a pod room on a node, whether it is bound or only assumed. Returns its node and where it was.
    pub fn place(&mut self, pod: Arc<Pod>, node_name: &Sym) -> (NodeId, Option<Placement>) {
        let node = self.slot_for(node_name);
        let old = self.placed.insert(pod.uid.clone(), Placement { pod: pod.clone(), node });
        let mut pods = self.slots[node.index()].pods.iter_mut();
        // Most updates are status changes, which must not invalidate anything.
        if let Some(old) = old.as_ref().filter(|old| old.pod.schedules_like(&pod))
            && (old.pod.started, old.pod.preempted) == (pod.started, pod.preempted)
            && let Some(entry) = pods.find(|entry| Arc::ptr_eq(entry, &old.pod))
        {
            *entry = pod;
        } else {
            self.columns.add(node, &pod.shape.requests);
            self.slots[node.index()].pods.push(pod.clone());
            self.tally(&pod, node, 1);
            self.update_indexes(&Update::PodPlaced(&pod, node));
            old.iter().for_each(|old| self.release(old));
        }
        (node, old)
    }

    /// Frees the pod's room, and forgets any eviction of it. Returns where it was.
    pub fn unplace(&mut self, uid: &str) -> Option<Placement> {
        let old = self.lift(uid)?;
        self.evictions.forget(uid);
        self.evictions.unevictable.remove(uid);
        Some(old)
    }

    /// Takes a pod off its node for a trial, after which [`place`](Self::place) puts it back as it was.
    pub fn lift(&mut self, uid: &str) -> Option<Placement> {
        let old = self.placed.remove(uid)?;
        self.release(&old);
        Some(old)
    }

    /// Of the pods that take up room.
    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    /// Keeps room for a pending pod against pods of equal or lower priority, or stops doing so.
    /// Returns the nomination that this replaces.
    pub fn nominate(&mut self, uid: &Uid, to: Option<(&Arc<Pod>, &Sym)>) -> Option<Placement> {
        let old = self.nominated.remove(uid);
        if let Some(Placement { pod, node }) = &old {
            let nominees = &mut self.slots[node.index()].nominees;
            nominees.retain(|nominee| !Arc::ptr_eq(nominee, pod));
            self.with_nominees.set(*node, !nominees.is_empty());
            self.vacate_if_unused(*node);
        }
        if let Some((pod, node_name)) = to {
            let node = self.slot_for(node_name);
            self.slots[node.index()].nominees.push(pod.clone());
            self.with_nominees.insert(node);
            self.nominated.insert(uid.clone(), Placement { pod: pod.clone(), node });
        }
        old
    }

    fn release(&mut self, Placement { pod, node }: &Placement) {
        let pods = &mut self.slots[node.index()].pods;
        if let Some(at) = pods.iter().rposition(|entry| Arc::ptr_eq(entry, pod)) {
            pods.swap_remove(at);
        }
        self.columns.remove(*node, &pod.shape.requests, pods);
        self.tally(pod, *node, -1);
        self.update_indexes(&Update::PodRemoved(pod, *node));
        self.vacate_if_unused(*node);
    }

    fn tally(&mut self, pod: &Pod, node: NodeId, amount: i32) {
        self.queries.get_mut().count(pod, node, amount);
        self.terms.count(pod, node, amount);
        let peers = self.priorities.entry(pod.shape.priority).or_default();
        *peers += amount;
        if *peers == 0 {
            self.priorities.remove(&pod.shape.priority);
        }
        self.slots[node.index()].terminating += amount * i32::from(pod.terminating);
        self.node_and_pod_changes.record(node, self.slots.len());
    }
}
