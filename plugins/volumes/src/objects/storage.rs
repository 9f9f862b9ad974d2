//! The kinds of `storage.k8s.io`.

use berth_framework::{Kind, List, Operator, Quantity, Requirement, Selector, Sym, Watched};
use serde::Deserialize;

use super::{Metadata, Reach};

macro_rules! watched {
    ($($view:ty: $kind:literal, $plural:literal, namespaced $namespaced:literal;)*) => {$(
        impl Watched for $view {
            const KIND: Kind = Kind { group: "storage.k8s.io", version: "v1", kind: $kind, plural: $plural };
            const NAMESPACED: bool = $namespaced;
        }
    )*};
}

watched! {
    Class: "StorageClass", "storageclasses", namespaced false;
    CsiDriver: "CSIDriver", "csidrivers", namespaced false;
    CsiNode: "CSINode", "csinodes", namespaced false;
    Pool: "CSIStorageCapacity", "csistoragecapacities", namespaced true;
    Attachment: "VolumeAttachment", "volumeattachments", namespaced false;
}

/// A StorageClass.
#[derive(Default, PartialEq, Deserialize)]
#[serde(from = "WireClass")]
pub struct Class {
    /// `None` if its volumes are only made by hand.
    pub provisioner: Option<Sym>,
    pub waits_for_consumer: bool,
    /// Where it may provision.
    pub reach: Reach,
    pub is_default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireClass {
    metadata: Metadata,
    provisioner: Sym,
    volume_binding_mode: Option<String>,
    allowed_topologies: List<TopologyTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: List<TopologyLabel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologyLabel {
    key: Sym,
    values: List<Sym>,
}

impl From<WireClass> for Class {
    fn from(wire: WireClass) -> Self {
        let requirement = |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
        let term = |term: TopologyTerm| term.match_label_expressions.into_iter().map(requirement).collect();
        Self {
            provisioner: wire.provisioner.non_empty().filter(|it| &**it != "kubernetes.io/no-provisioner"),
            waits_for_consumer: wire.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            reach: if wire.allowed_topologies.is_empty() {
                Reach::default()
            } else {
                Reach::any_of(wire.allowed_topologies.into_iter().map(term))
            },
            is_default: wire.metadata.annotations.and_then(|it| it.is_default_class).as_deref()
                == Some("true"),
        }
    }
}

#[derive(PartialEq, Deserialize)]
pub struct CsiDriver {
    spec: Option<DriverSpec>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DriverSpec {
    storage_capacity: Option<bool>,
    prevent_pod_scheduling_if_missing: Option<bool>,
}

impl CsiDriver {
    pub fn reports_capacity(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.storage_capacity == Some(true))
    }

    pub fn must_be_installed(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.prevent_pod_scheduling_if_missing == Some(true))
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "super::Wire<NodeSpec>")]
pub struct CsiNode {
    /// The installed drivers, with how many volumes each can attach.
    pub drivers: List<(Sym, Option<i32>)>,
    /// The in-tree plugins whose work the node's kubelet hands to CSI drivers.
    pub migrated_plugins: List<Sym>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    drivers: List<NodeDriver>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: Sym,
    allocatable: Option<Allocatable>,
}

#[derive(Deserialize)]
struct Allocatable {
    count: Option<i32>,
}

impl From<super::Wire<NodeSpec>> for CsiNode {
    fn from(wire: super::Wire<NodeSpec>) -> Self {
        let drivers = wire.spec.unwrap_or_default().drivers.into_iter();
        let migrated = wire.metadata.annotations.and_then(|it| it.migrated_plugins);
        Self {
            drivers: drivers.map(|it| (it.name, it.allocatable.and_then(|it| it.count))).collect(),
            migrated_plugins: migrated.iter().flat_map(|list| list.split(',')).map(Sym::from).collect(),
        }
    }
}

/// A CSIStorageCapacity: storage from which a class can provision.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(from = "WirePool")]
pub struct Pool {
    pub class: Sym,
    pub reach: Reach,
    pub bytes: i64,
    pub largest_volume: i64,
    /// The limit on the sum of new volumes. `None` if the driver reports no `capacity`.
    pub total_limit: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePool {
    storage_class_name: Sym,
    node_topology: Option<Selector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl From<WirePool> for Pool {
    fn from(wire: WirePool) -> Self {
        let largest_volume = wire.maximum_volume_size.or(wire.capacity).map_or(0, Quantity::units);
        Self {
            class: wire.storage_class_name,
            reach: match wire.node_topology {
                Some(selector) if selector.is_empty() => Reach::default(),
                selector => Reach::any_of(selector.iter().map(|it| it.requirements().to_vec().into())),
            },
            bytes: wire.capacity.map_or(0, Quantity::units),
            largest_volume,
            // A driver that overcommits reports a `maximumVolumeSize` above its `capacity`.
            total_limit: wire.capacity.map(|capacity| capacity.units().max(largest_volume)),
        }
    }
}

/// A VolumeAttachment.
#[derive(PartialEq, Deserialize)]
pub struct Attachment {
    #[serde(default)]
    pub spec: AttachmentSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub node_name: Sym,
    pub source: AttachmentSource,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: Option<Sym>,
}
