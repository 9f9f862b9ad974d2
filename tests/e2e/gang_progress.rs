//! A gang binds whole or not at all, and one that cannot start is in nobody's way.

use anyhow::{Result, ensure};
use berth_harness::{Call, POD_GROUP_LABEL, eventually, node, pod_group};

use crate::cluster::{Cluster, POD_GROUPS, PODS, cpu_pod, members, stop_gracefully};

async fn delete_members(cluster: &Cluster, group: &str) -> Result<()> {
    cluster.api.delete(&format!("{PODS}?labelSelector={POD_GROUP_LABEL}%3D{group}")).await
}

#[tokio::test]
async fn interleaved_gangs_take_turns_and_do_not_deadlock() -> Result<()> {
    let cluster = Cluster::new().await?;
    for name in ["n1", "n2"] {
        cluster.add([node(name).allocatable("cpu", "8")]).await?;
        cluster.add([cpu_pod(name, "8").on_node(name)]).await?;
    }
    cluster.add([pod_group("a", 10), pod_group("b", 10)]).await?;
    let _berth = cluster.start().await?;
    for (a, b) in members("a", 10, "1").into_iter().zip(members("b", 10, "1")) {
        cluster.add([a, b]).await?;
    }
    cluster.gang_pending("a", 10, "Unschedulable", "").await?;
    cluster.gang_pending("b", 10, "Unschedulable", "").await?;

    cluster.delete_pod("n1").await?;
    cluster.delete_pod("n2").await?;
    let (winner, loser) = eventually("a gang to start", || async {
        let bound = cluster.bound_now("").await?;
        ensure!(!bound.is_empty(), "nothing is bound");
        Ok(if bound[0].starts_with('a') { ("a", "b") } else { ("b", "a") })
    })
    .await?;
    cluster.gang_bound(winner, 10).await?;
    cluster.place(cpu_pod("rest", "1")).await?;
    assert_eq!(cluster.bound_now(loser).await?, [""; 0]);

    delete_members(&cluster, winner).await?;
    cluster.gang_bound(loser, 10).await
}

#[tokio::test]
async fn a_gang_that_cannot_fit_does_not_block_the_queue() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "12")]).await?;
    cluster.add([pod_group("huge", 16), pod_group("small", 2)]).await?;
    cluster
        .add([members("huge", 16, "1"), members("small", 2, "1"), vec![cpu_pod("plain", "1")]].concat())
        .await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.gang_bound("small", 2).await?;
    cluster.bound("plain").await?;
    cluster.gang_pending("huge", 16, "Unschedulable", "").await?;
    for _ in 0..10 {
        cluster.catch_up().await?;
    }
    assert_eq!(proxy.count(|call| call.is_bind() && call.path.contains("/huge-")), 0);
    let reports = proxy.count(|call| call.path.contains("/huge-") && call.path.ends_with("/status"));
    assert_eq!(reports, 16, "nothing happened that could help, so each member is told once");
    Ok(())
}

#[tokio::test]
async fn an_almost_complete_gang_does_not_sit_on_room() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "9")]).await?;
    cluster.add([pod_group("job", 10).timeout_seconds(600)]).await?;
    let _berth = cluster.start().await?;

    cluster.add(members("job", 10, "1")).await?;
    cluster.place(cpu_pod("plain", "9")).await?;
    cluster.gang_pending("job", 10, "Unschedulable", "").await?;
    assert_eq!(cluster.bound_now("").await?, ["plain"]);
    Ok(())
}

#[tokio::test]
async fn half_a_gang_never_binds_however_often_its_group_is_recreated() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([cpu_pod("filler", "4").on_node("n2")]).await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;

    for round in 0..50 {
        delete_members(&cluster, "job").await?;
        cluster.api.delete(POD_GROUPS).await?;
        cluster.add([pod_group("job", 2)]).await?;
        let name = format!("round{round}");
        cluster.add(members(&name, 2, "4").into_iter().map(|member| member.group("job"))).await?;
        // The other rounds are cut short wherever Berth has got to.
        if round % 7 == 0 {
            cluster.gang_pending(&name, 2, "Unschedulable", "").await?;
        }
    }
    stop_gracefully(berth).await?;
    assert_eq!(proxy.count(Call::is_bind), 0);
    let _berth = cluster.start().await?;
    cluster.delete_pod("filler").await?;
    cluster.gang_bound("round49", 2).await
}

#[tokio::test]
async fn every_member_asks_the_autoscaler_for_nodes_until_the_last_one_fits() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 3)]).await?;
    let _berth = cluster.start().await?;

    cluster.add(members("job", 3, "4")).await?;
    cluster.gang_pending("job", 3, "Unschedulable", "0/1 nodes").await?;
    cluster.add([node("n2")]).await?;
    cluster.gang_pending("job", 3, "Unschedulable", "0/2 nodes").await?;
    assert!(cluster.api.list(PODS).await?.iter().all(|pod| pod["status"]["nominatedNodeName"].is_null()));
    cluster.add([node("n3")]).await?;
    cluster.gang_bound("job", 3).await
}
