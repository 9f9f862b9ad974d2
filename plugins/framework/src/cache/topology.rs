//! The index from labels to nodes.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Cache, NodeCounts, NodeId, NodeSet};
use crate::model::{Labelled, NodeSelector, NodeSelectorTerm, Operator, Requirement, Shape, Sym};

/// How many label keys stay indexed. Pods choose the keys, so the table needs a bound.
const MAX_INDEXED_KEYS: usize = 256;
const MAX_LARGE_DOMAINS: usize = 128;

/// How one label key divides the nodes: a domain is the nodes that share a value.
pub struct Topology {
    /// One past the last domain for a node without the label.
    domain_of: Vec<u32>,
    domains: Vec<(Sym, Vec<NodeId>)>,
    by_value: HashMap<Sym, u32>,
    labelled: NodeSet,
    /// The nodes of the domains that are large enough to be added to a set by the word.
    large: HashMap<usize, NodeSet>,
}

impl Topology {
    fn build(cache: &Cache, key: &Sym) -> Self {
        let mut topology = Self {
            domain_of: vec![u32::MAX; cache.slots.len()],
            domains: Vec::new(),
            by_value: HashMap::default(),
            labelled: NodeSet::default(),
            large: HashMap::default(),
        };
        for node in cache.nodes().iter() {
            let Some(value) = cache.view(node).node().label(key) else { continue };
            let domain = *topology.by_value.entry(value.clone()).or_insert_with(|| {
                topology.domains.push((value.clone(), Vec::new()));
                topology.domains.len() as u32 - 1
            });
            topology.domains[domain as usize].1.push(node);
            topology.domain_of[node.index()] = domain;
            topology.labelled.insert(node);
        }
        let outside = topology.domains.len() as u32;
        topology.domain_of.iter_mut().for_each(|domain| *domain = outside.min(*domain));
        let domains = topology.domains.iter().map(|(_, nodes)| nodes).enumerate();
        let large = domains.filter(|(_, nodes)| nodes.len() * MAX_LARGE_DOMAINS >= cache.slots.len());
        topology.large = large.map(|(domain, nodes)| (domain, nodes.iter().copied().collect())).collect();
        topology
    }

    /// The nodes that have the label.
    pub fn labelled(&self) -> &NodeSet {
        &self.labelled
    }

    /// How many distinct values the label has.
    pub fn domain_count(&self) -> usize {
        self.domains.len()
    }

    /// The node's domain, numbered from 0.
    #[inline]
    pub fn domain(&self, node: NodeId) -> Option<usize> {
        Some(self.row(node)).filter(|&domain| domain < self.domains.len())
    }

    /// Each node's domain, in the order of [`NodeId::index`].
    #[inline]
    pub fn domain_by_node(&self) -> impl Iterator<Item = Option<usize>> {
        let count = self.domains.len();
        self.domain_of.iter().map(move |&domain| Some(domain as usize).filter(|&domain| domain < count))
    }

    /// The domain of the nodes whose label has this value, if any has.
    pub fn domain_named(&self, value: &Sym) -> Option<usize> {
        self.by_value.get(value).map(|&domain| domain as usize)
    }

    /// In ascending order, and never empty. It panics on a number that is no domain's.
    pub fn nodes_in(&self, domain: usize) -> &[NodeId] {
        &self.domains[domain].1
    }

    /// The nodes of all these domains.
    pub fn nodes_in_any(&self, domains: impl Iterator<Item = usize>) -> NodeSet {
        let mut nodes = NodeSet::default();
        nodes.grow(self.domain_of.len());
        for domain in domains {
            match self.large.get(&domain) {
                Some(large) => nodes.union_with(large),
                None => self.nodes_in(domain).iter().for_each(|&node| nodes.insert(node)),
            }
        }
        nodes
    }

    /// The domains that hold at least one of the nodes.
    pub fn domains_of(&self, nodes: &NodeSet) -> impl Iterator<Item = usize> {
        (0..self.domains.len())
            .filter(|&domain| self.nodes_in(domain).iter().any(|&node| nodes.contains(node)))
    }

    #[inline]
    fn row(&self, node: NodeId) -> usize {
        self.domain_of.get(node.index()).map_or(self.domains.len(), |&domain| domain as usize)
    }
}

/// A number for each domain of a [`Topology`]. Nodes without the label are in no domain, and read as 0.
#[derive(Clone)]
pub struct DomainCounts {
    topology: Rc<Topology>,
    /// With a last entry that stays 0, so that reading needs no branch.
    counts: Vec<i64>,
}

impl DomainCounts {
    /// Starts every domain at 0.
    pub fn new(topology: Rc<Topology>) -> Self {
        Self { counts: vec![0; topology.domain_count() + 1], topology }
    }

    /// What divides the nodes into these domains.
    pub fn topology(&self) -> &Rc<Topology> {
        &self.topology
    }

    /// Adds to the node's domain, if it is in one.
    #[inline]
    pub fn add(&mut self, node: NodeId, amount: i64) {
        if let Some(domain) = self.topology.domain(node) {
            self.counts[domain] += amount;
        }
    }

