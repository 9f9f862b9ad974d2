//! Bindings that the API server denies: finding out by a dry run, and avoiding the nodes concerned.
//!
//! A denial may be about the node or about the pod, and may be lifted without any event. So a denied node is used
//! again when no other fits, but nobody is evicted from it while another is left to try.

use std::{collections::VecDeque, sync::Arc};

use berth_framework::{Denial, NodeId, NodeSet, Pod, Sym, Task, Uid};
use foldhash::HashSet;

use super::{Action, Engine, TaskId, queue::Unit, setback::Setback};

/// Bounds the memory of a pod that is denied everywhere.
const MAX_DENIALS: usize = 1024;

/// For one pod or group: each denied node with the pod that it was denied to, the oldest denial first.
pub(super) type DeniedNodes = VecDeque<(Sym, Uid)>;

impl From<&Denial> for Setback {
    fn from(denial: &Denial) -> Self {
        Self::error(format!("the pod's Binding would be denied: {}", denial.message))
    }
}

impl Engine {
    /// `None` if the Bind plugins know that every Binding is allowed, or cannot find out. An extender binds with
    /// credentials of its own, so its pods are left out.
    pub(super) fn create_dry_run(&self, bindings: &[(Arc<Pod>, Sym)]) -> Option<Task<Vec<Denial>>> {
        let is_bound_by_plugin = |pod: &Pod| !self.interest_in(pod).is_some_and(|it| it.binds);
        let bindings: Vec<_> = bindings.iter().filter(|(pod, _)| is_bound_by_plugin(pod)).cloned().collect();
        let profile = &self.profiles[self.profile_of(&bindings.first()?.0)?];
        profile.bind.iter().find_map(|hook| hook.call(|it| it.dry_run(&bindings)).ok()?)
    }

    pub(super) fn start_dry_run(&mut self, unit: Unit, dry_run: Task<Vec<Denial>>) -> TaskId {
        let id = self.start_task(unit);
        self.actions.push(Action::DryRun { id, task: dry_run });
        id
    }

    pub(super) fn finish_dry_run(&mut self, task: TaskId, denials: Vec<Denial>) {
        match self.tasks.remove(&task) {
            Some(unit) if self.evictions.awaits_dry_run(task) => {
                self.finish_eviction_dry_run(task, &unit, &denials)
            }
            Some(Unit::Group(key)) => self.finish_launch_dry_run(&key, denials),
            _ => {}
        }
    }

    /// A group's members share their denials, since a sibling would otherwise take the same node.
    pub(super) fn record_denial(&mut self, uid: &Uid, node: Sym) {
        let Some(candidate) = self.candidates.get_mut(uid) else { return };
        candidate.was_denied = true;
        let nodes = self.denied_nodes.entry(candidate.unit.clone()).or_default();
        let denial = (node, uid.clone());
        nodes.retain(|other| *other != denial);
        nodes.push_back(denial);
        if nodes.len() > MAX_DENIALS {
            nodes.pop_front();
        }
    }

    /// The least recently denied first.
    pub(super) fn find_denied_nodes(&self, unit: &Unit) -> Vec<NodeId> {
        self.resolve_denials(self.denied_nodes.get(unit).into_iter().flatten())
    }

    /// First the nodes that were denied only to the pod's siblings, and then its own, each oldest first.
    pub(super) fn find_nodes_denied_to(&self, uid: &Uid) -> Vec<NodeId> {
        let candidate = (!self.denied_nodes.is_empty()).then(|| self.candidates.get(uid)).flatten();
        let Some(denials) = candidate.and_then(|it| self.denied_nodes.get(&it.unit)) else {
            return Vec::new();
        };
        let (own, others): (Vec<_>, Vec<_>) = denials.iter().partition(|(_, pod)| pod == uid);
        self.resolve_denials(others.into_iter().chain(own))
    }

    /// Each node once, at the index of its last denial.
    fn resolve_denials<'a>(&self, denials: impl DoubleEndedIterator<Item = &'a (Sym, Uid)>) -> Vec<NodeId> {
        let mut seen = HashSet::default();
        let nodes = denials.rev().filter_map(|(name, _)| self.cache.node_id(name));
        let mut nodes: Vec<_> = nodes.filter(|&node| seen.insert(node)).collect();
        nodes.reverse();
        nodes
    }

    /// For a pod that can preempt only on denied nodes, which it then goes through again.
    pub(super) fn forget_denials(&mut self, uid: &Uid) {
        if let Some(candidate) = self.candidates.get(uid) {
            self.denied_nodes.remove(&candidate.unit);
        }
    }
}

/// Removes the `denied` nodes from `fitting`. If all are denied, it keeps the first of `denied`.
pub(super) fn avoid_denied_nodes(fitting: &mut NodeSet, denied: &[NodeId]) {
    let Some(&first) = denied.iter().find(|&&node| fitting.contains(node)) else { return };
    denied.iter().for_each(|&node| fitting.set(node, false));
    if fitting.is_empty() {
        fitting.insert(first);
    }
}
