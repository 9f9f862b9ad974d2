//! Takes back reservations that the cluster has overtaken. The API server checks nothing on a bind.

use berth_framework::{AffinityKind, NodeId, Pod, Uid};

use super::{Action, Engine, flight::Stage, queue::Unit, setback::Setback};

impl Engine {
    /// After a node has changed, or another scheduler's pod has landed on it: the latest to come goes first.
    /// Anti-affinity to or of that `newcomer` may reach flights on other nodes.
    pub(super) fn recheck_flights(&mut self, node: NodeId, newcomer: Option<&Pod>) {
        if self.flights.is_empty() {
            return;
        }
        let may_clash = |ours: &Pod| newcomer.is_some_and(|it| may_avoid(ours, it) || may_avoid(it, ours));
        let clashing = self.flights.values().map(|flight| &flight.trial.pod).filter(|pod| may_clash(pod));
        let pods = self.cache.view(node).pods().chain(clashing);
        let mut flights: Vec<_> =
            pods.filter_map(|pod| Some((self.flights.get(&pod.uid)?.started, pod.uid.clone()))).collect();
        flights.sort();
        flights.dedup();
        for (_, uid) in flights.iter().rev() {
            let Some((flight, placement)) = self.flights.get(uid).zip(self.cache.placement(uid)) else {
                continue;
            };
            if !flight.trial.profile.still_fits(placement, &self.cache).unwrap_or(false) {
                self.recall(uid, Setback::error(format!("node {} no longer fits the pod", flight.node)));
            }
        }
    }

    /// A reservation made for other requests, or with another group, no longer holds.
    pub(super) fn check_flight_still_holds(&mut self, pod: &Pod) {
        let Some(flight) = self.flights.get(&pod.uid) else { return };
        let unit = self.group_of(pod).ok().flatten().map_or(Unit::Pod(pod.uid.clone()), Unit::Group);
        if flight.unit != unit || flight.trial.pod.shape.requests != pod.shape.requests {
            self.recall(&pod.uid, Setback::error("the pod changed before it was bound".into()));
        }
    }

    /// Fails a flight if it certainly is not bound, and says whether it did. If it may be, it is at least
    /// not bound again, and a Bind that has yet to leave is dropped.
    pub(super) fn recall(&mut self, uid: &Uid, setback: Setback) -> bool {
        match self.flights.get_mut(uid) {
            Some(flight) if flight.may_be_bound() => {
                flight.recalled = Some(setback.message);
                if let Stage::Binding(task) = flight.stage {
                    self.actions.push(Action::Cancel(task));
                }
            }
            Some(_) => {
                self.fail(uid, setback);
                return true;
            }
            None => {}
        }
        false
    }
}

/// By labels alone. The filters have the last word.
fn may_avoid(pod: &Pod, other: &Pod) -> bool {
    let mut terms = pod.shape.affinity.iter().filter(|term| term.kind == AffinityKind::Forbids);
    terms.any(|term| term.selector.as_ref().is_some_and(|selector| selector.matches(other)))
}
