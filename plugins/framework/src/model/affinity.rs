use serde::Deserialize;

use super::{List, Requirement, Selector, Sym};

/// A pod's `spec.affinity.nodeAffinity`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    /// `None` allows every node.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    /// The weights of those that a node matches add up to its score.
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: List<PreferredNodes>,
}

/// Selects the nodes that match any of its terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeSelector {
    /// With none, no node is selected.
    #[serde(rename = "nodeSelectorTerms")]
    pub terms: List<NodeSelectorTerm>,
}

/// Requirements that must all hold. A term with none matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    /// Requirements on the node's labels.
    pub match_expressions: List<Requirement>,
    /// Requirements on `metadata.name`, the only field that the API allows.
    pub match_fields: List<Requirement>,
}

/// One term of a preferred node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PreferredNodes {
    /// From 1 to 100 in a stored pod.
    pub weight: i32,
    /// The nodes that get the weight.
    pub preference: NodeSelectorTerm,
}

/// One pod affinity or anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// Whether it attracts or repels, and how firmly.
    pub kind: AffinityKind,
    /// The node label whose value says which nodes count as the same place.
    pub topology_key: Sym,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// Sorted. It holds the pod's own namespace if the term named none and has no namespace selector.
    pub namespaces: List<Sym>,
    /// Selects namespaces besides those listed. An empty selector selects all.
    pub namespace_selector: Option<Selector>,
}

/// What an [`AffinityTerm`] asks of the domains that hold a pod which it selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AffinityKind {
    /// The pod must run in such a domain.
    Requires,
    /// The pod must not, and keeps those pods out of its own domain too.
    Forbids,
    /// A weight, which is negative for anti-affinity.
    Prefers(i64),
}

/// An entry of a pod's `spec.topologySpreadConstraints`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    /// How many more matching pods a domain may hold than the emptiest one.
    pub max_skew: i32,
    /// The node label whose values are the domains.
    pub topology_key: Sym,
    /// Whether it filters or only scores.
    pub when_unsatisfiable: WhenUnsatisfiable,
    /// `None` selects no pod.
    pub label_selector: Option<Selector>,
    /// Keys for which a counted pod must have the same value as this one.
    #[serde(default)]
    pub match_label_keys: List<Sym>,
    /// With fewer domains than this, the emptiest counts as holding no pod.
    pub min_domains: Option<i32>,
    /// `None` means `Honor`.
    pub node_affinity_policy: Option<Inclusion>,
    /// `None` means `Ignore`.
    pub node_taints_policy: Option<Inclusion>,
}

/// What becomes of a node on which the pod would exceed a constraint's skew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum WhenUnsatisfiable {
    /// It is refused.
    DoNotSchedule,
    /// It scores lower.
    ScheduleAnyway,
    /// From a newer API than this one. The pod is never placed.
    #[serde(other)]
    Unknown,
}

/// Whether nodes that the pod cannot use are left out of a spread constraint's counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Inclusion {
    /// They are left out.
    Honor,
    /// They count.
    Ignore,
    /// From a newer API than this one. The pod is never placed.
    #[serde(other)]
    Unknown,
}
