//! Pods on several nodes that mount one ReadWriteMany claim before it is provisioned.

use anyhow::Result;
use berth_harness::{Call, HOSTNAME_LABEL, Process, ZONE_LABEL, claim, pod, pod_group, volume};
use serde_json::json;

use super::writes_claim;
use crate::cluster::{Cluster, members};

/// Has n1 in zone a, n2 in zone b, and the claim `data`.
async fn start_cluster() -> Result<(Cluster, Process)> {
    let (cluster, controllers) = Cluster::with_volume_controllers().await?;
    for (node, zone) in [("n1", "a"), ("n2", "b")] {
        cluster.patch_node(node, json!({"metadata": {"labels": {ZONE_LABEL: zone}}})).await?;
    }
    cluster.add([claim("data", "fast", "1Gi").access_mode("ReadWriteMany")]).await?;
    Ok((cluster, controllers))
}

#[tokio::test]
async fn a_gang_starts_on_two_nodes_after_one_write() -> Result<()> {
    let (cluster, _controllers) = start_cluster().await?;
    cluster.add([pod_group("job", 4)]).await?;
    cluster.add(members("job", 4, "2").into_iter().map(|member| member.claim("data"))).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.selected_node("data").await?;
    cluster.catch_up().await?;
    assert!(cluster.bound_now("job").await?.is_empty());
    cluster.provision_volume("data", volume("data", "fast", "1Gi")).await?;
    cluster.gang_bound("job", 4).await?;
    assert_eq!(proxy.count(writes_claim), 1);
    Ok(())
}

#[tokio::test]
async fn a_gang_binds_nothing_if_the_volume_excludes_a_members_node() -> Result<()> {
    let (cluster, _controllers) = start_cluster().await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.add(members("job", 2, "4").into_iter().map(|member| member.claim("data"))).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.provision("data", &cluster.selected_node("data").await?).await?;
    cluster.gang_pending("job", 2, "Unschedulable", "PersistentVolume's node affinity").await?;
    assert_eq!(proxy.count(Call::is_bind), 0);
    Ok(())
}

#[tokio::test]
async fn a_replica_is_bound_only_to_a_node_that_can_use_the_volume() -> Result<()> {
    let unrestricted = volume("data", "fast", "1Gi");
    for (volume, rejection) in [
        (unrestricted.clone(), None),
        (unrestricted.clone().reachable_from(ZONE_LABEL, "a"), Some("PersistentVolume's node affinity")),
        (unrestricted.label(ZONE_LABEL, "a"), Some("no available volume zone")),
    ] {
        let (cluster, _controllers) = start_cluster().await?;
        let _berth = cluster.start().await?;
        for (name, node) in [("web-0", "n1"), ("web-1", "n2")] {
            cluster.add([pod(name).claim("data").node_selector(HOSTNAME_LABEL, node)]).await?;
            cluster.nominated(name, Some(node)).await?;
        }

        assert_eq!(cluster.selected_node("data").await?, "n1");
        cluster.provision_volume("data", volume).await?;
        assert_eq!(cluster.bound("web-0").await?, "n1");
        match rejection {
            None => assert_eq!(cluster.bound("web-1").await?, "n2"),
            Some(reason) => drop(cluster.pending("web-1", "Unschedulable", reason).await?),
        }
    }
    Ok(())
}
