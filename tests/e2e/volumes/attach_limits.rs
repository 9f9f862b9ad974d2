//! Preemption at the attach limit. The tests play the kubelet and the attach/detach controller.

use anyhow::Result;
use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, Object, Pod, attachment, claim, csi_node, path_of, pod, pod_group, volume,
};
use serde_json::json;

use crate::{cluster::Cluster, pool::URGENT};

/// Node n1 is at its limit of 2, with the pods `first` and `second`. `first` is newer, so it is evicted first.
async fn start_cluster() -> Result<Cluster> {
    let cluster = Cluster::for_volumes().await?;
    cluster.add([csi_node("n1", &[(CSI_DRIVER, 2)])]).await?;
    for name in ["first", "second", "preemptor"] {
        cluster.add([volume(name, "", "1Gi")]).await?;
        cluster.add([claim(name, "", "1Gi").bound_to(name)]).await?;
    }
    for (name, start_time) in [("first", "2026-02-01T00:00:00Z"), ("second", "2026-01-01T00:00:00Z")] {
        cluster.add([pod(name).claim(name).on_node("n1")]).await?;
        cluster.patch_pod(&format!("{name}/status"), json!({"status": {"startTime": start_time}})).await?;
        cluster.add([attachment(name, "n1")]).await?;
    }
    Ok(cluster)
}

fn make_preemptor() -> Object<Pod> {
    pod("preemptor")
        .claim("preemptor")
        .node_selector(HOSTNAME_LABEL, "n1")
        .set("spec.priorityClassName", URGENT)
}

async fn detach(cluster: &Cluster, volume: &str) -> Result<()> {
    cluster.api.delete(&path_of(&attachment(volume, "n1").into())?).await
}

#[tokio::test]
async fn a_preemptor_waits_for_the_detach_and_evicts_once() -> Result<()> {
    for (is_gang, restarts) in [(false, false), (true, false), (false, true), (true, true)] {
        let cluster = start_cluster().await?;
        let mut berth = cluster.start().await?;
        cluster.add([pod_group("job", 1)]).await?;
        cluster.add([if is_gang { make_preemptor().group("job") } else { make_preemptor() }]).await?;
        cluster.evicted(&["first"]).await?;
        cluster.nominated("preemptor", Some("n1")).await?;

        if restarts {
            drop(berth);
            cluster.delete_pod("first").await?;
            berth = cluster.start().await?;
        } else {
            cluster.delete_pod("first").await?;
        }
        // The preemptor has been assumed once it is in no queue.
        cluster.catch_up().await?;
        for queue in ["active", "backoff", "unschedulable"] {
            cluster.metric(&berth, &format!(r#"scheduler_pending_pods{{queue="{queue}"}} 0"#)).await?;
        }
        let replacement = pod("replacement").claim("first").node_selector(HOSTNAME_LABEL, "n1");
        cluster.refuse(replacement, "max volume count").await?;
        cluster.nominated("preemptor", Some("n1")).await?;
        assert!(cluster.bound_now("preemptor").await?.is_empty());

        detach(&cluster, "first").await?;
        assert_eq!(cluster.bound("preemptor").await?, "n1");
        assert!(cluster.terminating().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_preemptor_chooses_another_victim_after_the_detach_timeout() -> Result<()> {
    let cluster = start_cluster().await?;
    let profile = "- pluginConfig: [{name: NodeVolumeLimits, args: {detachTimeoutSeconds: 3}}]";
    let _berth = cluster.start_with(profile).await?;
    cluster.add([make_preemptor()]).await?;
    cluster.evicted(&["first"]).await?;
    cluster.delete_pod("first").await?;

    cluster.evicted(&["second"]).await?;
    detach(&cluster, "second").await?;
    cluster.delete_pod("second").await?;
    assert_eq!(cluster.bound("preemptor").await?, "n1");
    Ok(())
}
