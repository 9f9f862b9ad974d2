//! Evictions. With no kubelet, a victim stays terminating until the test deletes it.

mod nominated_domains;

use anyhow::Result;
use berth_harness::{
    Call, Fault, HOSTNAME_LABEL, Object, Pod, ZONE_LABEL, disruption_budget, node, pod_group,
};
use http::Method;
use serde_json::{Value, json};

use crate::cluster::{BUDGETS, Cluster, cpu_pod, members, stop_gracefully};
use crate::pool::{OTHER, URGENT};

const CROSS_NODE: &str =
    "- {schedulerName: berth, plugins: {multiPoint: {enabled: [name: CrossNodePreemption]}}}";

pub fn urgent(pod: Object<Pod>) -> Object<Pod> {
    pod.set("spec.priorityClassName", URGENT)
}

/// Nodes, each filled by a pod named `on-` and the node's name.
pub async fn full_nodes(names: &[&str]) -> Result<Cluster> {
    let cluster = Cluster::new().await?;
    cluster.add(names.iter().map(|name| node(name))).await?;
    cluster.add(names.iter().map(|name| cpu_pod(&format!("on-{name}"), "4").app(name).on_node(name))).await?;
    Ok(cluster)
}

impl Cluster {
    async fn allow_disruptions(&self, app: &str, allowed: u32) -> Result<()> {
        let status = json!({"status": {"disruptionsAllowed": allowed}});
        self.api.patch(&format!("{BUDGETS}/{app}/status"), status).await.map(drop)
    }
}

#[tokio::test]
async fn a_victim_is_marked_and_deleted_and_its_room_is_kept_across_a_restart() -> Result<()> {
    let cluster = full_nodes(&["n1", "n2"]).await?;
    cluster.add([disruption_budget("n1", 0)]).await?;
    let berth = cluster.start().await?;

    let preemptor = cluster.api.create(urgent(cpu_pod("urgent", "4"))).await?;
    cluster.evicted(&["on-n2"]).await?;
    cluster.nominated("urgent", Some("n2")).await?;
    let condition = cluster.pod("on-n2").await?["status"]["conditions"][0].take();
    assert_eq!(
        ["type", "status", "reason"].map(|field| &condition[field]),
        ["DisruptionTarget", "True", "PreemptionByScheduler"]
    );
    let uid = preemptor["metadata"]["uid"].as_str().unwrap_or_default();
    let event = cluster.event("on-n2", "Preempted").await?;
    assert_eq!(event["note"], format!("Preempted by pod {uid} on node n2"));

    drop(berth);
    cluster.allow_disruptions("n1", 1).await?;
    let berth = cluster.start().await?;
    cluster.refuse(cpu_pod("replacement", "4"), "No preemption victims found for incoming pod").await?;
    cluster.delete_pod("on-n2").await?;
    assert_eq!(cluster.bound("urgent").await?, "n2");
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn a_budget_with_an_empty_selector_covers_every_pod_of_its_namespace() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([cpu_pod("covered", "4").on_node("n1")]).await?;
    cluster.add(["a", "b"].map(|name| cpu_pod(name, "2").namespace(OTHER).on_node("n2"))).await?;
    cluster.add([disruption_budget("all", 0).set("spec.selector", json!({}))]).await?;
    let berth = cluster.start().await?;

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    cluster.nominated("urgent", Some("n2")).await?;
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn movable_pods_are_evicted_before_a_daemon_set_pod() -> Result<()> {
    let cluster = Cluster::new().await?;
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1", "controller": true});
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([cpu_pod("logs", "4").push("metadata.ownerReferences", owner).on_node("n1")]).await?;
    cluster.add(["a", "b"].map(|name| cpu_pod(name, "2").on_node("n2"))).await?;
    let berth = cluster.start().await?;

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    cluster.nominated("urgent", Some("n2")).await?;
    cluster.stop_and_check_victims(berth, &["a", "b"]).await
}

#[tokio::test]
async fn a_namesake_of_the_victim_is_not_deleted() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;
    let deletion = proxy.inject(Fault::Hold, |call| call.method == Method::DELETE);

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    deletion.wait_for_hits(1).await?;
    cluster.delete_pod("on-n1").await?;
    cluster.add([cpu_pod("on-n1", "0").on_node("n1")]).await?;
    deletion.lift();
    cluster.bound("urgent").await?;
    cluster.catch_up().await?;
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn a_refused_eviction_is_tried_again() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    let is_deletion = |call: &Call| call.method == Method::DELETE;
    proxy.inject_times(1, Fault::Status(403), is_deletion);

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    cluster.evicted(&["on-n1"]).await?;
    assert_eq!(proxy.count(is_deletion), 2);
    Ok(())
}

