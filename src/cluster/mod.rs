//! Everything that talks to the API server.

pub mod client;
mod collection;
mod election;
pub mod extender;
mod fence;
mod informer;
mod link;
mod pace;
mod pages;
mod rights;
pub mod snapshot;
mod watch;
mod writer;

pub use self::{
    election::Elector, fence::Fence, informer::resource_name, link::Link, pace::Pace, rights::Right,
    watch::watch,
};

/// In a cluster, the name of Berth's pod.
fn host_name() -> String {
    hostname::get().unwrap_or_default().to_string_lossy().into()
}
