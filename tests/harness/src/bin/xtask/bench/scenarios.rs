//! What is done to a scheduler that has started and come to rest.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_harness::{
    Api, ControlPlane, Fault, FaultProxy, Flow, HOSTNAME_LABEL, Scheduler, SchedulerCommand, User, node,
    pod_path,
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use super::clusters::{Size, node_name, pod_name, small_pod, urgent};
use super::race::Race;
use super::report::{Figures, MEMORY, P99};
use super::tally::{Tally, millis_between};
use super::usage;

const SECONDS: usize = 20;
const SCRAPES: usize = 5;
const CPU_SHARE: &str = "CPU, % of a core";
/// A process that uses no more in a second is at rest.
const RESTING_CPU: Duration = Duration::from_millis(30);
const SECONDS_TO_REST: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scenario {
    Latency,
    Backlog,
    Idle,
    Relist,
}

impl Scenario {
    pub async fn play(self, race: &Race, mut command: SchedulerCommand) -> Result<Figures> {
        let plane = race.control_plane().await?;
        let proxy = FaultProxy::start(&plane).await?;
        if self == Self::Relist {
            command = command.kubeconfig(proxy.kubeconfig());
        }
        let (scheduler, tally) = (command.start(&plane).await?, Tally::new(&plane)?);
        let mut stage = Stage { scheduler, tally, plane, size: race.size };
        let refused = |tally: &Tally| tally.marked.len() >= race.size.pods;
        stage.tally.wait_until(&mut stage.scheduler.process, refused).await?;
        stage.rest().await?;
        let mut figures = match self {
            Self::Latency => stage.latency().await,
            Self::Backlog => stage.backlog().await,
            Self::Idle => stage.idle().await,
            Self::Relist => stage.relist(&proxy).await,
        }?;
        figures.push((MEMORY, usage::peak_mebibytes(stage.scheduler.process.id())?));
        figures.push(("/metrics, ms", stage.scrape().await?));
        Ok(figures)
    }
}

struct Stage {
    scheduler: Scheduler,
    tally: Tally,
    plane: ControlPlane,
    size: Size,
}

impl Stage {
    async fn latency(&mut self) -> Result<Figures> {
        let pods = (100 * SECONDS).min(self.size.nodes * 100);
        let create = async |api: &Api, index| api.create(small_pod(&pod_name(index), "app")).await.map(drop);
        let share = self.cpu_share_during(pods, 100, create).await?;
        self.tally.wait_for_binds(&mut self.scheduler.process, pods).await?;
        let [median, p99] = self.tally.waits([50, 99])?;
        Ok(vec![("create to bind p50, ms", median), (P99, p99), (CPU_SHARE, share)])
    }

    /// Each second, ten bound pods and a node come and go, and an urgent pod arrives. Only that one fits.
    async fn backlog(&mut self) -> Result<Figures> {
        let nodes = self.size.nodes;
        let churn = async |api: &Api, step: usize| {
            let name = format!("churn-{step}");
            api.create(small_pod(&name, "churn").on_node(&node_name(step % nodes))).await?;
            match step % 10 {
                0 => {
                    api.create(node(&name).allocatable("cpu", "2")).await?;
                    sleep(Duration::from_secs(1)).await;
                    api.delete(&format!("/api/v1/nodes/{name}")).await?;
                }
                5 => _ = api.create(urgent(small_pod(&format!("urgent-{step}"), "urgent"))).await?,
                _ => {}
            }
            api.delete(&pod_path("default", &name)).await
        };
        let share = self.cpu_share_during(10 * SECONDS, 10, churn).await?;
        self.tally.wait_for_binds(&mut self.scheduler.process, SECONDS).await?;
        let [median, longest] = self.tally.waits([50, 100])?;
        Ok(vec![(CPU_SHARE, share), ("urgent pod p50, ms", median), ("urgent pod at worst, ms", longest)])
    }

    async fn idle(&mut self) -> Result<Figures> {
        let nodes = self.size.nodes;
        let heartbeat = async |api: &Api, step: usize| {
            let ready =
                json!({"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::now().to_string()});
            let path = format!("/api/v1/nodes/{}/status", node_name(step % nodes));
            api.patch(&path, json!({"status": {"conditions": [ready]}})).await.map(drop)
        };
        Ok(vec![(CPU_SHARE, self.cpu_share_during(100 * SECONDS, 100, heartbeat).await?)])
    }

    /// A node, and a pod that fits only there, appear while the watches are down. So the bind needs both lists.
    async fn relist(&mut self, proxy: &FaultProxy) -> Result<Figures> {
        let mut gaps = Vec::new();
        for resource in ["pods", "nodes"] {
            let gap = proxy.inject(Fault::Hold, move |call| call.is_watch_of(resource));
            proxy.set_flow(resource, Flow::Cut).await?;
            gap.wait_for_hits(1).await?;
            gaps.push((gap, proxy.inject_times(1, Fault::Expire, move |call| call.is_watch_of(resource))));
        }
        self.rest().await?;
        self.plane.api().create(node("late")).await?;
        self.plane.api().create(small_pod("late", "late").node_selector(HOSTNAME_LABEL, "late")).await?;
        let (expired, before) = (Timestamp::now(), self.cpu()?);
        gaps.iter().for_each(|(gap, _)| gap.lift());
        self.tally.wait_for_binds(&mut self.scheduler.process, 1).await?;
        self.rest().await?;
        ensure!(gaps.iter().all(|(_, expiry)| expiry.hits() == 1), "a watch did not expire");
        Ok(vec![
            ("expiry to bind, ms", millis_between(expired, self.tally.span_of_binds()?.0)),
            ("CPU ms", usage::millis(self.cpu()? - before)),
        ])
    }

    /// Starts each step on time, whether or not those before it have ended.
    async fn cpu_share_during(
        &self,
        steps: usize,
        per_second: usize,
        step: impl AsyncFn(&Api, usize) -> Result<()>,
    ) -> Result<f64> {
        let (start, before) = (Instant::now(), self.cpu()?);
        let due = stream::iter(0..steps).then(async |index| {
            sleep_until((start + Duration::from_secs_f64(index as f64 / per_second as f64)).into()).await;
            Ok(index)
        });
        due.try_for_each_concurrent(None, |index| step(self.plane.api(), index)).await?;
        Ok(100.0 * (self.cpu()? - before).div_duration_f64(start.elapsed()))
    }

    /// A scheduler that never rests is measured as it is.
    async fn rest(&self) -> Result<()> {
        for _ in 0..SECONDS_TO_REST {
            let before = self.cpu()?;
            sleep(Duration::from_secs(1)).await;
            if self.cpu()? - before <= RESTING_CPU {
                break;
            }
        }
        Ok(())
    }

    async fn scrape(&self) -> Result<f64> {
        let (token, mut times) = (self.plane.token(User::MetricsReader), Vec::new());
        for _ in 0..SCRAPES {
            let start = Instant::now();
            let (status, _) = self.scheduler.get("/metrics", Some(&token)).await?;
            times.push(usage::millis(start.elapsed()));
            ensure!(status.is_success(), "/metrics answered {status}");
        }
        Ok(usage::median(times))
    }

    fn cpu(&self) -> Result<Duration> {
        usage::cpu(self.scheduler.process.id())
    }
}