#[tokio::test]
async fn evictions_that_are_still_queued_end_with_their_preemptor() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "50"), node("n2").allocatable("cpu", "60")]).await?;
    cluster.add([cpu_pod("last", "60").on_node("n2")]).await?;
    cluster
        .api
        .create_all((0..50).map(|index| cpu_pod(&format!("victim-{index}"), "1").on_node("n1")))
        .await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;
    let marking = proxy.inject(Fault::Hold, |call| call.path.contains("/victim-"));

    cluster.add([urgent(cpu_pod("urgent", "50")).node_selector(HOSTNAME_LABEL, "n1")]).await?;
    marking.wait_for_hits(1).await?;
    cluster.delete_pod("urgent").await?;
    cluster.catch_up().await?;
    marking.lift();

    // Evictions go in order, so a later one shows that the queue has been worked off.
    cluster.add([urgent(cpu_pod("huge", "60"))]).await?;
    cluster.event("last", "Preempted").await?;
    stop_gracefully(berth).await?;
    assert!(proxy.count(|call| call.method == Method::PATCH && call.path.contains("/victim-")) < 50);
    Ok(())
}

#[tokio::test]
async fn nobody_is_evicted_for_a_gang_that_still_could_not_run() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    cluster.add([Value::from(node("n2")), urgent(cpu_pod("peer", "4").on_node("n2")).into()]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.add(members("job", 2, "4").into_iter().map(urgent)).await?;
    let berth = cluster.start().await?;

    cluster.gang_pending("job", 2, "Unschedulable", "Insufficient cpu").await?;
    cluster.stop_and_check_victims(berth, &[]).await?;
    cluster.nominated("job-0", None).await?;
    cluster.nominated("job-1", None).await
}

#[tokio::test]
async fn a_nomination_moves_off_a_tainted_node_and_is_cleared_with_a_deleted_one() -> Result<()> {
    let cluster = full_nodes(&["n1", "n2"]).await?;
    cluster.add([disruption_budget("n2", 0)]).await?;
    let _berth = cluster.start().await?;

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    cluster.nominated("urgent", Some("n1")).await?;
    cluster.evicted(&["on-n1"]).await?;
    cluster
        .patch_node("n1", json!({"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}}))
        .await?;
    cluster.nominated("urgent", Some("n2")).await?;
    cluster.evicted(&["on-n1", "on-n2"]).await?;
    cluster.api.delete("/api/v1/nodes/n2").await?;
    cluster.nominated("urgent", None).await
}

/// Zone `a`, where `noisy` runs on a node too small for [`picky`], and `n2` is empty.
async fn noisy_zone() -> Result<Cluster> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").zone("a").allocatable("cpu", "2"), node("n2").zone("a")]).await?;
    cluster.add([cpu_pod("noisy", "1").app("noisy").on_node("n1")]).await?;
    Ok(cluster)
}

fn picky() -> Object<Pod> {
    urgent(cpu_pod("picky", "4")).anti_affinity("noisy", ZONE_LABEL)
}

#[tokio::test]
async fn no_room_is_made_in_a_zone_that_the_pod_refuses() -> Result<()> {
    let cluster = noisy_zone().await?;
    cluster.add([node("n3").zone("b")]).await?;
    cluster.add(["n2", "n3"].map(|node| cpu_pod(&format!("on-{node}"), "4").on_node(node))).await?;
    let berth = cluster.start_with(CROSS_NODE).await?;

    cluster.add([picky()]).await?;
    cluster.evicted(&["on-n3"]).await?;
    cluster.delete_pod("on-n3").await?;
    assert_eq!(cluster.bound("picky").await?, "n3");
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn only_cross_node_preemption_evicts_on_another_node_and_only_within_its_budget() -> Result<()> {
    let cluster = noisy_zone().await?;
    let berth = cluster.start().await?;
    cluster.refuse(picky(), "preemption: 0/2 nodes are available").await?;
    cluster.stop_and_check_victims(berth, &[]).await?;

    cluster.add([disruption_budget("noisy", 0)]).await?;
    let berth = cluster.start_with(CROSS_NODE).await?;
    cluster.pending("picky", "Unschedulable", "cross-node preemption: found no victims").await?;
    cluster.stop_and_check_victims(berth, &[]).await?;

    let _berth = cluster.start_with(CROSS_NODE).await?;
    cluster.catch_up().await?;
    cluster.allow_disruptions("noisy", 1).await?;
    cluster.evicted(&["noisy"]).await?;
    cluster.delete_pod("noisy").await?;
    assert_eq!(cluster.bound("picky").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_victim_whose_mark_is_being_retried_stays_if_the_preemptor_goes_elsewhere() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    let is_mark = |call: &Call| call.path.ends_with("/pods/on-n1/status");
    let mark = proxy.inject(Fault::Hold, is_mark);
    proxy.inject_times(1, Fault::Status(500), is_mark);

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    mark.wait_for_hits(1).await?;
    cluster.add([node("n2")]).await?;
    assert_eq!(cluster.bound("urgent").await?, "n2");
    mark.lift();

    // Only a victim that was spared is evicted in the name of the next preemptor.
    let next = cluster.api.create(urgent(cpu_pod("next", "4"))).await?;
    let uid = next["metadata"]["uid"].as_str().unwrap_or_default();
    assert_eq!(
        cluster.event("on-n1", "Preempted").await?["note"],
        format!("Preempted by pod {uid} on node n1")
    );
    Ok(())
}
