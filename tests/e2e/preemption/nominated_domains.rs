//! A nomination protects its topology domains under the default profile.

use anyhow::Result;
use berth_harness::{HOSTNAME_LABEL, Object, Pod, ZONE_LABEL, node, pod_group};

use super::urgent;
use crate::cluster::{Cluster, cpu_pod, members};

const IN_NOMINATED_DOMAIN: &str = "node(s) were in a domain that is kept for a nominated pod";

/// Zone `a` has `victim` on `a-large`, and the empty `a-small`, which is too small for a pod of 4 CPUs. Zone `b`
/// is cordoned, so it counts for spread but takes no pod.
async fn create_cluster() -> Result<Cluster> {
    let cluster = Cluster::new().await?;
    cluster.add([node("a-large").zone("a"), node("a-small").zone("a").allocatable("cpu", "2")]).await?;
    cluster.add([node("b").zone("b").set("spec.unschedulable", true)]).await?;
    cluster.add([build_web_pod("victim", "4").on_node("a-large")]).await?;
    Ok(cluster)
}

fn build_web_pod(name: &str, cpu: &str) -> Object<Pod> {
    cpu_pod(name, cpu).app("web")
}

#[tokio::test]
async fn a_victims_replacement_waits_until_the_nominee_is_bound_also_across_a_restart() -> Result<()> {
    let cluster = create_cluster().await?;
    let berth = cluster.start().await?;
    cluster.add([urgent(build_web_pod("nominee", "4")).spread("web", ZONE_LABEL)]).await?;
    cluster.evicted(&["victim"]).await?;
    cluster.nominated("nominee", Some("a-large")).await?;

    drop(berth);
    let berth = cluster.start().await?;
    cluster.refuse(build_web_pod("replacement", "1"), IN_NOMINATED_DOMAIN).await?;
    cluster.delete_pod("victim").await?;
    assert_eq!(cluster.bound("nominee").await?, "a-large");
    assert_eq!(cluster.bound("replacement").await?, "a-small");
    cluster.stop_and_check_victims(berth, &[]).await
}

#[tokio::test]
async fn a_sibling_waits_until_the_nominee_is_deleted() -> Result<()> {
    let cluster = create_cluster().await?;
    let _berth = cluster.start().await?;
    let build_replica = |name, cpu| urgent(cpu_pod(name, cpu)).app("db").anti_affinity("db", ZONE_LABEL);
    cluster.add([build_replica("nominee", "4")]).await?;
    cluster.nominated("nominee", Some("a-large")).await?;

    cluster.refuse(build_replica("sibling", "1"), IN_NOMINATED_DOMAIN).await?;
    cluster.delete_pod("nominee").await?;
    assert_eq!(cluster.bound("sibling").await?, "a-small");
    Ok(())
}

#[tokio::test]
async fn a_gang_protects_its_domain_and_its_members_do_not_block_each_other() -> Result<()> {
    let cluster = create_cluster().await?;
    cluster.add([pod_group("job", 2)]).await?;
    let build_member = |pod| {
        let pod = urgent(pod).node_selector(HOSTNAME_LABEL, "a-large");
        pod.anti_affinity("web", ZONE_LABEL).spread("job", ZONE_LABEL)
    };
    cluster.add(members("job", 2, "2").into_iter().map(|pod| build_member(pod.app("job")))).await?;
    let berth = cluster.start().await?;
    cluster.evicted(&["victim"]).await?;

    cluster.refuse(build_web_pod("replacement", "1"), IN_NOMINATED_DOMAIN).await?;
    cluster.delete_pod("victim").await?;
    cluster.gang_bound("job", 2).await?;
    cluster
        .pending("replacement", "Unschedulable", "1 node(s) didn't satisfy existing pods anti-affinity")
        .await?;
    cluster.stop_and_check_victims(berth, &[]).await
}
