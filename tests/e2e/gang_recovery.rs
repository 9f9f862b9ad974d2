//! Gangs that have lost members, or were cut off while binding.

use anyhow::{Result, ensure};
use berth_harness::{Call, Fault, eventually, node, pod_group, pod_path};
use serde_json::json;

use crate::cluster::{Cluster, POD_GROUPS, cpu_pod, members};

#[tokio::test]
async fn a_replacement_binds_beside_finished_siblings_also_after_a_restart() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 3)]).await?;
    let berth = cluster.start().await?;
    cluster.add(members("job", 3, "1")).await?;
    cluster.gang_bound("job", 3).await?;

    cluster.set_phase("job-0", "Succeeded").await?;
    cluster.set_phase("job-1", "Failed").await?;
    cluster.place(cpu_pod("second-try", "1").group("job")).await?;
    drop(berth);
    cluster.set_phase("second-try", "Failed").await?;
    let berth = cluster.start().await?;
    cluster.place(cpu_pod("third-try", "1").group("job")).await?;
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn members_of_an_earlier_run_do_not_fill_the_quorum() -> Result<()> {
    for terminating in [false, true] {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1").allocatable("cpu", "1")]).await?;
        cluster.add([pod_group("job", 3)]).await?;
        for old in ["old-0", "old-1"] {
            cluster.add([cpu_pod(old, "0").group("job").on_node("n1")]).await?;
            match terminating {
                true => cluster.api.terminate(&pod_path("default", old)).await?,
                false => cluster.set_phase(old, "Succeeded").await?,
            }
        }
        cluster.add(members("job", 3, "1")).await?;
        let _berth = cluster.start().await?;

        cluster.gang_pending("job", 3, "Unschedulable", "needs 3 members, and only 1 fit").await?;
        cluster.add([node("n2")]).await?;
        cluster.gang_bound("job", 3).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_gang_gets_its_room_back_before_an_older_pod() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.add(["n1", "n2"].map(|node| cpu_pod(node, "4").group("job").on_node(node))).await?;
    let _berth = cluster.start().await?;
    cluster.refuse(cpu_pod("filler", "4"), "Insufficient cpu").await?;

    cluster.patch_node("n2", json!({"spec": {"unschedulable": true}})).await?;
    // A pod can overtake the cordon, which comes by another watch, and is then not told of it.
    eventually("Berth to see the cordon", || async {
        let why = cluster.refuse(cpu_pod("", "4").set("metadata.generateName", "probe-"), "").await?;
        ensure!(why.contains("unschedulable"), "{why}");
        Ok(())
    })
    .await?;
    cluster.delete_pod("n2").await?;
    cluster.refuse(cpu_pod("replacement", "4").group("job"), "unschedulable").await?;
    cluster.patch_node("n2", json!({"spec": {"unschedulable": false}})).await?;
    assert_eq!(cluster.bound("replacement").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_half_bound_gang_goes_ahead_of_a_plain_pod_after_a_crash() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 4)]).await?;
    let proxy = cluster.proxy().await?;
    let outage =
        proxy.inject(Fault::Status(503), |call| call.is_bind_of("job-2") || call.is_bind_of("job-3"));
    let berth = cluster.start_behind(&proxy).await?;
    cluster.add(members("job", 4, "1")).await?;
    cluster.gang_bound("job", 2).await?;
    outage.wait_for_hits(2).await?;

    drop(berth);
    // By its name it is listed before the members.
    cluster.add([cpu_pod("a-plain", "1")]).await?;
    let _berth = cluster.start().await?;
    cluster.gang_bound("job", 4).await?;
    cluster.pending("a-plain", "Unschedulable", "Insufficient cpu").await.map(drop)
}

#[tokio::test]
async fn a_gang_whose_replies_are_lost_takes_its_room_once() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "5")]).await?;
    cluster.add([pod_group("job", 4)]).await?;
    let proxy = cluster.proxy().await?;
    let loss = proxy.inject_times(2, Fault::DropReply, Call::is_bind);
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.add(members("job", 4, "1")).await?;
    cluster.gang_bound("job", 4).await?;
    loss.wait_for_hits(2).await?;
    cluster.place(cpu_pod("fifth", "1")).await?;
    cluster.refuse(cpu_pod("sixth", "1"), "Insufficient cpu").await.map(drop)
}

#[tokio::test]
async fn succeeded_pods_count_for_their_own_job_and_for_no_later_one() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 4)]).await?;
    let _berth = cluster.start().await?;
    cluster.add(members("job", 4, "1").into_iter().map(|member| member.of_job("first"))).await?;
    cluster.gang_bound("job", 4).await?;
    for index in 0..4 {
        cluster.set_phase(&format!("job-{index}"), "Succeeded").await?;
    }
    cluster.place(cpu_pod("last", "1").group("job").of_job("first")).await?;

    cluster.set_phase("last", "Succeeded").await?;
    cluster.add([cpu_pod("next", "1").group("job").of_job("second")]).await?;
    cluster.pending("next", "WaitingForGroup", "has 1 of the 4 members").await.map(drop)
}

#[tokio::test]
async fn a_worker_joins_a_running_head_after_the_timeout_although_min_member_is_not_reached() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("ray", 5).timeout_seconds(2)]).await?;
    cluster.add([cpu_pod("head", "1").group("ray").on_node("n1")]).await?;
    let _berth = cluster.start().await?;
    cluster.place(cpu_pod("worker", "1").group("ray")).await.map(drop)
}

#[tokio::test]
async fn a_misspelt_annotation_is_named_and_the_gang_starts_once_it_is_removed() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster
        .add([pod_group("job", 2).insert("metadata.annotations", "berth.sched/require-topology", "rack")])
        .await?;
    cluster.add(members("job", 2, "1")).await?;
    let _berth = cluster.start().await?;
    cluster.gang_pending("job", 2, "WaitingForGroup", "berth.sched/require-topology").await?;
    cluster.api.patch(&format!("{POD_GROUPS}/job"), json!({"metadata": {"annotations": null}})).await?;
    cluster.gang_bound("job", 2).await
}
