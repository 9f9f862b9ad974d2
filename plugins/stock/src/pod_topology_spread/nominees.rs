//! The nodes on which a pod and a nominated pod together would exceed the `maxSkew` of either.
//!
//! Nominees are placed in any order, or never. So they count in the domain under evaluation, and never raise
//! the minimum over the other domains.

use std::collections::{BTreeSet, HashMap};

use berth_framework::{Cache, DomainCounts, NodeId, NodeSet, Pod, WhenUnsatisfiable::DoNotSchedule};

use super::{PodTopologySpread, filtering::Skew};
use crate::nominated_domains::Nominee;

impl PodTopologySpread {
    /// `own_skews` are the constraints of `pod`.
    pub(super) fn find_nominee_conflicts(
        &self,
        pod: &Pod,
        own_skews: &[Skew],
        nominees: &[Nominee],
        snapshot: &Cache,
    ) -> NodeSet {
        let mut conflicts = NodeSet::default();
        for skew in own_skews {
            let counted = nominees.iter().filter(|(nominee, _)| skew.selects(nominee));
            let nodes: Vec<_> = counted.map(|&(_, node)| node).collect();
            if !nodes.is_empty() {
                conflicts.union_with(&find_exceeded_domains(skew.clone(), &nodes, nominees, 0));
            }
        }
        for (nominee, nodes) in self.group_nominees_selecting(pod, nominees, snapshot) {
            for skew in self.build_skews(nominee, snapshot).into_iter().filter(|skew| skew.selects(pod)) {
                // `pod` adds one. The nominee is among `nominees`, but its own skew already allows for it.
                let offset = 1 - i64::from(skew.selects(nominee));
                conflicts.union_with(&find_exceeded_domains(skew, &nodes, nominees, offset));
            }
        }
        conflicts
    }

    /// The nominees with a constraint that selects `pod`. Replicas share their counts, so one stands for all,
    /// with the nominated node of each.
    fn group_nominees_selecting<'a>(
        &self,
        pod: &Pod,
        nominees: &[Nominee<'a>],
        snapshot: &Cache,
    ) -> impl Iterator<Item = (&'a Pod, Vec<NodeId>)> + use<'a> {
        let mut replicas = HashMap::new();
        for &(nominee, node) in nominees.iter().filter(|(nominee, _)| nominee.namespace() == pod.namespace())
        {
            let rules = self.rules(nominee, DoNotSchedule, snapshot);
            if rules.iter().any(|rule| rule.selects(pod)) {
                let queries: Vec<_> = rules.into_iter().map(|rule| rule.query).collect();
                replicas.entry((&nominee.shape, queries)).or_insert((nominee, Vec::new())).1.push(node);
            }
        }
        replicas.into_values()
    }
}

/// The nodes of those domains of `nodes` in which `skew` fails once the domain's nominees and `offset` more pods
/// are placed there.
fn find_exceeded_domains(mut skew: Skew, nodes: &[NodeId], nominees: &[Nominee], offset: i64) -> NodeSet {
    let topology = skew.topology().clone();
    let mut nominee_counts = DomainCounts::new(topology.clone());
    for &(nominee, node) in nominees {
        if skew.included().contains(node) && skew.selects(nominee) {
            nominee_counts.add(node, 1);
        }
    }
    let exceeded =
        nodes.iter().filter(|&&node| skew.is_exceeded_with(node, nominee_counts.around(node) + offset));
    let domains: BTreeSet<_> = exceeded.filter_map(|&node| topology.domain(node)).collect();
    let mut conflicts = topology.nodes_in_any(domains.into_iter());
    conflicts.intersect_with(skew.included());
    conflicts
}
