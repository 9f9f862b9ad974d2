//! Files or a cluster in, the same engine, a report out.
//!
//! A [`Loader`] does what the API server and the controllers would, and leaves a [`World`]. That can be
//! edited, and played by any number of [`Simulation`]s.

mod admission;
mod budget;
mod copies;
mod edits;
mod ephemeral;
mod files;
mod kinds;
mod load;
mod progress;
mod report;
mod run;
mod selector;
#[cfg(test)]
mod tests;
mod workloads;
mod world;

pub use self::{
    load::Loader,
    progress::Progress,
    report::{Report, screen},
    run::{Decisions, Simulation},
    world::World,
};
