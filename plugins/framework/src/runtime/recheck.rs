use super::{Failure, Profile, WhatIf};
use crate::{Cache, Cycle, CycleState, Placement, Pod};

/// In a cycle's state, it says that the pod already holds room.
pub struct Recheck;

impl Profile {
    /// Whether a pod that holds room still fits its node.
    ///
    /// Only the rechecked filters are asked. The others depend on what has been assumed for the pod since.
    pub fn still_fits(&self, Placement { pod, node }: &Placement, snapshot: &Cache) -> Result<bool, Failure> {
        let cycle = &mut Cycle { pod, snapshot, state: &mut CycleState::default() };
        cycle.state.insert(Recheck);
        let filters = super::filtering::prepare(&self.rechecked_filters, cycle)?;
        let mut what_if = WhatIf::new(&filters, snapshot)?;
        what_if.remove_pod(pod, *node)?;
        if filters.rivals(*node, snapshot).next().is_none() {
            return what_if.fits(*node);
        }
        // A nominee arrives only after its victims have left, so the two are never counted together.
        if what_if.check(*node, what_if.overlays.get(node))?.is_some() {
            return Ok(false);
        }
        let is_leaving = |other: &Pod| other.terminating || snapshot.is_preempted(other);
        for other in snapshot.view(*node).pods().filter(|other| other.uid != pod.uid && is_leaving(other)) {
            what_if.remove_pod(other, *node)?;
        }
        what_if.fits(*node)
    }
}
