//! Metrics about the process rather than the engine: whether it leads, and what came of edits to its file.

use prometheus::{IntCounterVec, IntGauge, Opts, Registry};

use super::add;

#[derive(Clone)]
pub struct Vitals {
    leading: IntGauge,
    reloads: IntCounterVec,
    last_reload_successful: IntGauge,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reload {
    Applied,
    Invalid,
    NeedsRestart,
}

const RELOAD_LABELS: [&str; 3] = ["applied", "invalid", "needs_restart"];

impl Vitals {
    /// `lease` is empty if there is no election.
    pub fn new(registry: &Registry, lease: &str) -> prometheus::Result<Self> {
        let leading = Opts::new("leader_election_master_status", "1 on the replica that schedules, else 0.");
        let reloads =
            Opts::new("scheduler_config_reloads_total", "Edits of the configuration file, by result.");
        let successful = Opts::new(
            "scheduler_config_last_reload_successful",
            "1 if the configuration file is in force, 0 if its last edit was refused.",
        );
        let vitals = Self {
            leading: add(registry, IntGauge::with_opts(leading.const_label("name", lease)))?,
            reloads: add(registry, IntCounterVec::new(reloads, &["result"]))?,
            last_reload_successful: add(registry, IntGauge::with_opts(successful))?,
        };
        for result in RELOAD_LABELS {
            vitals.reloads.with_label_values(&[result]);
        }
        vitals.last_reload_successful.set(1);
        Ok(vitals)
    }

    pub fn note_leading(&self) {
        self.leading.set(1);
    }

    pub fn note_reload(&self, result: Reload) {
        self.last_reload_successful.set((result == Reload::Applied).into());
        self.reloads.with_label_values(&[RELOAD_LABELS[result as usize]]).inc();
    }
}
