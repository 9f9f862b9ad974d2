//! A contender's progress, from the audit log: asking the API server would slow it down.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_harness::{AuditLog, ControlPlane, Process, User};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

const POLL: Duration = Duration::from_millis(100);
/// Longer than listing a crowded cluster takes, and than Berth holds events back.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// Records the schedulers' writes, and the pods that the benchmark creates.
pub fn audit_policy() -> Value {
    let schedulers = [User::Scheduler.name(), User::KubeScheduler.name()];
    let pods = json!([{"resources": ["pods"]}]);
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "users": schedulers, "verbs": ["create", "update", "patch", "delete"]},
            {"level": "Metadata", "users": [User::Admin.name()], "verbs": ["create"], "resources": pods},
        ],
    })
}

pub fn millis_between(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_millis_f64()
}

pub struct Tally {
    log: AuditLog,
    created: HashMap<String, Timestamp>,
    pub bound: HashMap<String, Timestamp>,
    /// The pods whose status was written.
    pub marked: HashSet<String>,
    pub events: usize,
    pub first_write: Timestamp,
}

impl Tally {
    pub fn new(plane: &ControlPlane) -> Result<Self> {
        let (created, bound, marked) = Default::default();
        Ok(Self { log: plane.audit_log()?, created, bound, marked, events: 0, first_write: Timestamp::MAX })
    }

    pub async fn wait_for_binds(&mut self, process: &mut Process, binds: usize) -> Result<()> {
        self.wait_until(process, |tally| tally.bound.len() >= binds).await
    }

    pub async fn wait_until(&mut self, process: &mut Process, done: impl Fn(&Self) -> bool) -> Result<()> {
        let (mut polls, mut last_progress) = (tokio::time::interval(POLL), Instant::now());
        while !done(self) {
            polls.tick().await;
            process.ensure_running()?;
            let before = self.progress();
            self.catch_up()?;
            if self.progress() != before {
                last_progress = Instant::now();
            }
            let [binds, marked, events] = before;
            ensure!(
                last_progress.elapsed() < LONGEST_SILENCE,
                "stuck at {binds} binds, {marked} refusals and {events} events; do the pods fit?\n{}",
                process.log_tail(),
            );
        }
        Ok(())
    }

    /// When the first bind and the last were answered.
    pub fn span_of_binds(&self) -> Result<(Timestamp, Timestamp)> {
        let times = || self.bound.values().copied();
        times().min().zip(times().max()).context("nothing was bound")
    }

    /// The milliseconds from the arrival of a pod's creation to the answer to its bind, at these percentiles.
    pub fn waits<const N: usize>(&self, percentiles: [usize; N]) -> Result<[f64; N]> {
        let wait = |(name, &bound)| Some(millis_between(*self.created.get(name)?, bound));
        let mut waits: Vec<_> = self.bound.iter().filter_map(wait).collect();
        ensure!(!waits.is_empty() && waits.len() == self.bound.len(), "the audit log lacks pods' creations");
        waits.sort_by(f64::total_cmp);
        Ok(percentiles.map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1]))
    }

    fn progress(&self) -> [usize; 3] {
        [self.bound.len(), self.marked.len(), self.events]
    }

    fn catch_up(&mut self) -> Result<()> {
        for write in self.log.read_new()? {
            // Winning a lease and checking rights are part of starting up, not of scheduling.
            if !matches!(write.resource.as_str(), "leases" | "selfsubjectaccessreviews") {
                self.first_write = self.first_write.min(write.received);
            }
            self.events += usize::from(write.wrote("events"));
            if write.wrote("pods/binding") {
                self.bound.insert(write.name, write.finished);
            } else if write.wrote("pods/status") {
                self.marked.insert(write.name);
            } else if write.wrote("pods") && write.verb == "create" {
                self.created.insert(write.name, write.received);
            }
        }
        Ok(())
    }
}
