//! A Berth plugin that prefers nodes whose pods are leaving.

#![warn(missing_docs)]

use berth_framework::{
    Cycle, Feasible, Handle, Hooks, InvalidArgs, NoArgs, NodeView, Plugin, Score, normalize,
};

/// Scores a node by its terminating pods, which will free room, minus its nominated pods, which will take it.
pub struct PodState;

impl PodState {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "PodState";

    /// The factory. It takes no args, and has nothing watched.
    pub fn new(_: NoArgs, _: &Handle) -> Result<Self, InvalidArgs> {
        Ok(Self)
    }
}

impl Plugin for PodState {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.score()
    }
}

impl Score for PodState {
    type State = ();

    fn pre_score(&self, _: &mut Cycle, _: &Feasible) -> Result<Option<()>, String> {
        Ok(Some(()))
    }

    fn score(&self, (): &(), node: NodeView) -> i64 {
        node.terminating_pods() as i64 - node.nominees().len() as i64
    }

    fn normalize(&self, (): &(), scores: &mut [i64]) {
        normalize::min_max(scores);
    }
}
