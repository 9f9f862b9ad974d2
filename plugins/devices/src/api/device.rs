use std::{collections::BTreeMap, sync::Arc};

use berth_framework::{Interned, Labelled, List, Node, NodeSelector, NodeSelectorTerm, Sym, Taint};
use serde::Deserialize;

use super::{Capacity, Counters, Traits, Unknown, traits::WireAttribute};

#[derive(Debug, PartialEq)]
pub struct Device {
    pub name: Sym,
    pub reach: Reach,
    pub traits: Interned<Traits>,
    pub terms: Interned<Terms>,
}

/// What comes with using a device. Most devices have none of it, and share one empty value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub taints: List<Taint>,
    pub consumes: List<Counters>,
    pub binds_to_node: bool,
    pub binding_conditions: List<Sym>,
    pub binding_failure_conditions: List<Sym>,
    pub unsupported: Option<String>,
}

/// The nodes that can use a device.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Node(Sym),
    Selected(Arc<NodeSelectorTerm>),
    Everywhere,
    Nowhere,
}

impl Reach {
    /// The one node, if it is named.
    pub fn home(&self) -> Option<&Sym> {
        if let Self::Node(name) = self { Some(name) } else { None }
    }

    pub fn covers(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(term) => selects(term, node),
            Self::Everywhere => true,
            Self::Nowhere => false,
        }
    }

    pub(super) fn of(
        name: Option<Sym>,
        selector: Option<NodeSelector>,
        all_nodes: Option<bool>,
    ) -> Option<Self> {
        // The API allows exactly one term.
        let term = selector.and_then(|selector| selector.terms.into_iter().next());
        (name.and_then(Sym::non_empty).map(Self::Node))
            .or(term.map(|term| Self::Selected(Arc::new(term))))
            .or((all_nodes == Some(true)).then_some(Self::Everywhere))
    }
}

pub fn selects(NodeSelectorTerm { match_expressions, match_fields }: &NodeSelectorTerm, node: &Node) -> bool {
    match_expressions.len() + match_fields.len() > 0
        && match_expressions.iter().all(|it| it.accepts(node.label(&it.key)))
        && match_fields.iter().all(|it| it.accepts(Some(&node.name)))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireDevice {
    name: Sym,
    attributes: Option<BTreeMap<Sym, WireAttribute>>,
    capacity: Option<BTreeMap<Sym, Capacity>>,
    pub consumes_counters: List<Counters>,
    node_name: Option<Sym>,
    node_selector: Option<NodeSelector>,
    all_nodes: Option<bool>,
    taints: List<Taint>,
    binds_to_node: Option<bool>,
    binding_conditions: List<Sym>,
    binding_failure_conditions: List<Sym>,
    allow_multiple_allocations: Option<bool>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl WireDevice {
    pub fn into_device(self, driver: &Sym, reach_of_slice: Option<Reach>) -> Device {
        let (attributes, capacity) = (self.attributes.unwrap_or_default(), self.capacity.unwrap_or_default());
        let unsupported = (self.unknown.under("spec.devices[]"))
            .or_else(|| attributes.values().find_map(|it| it.unknown.under("spec.devices[].attributes")))
            .or_else(|| capacity.values().find_map(Capacity::unsupported_field));
        let traits = Traits::new(driver, attributes, capacity, self.allow_multiple_allocations == Some(true));
        let terms = Terms {
            taints: self.taints,
            consumes: self.consumes_counters,
            binds_to_node: self.binds_to_node == Some(true),
            binding_conditions: self.binding_conditions,
            binding_failure_conditions: self.binding_failure_conditions,
            unsupported,
        };
        let own_reach = || Reach::of(self.node_name, self.node_selector, self.all_nodes);
        Device {
            name: self.name,
            reach: reach_of_slice.or_else(own_reach).unwrap_or(Reach::Nowhere),
            traits: Interned::new(traits),
            terms: Interned::new(terms),
        }
    }
}