    /// Adds `weight` for each counted pod.
    pub fn add_all(&mut self, pods: &NodeCounts, weight: i64) {
        pods.iter().for_each(|(node, count)| self.add(node, count * weight));
    }

    /// The count of the node's domain.
    #[inline]
    pub fn around(&self, node: NodeId) -> i64 {
        self.counts[self.topology.row(node)]
    }

    /// The nodes of the domains whose count is above this.
    pub fn nodes_above(&self, count: i64) -> NodeSet {
        const RUN: usize = 32;
        // The sign of a difference vectorises, and rules out most runs where each node is a domain.
        let has_any = |run: &[i64]| run.iter().fold(0, |signs, &it| signs | count.wrapping_sub(it)) < 0;
        let runs = self.by_domain().chunks(RUN).enumerate().filter(|(_, run)| has_any(run));
        let domains = runs.flat_map(|(number, run)| (number * RUN..).zip(run));
        self.topology.nodes_in_any(domains.filter(|(_, it)| **it > count).map(|(domain, _)| domain))
    }

    /// Indexed by [`Topology::domain`].
    pub fn by_domain(&self) -> &[i64] {
        &self.counts[..self.topology.domain_count()]
    }
}

impl Cache {
    /// Built on first use, and again after a node is added, removed or relabelled.
    pub fn topology(&self, key: &Sym) -> Rc<Topology> {
        let mut indexed = self.topologies.borrow_mut();
        if indexed.len() >= MAX_INDEXED_KEYS && !indexed.contains_key(key) {
            indexed.clear();
        }
        indexed.entry(key.clone()).or_insert_with(|| Rc::new(Topology::build(self, key))).clone()
    }

    /// Changes when a node is added, removed or relabelled. Until then a selector selects the same nodes.
    pub fn label_epoch(&self) -> u64 {
        self.label_epoch
    }

    /// The nodes that a pod's `nodeSelector` and required node affinity allow, if it has either.
    pub fn nodes_required_by(&self, shape: &Shape) -> Option<NodeSet> {
        let affinity = shape.node_affinity.required.as_ref();
        if affinity.is_none() && shape.node_selector.is_empty() {
            return None;
        }
        let mut nodes =
            affinity.map_or_else(|| self.nodes().clone(), |selector| self.nodes_selected(selector));
        self.retain_meeting(shape.node_selector.requirements(), &mut nodes);
        Some(nodes)
    }

    /// The nodes that match any of the terms.
    pub fn nodes_selected(&self, selector: &NodeSelector) -> NodeSet {
        let mut nodes = NodeSet::default();
        selector.terms.iter().for_each(|term| nodes.union_with(&self.nodes_matching(term)));
        nodes
    }

    /// The nodes that meet every requirement. A term with no requirement matches none.
    pub fn nodes_matching(&self, term: &NodeSelectorTerm) -> NodeSet {
        if term.match_expressions.is_empty() && term.match_fields.is_empty() {
            return NodeSet::default();
        }
        let mut nodes = self.nodes().clone();
        for field in &term.match_fields {
            let named = field.values.iter().filter_map(|name| self.node_id(name)).collect();
            match field.operator {
                Operator::In => nodes.intersect_with(&named),
                Operator::NotIn => nodes.difference_with(&named),
                _ => return NodeSet::default(),
            }
        }
        self.retain_meeting(&term.match_expressions, &mut nodes);
        nodes
    }

    /// Judges each value of a label once, however many nodes have it.
    fn retain_meeting(&self, requirements: &[Requirement], nodes: &mut NodeSet) {
        for requirement in requirements {
            let topology = self.topology(&requirement.key);
            let unlabelled_pass = requirement.accepts(None);
            let others = if matches!(requirement.operator, Operator::In | Operator::NotIn) {
                topology
                    .nodes_in_any(requirement.values.iter().filter_map(|value| topology.domain_named(value)))
            } else {
                let differs =
                    |&at: &usize| requirement.accepts(Some(&topology.domains[at].0)) != unlabelled_pass;
                topology.nodes_in_any((0..topology.domain_count()).filter(differs))
            };
            if unlabelled_pass { nodes.difference_with(&others) } else { nodes.intersect_with(&others) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Needs, Node, testing::node};

    #[test]
    fn the_nodes_above_a_count_are_found_in_domains_of_any_size() {
        let (needs, mut rng) = (Needs::default(), fastrand::Rng::with_seed(1));
        let mut cache = Cache::new(&needs);
        for number in 0..700 {
            let value = if number % 3 == 0 { format!("large-{}", number % 4) } else { number.to_string() };
            let labels = [(if number % 50 == 0 { "other" } else { "key" }, value.as_str())];
            cache.set_node(
                Node::from_json(&node(&format!("n{number}"), &labels).to_string(), &needs).unwrap(),
            );
        }
        let topology = cache.topology(&"key".into());
        let mut counts = DomainCounts::new(topology.clone());
        for _ in 0..60 {
            counts.add(NodeId::new(rng.usize(..700)), 1);
            for count in -1..3 {
                let above = topology.labelled().iter().filter(|&node| counts.around(node) > count);
                assert_eq!(counts.nodes_above(count).to_vec(), Vec::from_iter(above));
            }
        }
    }
}
