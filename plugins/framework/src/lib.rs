//! The scheduling framework that Berth's plugins are written against.
//!
//! A plugin implements [`Plugin`] and the traits of its extension points, and is built by a factory in the
//! [`Registry`]. Its hooks read the cluster from the [`Cache`]. The [`runtime`] module is for the engine, and
//! for plugins that need what-if work.

#![warn(missing_docs)]

mod cache;
mod handle;
mod model;
mod plugin;
mod registry;
pub mod runtime;
mod schema;
pub mod testing;
mod wire;

pub use cache::{
    Batch, Cache, DomainCounts, Groups, ImageSpread, Index, IndexKind, NodeCounts, NodeId, NodeSet, NodeView,
    Placement, PodQuery, Reads, ResourceId, Role, Topology, Update,
};
pub use handle::{Handle, Host, PodEvent, Request, Supplier};
pub use model::*;
pub use plugin::*;
pub use registry::{InvalidArgs, NoArgs, Registry};
pub use schema::schema_of;
pub use wire::{Needs, VolumeSource, Whole, nullable, protobuf};
