//! Berth, a Kubernetes scheduler.
//!
//! To build it with plugins of your own, write them against [`framework`] and hand them to [`Command`].

#![warn(missing_docs)]

mod cli;
mod cluster;
mod config;
mod engine;
mod explain;
mod follow;
mod health;
mod logging;
mod metrics;
mod page;
mod server;
mod shadow;
mod simulate;

pub use berth_framework as framework;
pub use cli::Command;

/// The plugins that come with Berth but are not in its default profile.
pub mod plugins {
    pub use berth_allocatable::NodeResourcesAllocatable;
    pub use berth_crossnode::CrossNodePreemption;
    pub use berth_podstate::PodState;
    pub use berth_qos::QosSort;
}
