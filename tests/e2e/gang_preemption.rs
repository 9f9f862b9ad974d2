//! Gangs as preemptors, as victims, and as holders of room.

use anyhow::Result;
use berth_harness::{Fault, ZONE_LABEL, eventually, node, pod_group};

use crate::cluster::{Cluster, PODS, cpu_pod, members};
use crate::pool::POLITE;
use crate::preemption::{full_nodes, urgent};

impl Cluster {
    /// Deletes the victims once there are so many, and returns their names.
    async fn let_victims_go(&self, count: usize) -> Result<Vec<String>> {
        let awaited = format!("{count} victims");
        let victims = eventually(&awaited, || async {
            let victims = self.terminating().await?;
            anyhow::ensure!(victims.len() == count, "they are {victims:?}");
            Ok(victims)
        });
        let victims = victims.await?;
        for victim in &victims {
            self.delete_pod(victim).await?;
        }
        Ok(victims)
    }
}

#[tokio::test]
async fn nobody_is_evicted_for_a_group_that_does_not_exist() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    cluster.add(members("job", 2, "2").into_iter().map(urgent)).await?;
    let berth = cluster.start().await?;

    cluster.gang_pending("job", 2, "WaitingForGroup", "PodGroup default/job does not exist").await?;
    cluster.stop_and_check_victims(berth, &[]).await?;

    let _berth = cluster.start().await?;
    cluster.delete_pod("on-n1").await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.gang_bound("job", 2).await
}

#[tokio::test]
async fn a_gang_with_preemption_policy_never_evicts_no_pod_and_binds_once_resources_are_free() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster
        .add(members("job", 2, "2").into_iter().map(|pod| pod.set("spec.priorityClassName", POLITE)))
        .await?;
    let berth = cluster.start().await?;

    cluster.gang_pending("job", 2, "Unschedulable", "Insufficient cpu").await?;
    cluster.stop_and_check_victims(berth, &[]).await?;
    cluster.nominated("job-0", None).await?;
    cluster.nominated("job-1", None).await?;

    let _berth = cluster.start().await?;
    cluster.catch_up().await?;
    cluster.delete_pod("on-n1").await?;
    cluster.gang_bound("job", 2).await
}

#[tokio::test]
async fn a_gang_evicts_once_and_its_victim_does_not_get_back_in_first() -> Result<()> {
    for group in [pod_group("job", 2), pod_group("job", 2).min_resource("cpu", "2")] {
        let cluster = full_nodes(&["n1"]).await?;
        cluster.add([group]).await?;
        let berth = cluster.start().await?;
        cluster.add(members("job", 2, "1").into_iter().map(urgent)).await?;
        cluster.evicted(&["on-n1"]).await?;
        cluster.nominated("job-0", Some("n1")).await?;
        cluster.nominated("job-1", Some("n1")).await?;

        drop(berth);
        let berth = cluster.start().await?;
        cluster.refuse(cpu_pod("victim-again", "4"), "Insufficient cpu").await?;
        cluster.delete_pod("on-n1").await?;
        cluster.gang_bound("job", 2).await?;
        cluster.stop_and_check_victims(berth, &[]).await?;
        assert_eq!(cluster.bound_now("").await?, ["job-0", "job-1"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_running_gang_goes_whole_only_if_it_asks_to_and_after_loose_pods() -> Result<()> {
    for (group, loose, victims) in [
        (pod_group("low", 3).disrupted_whole(), "0", 3),
        (pod_group("low", 3), "0", 1),
        (pod_group("low", 3).disrupted_whole(), "1", 1),
    ] {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1").allocatable("cpu", if loose == "1" { "6" } else { "5" })]).await?;
        cluster.add([group, pod_group("high", 3)]).await?;
        cluster.add([cpu_pod("loose", loose).on_node("n1")]).await?;
        cluster.add(members("low", 3, "1").into_iter().map(|member| member.on_node("n1"))).await?;
        cluster.add(members("high", 3, "1").into_iter().map(urgent)).await?;
        let berth = cluster.start().await?;

        let gone = cluster.let_victims_go(victims).await?;
        assert_eq!(gone.contains(&"loose".into()), loose == "1");
        cluster.gang_bound("high", 3).await?;
        cluster.stop_and_check_victims(berth, &[]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_member_of_a_large_group_goes_where_one_will_do() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "11")]).await?;
    cluster.add([pod_group("low", 1)]).await?;
    cluster.add(members("low", 11, "1").into_iter().map(|member| member.on_node("n1"))).await?;
    cluster.add([urgent(cpu_pod("high", "1"))]).await?;
    let berth = cluster.start().await?;

    cluster.let_victims_go(1).await?;
    cluster.bound("high").await?;
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn a_gang_clears_one_zone_and_its_replacement_returns_there() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("a1").zone("a"), node("b1").zone("b"), node("b2").zone("b")]).await?;
    cluster.add([cpu_pod("low", "4").on_node("b1")]).await?;
    cluster.add([pod_group("job", 2).within(ZONE_LABEL)]).await?;
    cluster.add(members("job", 2, "4").into_iter().map(urgent)).await?;
    let _berth = cluster.start().await?;

    assert_eq!(cluster.let_victims_go(1).await?, ["low"]);
    cluster.gang_bound("job", 2).await?;
    let node = cluster.bound("job-0").await?;
    cluster.delete_pod("job-0").await?;
    assert!(node.starts_with('b') && cluster.place(cpu_pod("again", "4").group("job")).await? == node);
    Ok(())
}

#[tokio::test]
async fn a_starving_gang_holds_freed_room_and_still_asks_for_nodes() -> Result<()> {
    let cluster = full_nodes(&["n1", "n2"]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.add(members("job", 2, "4")).await?;
    let profile = "- {pluginConfig: [{name: Coscheduling, args: {holdRoomAfterSeconds: 1}}]}";
    let _berth = cluster.start_with(profile).await?;

    cluster.gang_pending("job", 2, "Unschedulable", "Room is held for it").await?;
    cluster.delete_pod("on-n1").await?;
    cluster.refuse(cpu_pod("young", "1"), "held for group default/job").await?;
    assert!(cluster.api.list(PODS).await?.iter().all(|pod| pod["status"]["nominatedNodeName"].is_null()));
    cluster.delete_pod("on-n2").await?;
    cluster.gang_bound("job", 2).await
}

#[tokio::test]
async fn failed_requests_neither_split_a_victim_gang_nor_cost_the_preemptor_its_room() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2").taint("far", "", "NoSchedule")]).await?;
    cluster.add([pod_group("low", 2).disrupted_whole(), pod_group("high", 1)]).await?;
    cluster.add(["n1", "n2"].map(|node| cpu_pod(node, "4").group("low").on_node(node))).await?;
    cluster.add([urgent(cpu_pod("high", "4").group("high")), cpu_pod("rival", "4")]).await?;
    let proxy = cluster.proxy().await?;
    proxy.inject_times(1, Fault::Status(403), |call| call.path.ends_with("/pods/n2/status"));
    proxy.inject_times(2, Fault::Status(500), |call| call.path.ends_with("/podgroups/high"));
    let berth = cluster.start_behind(&proxy).await?;

    cluster.let_victims_go(2).await?;
    cluster.bound("high").await?;
    cluster.stop_and_check_victims(berth, &[]).await?;
    assert_eq!(proxy.count(|call| call.is_bind_of("rival")), 0);
    Ok(())
}
