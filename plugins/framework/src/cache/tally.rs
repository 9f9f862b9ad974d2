//! Counts of pods that are kept up to date, so that no rule has to look at every pod.

use std::rc::Rc;

use super::{
    Cache, NodeId,
    selector_index::{SelectorIndex, Selects},
};
use crate::model::{AffinityTerm, Interned, List, Pod, Selector, Sym};

/// How many queries stay counted. Past this, the half that was used longest ago is dropped.
const MAX_QUERIES: usize = 8192;
/// After each so many new queries, those of workloads that have ended are dropped.
const NEW_QUERIES_PER_SWEEP: usize = 256;

/// Which placed pods to count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodQuery {
    /// `None` is every namespace.
    pub namespaces: Option<List<Sym>>,
    /// An empty one matches every pod.
    pub selector: Selector,
    /// Whether pods that are being deleted count too.
    pub counts_terminating: bool,
}

impl PodQuery {
    /// Whether the pod would be counted, were it placed.
    pub fn matches(&self, pod: &Pod) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(pod.namespace()))
            && (self.counts_terminating || !pod.terminating)
            && self.selector.matches(pod)
    }
}

/// How many pods each node has, for the nodes that have any.
#[derive(Clone, Debug, Default)]
pub struct NodeCounts(Vec<(NodeId, i32)>);

impl NodeCounts {
    /// In ascending order of node. No count is 0.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> {
        self.0.iter().map(|&(node, count)| (node, count.into()))
    }

    fn add(&mut self, node: NodeId, amount: i32) {
        match self.0.binary_search_by_key(&node, |&(node, _)| node) {
            Ok(at) if self.0[at].1 + amount == 0 => drop(self.0.remove(at)),
            Ok(at) => self.0[at].1 += amount,
            Err(at) => self.0.insert(at, (node, amount)),
        }
    }
}

/// The pods that match each recently asked query.
#[derive(Default)]
pub(super) struct QueryTallies {
    tallies: SelectorIndex<Rc<PodQuery>, Tally>,
    asked: u64,
    /// The value of `asked` at the last sweep, and how many queries that left.
    swept: (u64, usize),
}

struct Tally {
    counts: Rc<NodeCounts>,
    /// Whether its last pod has left. One that never had any is likely that of a pod which still waits.
    emptied: bool,
    last_asked: u64,
}

impl QueryTallies {
    pub fn count(&mut self, pod: &Pod, node: NodeId, amount: i32) {
        self.tallies.update_candidates(pod, |query, tally| {
            if query.matches(pod) {
                Rc::make_mut(&mut tally.counts).add(node, amount);
                tally.emptied = tally.counts.0.is_empty();
            }
        });
    }

    fn make_room(&mut self) {
        let (swept_at, left) = self.swept;
        if self.tallies.iter().len() < left + NEW_QUERIES_PER_SWEEP {
            return;
        }
        let ended = self.tallies.iter().filter(|(_, it)| it.emptied && it.last_asked <= swept_at);
        Vec::from_iter(ended.map(|(query, _)| query.clone())).iter().for_each(|it| self.tallies.remove(it));
        if self.tallies.iter().len() + NEW_QUERIES_PER_SWEEP > MAX_QUERIES {
            self.drop_older_half();
        }
        self.swept = (self.asked, self.tallies.iter().len());
    }

    fn drop_older_half(&mut self) {
        let mut by_age: Vec<_> =
            self.tallies.iter().map(|(query, it)| (it.last_asked, query.clone())).collect();
        by_age.sort_unstable_by_key(|(last_asked, _)| *last_asked);
        by_age[..by_age.len() / 2].iter().for_each(|(_, query)| self.tallies.remove(query));
    }
}

/// Where the pods that hold each distinct affinity term are.
#[derive(Default)]
pub(super) struct TermTallies(SelectorIndex<Interned<AffinityTerm>, NodeCounts>);

