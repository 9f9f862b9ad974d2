//! Rollbacks of ResourceClaims, and the retries that follow them.

use anyhow::{Context, Result, ensure};
use berth_harness::{Call, Fault, Object, Pod, devices::*, eventually, node, pod};
use http::Method;
use serde_json::{Value, json};

use super::writes_status;
use crate::cluster::Cluster;

const RESOURCE: &str = "example.com/gpu";

/// One node with one device, which backs [`RESOURCE`].
async fn start_extended_cluster() -> Result<Cluster> {
    let cluster = Cluster::with_flags(&["--feature-gates=DRAExtendedResource=true"]).await?;
    cluster.add([node("n1")]).await?;
    cluster
        .add([class(CLASS).set("spec.extendedResourceName", RESOURCE), slice("n1", gpus(1, "a100"))])
        .await?;
    Ok(cluster)
}

fn build_extended_pod(name: &str) -> Object<Pod> {
    pod(name).limit(RESOURCE, "1")
}

fn is_claim_creation(call: &Call) -> bool {
    call.method == Method::POST && call.path.ends_with("/resourceclaims")
}

async fn get_claim_name(cluster: &Cluster, pod: &str) -> Result<String> {
    let status = cluster.pod(pod).await?["status"]["extendedResourceClaimStatus"].take();
    Ok(status["resourceClaimName"].as_str().context("the pod's status names no claim")?.into())
}

/// Checks that the pod's status names the only claim, and that this claim is allocated.
async fn check_only_claim(cluster: &Cluster, pod: &str) -> Result<()> {
    let (name, claims) = (get_claim_name(cluster, pod).await?, cluster.api.list(CLAIMS).await?);
    ensure!(claims.len() == 1 && claims[0]["metadata"]["name"] == name, "{name}: {claims:?}");
    ensure!(claims[0]["status"]["allocation"].is_object(), "{claims:?}");
    Ok(())
}

#[tokio::test]
async fn every_attempt_gives_an_extended_resource_claim_the_same_name() -> Result<()> {
    let cluster = start_extended_cluster().await?;
    let proxy = cluster.proxy().await?;
    proxy.inject_times(1, Fault::DropReply, is_claim_creation);
    let denied = proxy.inject_times(1, Fault::Status(403), |call| call.is_bind_of("retried"));
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.place(build_extended_pod("retried")).await?;
    check_only_claim(&cluster, "retried").await?;
    assert_eq!((denied.hits(), proxy.count(is_claim_creation)), (1, 3));
    let name = get_claim_name(&cluster, "retried").await?;
    assert_eq!(proxy.count(|call| call.path.contains("/resourceclaims/") && !call.path.contains(&name)), 0);
    Ok(())
}

#[tokio::test]
async fn claims_with_other_names_are_replaced_even_if_quota_rejects_a_second_name() -> Result<()> {
    let cluster = start_extended_cluster().await?;
    let uid = cluster.api.create(build_extended_pod("upgraded")).await?["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "upgraded", "uid": uid, "controller": true});
    let names = ["upgraded-extended-resources-0a", "upgraded-extended-resources-1b"];
    let annotations = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    let build_leftover = |name| -> Value {
        let owned = claim(name, 1).push("metadata.ownerReferences", owner.clone());
        owned.set("metadata.annotations", annotations.clone()).into()
    };
    cluster.add(names.map(build_leftover)).await?;
    cluster
        .patch_claim(&format!("{}/status", names[0]), json!({"status": allocated("n1", &["gpu-0"])}))
        .await?;
    let mapping = json!({"containerName": "main", "resourceName": RESOURCE, "requestName": "gpu"});
    let status = json!({"resourceClaimName": names[0], "requestMappings": [mapping]});
    cluster.patch_pod("upgraded/status", json!({"status": {"extendedResourceClaimStatus": status}})).await?;
    // The proxy plays the quota admission of 1.35, which rejects the claim while the status names another.
    let proxy = cluster.proxy().await?;
    let quota = proxy.inject(Fault::Status(403), is_claim_creation);
    let _berth = cluster.start_behind(&proxy).await?;

    eventually("the status to name the new claim", || async {
        let name = get_claim_name(&cluster, "upgraded").await?;
        ensure!(name.ends_with(uid.as_str().unwrap_or_default()), "it names {name}");
        Ok(())
    })
    .await?;
    quota.lift();
    cluster.bound("upgraded").await?;
    check_only_claim(&cluster, "upgraded").await
}

#[tokio::test]
async fn a_rejected_rollback_ends_and_the_pod_uses_the_allocation() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    cluster.add([slice("n1", gpus(1, "a100")), claim("kept", 1)]).await?;
    let proxy = cluster.proxy().await?;
    proxy.inject_times(1, Fault::Status(403), |call| call.is_bind_of("kept"));
    // Only a rollback reads the claim.
    let is_read = |call: &Call| call.method == Method::GET && call.path.ends_with("/resourceclaims/kept");
    let rejected = proxy.inject(Fault::Status(403), is_read);
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.place(pod("kept").device_claim("kept")).await?;
    assert_eq!(rejected.hits(), 3);
    Ok(())
}

#[tokio::test]
async fn a_rollback_that_gave_up_on_an_unknown_outcome_is_resumed() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    cluster.add([slice("n1", gpus(1, "a100")), claim("doubted", 1)]).await?;
    let proxy = cluster.proxy().await?;
    proxy.inject_times(1, Fault::Status(500), writes_status);
    let is_read = |call: &Call| call.method == Method::GET && call.path.ends_with("/resourceclaims/doubted");
    let rejected = proxy.inject_times(3, Fault::Status(403), is_read);
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.place(pod("doubted").device_claim("doubted")).await?;
    assert_eq!(rejected.hits(), 3);
    Ok(())
}
