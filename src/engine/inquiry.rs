//! Questions that change nothing, for `explain` and `--shadow`.

use std::sync::Arc;

use berth_framework::{
    Cycle, CycleState, Feasible, ObjectKey, Pod,
    runtime::{Failure, Inspection, Profile, Scorecard},
};

use super::Engine;

/// One pod, as the filters and scorers of its profile see it. It is valid until the engine next changes.
pub struct Inquiry<'a> {
    engine: &'a Engine,
    pod: &'a Arc<Pod>,
    state: CycleState,
    pub filters: Inspection,
}

impl Engine {
    /// The profile that the pod names, else the first.
    pub fn profile_for(&self, pod: &Pod) -> &Profile {
        &self.profiles[self.profile_of(pod).unwrap_or(0)]
    }

    pub fn group_for(&self, pod: &Pod) -> Option<ObjectKey> {
        self.group_of(pod).ok().flatten()
    }

    /// How many members a group needs, if its terms can be read.
    pub fn quorum_of(&self, group: &ObjectKey) -> Option<usize> {
        Some(self.terms(group).ok()?.quorum)
    }

    /// Whether every kind has been listed, and pods and nodes are not being listed again.
    pub fn is_current(&self) -> bool {
        self.lists.are_current()
    }

    /// Keeps room for a nominated pod that the engine is otherwise not told of, and so never tries.
    pub fn keep_room_for(&mut self, nominee: &Arc<Pod>) {
        self.nominate(nominee, nominee.nominated_node.as_ref());
    }

    /// Runs the pod's PreFilters.
    pub fn inquire<'a>(&'a self, pod: &'a Arc<Pod>) -> Result<Inquiry<'a>, Failure> {
        let mut state = CycleState::default();
        let cycle = &mut Cycle { pod, snapshot: &self.cache, state: &mut state };
        Ok(Inquiry { filters: self.profile_for(pod).inspect(cycle)?, engine: self, pod, state })
    }
}

impl Inquiry<'_> {
    pub fn scorecard(&mut self, feasible: &Feasible) -> Result<Scorecard, Failure> {
        let cycle = &mut Cycle { pod: self.pod, snapshot: &self.engine.cache, state: &mut self.state };
        self.engine.profile_for(self.pod).scorecard(cycle, feasible)
    }
}
