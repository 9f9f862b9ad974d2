//! What happens to a pod's room while its bind waits or fails.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_harness::{Call, Fault, FaultProxy, Object, Pod, Scheduler, node, pod_group};

use crate::cluster::{Cluster, cpu_pod, members};
use crate::pool::POLITE;

/// Berth behind a proxy, with one node of 4 CPUs.
pub async fn start() -> Result<(Cluster, FaultProxy, Scheduler)> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;
    Ok((cluster, proxy, berth))
}

/// Needs the whole node, and takes it if it is ever free.
fn rival() -> Object<Pod> {
    cpu_pod("rival", "4").set("spec.priorityClassName", POLITE)
}

fn is_group_read(call: &Call) -> bool {
    call.path.ends_with("/podgroups/job")
}

#[tokio::test]
async fn a_forbidden_bind_frees_the_room() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    proxy.inject(Fault::Status(403), |call| call.is_bind_of("web"));

    cluster.add([cpu_pod("web", "4")]).await?;
    cluster.pending("web", "SchedulerError", "injected fault").await?;
    assert_eq!(cluster.place(rival()).await?, "n1");
    cluster.pending("web", "Unschedulable", "Insufficient cpu").await.map(drop)
}

#[tokio::test]
async fn a_forbidden_bind_is_retried_with_growing_backoff() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    proxy.inject_times(2, Fault::Status(403), Call::is_bind);

    let started = Instant::now();
    cluster.place(cpu_pod("web", "4")).await?;
    assert!(started.elapsed() >= Duration::from_secs(1 + 2), "it took {:?}", started.elapsed());
    assert_eq!(proxy.count(Call::is_bind), 3);
    Ok(())
}

#[tokio::test]
async fn a_server_error_keeps_the_room_while_the_bind_is_retried() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let outage = proxy.inject(Fault::Status(500), |call| call.is_bind_of("web"));

    cluster.add([cpu_pod("web", "4")]).await?;
    outage.wait_for_hits(1).await?;
    cluster.refuse(rival(), "Insufficient cpu").await?;
    outage.wait_for_hits(outage.hits() + 1).await?;
    outage.lift();
    assert_eq!(cluster.bound("web").await?, "n1");
    assert_eq!(proxy.count(|call| call.is_bind_of("rival")), 0);
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_neither_frees_the_room_nor_leaks_it() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let lost = proxy.inject(Fault::DropReply, |call| call.is_bind_of("web"));

    cluster.place(cpu_pod("web", "4")).await?;
    assert!(lost.hits() > 0);
    cluster.refuse(rival(), "Insufficient cpu").await?;
    cluster.delete_pod("web").await?;
    assert_eq!(cluster.bound("rival").await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_gang_holds_its_room_and_binds_nothing_until_its_group_is_confirmed() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let read = proxy.inject(Fault::Hold, is_group_read);

    cluster.add([pod_group("job", 2).timeout_seconds(600)]).await?;
    cluster.add(members("job", 2, "2")).await?;
    read.wait_for_hits(1).await?;
    cluster.refuse(rival(), "Insufficient cpu").await?;
    assert_eq!(proxy.count(Call::is_bind), 0);

    read.lift();
    cluster.gang_bound("job", 2).await?;
    assert_eq!(proxy.count(is_group_read), 1, "one read serves the whole gang");
    Ok(())
}

#[tokio::test]
async fn a_gang_that_times_out_in_permit_gives_its_room_back() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let read = proxy.inject(Fault::Hold, is_group_read);

    let started = Instant::now();
    cluster.add([pod_group("job", 2).timeout_seconds(2)]).await?;
    cluster.add(members("job", 2, "2")).await?;
    read.wait_for_hits(1).await?;
    cluster.place(rival()).await?;
    let waited = started.elapsed().as_secs();
    assert!((2..60).contains(&waited), "{waited} s is not the group's own timeout");

    // The reply that comes too late must not bind anything.
    read.lift();
    cluster.gang_pending("job", 2, "Unschedulable", "Insufficient cpu").await?;
    assert_eq!(proxy.count(Call::is_bind), 1);
    cluster.delete_pod("rival").await?;
    cluster.gang_bound("job", 2).await
}

#[tokio::test]
async fn an_outage_in_the_middle_of_a_gang_costs_it_no_room() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let outage =
        proxy.inject(Fault::Status(503), |call| call.is_bind_of("job-2") || call.is_bind_of("job-3"));

    cluster.add([pod_group("job", 4)]).await?;
    cluster.add(members("job", 4, "1")).await?;
    cluster.gang_bound("job", 2).await?;
    outage.wait_for_hits(2).await?;
    cluster.refuse(rival().request("cpu", "1"), "Insufficient cpu").await?;
    outage.lift();
    cluster.gang_bound("job", 4).await
}

#[tokio::test]
async fn a_bind_in_doubt_is_not_repeated_once_its_node_is_gone() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let outage = proxy.inject(Fault::Status(500), |call| call.is_bind_of("web"));
    cluster.add([cpu_pod("web", "4")]).await?;
    outage.wait_for_hits(1).await?;

    cluster.api.delete("/api/v1/nodes/n1").await?;
    cluster.pending("web", "Unschedulable", "no nodes available").await?;
    outage.lift();
    cluster.add([node("n2")]).await?;
    assert_eq!(cluster.bound("web").await?, "n2");
    Ok(())
}
