//! What the scheduler knows of pods, nodes and other objects: only the fields that it reads.

mod affinity;
mod daemon;
mod devices;
mod labels;
mod list;
mod node;
mod object;
mod pod;
mod quantity;
mod resources;
mod selector;
mod sym;
mod taint;
mod text;
mod volume;

pub use affinity::{
    AffinityKind, AffinityTerm, Inclusion, NodeAffinity, NodeSelector, NodeSelectorTerm, PreferredNodes,
    SpreadConstraint, WhenUnsatisfiable,
};
pub use devices::{ContainerRole, DeviceClaim, ExtendedRequest};
pub use labels::{Labelled, Labels};
pub use list::List;
pub use node::{Image, Node};
pub use object::{Json, Kind, Object, ObjectKey, Watch, Watched};
pub use pod::{
    Controller, GROUP_EVICTION_CONDITION, HostPort, Pending, Phase, Pod, PodExtras, QosClass, Shape, Uid,
};
pub use quantity::{InvalidQuantity, Quantity};
pub use resources::{Floored, Requests, ResourceList, Resources};
pub use selector::{Operator, Requirement, Selector};
pub use sym::{Interned, Sym};
pub use taint::{Effect, Taint, Toleration, TolerationOperator, Tolerations};
pub use volume::{Disk, DiskKind, VolumeClaim, Volumes};
