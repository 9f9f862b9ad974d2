//! Two replicas of Berth, which are restarted as a kubelet would restart them.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_harness::{ControlPlane, Scheduler, SchedulerCommand, Signal, eventually};
use tokio::sync::Mutex;
use tokio::time::sleep;

pub const LEASE: Duration = Duration::from_secs(8);

pub struct Replicas<'a> {
    plane: &'a ControlPlane,
    berth: PathBuf,
    kubeconfig: PathBuf,
    running: Mutex<Vec<Scheduler>>,
}

impl<'a> Replicas<'a> {
    pub async fn start(plane: &'a ControlPlane, berth: PathBuf, kubeconfig: PathBuf) -> Result<Self> {
        let replicas = Self { plane, berth, kubeconfig, running: Mutex::default() };
        for _ in 0..2 {
            let replica = replicas.command().start(plane).await?;
            replicas.running.lock().await.push(replica);
        }
        Ok(replicas)
    }

    fn command(&self) -> SchedulerCommand {
        SchedulerCommand::berth(&self.berth)
            .kubeconfig(&self.kubeconfig)
            .electing()
            .flag(format!("--leader-elect-lease-duration={LEASE:?}"))
            .flag("--leader-elect-renew-deadline=6s")
            .flag("--leader-elect-retry-period=1s")
            .flag("--authorization-always-allow-paths=/readyz,/metrics")
            .quiet()
    }

    /// Returns only if a replica panics, or ends for a reason other than our SIGKILL or a lost lease.
    pub async fn supervise(&self) -> Result<()> {
        loop {
            sleep(Duration::from_millis(500)).await;
            for replica in self.running.lock().await.iter_mut() {
                if replica.process.ensure_running().is_err() {
                    let (status, log) = (replica.process.wait_for_exit().await?, replica.process.log());
                    let lost_lease = log.lines().last().is_some_and(|line| line.contains("lost the lease"));
                    ensure!(
                        status.signal() == Some(Signal::KILL.as_raw()) || lost_lease,
                        "Berth ended ({status})"
                    );
                    ensure!(!log.contains("panicked"), "Berth panicked");
                    *replica = self.command().spawn(self.plane).await?;
                }
            }
        }
    }

    /// The leader's process id.
    pub async fn leader(&self) -> Result<u32> {
        Ok(self.metrics_of_leader().await?.0)
    }

    /// The leader's process id, and its resident memory in MiB.
    pub async fn memory_of_leader(&self) -> Result<(u32, f64)> {
        let (leader, metrics) = self.metrics_of_leader().await?;
        let bytes = sample(&metrics, "process_resident_memory_bytes").context("Berth reports no memory")?;
        Ok((leader, bytes / f64::from(1 << 20)))
    }

    async fn metrics_of_leader(&self) -> Result<(u32, String)> {
        eventually("a leader", || async {
            for replica in self.running.lock().await.iter() {
                if let Ok((_, metrics)) = replica.get("/metrics", None).await
                    && sample(&metrics, "leader_election_master_status") == Some(1.0)
                {
                    ensure!(!replica.process.log().contains("panicked"), "Berth panicked");
                    return Ok((replica.process.id(), metrics));
                }
            }
            bail!("no replica says that it leads")
        })
        .await
    }

    pub async fn signal(&self, process: u32, signal: Signal) -> Result<()> {
        let mut running = self.running.lock().await;
        let replica = running.iter_mut().find(|replica| replica.process.id() == process);
        replica.context("the replica has ended")?.process.signal(signal)
    }

    pub async fn logs(&self) -> String {
        self.running.lock().await.iter().map(|replica| replica.process.log_tail()).collect()
    }
}

fn sample(metrics: &str, name: &str) -> Option<f64> {
    metrics.lines().find(|line| line.starts_with(name))?.rsplit(' ').next()?.parse().ok()
}
