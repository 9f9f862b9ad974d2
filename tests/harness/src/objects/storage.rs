//! Builders for volumes, claims and the objects of `storage.k8s.io`.

use serde_json::{Value, json};

use super::{Object, Pod};

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The CSI driver of every [`volume`], and the provisioner of every [`storage_class`].
pub const CSI_DRIVER: &str = "disk.example.com";

const STORAGE: &str = "storage.k8s.io/v1";

/// Marks an [`Object`] as a PersistentVolume.
#[derive(Clone, Debug)]
pub struct Volume;

/// Marks an [`Object`] as a PersistentVolumeClaim.
#[derive(Clone, Debug)]
pub struct Claim;

/// A ReadWriteOnce volume that every node can use.
pub fn volume(name: &str, class: &str, size: &str) -> Object<Volume> {
    Object::new("v1", "PersistentVolume", name)
        .set("spec.storageClassName", class)
        .set("spec.capacity.storage", size)
        .set("spec.accessModes", ["ReadWriteOnce"])
        .set("spec.csi", json!({"driver": CSI_DRIVER, "volumeHandle": name}))
}

impl Object<Volume> {
    /// Adds a term to the node affinity.
    pub fn reachable_from(self, label: &str, value: &str) -> Self {
        let term = json!({"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]});
        self.push("spec.nodeAffinity.required.nodeSelectorTerms", term)
    }

    /// Keeps the volume for a claim in `default`.
    pub fn kept_for(self, claim: &str) -> Self {
        self.set("spec.claimRef", json!({"namespace": "default", "name": claim}))
    }
}

/// A ReadWriteOnce claim in `default`.
pub fn claim(name: &str, class: &str, size: &str) -> Object<Claim> {
    Object::new("v1", "PersistentVolumeClaim", name).namespace("default").set("spec", claim_spec(class, size))
}

fn claim_spec(class: &str, size: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

impl Object<Claim> {
    pub fn access_mode(self, mode: &str) -> Self {
        self.set("spec.accessModes", [mode])
    }

    /// As the volume controller leaves it.
    pub fn bound_to(self, volume: &str) -> Self {
        self.set("spec.volumeName", volume).insert(
            "metadata.annotations",
            "pv.kubernetes.io/bind-completed",
            "yes",
        )
    }
}

impl Object<Pod> {
    pub fn claim(self, name: &str) -> Self {
        self.push("spec.volumes", json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
    }

    /// Adds a generic ephemeral volume.
    pub fn ephemeral(self, name: &str, class: &str, size: &str) -> Self {
        let source = json!({"volumeClaimTemplate": {"spec": claim_spec(class, size)}});
        self.push("spec.volumes", json!({"name": name, "ephemeral": source}))
    }
}

/// A class that provisions once a claim has a consumer.
pub fn storage_class(name: &str) -> Object<()> {
    Object::new(STORAGE, "StorageClass", name)
        .set("provisioner", CSI_DRIVER)
        .set("volumeBindingMode", "WaitForFirstConsumer")
}

/// Likewise, but its volumes are made by hand.
pub fn manual_class(name: &str) -> Object<()> {
    storage_class(name).set("provisioner", "kubernetes.io/no-provisioner")
}

pub fn csi_driver(name: &str) -> Object<()> {
    Object::new(STORAGE, "CSIDriver", name).set("spec", json!({}))
}

/// Gives a node these drivers, each with the number of volumes that it can attach.
pub fn csi_node(node: &str, drivers: &[(&str, u32)]) -> Object<()> {
    let driver =
        |(name, count): &(&str, u32)| json!({"name": name, "nodeID": node, "allocatable": {"count": count}});
    Object::new(STORAGE, "CSINode", node).set("spec.drivers", drivers.iter().map(driver).collect::<Value>())
}

/// A CSIStorageCapacity for the nodes with this label.
pub fn storage_pool(name: &str, class: &str, size: &str, (label, value): (&str, &str)) -> Object<()> {
    Object::new(STORAGE, "CSIStorageCapacity", name)
        .namespace("default")
        .set("storageClassName", class)
        .set("capacity", size)
        .insert("nodeTopology.matchLabels", label, value)
}

pub fn attachment(volume: &str, node: &str) -> Object<()> {
    let spec = json!({"attacher": CSI_DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}});
    Object::new(STORAGE, "VolumeAttachment", &format!("{volume}-on-{node}")).set("spec", spec)
}
