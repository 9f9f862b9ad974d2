//! The status of a PodGroup under scheduler-plugins' CRD, which lacks `status.message`.

use anyhow::{Result, ensure};
use berth_harness::{eventually, manifests, node, path_of, pod_group};
use http::Method;
use serde_json::{Value, json};

use crate::cluster::{Cluster, POD_GROUPS, members};

fn load_crd(has_message: bool) -> Result<Value> {
    let mut crd = manifests("chart/crds/podgroup-crd.yaml")?.remove(0);
    let pointer = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    if !has_message {
        crd.pointer_mut(pointer).and_then(Value::as_object_mut).unwrap().remove("message").unwrap();
    }
    Ok(crd)
}

/// Updates the CRD in place, and waits until the API server uses the new schema.
async fn replace_crd(cluster: &Cluster, has_message: bool) -> Result<()> {
    let crd = load_crd(has_message)?;
    cluster.api.patch(&path_of(&crd)?, json!({"spec": crd["spec"]})).await?;
    eventually("the new schema to be used", || async {
        let path = format!("{POD_GROUPS}/job/status?dryRun=All");
        let group = cluster.api.patch(&path, json!({"status": {"message": "probe"}})).await?;
        ensure!(group["status"]["message"].is_string() == has_message, "the status is {}", group["status"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_status_is_written_once_per_change_under_either_crd() -> Result<()> {
    let cluster = Cluster::without_crd().await?;
    cluster.add([load_crd(false)?]).await?;
    eventually("the group to be accepted", || cluster.api.create(pod_group("job", 4))).await?;
    let path = format!("{POD_GROUPS}/job");
    cluster.api.patch(&format!("{path}/status"), json!({"status": {"occupiedBy": "owner"}})).await?;
    let mut pods = members("job", 4, "4").into_iter();
    cluster.add([node("n1")]).await?;
    cluster.add(pods.by_ref().take(2)).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    let wait_for_status = async |fields| cluster.status(&path, "/status", fields).await;
    let count_writes = || proxy.count(|call| call.is_status_of("podgroups/job"));

    let expected = json!({"phase": "Pending", "running": 0, "message": null, "occupiedBy": "owner"});
    wait_for_status(expected).await?;
    // Statuses are computed in order, so a later group's shows that `job` has no further write queued.
    cluster.add([pod_group("sentinel", 2)]).await?;
    cluster.add(members("sentinel", 1, "0")).await?;
    cluster.status(&format!("{POD_GROUPS}/sentinel"), "/status", json!({"phase": "Pending"})).await?;
    assert_eq!(count_writes(), 1);

    replace_crd(&cluster, true).await?;
    cluster.add(pods.next()).await?;
    let message = cluster.pending("job-2", "WaitingForGroup", "1 more").await?;
    wait_for_status(json!({"phase": "Pending", "message": message})).await?;

    replace_crd(&cluster, false).await?;
    cluster.add(pods.next()).await?;
    wait_for_status(json!({"phase": "Scheduling", "message": null})).await?;
    cluster.catch_up().await?;
    assert_eq!(count_writes(), 3);
    let mut failures = proxy.list_failed_calls();
    failures.retain(|(call, _)| call.method != Method::GET);
    assert!(failures.is_empty(), "{failures:?}");
    Ok(())
}
