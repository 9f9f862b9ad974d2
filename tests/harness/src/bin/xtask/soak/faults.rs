//! What goes wrong during a round.

use std::time::Duration;

use anyhow::Result;
use berth_harness::{Call, ControlPlane, Fault, FaultProxy, Flow, Signal};
use serde_json::Value;
use tokio::time::sleep;

use super::churn;
use super::replicas::{LEASE, Replicas};

/// Into a round, so that binds are under way.
const ONSET: Duration = Duration::from_millis(700);
const OUTAGE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    None,
    ApiServerKilled,
    LeaderKilled,
    LeaderFrozen,
    RepliesLost,
    Throttled,
    ServerErrors,
    BindsDenied,
    WatchesExpired,
    WatchesStalled,
    /// Stalled for good, so that Berth has to notice.
    WatchHalfOpen,
    NodesRecreated,
}

impl Trouble {
    pub const ALL: [Self; 12] = [
        Self::None,
        Self::ApiServerKilled,
        Self::LeaderKilled,
        Self::LeaderFrozen,
        Self::RepliesLost,
        Self::Throttled,
        Self::ServerErrors,
        Self::BindsDenied,
        Self::WatchesExpired,
        Self::WatchesStalled,
        Self::WatchHalfOpen,
        Self::NodesRecreated,
    ];

    /// Whether it may cost the leader its life, or leaves it idle for long.
    pub fn is_harsh(self) -> bool {
        matches!(self, Self::ApiServerKilled | Self::LeaderKilled | Self::LeaderFrozen | Self::WatchHalfOpen)
    }
}

pub struct Stage<'a> {
    pub plane: &'a ControlPlane,
    pub proxy: &'a FaultProxy,
    pub replicas: &'a Replicas<'a>,
}

impl Stage<'_> {
    /// Returns when the trouble is over.
    pub async fn suffer(&self, trouble: Trouble) -> Result<()> {
        let spares_lease = |call: &Call| !call.path.contains("/leases");
        sleep(ONSET).await;
        match trouble {
            Trouble::None => Ok(()),
            Trouble::ApiServerKilled => self.plane.crash_apiserver().await,
            Trouble::LeaderKilled => self.replicas.signal(self.replicas.leader().await?, Signal::KILL).await,
            Trouble::LeaderFrozen => {
                let leader = self.replicas.leader().await?;
                self.replicas.signal(leader, Signal::STOP).await?;
                sleep(LEASE + OUTAGE).await;
                self.replicas.signal(leader, Signal::CONT).await
            }
            Trouble::RepliesLost => self.outage(Fault::DropReply, spares_lease, Flow::Open).await,
            Trouble::Throttled => self.outage(Fault::Throttle(1), spares_lease, Flow::Open).await,
            Trouble::ServerErrors => self.outage(Fault::Status(503), spares_lease, Flow::Cut).await,
            Trouble::BindsDenied => self.outage(Fault::Status(403), Call::is_bind, Flow::Open).await,
            Trouble::WatchesExpired => self.outage(Fault::Expire, Call::is_watch, Flow::Cut).await,
            Trouble::WatchesStalled => {
                self.set_flows(Flow::Stalled).await?;
                sleep(OUTAGE).await;
                self.set_flows(Flow::Open).await
            }
            Trouble::WatchHalfOpen => self.proxy.set_flow("pods", Flow::Stalled).await,
            Trouble::NodesRecreated => {
                let nodes: Vec<Value> = churn::nodes().step_by(5).map(Value::from).collect();
                churn::replace(self.plane.api(), nodes.clone(), nodes).await
            }
        }
    }

    async fn outage(&self, fault: Fault, matches: fn(&Call) -> bool, flow: Flow) -> Result<()> {
        // Waits for watches that are still recovering from the last round, which the fault would keep away.
        self.set_flows(Flow::Open).await?;
        let rule = self.proxy.inject(fault, matches);
        self.set_flows(flow).await?;
        sleep(OUTAGE).await;
        rule.lift();
        Ok(())
    }

    async fn set_flows(&self, flow: Flow) -> Result<()> {
        for resource in ["pods", "nodes", "podgroups"] {
            self.proxy.set_flow(resource, flow).await?;
        }
        Ok(())
    }
}
