//! Keeps the cache true to what the API server says.

use std::{any::TypeId, sync::Arc};

use berth_framework::{Event, Node, NodeId, Object, ObjectKey, Phase, Placement, Pod, Role, Sym, Uid};

use super::{Action, Engine, queue::Unit, setback::Setback};

impl Engine {
    pub(super) fn pod_changed(&mut self, pod: Arc<Pod>) {
        self.bystanders.remove(&pod.uid);
        if pod.phase != Phase::Live || (pod.terminating && pod.node_name.is_none()) {
            self.vacate(&pod.uid);
            self.bystanders.insert(pod.uid.clone(), pod.clone());
            let role = if pod.phase == Phase::Succeeded { Role::Succeeded } else { Role::Failed };
            return self.set_role(&pod, (!pod.terminating).then_some(role));
        }
        if let Some(node) = &pod.node_name {
            self.seen_bound(&pod.uid, node);
            self.withdraw(&pod.uid, Some(node));
            self.occupy(pod.clone(), node);
            self.set_termination_deadline(&pod);
            return self.update_bound_role(&pod);
        }
        self.check_flight_still_holds(&pod);
        if let Some(node) = self.cache.placement(&pod.uid).map(|assumed| self.node_name(assumed.node)) {
            // The update is older than our bind, or the bind is still to come.
            self.occupy(pod.clone(), &node);
            if let Some(candidate) = self.candidates.get_mut(&pod.uid) {
                candidate.pod = pod;
            }
            return;
        }
        match self.profile_of(&pod) {
            Some(profile) => self.candidate_changed(pod, profile),
            None => {
                // Another scheduler has evicted pods for this one. Taking the room would make it evict again.
                self.nominate(&pod, pod.nominated_node.as_ref());
                self.bystanders.insert(pod.uid.clone(), pod);
            }
        }
    }

    pub(super) fn pod_gone(&mut self, uid: &Uid) {
        self.bystanders.remove(uid);
        self.vacate(uid);
        self.leave_group(uid);
    }

    pub(super) fn node_changed(&mut self, node: Node) {
        let (id, old) = self.cache.set_node(node);
        let new = self.cache.view(id).node();
        let woken = match &old {
            None => self.woken_by(&Event::NodeAdded),
            Some(old) if old != new => self.woken_by(&Event::NodeUpdated { id, old, new }),
            Some(_) => return,
        };
        let adjusted: Vec<_> =
            self.cache.view(id).pods().filter_map(|pod| pod.adjust_requests(new)).collect();
        self.wake_all(woken);
        adjusted.into_iter().for_each(|pod| self.occupy(pod.into(), &self.node_name(id)));
        self.recheck_flights(id, None);
    }

    pub(super) fn node_gone(&mut self, name: &Sym) {
        let Some(id) = self.cache.node_id(name) else { return };
        let stranded: Vec<_> = self.cache.view(id).pods().map(|pod| pod.uid.clone()).collect();
        self.cache.remove_node(name);
        for uid in stranded {
            self.recall(&uid, Setback::error(format!("node {name} was deleted before the pod was bound")));
        }
        self.announce(&Event::NodeRemoved);
    }

    pub(super) fn object_changed(&mut self, view: TypeId, key: &ObjectKey, object: Option<Arc<dyn Object>>) {
        if self.cache.set_object(view, key, object) {
            self.notice_group_in(&Event::Object { view, key });
            self.announce(&Event::Object { view, key });
        }
    }

    /// Gives a pod room, and wakes the pods that this could help.
    pub(super) fn occupy(&mut self, pod: Arc<Pod>, node_name: &Sym) {
        let host = pod.extras.as_ref().and_then(|_| self.cache.node_id(node_name));
        let pod = host.and_then(|id| pod.adjust_requests(self.cache.view(id).node())).map_or(pod, Arc::new);
        let (node, old) = self.cache.place(pod.clone(), node_name);
        match old {
            Some(old) if old.node == node && old.pod.schedules_like(&pod) => return,
            Some(old) if old.node == node => {
                self.announce(&Event::Pod { node, old: Some(&old.pod), new: Some(&pod) })
            }
            elsewhere => {
                self.announce_departure(elsewhere);
                self.announce(&Event::Pod { node, old: None, new: Some(&pod) });
            }
        }
        self.recheck_flights(node, Some(&pod));
    }

    /// Keeps room on a node for a pending pod, or stops doing so.
    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<&Sym>) {
        let old = self.cache.nominate(&pod.uid, node.map(|node| (pod, node)));
        let stays = |old: &Placement| Some(&self.node_name(old.node)) == node && old.pod.schedules_like(pod);
        self.announce_departure(old.filter(|old| !stays(old)));
    }

    pub(super) fn announce_departure(&mut self, departed: Option<Placement>) {
        if let Some(Placement { pod, node }) = departed {
            self.announce(&Event::Pod { node, old: Some(&pod), new: None });
        }
    }

    pub(super) fn node_name(&self, node: NodeId) -> Sym {
        self.cache.view(node).node().name.clone()
    }

    /// Takes a pod out of the queue, out of flight and off its node.
    fn vacate(&mut self, uid: &Uid) {
        self.abandon_flight(uid);
        self.withdraw(uid, None);
        self.evictions.remove_pod(uid);
        let placement = self.cache.unplace(uid);
        self.announce_departure(placement);
    }

    /// Ends a pod's wait for a node, because it has one or is gone. The caller settles its role in its group.
    pub(super) fn withdraw(&mut self, uid: &Uid, bound_to: Option<&Sym>) {
        let nomination = self.cache.nominate(uid, None);
        self.announce_departure(nomination.filter(|it| Some(&self.node_name(it.node)) != bound_to));
        if self.candidates.remove(uid).is_some() {
            self.queue.remove(&Unit::Pod(uid.clone()));
            self.denied_nodes.remove(&Unit::Pod(uid.clone()));
            self.consultations.remove(uid);
            self.rewordings.clear(uid);
            self.call_off_evictions(uid);
            self.actions.push(Action::Settled(uid.clone()));
        }
    }
}
