//! Runs a profile's plugins, one extension point at a time. The engine decides when.

mod diagnosis;
mod filter_hook;
mod filtering;
mod gangs;
mod inspection;
mod judge;
mod memo;
mod profile;
mod read_back;
mod recheck;
mod score_hook;
mod scoring;
mod seats;
mod what_if;

pub use diagnosis::Diagnosis;
pub(crate) use filter_hook::{AnyFilter, FilterHook};
pub use filtering::{Attempt, Filters};
pub use gangs::{Gang, Gangs, Harm};
pub use inspection::{Finding, Inspection, Scorecard, Scores};
pub use profile::{Enabled, Failure, Hook, Profile};
pub use read_back::read_bind_outcome;
pub use recheck::Recheck;
pub(crate) use score_hook::{AnyScore, ScoreHook};
pub use scoring::Scorers;
pub use seats::Seats;
pub use what_if::{Objection, WhatIf};
