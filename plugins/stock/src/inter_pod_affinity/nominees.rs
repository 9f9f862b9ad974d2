//! The nodes on which a pod would break the required affinity or anti-affinity of a nominated pod.

use std::collections::HashMap;

use berth_framework::{
    AffinityKind::{Forbids, Requires},
    Cache, Cycle, NodeSet, Pod,
};

use super::{CountsByKey, namespaces, selects, terms};
use crate::nominated_domains::{IN_NOMINATED_DOMAIN, Nominee, NomineeConflicts};

const OUTSIDE_NOMINATED_DOMAIN: &str =
    "node(s) were outside the domain of a nominated pod with affinity to this pod";

pub fn find_conflicts(cycle: &Cycle) -> Vec<NomineeConflicts> {
    let Cycle { pod, snapshot, .. } = *cycle;
    let anti_affinity = NomineeConflicts::find(cycle, IN_NOMINATED_DOMAIN, |nominees| {
        find_anti_affinity_conflicts(pod, nominees, snapshot)
    });
    let affinity = NomineeConflicts::find(cycle, OUTSIDE_NOMINATED_DOMAIN, |nominees| {
        find_affinity_conflicts(pod, nominees, snapshot)
    });
    anti_affinity.into_iter().chain(affinity).collect()
}

/// The domain of each nominee that `pod` has anti-affinity to, or that has anti-affinity to `pod`.
fn find_anti_affinity_conflicts(pod: &Pod, nominees: &[Nominee], snapshot: &Cache) -> NodeSet {
    let mut nominee_counts = CountsByKey::default();
    for &(nominee, node) in nominees {
        for (owner, other) in [(nominee, pod), (pod, nominee)] {
            for term in terms(owner, Forbids).filter(|term| selects(term, other, snapshot)) {
                nominee_counts.of(&term.topology_key, snapshot).add(node, 1);
            }
        }
    }
    let mut conflicts = NodeSet::default();
    nominee_counts.iter().for_each(|counts| conflicts.union_with(&counts.nodes_above(0)));
    conflicts
}

/// A nominee that matches its own affinity terms fits any domain only while no placed pod matches them. If `pod`
/// would be the first to match, it conflicts on every node outside the nominee's domain.
fn find_affinity_conflicts(pod: &Pod, nominees: &[Nominee], snapshot: &Cache) -> NodeSet {
    let mut nominee_counts = CountsByKey::default();
    let mut has_no_match_by_shape = HashMap::new();
    for &(nominee, node) in nominees.iter().filter(|(nominee, _)| has_shared_affinity(nominee, pod, snapshot))
    {
        let has_no_match = has_no_match_by_shape.entry(&nominee.shape).or_insert_with(|| {
            let query = namespaces::build_affinity_query(nominee, snapshot);
            query.is_some_and(|query| snapshot.pods_matching(&query).iter().next().is_none())
        });
        if *has_no_match {
            for term in terms(nominee, Requires) {
                nominee_counts.of(&term.topology_key, snapshot).add(node, 1);
            }
        }
    }
    let mut conflicts = NodeSet::default();
    for counts in nominee_counts.iter() {
        let mut other_domains = counts.topology().labelled().clone();
        other_domains.difference_with(&counts.nodes_above(0));
        conflicts.union_with(&other_domains);
    }
    conflicts
}

/// Whether `owner` has required affinity terms, and each selects both `owner` and `pod`.
pub fn has_shared_affinity(owner: &Pod, pod: &Pod, snapshot: &Cache) -> bool {
    terms(owner, Requires).next().is_some()
        && terms(owner, Requires).all(|term| selects(term, pod, snapshot) && selects(term, owner, snapshot))
}