impl TermTallies {
    pub fn count(&mut self, pod: &Pod, node: NodeId, amount: i32) {
        for term in pod.shape.affinity.iter().filter(|term| term.selector.is_some()) {
            let holders = self.0.get_or_insert_with(term, NodeCounts::default);
            holders.add(node, amount);
            if holders.0.is_empty() {
                self.0.remove(term);
            }
        }
    }
}

impl Cache {
    /// Where the placed pods that match a query are. Only the first call for a query looks at the pods.
    pub fn pods_matching(&self, query: &PodQuery) -> Rc<NodeCounts> {
        let mut queries = self.queries.borrow_mut();
        queries.make_room();
        queries.asked += 1;
        let last_asked = queries.asked;
        let tally = queries.tallies.get_or_insert_with(&Rc::new(query.clone()), || Tally {
            counts: self.recount(query),
            emptied: false,
            last_asked,
        });
        tally.last_asked = last_asked;
        tally.counts.clone()
    }

    /// The affinity terms of placed pods whose label selector matches this pod, each with where its
    /// holders are. The caller checks namespaces.
    pub fn terms_selecting(&self, pod: &Pod) -> impl Iterator<Item = (&AffinityTerm, &NodeCounts)> {
        let candidates = self.terms.0.candidates(pod).map(|(term, holders)| (&**term, holders));
        candidates.filter(|(term, _)| term.selector.as_ref().is_some_and(|selector| selector.matches(pod)))
    }

    fn recount(&self, query: &PodQuery) -> Rc<NodeCounts> {
        let counts = self.slots.iter().enumerate().map(|(index, slot)| {
            (NodeId::new(index), slot.pods.iter().filter(|pod| query.matches(pod)).count() as i32)
        });
        Rc::new(NodeCounts(counts.filter(|&(_, count)| count > 0).collect()))
    }
}

impl Selects for Rc<PodQuery> {
    fn selector(&self) -> Option<&Selector> {
        Some(&self.selector)
    }

    fn sole_namespace(&self) -> Option<&Sym> {
        self.namespaces.as_ref().filter(|namespaces| namespaces.len() == 1)?.first()
    }
}

impl Selects for Interned<AffinityTerm> {
    fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }

    fn sole_namespace(&self) -> Option<&Sym> {
        self.namespaces.first().filter(|_| self.namespaces.len() == 1 && self.namespace_selector.is_none())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Needs, testing::pod};

    fn replica(number: usize) -> (Arc<Pod>, PodQuery) {
        let app = format!("app-{number}");
        let pod = Pod::from_json(&pod(&app, &[("app", &app)]).to_string(), &Needs::default()).unwrap();
        let query = PodQuery {
            namespaces: None,
            selector: pod.shape.labels.clone().into(),
            counts_terminating: true,
        };
        (pod.into(), query)
    }

    #[test]
    fn the_queries_of_ended_workloads_are_dropped_and_the_rest_are_bounded() {
        let (mut cache, node) = (Cache::new(&Needs::default()), Sym::from("n"));
        let (lasting, its_query) = replica(0);
        cache.place(lasting, &node);
        let counted = cache.pods_matching(&its_query);
        for (pod, query) in (1..2_000).map(replica) {
            cache.place(pod.clone(), &node);
            assert_eq!(cache.pods_matching(&query).iter().count(), 1);
            cache.unplace(&pod.uid);
            assert!(cache.queries.borrow().tallies.iter().len() <= 2 * NEW_QUERIES_PER_SWEEP + 2);
        }
        assert!(Rc::ptr_eq(&counted, &cache.pods_matching(&its_query)), "it was counted again");

        for (_, waiting) in (1..MAX_QUERIES + 1_000).map(replica) {
            assert_eq!(cache.pods_matching(&waiting).iter().count(), 0);
            assert!(cache.queries.borrow().tallies.iter().len() <= MAX_QUERIES);
        }
    }
}
