//! Victims that do not leave, and evictions that a crash interrupts.

use anyhow::{Result, ensure};
use berth_harness::{Fault, eventually, node, pod_group};
use http::Method;

use crate::{
    cluster::{Cluster, PODS, cpu_pod, members},
    preemption::urgent,
};

#[tokio::test]
async fn a_victim_that_stays_terminating_is_given_up_for_others() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([cpu_pod("stuck", "4").on_node("n1").set("spec.terminationGracePeriodSeconds", 1)]).await?;
    cluster.add(["a", "b"].map(|name| cpu_pod(name, "2").on_node("n2"))).await?;
    let _berth = cluster.start().await?;

    cluster.add([urgent(cpu_pod("preemptor", "4"))]).await?;
    cluster.evicted(&["a", "b", "stuck"]).await?;
    cluster.delete_pod("a").await?;
    cluster.delete_pod("b").await?;
    assert_eq!(cluster.bound("preemptor").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn the_eviction_of_a_whole_gang_is_finished_after_a_crash() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([pod_group("job", 40).disrupted_whole()]).await?;
    // The only member on the preemptor's node leaves at once, so the next leader has no reason to preempt.
    let mut gang =
        members("job", 40, "0").into_iter().map(|it| it.set("spec.terminationGracePeriodSeconds", 0));
    cluster.add(gang.next().map(|first| first.request("cpu", "4").on_node("n1"))).await?;
    cluster.api.create_all(gang.map(|member| member.on_node("n2"))).await?;
    cluster.add([urgent(cpu_pod("unevictable", "4").on_node("n2"))]).await?;
    let proxy = cluster.proxy().await?;
    let deletions = proxy.inject(Fault::Hold, |call| call.method == Method::DELETE);
    let berth = cluster.start_behind(&proxy).await?;

    cluster.add([urgent(cpu_pod("preemptor", "4"))]).await?;
    deletions.wait_for_hits(1).await?;
    drop(berth);
    cluster.delete_pod("job-0").await?;
    let _berth = cluster.start().await?;
    assert_eq!(cluster.bound("preemptor").await?, "n1");
    eventually("every member to be deleted", || async {
        let pod_count = cluster.api.list(PODS).await?.len();
        ensure!(pod_count == 2, "{pod_count} pods exist");
        Ok(())
    })
    .await
}
