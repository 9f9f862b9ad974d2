use super::{List, Sym};

/// Those of a pod's volumes that limit where it may run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volumes {
    /// Each once, however many volumes name it.
    pub claims: List<VolumeClaim>,
    /// Those named in the pod itself.
    pub disks: List<Disk>,
}

/// A PersistentVolumeClaim in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeClaim {
    /// For an ephemeral volume, `POD-VOLUME`.
    pub name: Sym,
    /// Made for this pod from a template, and usable only if the pod owns it.
    pub ephemeral: bool,
}

/// A block device that is named in place, through one of the in-tree volume types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// The field of the volume that names it.
    pub kind: DiskKind,
    /// Unique within the kind. For RBD, within a Ceph cluster.
    pub name: Sym,
    /// Pods on one node can share some kinds of disk if none writes.
    pub read_only: bool,
    /// For RBD: two disks are in one Ceph cluster if they share a monitor.
    pub monitors: List<Sym>,
}

/// The in-tree volume types that attach a disk to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DiskKind {
    /// Named by the last part of its `volumeID`.
    AwsElasticBlockStore,
    /// Named by its `diskURI`.
    AzureDisk,
    /// Named by its `volumeID`.
    Cinder,
    /// Named by its `pdName`.
    GcePersistentDisk,
    /// Named by its `iqn`.
    Iscsi,
    /// Named by its `volumeID`.
    Portworx,
    /// Named `POOL/IMAGE`.
    Rbd,
}
