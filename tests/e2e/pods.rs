//! Which pods Berth takes, which take up room, and what it tells their owners.

use anyhow::Result;
use berth_harness::{Call, Fault, ZONE_LABEL, node, pod, pod_path};
use serde_json::json;

use crate::cluster::{Cluster, berth, cpu_pod};

#[tokio::test]
async fn events_and_conditions_tell_what_happened() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;

    cluster.place(pod("web")).await?;
    let event = cluster.event("web", "Scheduled").await?;
    assert_eq!(
        [&event["type"], &event["action"], &event["reportingController"], &event["note"]],
        ["Normal", "Binding", "berth", "Successfully assigned default/web to n1"]
    );

    let message = cluster.refuse(cpu_pod("big", "5"), "0/1 nodes are available: 1 Insufficient cpu.").await?;
    let event = cluster.event("big", "FailedScheduling").await?;
    assert_eq!([&event["type"], &event["action"], &event["note"]], ["Warning", "Scheduling", &message]);
    Ok(())
}

#[tokio::test]
async fn pending_pods_of_other_schedulers_are_left_alone() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;

    let theirs = cluster.api.create(cpu_pod("theirs", "4").scheduler("default-scheduler")).await?;
    cluster.place(cpu_pod("ours", "4")).await?;
    assert_eq!(cluster.pod("theirs").await?, theirs);
    Ok(())
}

#[tokio::test]
async fn running_and_terminating_pods_take_room_but_finished_ones_do_not() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let theirs = |name| cpu_pod(name, "1").scheduler("default-scheduler").on_node("n1");
    cluster.add(["running", "terminating", "succeeded", "failed"].map(theirs)).await?;
    cluster.api.terminate(&pod_path("default", "terminating")).await?;
    cluster.set_phase("succeeded", "Succeeded").await?;
    cluster.set_phase("failed", "Failed").await?;
    let _berth = cluster.start().await?;

    cluster.refuse(cpu_pod("too-big", "2001m"), "Insufficient cpu").await?;
    assert_eq!(cluster.place(cpu_pod("exact", "2")).await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_bind_in_flight_does_not_land_on_a_new_pod_of_the_same_name() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").zone("east"), node("n2").zone("west")]).await?;
    let proxy = cluster.proxy().await?;
    let held = proxy.inject(Fault::Hold, Call::is_bind);
    let _berth = cluster.start_behind(&proxy).await?;
    let web = |zone| cpu_pod("web", "4").node_selector(ZONE_LABEL, zone);

    cluster.add([web("east")]).await?;
    held.wait_for_hits(1).await?;
    cluster.delete_pod("web").await?;
    cluster.add([web("west").push("spec.schedulingGates", json!({"name": "later"}))]).await?;
    held.lift();
    assert_eq!(cluster.place(cpu_pod("next", "4").node_selector(ZONE_LABEL, "east")).await?, "n1");

    cluster.patch_pod("web", json!({"spec": {"schedulingGates": null}})).await?;
    assert_eq!(cluster.bound("web").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_relist_notices_pods_that_were_replaced_or_deleted_unseen() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([cpu_pod("web", "2").on_node("n1"), cpu_pod("gone", "2").on_node("n1")]).await?;
    let proxy = cluster.proxy().await?;
    let is_pod_watch = |call: &Call| call.is_watch_of("pods");
    let gap = proxy.inject(Fault::Hold, is_pod_watch);
    let expired = proxy.inject_times(1, Fault::Status(410), is_pod_watch);
    let _berth = berth().kubeconfig(proxy.kubeconfig()).spawn(cluster.plane()).await?;

    gap.wait_for_hits(1).await?;
    cluster.delete_pod("web").await?;
    cluster.delete_pod("gone").await?;
    cluster.add([cpu_pod("web", "2").on_node("n2")]).await?;
    gap.lift();
    expired.wait_for_hits(1).await?;
    assert_eq!(cluster.place(cpu_pod("whole", "4")).await?, "n1");
    cluster.refuse(cpu_pod("another", "4"), "2 Insufficient cpu").await.map(drop)
}

#[tokio::test]
async fn a_recreated_node_has_its_new_labels_and_its_old_pods() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;
    cluster.place(cpu_pod("survivor", "3")).await?;

    cluster.api.delete("/api/v1/nodes/n1").await?;
    cluster.add([node("n1").label("disk", "ssd")]).await?;
    cluster.place(pod("fast").node_selector("disk", "ssd")).await?;
    cluster.refuse(cpu_pod("big", "2"), "0/1 nodes are available: 1 Insufficient cpu.").await.map(drop)
}
