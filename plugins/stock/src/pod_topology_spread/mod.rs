//! Spreads pods that match a selector evenly over the domains of a node label.

mod defaults;
mod filtering;
mod nominees;
mod scoring;

use std::rc::Rc;

use berth_framework::{
    Cache, DomainCounts, Event, Handle, Hooks, Inclusion, InvalidArgs, NodeCounts, NodeSet, Operator, Plugin,
    Pod, PodQuery, Selector, SpreadConstraint, Sym, Topology, WakeUp, WhenUnsatisfiable,
};

use self::defaults::{Args, Defaults};

pub struct PodTopologySpread {
    defaults: Defaults,
    hostname: Sym,
}

impl PodTopologySpread {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        Ok(Self { defaults: Defaults::new(args, handle)?, hostname: defaults::HOSTNAME.into() })
    }

    /// The pod's constraints of one kind. A pod that has none of either kind gets the defaults.
    fn rules<'a>(&'a self, pod: &'a Pod, when: WhenUnsatisfiable, snapshot: &Cache) -> Vec<Rule<'a>> {
        let rule = |constraint: &'a SpreadConstraint, selector: Option<Selector>| Rule {
            constraint,
            topology: snapshot.topology(&constraint.topology_key),
            query: selector.map(|selector| PodQuery {
                namespaces: Some(vec![pod.namespace().clone()].into()),
                selector,
                counts_terminating: false,
            }),
        };
        let of_kind = |constraint: &&SpreadConstraint| constraint.when_unsatisfiable == when;
        if !pod.shape.spread.is_empty() {
            let own = pod.shape.spread.iter().filter(of_kind);
            return own.map(|constraint| rule(constraint, own_selector(constraint, pod))).collect();
        }
        let mut defaults = self.defaults.constraints.iter().filter(of_kind).peekable();
        match defaults.peek().and_then(|_| defaults::selector(pod, snapshot)) {
            Some(selector) => defaults.map(|constraint| rule(constraint, Some(selector.clone()))).collect(),
            None => Vec::new(),
        }
    }
}

fn own_selector(constraint: &SpreadConstraint, pod: &Pod) -> Option<Selector> {
    Some(constraint.label_selector.as_ref()?.and_own_values(&constraint.match_label_keys, Operator::In, pod))
}

impl Plugin for PodTopologySpread {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().score().wake_up()
    }
}

/// A constraint as it applies to one pod.
struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    topology: Rc<Topology>,
    /// `None` selects no pod.
    query: Option<PodQuery>,
}

impl Rule<'_> {
    fn selects(&self, pod: &Pod) -> bool {
        self.query.as_ref().is_some_and(|query| query.matches(pod))
    }

    fn matching_pods(&self, snapshot: &Cache) -> Rc<NodeCounts> {
        self.query.as_ref().map(|query| snapshot.pods_matching(query)).unwrap_or_default()
    }

    /// Narrows the nodes to those whose pods count, by the constraint's inclusion policies.
    fn included(&self, mut nodes: NodeSet, pod: &Pod, snapshot: &Cache) -> NodeSet {
        if self.constraint.node_affinity_policy != Some(Inclusion::Ignore)
            && let Some(required) = snapshot.nodes_required_by(&pod.shape)
        {
            nodes.intersect_with(&required);
        }
        if self.constraint.node_taints_policy == Some(Inclusion::Honor) {
            nodes.retain(|node| pod.shape.tolerations.allow_entry(&snapshot.view(node).node().taints));
        }
        nodes
    }

    fn count_by_domain(&self, included: &NodeSet, snapshot: &Cache) -> DomainCounts {
        let mut counts = DomainCounts::new(self.topology.clone());
        let matching = self.matching_pods(snapshot);
        matching
            .iter()
            .filter(|&(node, _)| included.contains(node))
            .for_each(|(node, pods)| counts.add(node, pods));
        counts
    }
}

/// The nodes that have the label of every rule.
fn fully_labelled(rules: &[Rule], snapshot: &Cache) -> NodeSet {
    let mut nodes = snapshot.nodes().clone();
    rules.iter().for_each(|rule| nodes.intersect_with(rule.topology.labelled()));
    nodes
}

impl WakeUp for PodTopologySpread {
    fn notices(&self, event: &Event) -> bool {
        matches!(event, Event::Pod { .. } | Event::NodeRemoved)
            || event.changes_node(|node| &node.labels)
            || event.changes_node(|node| &node.taints)
            || defaults::affected_namespace(event).is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        if let Some(namespace) = defaults::affected_namespace(event) {
            return namespace == pod.namespace() && pod.shape.spread.is_empty();
        }
        let selects = |owner: &Pod, other: &Pod| {
            self.rules(owner, WhenUnsatisfiable::DoNotSchedule, snapshot)
                .iter()
                .any(|rule| rule.selects(other))
        };
        // The event may end the nomination of `other`, whose constraints kept the pod out of a domain.
        let is_related = |other: &Pod| {
            other.namespace() == pod.namespace()
                && (selects(pod, other)
                    || (other.shape.priority >= pod.shape.priority && selects(other, pod)))
        };
        !matches!(event, Event::Pod { .. }) || event.pods().any(is_related)
    }
}
