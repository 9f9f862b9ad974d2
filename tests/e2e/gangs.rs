//! When a gang is complete, and what its members say until then.

use anyhow::Result;
use berth_harness::{Call, Fault, HOSTNAME_LABEL, node, pod, pod_group};
use serde_json::json;

use crate::cluster::{Cluster, POD_GROUPS, cpu_pod, members};

const WAITING: &str = "WaitingForGroup";

#[tokio::test]
async fn members_that_arrive_one_by_one_hold_no_room_until_the_last() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 4)]).await?;
    let _berth = cluster.start().await?;

    let mut job = members("job", 4, "1");
    let last = job.pop();
    for (index, member) in job.into_iter().enumerate() {
        cluster.add([member]).await?;
        cluster.pending(&format!("job-{index}"), WAITING, "default/job").await?;
    }
    cluster.place(cpu_pod("whole", "4")).await?;
    cluster.delete_pod("whole").await?;
    cluster.add(last).await?;
    cluster.gang_bound("job", 4).await
}

#[tokio::test]
async fn a_gated_member_does_not_count_until_its_gate_is_lifted() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 3)]).await?;
    let _berth = cluster.start().await?;

    cluster.add([pod("job-2").group("job").push("spec.schedulingGates", json!({"name": "quota"}))]).await?;
    cluster.add(members("job", 2, "1")).await?;
    cluster.gang_pending("job", 2, WAITING, "default/job").await?;
    cluster.patch_pod("job-2", json!({"spec": {"schedulingGates": null}})).await?;
    cluster.gang_bound("job", 3).await
}

#[tokio::test]
async fn workers_follow_their_leader_whether_it_comes_first_or_last() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2"), node("n3")]).await?;
    let _berth = cluster.start().await?;

    for (group, position) in [("first", 0), ("last", 2)] {
        let mut gang: Vec<_> =
            members(group, 2, "1").into_iter().map(|m| m.affinity(group, HOSTNAME_LABEL)).collect();
        gang.insert(position, cpu_pod(group, "100m").group(group).app(group));
        cluster.add([pod_group(group, 3)]).await?;
        cluster.add(gang).await?;
        let leader = cluster.bound(group).await?;
        for index in 0..2 {
            assert_eq!(cluster.bound(&format!("{group}-{index}")).await?, leader);
        }
    }
    Ok(())
}

#[tokio::test]
async fn members_beyond_the_quorum_bind_as_room_allows() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    let _berth = cluster.start().await?;

    cluster.add(members("job", 2, "1")).await?;
    cluster.gang_bound("job", 2).await?;
    cluster.refuse(cpu_pod("too-big", "3").group("job"), "Insufficient cpu").await?;
    assert_eq!(cluster.place(cpu_pod("extra", "2").group("job")).await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_group_may_come_late_and_be_replaced() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;

    cluster.add(members("job", 2, "1")).await?;
    cluster.gang_pending("job", 2, WAITING, "default/job").await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.gang_bound("job", 2).await?;

    cluster.api.delete(&format!("{POD_GROUPS}/job")).await?;
    cluster.refuse(cpu_pod("big", "3"), "Insufficient cpu").await?;
    cluster.add([cpu_pod("job-2", "1").group("job")]).await?;
    cluster.pending("job-2", WAITING, "default/job").await?;
    cluster.add([pod_group("job", 4)]).await?;
    cluster.pending("job-2", WAITING, "has 3 of the 4 members").await?;
    cluster.add([cpu_pod("job-3", "1").group("job")]).await?;
    cluster.gang_bound("job", 4).await
}

#[tokio::test]
async fn a_lower_min_member_wakes_the_gang() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 3)]).await?;
    let _berth = cluster.start().await?;

    cluster.add(members("job", 2, "1")).await?;
    cluster.gang_pending("job", 2, WAITING, "default/job").await?;
    cluster.set_min_member("job", 2).await?;
    cluster.gang_bound("job", 2).await
}

#[tokio::test]
async fn a_raised_min_member_counts_before_the_watch_reports_it() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "3")]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    let mut job = members("job", 4, "1");
    cluster.add(job.drain(..2).map(|member| member.on_node("n1"))).await?;
    let proxy = cluster.proxy().await?;
    let watch = proxy.inject(Fault::Hold, |call| call.is_watch_of("podgroups"));
    let _berth = cluster.start_behind(&proxy).await?;

    watch.wait_for_hits(1).await?;
    cluster.set_min_member("job", 4).await?;
    cluster.add(job).await?;
    cluster.event("job-2", "FailedScheduling").await?;
    cluster.event("job-3", "FailedScheduling").await?;
    assert_eq!(proxy.count(Call::is_bind), 0);

    watch.lift();
    cluster.add([node("n2")]).await?;
    cluster.gang_bound("job", 4).await
}

#[tokio::test]
async fn min_resources_hold_back_a_driver_until_its_executors_would_fit() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([cpu_pod("blocker", "3").on_node("n1")]).await?;
    cluster.add(["spark", "later"].map(|name| pod_group(name, 1).min_resource("cpu", "4"))).await?;
    let _berth = cluster.start().await?;

    cluster.refuse(cpu_pod("driver", "1").group("spark"), "minResources").await?;
    cluster.delete_pod("blocker").await?;
    cluster.bound("driver").await?;
    // The room that the driver took must not count against its own group.
    cluster.place(cpu_pod("executor", "2").group("spark")).await?;

    cluster.refuse(cpu_pod("next-driver", "1").group("later"), "minResources").await?;
    cluster.add([node("n2")]).await?;
    cluster.bound("next-driver").await.map(drop)
}

#[tokio::test]
async fn without_the_crd_only_members_wait_and_installing_it_needs_no_restart() -> Result<()> {
    let cluster = Cluster::without_crd().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;

    cluster.add(members("job", 2, "1")).await?;
    cluster.place(pod("plain")).await?;
    cluster.gang_pending("job", 2, WAITING, "default/job").await?;
    cluster.plane().install_pod_group_crd().await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.gang_bound("job", 2).await
}
