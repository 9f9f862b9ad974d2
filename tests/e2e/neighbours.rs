//! Sharing nodes with another scheduler, and names with objects that went unseen.

use anyhow::Result;
use berth_harness::{
    Call, Fault, FaultProxy, Flow, HOSTNAME_LABEL, Object, Pod, Referee, node, pod, pod_group,
};
use serde_json::json;

use crate::binding::start;
use crate::cluster::{Cluster, cpu_pod, members};

fn foreign() -> Object<Pod> {
    cpu_pod("foreign", "3").scheduler("default-scheduler")
}

async fn land_foreign_pod(cluster: &Cluster) -> Result<()> {
    cluster.add([foreign()]).await?;
    cluster.api.bind("default", "foreign", "n1").await
}

#[tokio::test]
async fn a_foreign_pod_keeps_its_room_until_it_fails() -> Result<()> {
    let (cluster, _proxy, _berth) = start().await?;
    land_foreign_pod(&cluster).await?;
    cluster.refuse(cpu_pod("ours", "3"), "Insufficient cpu").await?;
    cluster.set_phase("foreign", "Failed").await?;
    cluster.bound("ours").await.map(drop)
}

#[tokio::test]
async fn a_foreign_pod_takes_the_room_of_a_gang_that_still_waits() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let read = proxy.inject(Fault::Hold, |call| call.path.ends_with("/podgroups/job"));
    cluster.add([pod_group("job", 3).timeout_seconds(600)]).await?;
    cluster.add(members("job", 3, "1")).await?;
    read.wait_for_hits(1).await?;

    land_foreign_pod(&cluster).await?;
    cluster.gang_pending("job", 3, "Unschedulable", "Insufficient cpu").await?;
    read.lift();
    cluster.catch_up().await?;
    assert_eq!(proxy.count(Call::is_bind), 1);

    cluster.set_phase("foreign", "Failed").await?;
    cluster.gang_bound("job", 3).await
}

#[tokio::test]
async fn a_bind_in_doubt_is_not_repeated_once_a_foreign_pod_has_its_room() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    let referee = Referee::start(&cluster.api).await?;
    let outage = proxy.inject(Fault::Status(500), |call| call.is_bind_of("ours"));
    cluster.add([cpu_pod("ours", "3")]).await?;
    outage.wait_for_hits(1).await?;

    land_foreign_pod(&cluster).await?;
    cluster.pending("ours", "Unschedulable", "Insufficient cpu").await?;
    outage.lift();
    cluster.catch_up().await?;
    assert_eq!(referee.settle(3).await?, 2);
    Ok(())
}

#[tokio::test]
async fn added_affinity_confines_a_profile_to_its_pool() -> Result<()> {
    let cluster = Cluster::new().await?;
    let pooled = node("pooled").label("pool", "berth").taint("pool", "berth", "NoSchedule");
    cluster.add([node("shared").allocatable("cpu", "64"), pooled]).await?;
    let profile = "
- pluginConfig:
    - name: NodeAffinity
      args:
        addedAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [berth]}]}]";
    let _berth = cluster.start_with(profile).await?;

    assert_eq!(cluster.place(cpu_pod("first", "3").tolerate("pool")).await?, "pooled");
    cluster.refuse(cpu_pod("second", "3").tolerate("pool"), "scheduler-enforced").await.map(drop)
}

/// Runs `changes` while Berth has no watch of `resource`, and then makes it list again.
async fn unseen(
    proxy: &FaultProxy,
    resource: &'static str,
    changes: impl Future<Output = Result<()>>,
) -> Result<()> {
    proxy.set_flow(resource, Flow::Open).await?;
    let gap = proxy.inject(Fault::Hold, move |call| call.is_watch_of(resource));
    proxy.set_flow(resource, Flow::Cut).await?;
    gap.wait_for_hits(1).await?;
    changes.await?;
    let expired = proxy.inject_times(1, Fault::Expire, move |call| call.is_watch_of(resource));
    gap.lift();
    expired.wait_for_hits(1).await
}

#[tokio::test]
async fn pods_that_are_recreated_unseen_are_new_pods_whether_bound_binding_or_refused() -> Result<()> {
    let (cluster, proxy, mut berth) = start().await?;
    cluster.place(cpu_pod("bound", "3")).await?;
    cluster.refuse(cpu_pod("refused", "9"), "Insufficient cpu").await?;
    let held = proxy.inject_times(1, Fault::Hold, |call| call.is_bind_of("binding"));
    cluster.add([cpu_pod("binding", "1")]).await?;
    held.wait_for_hits(1).await?;
    cluster.add([node("n2")]).await?;
    let referee = Referee::start(&cluster.api).await?;

    unseen(&proxy, "pods", async {
        for name in ["bound", "refused", "binding"] {
            cluster.delete_pod(name).await?;
        }
        cluster.add([cpu_pod("bound", "3").on_node("n2"), cpu_pod("refused", "4")]).await?;
        cluster.add([cpu_pod("binding", "1").node_selector(HOSTNAME_LABEL, "n2")]).await?;
        held.lift();
        Ok(())
    })
    .await?;
    assert_eq!(cluster.bound("refused").await?, "n1");
    assert_eq!(referee.settle(3).await?, 3);
    berth.process.ensure_running()
}

#[tokio::test]
async fn a_node_that_is_recreated_unseen_has_its_new_labels_and_its_old_pods() -> Result<()> {
    let (cluster, proxy, _berth) = start().await?;
    cluster.place(cpu_pod("survivor", "3")).await?;
    cluster.add([node("gone").label("disk", "tape")]).await?;
    cluster.place(pod("slow").node_selector("disk", "tape")).await?;

    unseen(&proxy, "nodes", async {
        cluster.api.delete("/api/v1/nodes").await?;
        cluster.add([node("n1").set("metadata.labels", json!({"disk": "ssd"}))]).await
    })
    .await?;
    cluster.place(pod("fast").node_selector("disk", "ssd")).await?;
    cluster.refuse(cpu_pod("big", "2"), "0/1 nodes are available: 1 Insufficient cpu.").await.map(drop)
}
