//! Each cure for a volume plugin's refusal brings the pod another attempt, with no other event to help.

use anyhow::Result;
use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, SELECTED_NODE, ZONE_LABEL, attachment, claim, csi_driver, csi_node, path_of,
    pod, storage_class, storage_pool, volume,
};
use serde_json::json;

use crate::cluster::Cluster;

const STORAGE: &str = "/apis/storage.k8s.io/v1";

#[tokio::test]
async fn a_class_a_label_a_pool_and_a_driver_each_let_provisioning_start() -> Result<()> {
    let cluster = Cluster::for_volumes().await?;
    cluster.add([claim("small", "zonal", "1Gi"), claim("large", "zonal", "9Gi")]).await?;
    cluster.add([csi_driver(CSI_DRIVER).set("spec.storageCapacity", true)]).await?;
    let _berth = cluster.start().await?;

    cluster.refuse(pod("small").claim("small"), "unbound immediate").await?;
    let term = json!({"matchLabelExpressions": [{"key": ZONE_LABEL, "values": ["a"]}]});
    cluster.add([storage_class("zonal").push("allowedTopologies", term)]).await?;
    cluster.pending("small", "Unschedulable", "2 node(s) didn't find available persistent volumes").await?;
    cluster.patch_node("n2", json!({"metadata": {"labels": {ZONE_LABEL: "a"}}})).await?;
    cluster.pending("small", "Unschedulable", "1 node(s) did not have enough free storage").await?;
    cluster.add([storage_pool("a", "zonal", "1Gi", (ZONE_LABEL, "a"))]).await?;
    assert_eq!(cluster.selected_node("small").await?, "n2");

    cluster.refuse(pod("large").claim("large"), "enough free storage").await?;
    cluster.api.delete(&format!("{STORAGE}/csidrivers/{CSI_DRIVER}")).await?;
    assert_eq!(cluster.selected_node("large").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_pod_an_attachment_and_a_limit_each_free_a_slot() -> Result<()> {
    let cluster = Cluster::for_volumes().await?;
    for name in ["a", "b", "c", "d"] {
        cluster.add([volume(name, "", "1Gi")]).await?;
        cluster.add([claim(name, "", "1Gi").bound_to(name)]).await?;
    }
    cluster.add([csi_node("n1", &[(CSI_DRIVER, 1)]), attachment("a", "n1")]).await?;
    let _berth = cluster.start().await?;
    let refuse =
        |name| cluster.refuse(pod(name).claim(name).node_selector(HOSTNAME_LABEL, "n1"), "max volume count");

    refuse("b").await?;
    cluster.api.delete(&format!("{STORAGE}/volumeattachments/a-on-n1")).await?;
    cluster.bound("b").await?;
    refuse("c").await?;
    cluster.delete_pod("b").await?;
    cluster.bound("c").await?;
    refuse("d").await?;
    let drivers = json!([{"name": "other.example.com", "nodeID": "n1"}]);
    cluster.api.patch(&format!("{STORAGE}/csinodes/n1"), json!({"spec": {"drivers": drivers}})).await?;
    cluster.bound("d").await.map(drop)
}

#[tokio::test]
async fn a_pod_that_leaves_frees_its_claim_and_its_disk() -> Result<()> {
    let cluster = Cluster::for_volumes().await?;
    cluster.add([volume("v", "", "1Gi")]).await?;
    cluster.add([claim("c", "", "1Gi").bound_to("v").set("spec.accessModes", ["ReadWriteOncePod"])]).await?;
    let disk = json!({"name": "disk", "gcePersistentDisk": {"pdName": "d"}});
    cluster.add([pod("holder").on_node("n1").claim("c").push("spec.volumes", disk.clone())]).await?;
    let _berth = cluster.start().await?;

    cluster.refuse(pod("claim").claim("c"), "ReadWriteOncePod").await?;
    let beside = pod("disk").push("spec.volumes", disk).node_selector(HOSTNAME_LABEL, "n1");
    cluster.refuse(beside, "no available disk").await?;
    cluster.set_phase("holder", "Succeeded").await?;
    cluster.bound("claim").await?;
    cluster.bound("disk").await.map(drop)
}

#[tokio::test]
async fn a_volume_or_a_zone_label_lets_a_pod_into_a_zone() -> Result<()> {
    let cluster = Cluster::for_volumes().await?;
    let zone = |zone| json!({"metadata": {"labels": {ZONE_LABEL: zone}}});
    cluster.patch_node("n1", zone("a")).await?;
    cluster.patch_node("n2", zone("a")).await?;
    cluster.add([claim("c", "", "1Gi").bound_to("v")]).await?;
    let _berth = cluster.start().await?;

    cluster.refuse(pod("db").claim("c"), r#"persistentvolume "v" not found"#).await?;
    cluster.add([volume("v", "", "1Gi").label(ZONE_LABEL, "b")]).await?;
    cluster.pending("db", "Unschedulable", "no available volume zone").await?;
    cluster.patch_node("n2", zone("b")).await?;
    assert_eq!(cluster.bound("db").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_deleted_claim_releases_the_capacity_that_it_was_charged() -> Result<()> {
    let cluster = Cluster::for_volumes().await?;
    let provisioning = claim("first", "fast", "8Gi").insert("metadata.annotations", SELECTED_NODE, "n1");
    cluster.add([provisioning.clone(), claim("second", "fast", "8Gi")]).await?;
    cluster.add([csi_driver(CSI_DRIVER).set("spec.storageCapacity", true)]).await?;
    cluster.add([storage_pool("n1", "fast", "10Gi", (HOSTNAME_LABEL, "n1"))]).await?;
    let _berth = cluster.start().await?;

    cluster.add([pod("first").claim("first")]).await?;
    cluster.refuse(pod("second").claim("second"), "2 node(s) did not have enough free storage").await?;
    cluster.api.purge(&path_of(&provisioning.into())?).await?;
    assert_eq!(cluster.selected_node("second").await?, "n1");
    Ok(())
}
