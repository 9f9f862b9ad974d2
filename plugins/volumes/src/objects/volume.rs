use berth_framework::{Kind, Labels, NodeSelector, ObjectKey, Sym, VolumeSource, Watched};
use serde::Deserialize;

use super::{Claim, CommonSpec, Reach, Size, Terms, Wire};
use crate::in_tree::Migration;

/// A PersistentVolume.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec>")]
pub struct Volume {
    pub version: Box<str>,
    pub class: Sym,
    pub terms: Terms,
    pub labels: Labels,
    pub reach: Reach,
    /// An in-tree plugin, and the reach that holds on the nodes where a CSI driver has replaced it.
    pub migrated_reach: Option<(&'static str, Reach)>,
    /// The driver that attaches it.
    pub csi: Option<Csi>,
    /// The claim that it is bound to or kept for.
    pub claim: Option<ClaimRef>,
    pub terminating: bool,
    available: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Csi {
    pub driver: Sym,
    pub volume_handle: Sym,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    namespace: Sym,
    name: Sym,
    uid: Option<Box<str>>,
}

impl ClaimRef {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

impl Watched for Volume {
    const KIND: Kind = Kind::core("PersistentVolume", "persistentvolumes");
    const NAMESPACED: bool = false;
}

impl Volume {
    pub fn is_free(&self) -> bool {
        self.available && self.claim.is_none() && !self.terminating
    }

    /// A reference with a UID is not for a later claim of the same name.
    pub fn is_kept_for(&self, key: &ObjectKey, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(|to| {
            to.key() == *key && (to.uid.as_deref().is_none_or(str::is_empty) || to.uid == claim.uid)
        })
    }

    /// Leaves out access modes, which do not count for a volume that is kept for the claim.
    pub fn can_hold(&self, class: &Sym, asked: &Terms) -> bool {
        self.class == *class
            && self.terms.bytes >= asked.bytes
            && self.terms.block == asked.block
            && self.terms.attributes_class == asked.attributes_class
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(flatten)]
    common: CommonSpec,
    #[serde(flatten)]
    source: VolumeSource,
    capacity: Option<Size>,
    claim_ref: Option<ClaimRef>,
    node_affinity: Option<Affinity>,
    csi: Option<Csi>,
}

#[derive(Deserialize)]
struct Affinity {
    required: Option<NodeSelector>,
}

impl From<Wire<Spec>> for Volume {
    fn from(Wire { metadata, spec, status }: Wire<Spec>) -> Self {
        let (spec, annotations) = (spec.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let affinity = spec.node_affinity.and_then(|affinity| affinity.required);
        let migrated = spec.source.disk().and_then(|disk| Some((Migration::of_disk(disk.kind)?, disk.name)));
        Self {
            version: metadata.resource_version.unwrap_or_default(),
            class: annotations.class.or_else(|| spec.common.storage_class_name.clone()).unwrap_or_default(),
            terms: spec.common.terms(spec.capacity),
            migrated_reach: migrated.as_ref().and_then(|(migration, _)| {
                Some((migration.plugin, migration.reach(affinity.as_ref(), &metadata.labels)?))
            }),
            reach: affinity.into(),
            labels: metadata.labels,
            csi: spec.csi.or_else(|| {
                migrated.map(|(migration, name)| Csi { driver: migration.driver.into(), volume_handle: name })
            }),
            claim: spec.claim_ref,
            terminating: metadata.deletion_timestamp.is_some(),
            // A manifest has no phase.
            available: status.and_then(|status| status.phase).is_none_or(|phase| phase == "Available"),
        }
    }
}
