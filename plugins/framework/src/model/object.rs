use std::{
    any::{Any, TypeId},
    fmt,
    sync::Arc,
};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Sym;

/// A kind of API object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Empty for the core group.
    pub group: &'static str,
    /// The one version to ask for, like `v1alpha1`.
    pub version: &'static str,
    /// As a manifest writes it, like `PodGroup`.
    pub kind: &'static str,
    /// As URLs and RBAC rules write it, like `podgroups`.
    pub plural: &'static str,
}

impl Kind {
    /// Pods are always watched.
    pub const POD: Self = Self::core("Pod", "pods");
    /// Nodes are always watched.
    pub const NODE: Self = Self::core("Node", "nodes");

    /// A kind whose `apiVersion` is just `v1`.
    pub const fn core(kind: &'static str, plural: &'static str) -> Self {
        Self { group: "", version: "v1", kind, plural }
    }

    /// As a manifest writes it: `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }
}

/// Names an object among those of its kind. It prints as `namespace/name`, or as the name alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: Sym,
    /// Its `metadata.name`.
    pub name: Sym,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}", self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// A whole object, as the API server sent it.
#[derive(Clone)]
pub struct Json(pub Arc<RawValue>);

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for Json {}

/// Shows nothing, since a pod's environment may hold secrets.
impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Json").finish_non_exhaustive()
    }
}

/// A plugin's own view of a kind of object: the fields that it reads, decoded from the object's JSON.
///
/// An update that leaves the view equal is dropped, and wakes no pod.
pub trait Watched: DeserializeOwned + PartialEq + Send + Sync + 'static {
    /// What to list and watch. A kind that the cluster does not serve has no objects.
    const KIND: Kind;
    /// False for a cluster-scoped kind, whose objects are then under the empty namespace.
    const NAMESPACED: bool = true;
}

/// A [`Watched`] value whose type only its plugin knows.
pub trait Object: Any + Send + Sync {
    /// False for a value of another type.
    fn equals(&self, other: &dyn Object) -> bool;
}

impl<T: Watched> Object for T {
    fn equals(&self, other: &dyn Object) -> bool {
        other.downcast() == Some(self)
    }
}

impl dyn Object {
    /// `None` if it is another plugin's view, even of the same kind.
    pub fn downcast<T: Watched>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// A declared interest in a kind of object, with the means to decode it.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    /// From [`Watched::KIND`].
    pub kind: Kind,
    /// From [`Watched::NAMESPACED`].
    pub namespaced: bool,
    /// The [`Watched`] type. Two views of one kind are stored apart.
    pub view: TypeId,
    /// Makes the view of an object's JSON.
    pub decode: fn(&str) -> serde_json::Result<Arc<dyn Object>>,
}

impl Watch {
    /// Plugins declare theirs with [`Handle::watch`](crate::Handle::watch).
    pub fn of<T: Watched>() -> Self {
        Self {
            kind: T::KIND,
            namespaced: T::NAMESPACED,
            view: TypeId::of::<T>(),
            decode: |json| Ok(Arc::new(serde_json::from_str::<T>(json)?)),
        }
    }
}
