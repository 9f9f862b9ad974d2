//! What the plugins read of the storage API's objects.

mod claim;
mod storage;
mod volume;

use berth_framework::{
    Cache, Interned, Labels, List, NodeSelector, NodeSelectorTerm, NodeSet, Quantity, Requirement, Sym,
    Watched,
};
use serde::{Deserialize, de::IgnoredAny};

pub use self::{
    claim::{Claim, SELECTED_NODE, claim_key, claims_of, uses_claim},
    storage::{Attachment, Class, CsiDriver, CsiNode, Pool},
    volume::Volume,
};

/// Looks up an object of a kind that has no namespace.
pub fn named<'a, T: Watched>(cache: &'a Cache, name: &Sym) -> Option<&'a T> {
    cache.object(&Sym::default(), name)
}

/// The API server's words for an object that it lacks.
pub fn not_found(resource: &str, name: &Sym) -> String {
    format!("{resource} {name:?} not found")
}

/// The nodes from which some storage can be used. By default, all of them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Reach(Option<Interned<NodeSelector>>);

impl Reach {
    /// The nodes that meet all the requirements of any term.
    pub fn any_of(terms: impl Iterator<Item = List<Requirement>>) -> Self {
        let terms =
            terms.map(|match_expressions| NodeSelectorTerm { match_expressions, ..Default::default() });
        Some(NodeSelector { terms: terms.collect() }).into()
    }

    pub fn nodes(&self, cache: &Cache) -> NodeSet {
        self.0.as_ref().map_or_else(|| cache.nodes().clone(), |selector| cache.nodes_selected(selector))
    }
}

impl From<Option<NodeSelector>> for Reach {
    fn from(selector: Option<NodeSelector>) -> Self {
        Self(selector.map(Interned::new))
    }
}

/// What a claim asks of a volume, or what a volume offers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Terms {
    pub bytes: i64,
    pub access_modes: Interned<List<Sym>>,
    pub block: bool,
    pub attributes_class: Sym,
}

/// The fields that the specs of claims and of volumes share.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CommonSpec {
    storage_class_name: Option<Sym>,
    access_modes: List<Sym>,
    volume_mode: Option<String>,
    volume_attributes_class_name: Sym,
}

impl CommonSpec {
    fn terms(self, size: Option<Size>) -> Terms {
        Terms {
            bytes: size.and_then(|size| size.storage).map_or(0, Quantity::units),
            access_modes: Interned::new(self.access_modes),
            block: self.volume_mode.as_deref() == Some("Block"),
            attributes_class: self.volume_attributes_class_name,
        }
    }
}

#[derive(Deserialize)]
struct Size {
    storage: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Option<String>,
}

/// The outline of every kind that has a spec.
#[derive(Deserialize)]
struct Wire<S> {
    #[serde(default)]
    metadata: Metadata,
    spec: Option<S>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: Option<Box<str>>,
    resource_version: Option<Box<str>>,
    labels: Labels,
    annotations: Option<Annotations>,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: List<Owner>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// Older than `storageClassName`, and it still overrides it.
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    class: Option<Sym>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    selected_node: Option<Sym>,
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    bind_completed: Option<IgnoredAny>,
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    is_default_class: Option<String>,
    #[serde(rename = "storage.alpha.kubernetes.io/migrated-plugins")]
    migrated_plugins: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Owner {
    name: Option<Box<str>>,
    uid: Option<Box<str>>,
    controller: Option<bool>,
}
