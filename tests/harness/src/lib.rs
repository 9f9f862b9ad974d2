//! A real control plane for Berth's tests, demo and benchmarks.
//!
//! ```no_run
//! use berth_harness::{ControlPlane, SchedulerCommand, node, pod};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let plane = ControlPlane::start().await?;
//! let _berth = SchedulerCommand::berth("target/debug/berth").start(&plane).await?;
//! plane.api().create(node("big").allocatable("cpu", "64")).await?;
//! plane.api().create(pod("web").request("cpu", "32")).await?;
//! assert_eq!(plane.api().wait_until_bound("default", "web").await?, "big");
//! # Ok(())
//! # }
//! ```
//!
//! Everything listens on loopback, and is stopped and removed when it is dropped or this process dies.

#[cfg(not(unix))]
compile_error!("Kubernetes has no server binaries for this platform. On Windows, use WSL.");

mod api;
mod audit;
mod binaries;
mod client;
mod control_plane;
mod deploy;
mod janitor;
mod objects;
mod port;
mod process;
mod proxy;
mod referee;
mod scheduler;
mod scratch;
mod simulation;
mod storage;
mod tunnel;
mod wait;

pub use api::{Api, path_of, pod_path, refusal_of};
pub use audit::{AuditLog, AuditedWrite};
pub use binaries::{KUBERNETES_VERSION, Tool};
pub use client::client_from_kubeconfig;
pub use control_plane::{ControlPlane, ControlPlaneOptions, StoredCluster, User};
pub use deploy::{deploy_path, documents, manifests};
pub use objects::*;
pub use port::Port;
pub use process::{Process, Signal, output_of};
pub use proxy::{Call, Fault, FaultProxy, Flow, Rule};
pub use referee::Referee;
pub use scheduler::{Scheduler, SchedulerCommand};
pub use scratch::Scratch;
pub use simulation::Report;
pub use tunnel::Tunnel;
pub use wait::{PATIENCE, eventually, eventually_within};
