//! Replicas and their lease.

use anyhow::{Result, ensure};
use berth_harness::{
    Call, Fault, FaultProxy, Scheduler, SchedulerCommand, Signal, User, eventually, node, pod, pod_group,
};
use http::Method;
use serde_json::{Value, json};

use crate::cluster::{Cluster, berth, config, cpu_pod, members};
use crate::pool::POLITE;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
/// Longer than any test waits, so that a busy machine costs no lease, and a takeover is never due to expiry.
const PATIENT: &str = "{leaderElect: true, leaseDuration: 10m, renewDeadline: 9m, retryPeriod: 200ms}";
const BRIEF: &str = "{leaseDuration: 8s, renewDeadline: 7s, retryPeriod: 200ms}";

async fn cluster() -> Result<Cluster> {
    let cluster = Cluster::new().await?;
    for name in ["berth", "kube-scheduler"] {
        cluster.api.delete(&format!("{LEASES}?fieldSelector=metadata.name%3D{name}")).await?;
    }
    cluster.add([node("n1").allocatable("cpu", "10")]).await?;
    Ok(cluster)
}

fn electing(command: SchedulerCommand, profile: &str, election: &str) -> SchedulerCommand {
    command.electing().config(config(&format!("- schedulerName: {profile}\nleaderElection: {election}")))
}

/// Berth behind a proxy of its own.
struct Replica {
    berth: Scheduler,
    proxy: FaultProxy,
}

impl Replica {
    async fn start(cluster: &Cluster, election: &str) -> Result<Self> {
        Self::behind(cluster.proxy().await?, cluster, election).await
    }

    async fn behind(proxy: FaultProxy, cluster: &Cluster, election: &str) -> Result<Self> {
        let command = electing(berth(), "berth", election).kubeconfig(proxy.kubeconfig());
        Ok(Self { berth: command.start(cluster.plane()).await?, proxy })
    }

    fn writes(&self) -> usize {
        self.proxy.count(|call| !call.method.is_safe() && !call.path.ends_with("reviews"))
    }

    /// Waits until it has read or renewed the lease a few more times.
    async fn bides_its_time(&self) -> Result<()> {
        let looks = || self.proxy.count(|call| call.path.starts_with(LEASES));
        let wanted = looks() + 3;
        eventually("more requests for the lease", || async {
            ensure!(looks() >= wanted);
            Ok(())
        })
        .await
    }

    async fn exit_code(&mut self) -> Result<Option<i32>> {
        Ok(self.berth.process.wait_for_exit().await?.code())
    }
}

