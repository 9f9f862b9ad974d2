//! Extends a nomination from its node to its topology domains.
//!
//! The framework counts a nominee only on its own node. A pod on another node of the domain could make the
//! nominee fail its spread or affinity rules, after its victims have been evicted.

use berth_framework::{Cycle, Misfit, NodeId, NodeSet, Obstacle, Pod, runtime::Recheck};

pub const IN_NOMINATED_DOMAIN: &str = "node(s) were in a domain that is kept for a nominated pod";

/// A nominated pod and its nominated node.
pub type Nominee<'a> = (&'a Pod, NodeId);

/// The nodes on which a pod would conflict with a nominee of equal or higher priority.
#[derive(Clone)]
pub struct NomineeConflicts {
    nodes: NodeSet,
    message: &'static str,
}

impl NomineeConflicts {
    /// `find_nodes` returns the nodes on which the cycle's pod conflicts with any of the given nominees. The
    /// result is `None` if there is no such node.
    #[inline]
    pub fn find(
        cycle: &Cycle,
        message: &'static str,
        find_nodes: impl Fn(&[Nominee]) -> NodeSet,
    ) -> Option<Self> {
        let Cycle { pod, snapshot, .. } = *cycle;
        // An assumed pod is counted by every later nomination, so a recheck does not revoke it for one.
        if snapshot.nominations().next().is_none() || cycle.state.get::<Recheck>().is_some() {
            return None;
        }
        let groups = snapshot.groups();
        let nominated_nodes: NodeSet = snapshot.nominations().map(|it| it.node).collect();
        let mut nominees: Vec<Nominee> = nominated_nodes
            .iter()
            .flat_map(|node| snapshot.view(node).rivals(pod).map(move |nominee| (&**nominee, node)))
            // A gang's capacity reservation evicts no pod, and covers only its nodes.
            .filter(|(nominee, _)| groups.holder(nominee).is_none())
            .collect();
        let mut nodes = find_nodes(&nominees);

        // A gang's nominations are out of the cache during its own attempt, but still in each member's status.
        let own_node = (snapshot.nomination(&pod.uid).map(|it| it.node))
            .or_else(|| snapshot.node_id(pod.nominated_node.as_ref()?));
        // On its own nominated node a pod yields only to a higher priority outside its gang. That order has no
        // cycles, so nominees never wait for each other.
        if let Some(own_node) = own_node.filter(|&node| nodes.contains(node)) {
            let own_group = groups.of(&pod.uid);
            nominees.retain(|(nominee, _)| {
                nominee.shape.priority > pod.shape.priority
                    && (own_group.is_none() || groups.of(&nominee.uid) != own_group)
            });
            nodes.set(own_node, find_nodes(&nominees).contains(own_node));
        }
        (!nodes.is_empty()).then_some(Self { nodes, message })
    }

    #[inline(always)]
    pub fn check_node(&self, node: NodeId) -> Result<(), Misfit> {
        Misfit::unresolvable(self.message).unless(!self.nodes.contains(node))
    }

    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    /// `None` if `node` has no conflict.
    pub fn explain_node(&self, node: NodeId) -> Option<Obstacle> {
        self.nodes.contains(node).then(|| Obstacle::new(self.message))
    }
}
