use super::{Interned, Json, Labelled, Labels, List, Resources, Sym, Taint};

/// What scheduling reads of a node. Its pods and its free room are in a [`NodeView`](crate::NodeView).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// It need not equal the label `kubernetes.io/hostname`.
    pub name: Sym,
    /// All of them. To select many nodes by label, [`Cache::topology`](crate::Cache::topology) is faster.
    pub labels: Labels,
    /// Only those that a plugin asked for with [`Handle::keep_annotation`](crate::Handle::keep_annotation).
    pub annotations: Labels,
    /// Of every effect.
    pub taints: List<Taint>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// The 37 of a `status.nodeInfo.kubeletVersion` like `v1.37.0`.
    pub kubelet_minor: Option<u16>,
    /// `status.declaredFeatures`.
    pub features: Interned<List<Sym>>,
    /// `status.allocatable`, or `status.capacity` if that is missing.
    pub allocatable: Interned<Resources>,
    /// Sorted by name, with one entry for each name of an image.
    pub images: Interned<List<Image>>,
    /// Only if a plugin asked for it with [`Handle::keep_whole`](crate::Handle::keep_whole).
    pub json: Option<Json>,
}

impl Node {
    pub(crate) fn blank(name: &Sym) -> Self {
        Self { name: name.clone(), ..Self::default() }
    }

    /// The name must match exactly, with its tag or digest.
    pub fn has_image(&self, name: &Sym) -> bool {
        self.images.iter().any(|image| image.name == *name)
    }
}

impl Labelled for Node {
    fn label(&self, key: &Sym) -> Option<&Sym> {
        self.labels.label(key)
    }
}

/// A container image that a node has pulled, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Image {
    /// With its registry, and its tag or digest.
    pub name: Sym,
    /// Its size, as the kubelet reports it.
    pub bytes: i64,
}