fn leading(lease: &str, status: u8) -> String {
    format!(r#"leader_election_master_status{{name="{lease}"}} {status}"#)
}

async fn lease(cluster: &Cluster, name: &str) -> Result<Value> {
    Ok(cluster.api.get(&format!("{LEASES}/{name}")).await?["spec"].take())
}

#[tokio::test]
async fn replicas_share_a_lease_of_their_own_and_hand_it_over_on_sigterm() -> Result<()> {
    let cluster = cluster().await?;
    let stock = json!({"holderIdentity": "stock", "leaseDurationSeconds": 3600});
    let metadata = json!({"namespace": "kube-system", "name": "kube-scheduler"});
    let kind = "Lease";
    cluster
        .add([json!({"apiVersion": "coordination.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": stock})])
        .await?;
    let mut leader = Replica::start(&cluster, PATIENT).await?;
    let standby = Replica::start(&cluster, PATIENT).await?;
    cluster.metric(&leader.berth, &leading("berth", 1)).await?;
    cluster.metric(&standby.berth, &leading("berth", 0)).await?;

    let binds = leader.proxy.inject(Fault::Hold, Call::is_bind);
    let failure = leader.proxy.inject_times(1, Fault::Status(500), |call| call.is_bind_of("job-2"));
    cluster.add([pod_group("job", 3)]).await?;
    cluster.add(members("job", 3, "1")).await?;
    binds.wait_for_hits(3).await?;
    leader.berth.process.signal(Signal::TERM)?;
    cluster.metric(&standby.berth, r#"scheduler_pending_pods{queue="active"} 3"#).await?;
    standby.bides_its_time().await?;
    assert_eq!(standby.writes(), 0);

    binds.lift();
    assert_eq!(leader.exit_code().await?, Some(0));
    assert_eq!((cluster.bound_now("job").await?.len(), failure.hits()), (3, 1));
    cluster.place(pod("next")).await?;
    assert_eq!(standby.proxy.count(Call::is_bind), 1);
    assert_eq!(lease(&cluster, "berth").await?["leaseTransitions"], 1);
    assert_eq!(lease(&cluster, "kube-scheduler").await?, stock);
    Ok(())
}

#[tokio::test]
async fn a_standby_whose_watches_lag_overfills_nothing_when_the_leader_is_killed() -> Result<()> {
    let cluster = cluster().await?;
    let mut leader = Replica::start(&cluster, PATIENT).await?;
    let binds = leader.proxy.inject(Fault::Hold, Call::is_bind);
    cluster.api.create_all((0..10).map(|index| cpu_pod(&format!("early-{index}"), "1"))).await?;
    binds.wait_for_hits(10).await?;
    // A scheduler that took the node for empty would give it to these.
    let late = |index| cpu_pod(&format!("late-{index}"), "1").set("spec.priorityClassName", POLITE);
    cluster.api.create_all((0..10).map(late)).await?;

    let proxy = cluster.proxy().await?;
    let lag = proxy.inject(Fault::Hold, Call::is_watch);
    let standby = Replica::behind(proxy, &cluster, PATIENT).await?;
    binds.lift();
    cluster.gang_bound("early", 10).await?;
    leader.berth.process.signal(Signal::KILL)?;
    leader.exit_code().await?;
    cluster.api.patch(&format!("{LEASES}/berth"), json!({"spec": {"leaseDurationSeconds": 1}})).await?;

    cluster.metric(&standby.berth, r#"scheduler_pending_pods{queue="unschedulable"} 10"#).await?;
    assert_eq!((cluster.bound_now("").await?.len(), standby.proxy.count(Call::is_bind)), (10, 0));
    lag.lift();
    cluster.delete_pod("early-0").await?;
    cluster
        .metric(&standby.berth, r#"scheduler_schedule_attempts_total{profile="berth",result="scheduled"} 1"#)
        .await?;
    assert_eq!(cluster.bound_now("").await?.len(), 10);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_was_frozen_writes_nothing_more() -> Result<()> {
    let cluster = cluster().await?;
    let mut leader = Replica::start(&cluster, BRIEF).await?;
    let standby = Replica::start(&cluster, PATIENT).await?;
    // On waking it has these to retry, and new pods to place.
    let outage = leader.proxy.inject(Fault::Status(500), |call| call.path.contains("/namespaces/default/"));
    cluster.add([cpu_pod("web-0", "1"), cpu_pod("huge", "11")]).await?;
    outage.wait_for_hits(4).await?;
    leader.berth.process.signal(Signal::STOP)?;
    cluster.api.create_all((1..20).map(|index| cpu_pod(&format!("web-{index}"), "1"))).await?;

    cluster
        .metric(&standby.berth, r#"scheduler_schedule_attempts_total{profile="berth",result="scheduled"} 10"#)
        .await?;
    outage.lift();
    let writes = leader.writes();
    leader.berth.process.signal(Signal::CONT)?;
    assert_eq!(leader.exit_code().await?, Some(1));
    assert!(leader.berth.process.log().contains("lost the lease"));
    standby.bides_its_time().await?;
    assert_eq!((leader.writes(), cluster.bound_now("").await?.len()), (writes, 10));
    Ok(())
}

#[tokio::test]
async fn a_leader_survives_a_deleted_lease_but_not_a_taken_one() -> Result<()> {
    let cluster = cluster().await?;
    let mut leader = Replica::start(&cluster, PATIENT).await?;
    let standby = Replica::start(&cluster, PATIENT).await?;
    let holder = lease(&cluster, "berth").await?["holderIdentity"].take();

    let creation = leader.proxy.inject(Fault::Hold, |call| call.path == LEASES);
    cluster.api.delete(&format!("{LEASES}/berth")).await?;
    standby.bides_its_time().await?;
    assert_eq!(standby.writes(), 0, "the leader is still at work");
    cluster.place(pod("web")).await?;
    creation.lift();
    assert_eq!(eventually("a new lease", || lease(&cluster, "berth")).await?["holderIdentity"], holder);

    cluster.api.patch(&format!("{LEASES}/berth"), json!({"spec": {"holderIdentity": "usurper"}})).await?;
    assert_eq!(leader.exit_code().await?, Some(1));
    assert_eq!(lease(&cluster, "berth").await?["holderIdentity"], "usurper");
    Ok(())
}

#[tokio::test]
async fn as_the_default_scheduler_berth_takes_turns_with_kube_scheduler() -> Result<()> {
    let cluster = cluster().await?;
    let ours = || {
        electing(berth(), "default-scheduler", PATIENT).kubeconfig(cluster.plane().kubeconfig(User::Admin))
    };
    let mut first = ours().start(cluster.plane()).await?;
    let stock = electing(SchedulerCommand::kube_scheduler(), "default-scheduler", PATIENT);
    let mut stock = stock.start(cluster.plane()).await?;
    cluster.metric(&stock, &leading("kube-scheduler", 0)).await?;
    assert_eq!(lease(&cluster, "kube-scheduler").await?["leaseTransitions"], 0);
    first.process.signal(Signal::TERM)?;
    cluster.metric(&stock, &leading("kube-scheduler", 1)).await?;

    let second = ours().start(cluster.plane()).await?;
    cluster.metric(&second, &leading("kube-scheduler", 0)).await?;
    stock.process.signal(Signal::TERM)?;
    cluster.metric(&second, &leading("kube-scheduler", 1)).await?;
    assert_eq!(lease(&cluster, "kube-scheduler").await?["leaseTransitions"], 2);
    Ok(())
}

#[tokio::test]
async fn a_leader_reads_its_lease_only_after_a_failed_renewal() -> Result<()> {
    let cluster = cluster().await?;
    let leader = Replica::start(&cluster, PATIENT).await?;
    let is_renewal = |call: &Call| call.method == Method::PUT && call.path.starts_with(LEASES);
    leader.proxy.inject_times(1, Fault::DropReply, is_renewal).wait_for_hits(1).await?;
    let wanted = leader.proxy.count(is_renewal) + 3;
    eventually("more renewals", || async {
        ensure!(leader.proxy.count(is_renewal) >= wanted);
        Ok(())
    })
    .await?;
    assert_eq!(leader.proxy.count(|call| call.method.is_safe() && call.path.starts_with(LEASES)), 2);
    cluster.place(pod("web")).await.map(drop)
}
