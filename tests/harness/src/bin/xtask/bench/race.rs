//! One contender's run on a fresh copy of the stored cluster.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use berth_harness::{
    ControlPlane, ControlPlaneOptions, Process, SchedulerCommand, Scratch, StoredCluster, Tool, User,
    eventually,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::clusters::Size;
use super::report::{CPU, Figures, MEMORY, RATE, SIMULATED, SIMULATED_NET, START};
use super::tally::{Tally, audit_policy, millis_between};
use super::usage;

/// Scoring every node is slow, and its cost per pod is steady.
const FULLY_SCORED_PODS: usize = 1_000;

pub struct Race {
    pub cluster: StoredCluster,
    pub size: Size,
    pub namespaces: usize,
    pub extenders: Vec<Value>,
}

impl Race {
    pub fn berth(&self, berth: &Path) -> SchedulerCommand {
        SchedulerCommand::berth(berth).config(self.config().to_string()).quiet()
    }

    pub fn kube_scheduler(&self, percentage_of_nodes: Option<u8>) -> SchedulerCommand {
        let mut config = self.config();
        config["clientConnection"] = json!({"qps": 5_000, "burst": 5_000});
        config["percentageOfNodesToScore"] = percentage_of_nodes.into();
        SchedulerCommand::kube_scheduler().config(config.to_string()).quiet()
    }

    /// kube-scheduler too takes Berth's name, because the stored pods ask for that scheduler.
    fn config(&self) -> Value {
        json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [{"schedulerName": "berth"}],
            "extenders": self.extenders,
        })
    }

    pub async fn scheduler(&self, command: SchedulerCommand) -> Result<Figures> {
        let plane = self.control_plane().await?;
        // Fetching the program is no part of starting it.
        Tool::KubeScheduler.path().await?;
        let started = Timestamp::now();
        let mut scheduler = command.spawn(&plane).await?;
        self.finish(&plane, &mut scheduler.process, started, self.size.pods).await
    }

    pub async fn bind_only(&self) -> Result<Figures> {
        let plane = self.control_plane().await?;
        let mut command = Command::new(env::current_exe()?);
        command.arg("bind-only").arg(plane.kubeconfig(User::Scheduler));
        command.args([self.size.nodes, self.size.pods, self.namespaces].map(|n| n.to_string()));
        let started = Timestamp::now();
        self.finish(&plane, &mut Process::spawn(&mut command)?, started, 0).await
    }

    /// kube-scheduler's CPU per pod when it scores every node. Start-up is left out, since so few pods would
    /// bear it.
    pub async fn full_scoring(&self) -> Result<Figures> {
        let plane = self.control_plane().await?;
        let mut scheduler = self.kube_scheduler(Some(100)).spawn(&plane).await?;
        let (process, mut tally) = (&mut scheduler.process, Tally::new(&plane)?);
        tally.wait_for_binds(process, 1).await?;
        let (early_binds, early_cpu) = (tally.bound.len(), usage::cpu(process.id())?);
        tally.wait_for_binds(process, self.size.pods.min(early_binds + FULLY_SCORED_PODS)).await?;
        let (binds, cpu) = (tally.bound.len() - early_binds, usage::cpu(process.id())? - early_cpu);
        ensure!(binds > 0, "too few pods to measure");
        let micros = usage::millis(cpu) * 1e3 / binds as f64;
        Ok(vec![(SIMULATED, micros), (SIMULATED_NET, micros)])
    }

    pub async fn control_plane(&self) -> Result<ControlPlane> {
        let files = Scratch::new()?;
        let policy = files.write("policy.json", audit_policy().to_string())?;
        let options = ControlPlaneOptions {
            audit: true,
            contents: Some(&self.cluster),
            apiserver_flags: &[&format!("--audit-policy-file={}", policy.display())],
            ..Default::default()
        };
        let plane = ControlPlane::start_with(options).await?;
        // The server refuses these reads until it has filled its cache, which no contender should wait for.
        for kind in ["nodes", "pods"] {
            let path = format!("/api/v1/{kind}?resourceVersion=0&fieldSelector=metadata.name=none");
            eventually(&format!("the API server to cache {kind}"), || plane.api().get(&path)).await?;
        }
        Ok(plane)
    }

    /// Lets `process` bind every pod and write `events` Scheduled events, then checks its work.
    async fn finish(
        &self,
        plane: &ControlPlane,
        process: &mut Process,
        started: Timestamp,
        events: usize,
    ) -> Result<Figures> {
        let (mut tally, mut missing, pods) = (Tally::new(plane)?, events, self.size.pods);
        loop {
            // The audit log does not tell one kind of event from another.
            let enough = tally.events + missing;
            tally.wait_until(process, |tally| tally.bound.len() >= pods && tally.events >= enough).await?;
            let (first_bind, last_bind) = tally.span_of_binds()?;
            let figures = vec![
                (RATE, pods as f64 * 1e3 / millis_between(tally.first_write, last_bind)),
                (CPU, usage::millis(usage::cpu(process.id())?) / pods as f64),
                (MEMORY, usage::peak_mebibytes(process.id())?),
                (START, millis_between(started, first_bind)),
            ];
            let unbound = plane.api().list("/api/v1/pods?fieldSelector=spec.nodeName=").await?.len();
            ensure!(unbound == 0, "{unbound} pods are not bound");
            let scheduled = plane.api().list("/api/v1/events?fieldSelector=reason=Scheduled").await?.len();
            ensure!(scheduled <= events, "there are {scheduled} Scheduled events, not {events}");
            missing = events - scheduled;
            if missing == 0 {
                return Ok(figures);
            }
        }
    }
}
