//! Claims that get bound by kube-controller-manager's volume controller. The tests play the provisioner.

mod attach_limits;
mod shared_claims;

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Call, Fault, HOSTNAME_LABEL, Object, Pod, Process, SELECTED_NODE, Volume, claim, eventually,
    manual_class, node, pod, pod_group, storage_class, volume,
};
use serde_json::{Value, json};

use crate::cluster::{Cluster, cpu_pod};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

fn local(name: &str, node: &str) -> Object<Volume> {
    volume(name, "local", "1Gi").reachable_from(HOSTNAME_LABEL, node)
}

impl Cluster {
    /// Has nodes n1 and n2, the class `fast` that provisions and the class `local` that does not.
    pub async fn for_volumes() -> Result<Self> {
        let cluster = Self::new().await?;
        cluster.api.clear_storage().await?;
        cluster.add([node("n1"), node("n2")]).await?;
        cluster.add([storage_class("fast"), manual_class("local")]).await?;
        Ok(cluster)
    }

    async fn with_volume_controllers() -> Result<(Self, Process)> {
        let cluster = Self::for_volumes().await?;
        let controllers = cluster.plane().start_volume_controllers().await?;
        Ok((cluster, controllers))
    }

    async fn claim(&self, name: &str) -> Result<Value> {
        self.api.get(&format!("{CLAIMS}/{name}")).await
    }

    /// Adds volumes, and waits until the controller offers them.
    async fn offer(&self, volumes: impl IntoIterator<Item = Object<Volume>>) -> Result<()> {
        self.add(volumes).await?;
        eventually("the volumes to be available", || async {
            let volumes = self.api.list("/api/v1/persistentvolumes").await?;
            ensure!(volumes.iter().all(|volume| volume["status"]["phase"] != "Pending"), "one is pending");
            Ok(())
        })
        .await
    }

    /// Waits until a claim is to be provisioned, and returns the node that it is for.
    pub async fn selected_node(&self, claim: &str) -> Result<String> {
        eventually(&format!("a node to be selected for {claim}"), || async {
            let annotations = self.claim(claim).await?["metadata"]["annotations"].take();
            Ok(annotations[SELECTED_NODE].as_str().context("there is none")?.to_owned())
        })
        .await
    }

    async fn provision(&self, claim: &str, node: &str) -> Result<()> {
        self.provision_volume(claim, volume(claim, "fast", "1Gi").reachable_from(HOSTNAME_LABEL, node)).await
    }

    /// Creates `volume` for the claim, with the claim's access modes.
    async fn provision_volume(&self, claim: &str, volume: Object<Volume>) -> Result<()> {
        let stored = self.claim(claim).await?;
        let volume = volume.kept_for(claim).set("spec.claimRef.uid", stored["metadata"]["uid"].clone());
        self.add([volume.set("spec.accessModes", stored["spec"]["accessModes"].clone())]).await
    }
}

/// Fills a node, and would rather have n1.
fn wants_n1(name: &str) -> Object<Pod> {
    let n1 = json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": ["n1"]}]});
    let path = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    cpu_pod(name, "4").push(path, json!({"weight": 100, "preference": n1}))
}

fn writes_volume(call: &Call) -> bool {
    call.method == "PATCH" && call.path.contains("/persistentvolumes/")
}

fn writes_claim(call: &Call) -> bool {
    call.method == "PATCH" && call.path.contains("/persistentvolumeclaims/")
}

#[tokio::test]
async fn two_profiles_share_out_the_volumes_and_a_new_one_wakes_the_loser() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.offer([local("v1", "n1"), local("v2", "n2")]).await?;
    for (name, profile) in [("a", "berth"), ("b", "second"), ("c", "berth")] {
        cluster.add([claim(name, "local", "1Gi")]).await?;
        cluster.add([pod(name).scheduler(profile).claim(name)]).await?;
    }
    let _berth = cluster.start_with("- schedulerName: berth\n- schedulerName: second").await?;

    cluster.pending("c", "Unschedulable", "didn't find available persistent volumes").await?;
    cluster.offer([local("late2", "n2")]).await?;
    for name in ["a", "b", "c"] {
        let node = cluster.bound(name).await?;
        let volume = cluster.claim(name).await?["spec"]["volumeName"].take();
        assert!(volume.as_str().is_some_and(|volume| volume.ends_with(&node[1..])), "{volume} on {node}");
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_provisioner_holds_up_only_its_own_pods() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    let _berth = cluster.start().await?;
    // More than may write at once.
    let slow = (0..40).map(|index| pod(&format!("slow-{index}")).ephemeral("data", "fast", "1Gi"));
    cluster.add(slow).await?;
    for index in 0..40 {
        cluster.selected_node(&format!("slow-{index}-data")).await?;
    }

    let node = cluster.selected_node("slow-0-data").await?;
    cluster.nominated("slow-0", Some(&node)).await?;
    cluster.catch_up().await?;
    assert!(cluster.bound_now("slow").await?.is_empty());
    cluster.provision("slow-0-data", &node).await?;
    assert_eq!(cluster.bound("slow-0").await?, node);
    assert_eq!(cluster.bound_now("slow").await?, ["slow-0"]);
    Ok(())
}

#[tokio::test]
async fn after_a_timeout_a_replica_keeps_the_node_of_its_volume_from_an_anti_affine_sibling() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add(["first", "second"].map(|name| claim(name, "fast", "1Gi"))).await?;
    let profile = "- pluginConfig: [{name: VolumeBinding, args: {bindTimeoutSeconds: 2}}]";
    // The second replica arrives within the backoff.
    let backoff = "podInitialBackoffSeconds: 3600\npodMaxBackoffSeconds: 3600";
    let _berth = cluster.start_with(&format!("{profile}\n{backoff}")).await?;
    let create_replica =
        |name| wants_n1(name).request("cpu", "1").claim(name).app("db").anti_affinity("db", HOSTNAME_LABEL);

    cluster.add([create_replica("first")]).await?;
    assert_eq!(cluster.selected_node("first").await?, "n1");
    cluster.pending("first", "SchedulerError", "was not bound within").await?;
    cluster.add([create_replica("second")]).await?;
    assert_eq!(cluster.selected_node("second").await?, "n2");
    cluster.nominated("first", Some("n1")).await
}

#[tokio::test]
async fn a_provisioner_that_gives_up_or_misplaces_the_volume_brings_a_retry() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add([claim("data", "fast", "1Gi")]).await?;
    let _berth = cluster.start().await?;
    cluster.add([wants_n1("db").claim("data")]).await?;

    assert_eq!(cluster.selected_node("data").await?, "n1");
    cluster
        .api
        .patch(&format!("{CLAIMS}/data"), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}))
        .await?;
    cluster.pending("db", "SchedulerError", r#"persistentvolumeclaim "data" was not provisioned"#).await?;

    assert_eq!(cluster.selected_node("data").await?, "n1");
    cluster.provision("data", "n2").await?;
    assert_eq!(cluster.bound("db").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_gang_with_a_claim_that_nobody_provisions_binds_nothing_and_frees_its_room() -> Result<()> {
    let cluster = Cluster::for_volumes().await?;
    cluster.add([claim("data", "fast", "1Gi")]).await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster
        .add([cpu_pod("job-0", "4").group("job"), cpu_pod("job-1", "4").group("job").claim("data")])
        .await?;
    let _berth =
        cluster.start_with("- pluginConfig: [{name: VolumeBinding, args: {bindTimeoutSeconds: 1}}]").await?;

    cluster.gang_pending("job", 2, "SchedulerError", r#"claim "data" was not bound within 1s"#).await?;
    cluster.place(cpu_pod("other", "4")).await?;
    assert!(cluster.bound_now("job").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_pod_keeps_the_node_of_its_new_volume_when_its_bind_fails() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add([claim("data", "local", "1Gi")]).await?;
    cluster.offer([local("v1", "n1"), local("v2", "n2")]).await?;
    let proxy = cluster.proxy().await?;
    let outage = proxy.inject(Fault::Status(403), |call| call.is_bind_of("first"));
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.add([wants_n1("first").claim("data")]).await?;
    cluster.pending("first", "SchedulerError", "injected fault").await?;
    outage.wait_for_hits(3).await?;
    assert_eq!(cluster.place(wants_n1("second")).await?, "n2");
    outage.lift();
    assert_eq!(cluster.bound("first").await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_pod_keeps_the_node_of_its_new_volume_across_a_restart() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add([claim("data", "fast", "1Gi")]).await?;
    // It is older, so it goes first after the restart.
    cluster.add([wants_n1("second").push("spec.schedulingGates", json!({"name": "later"}))]).await?;
    cluster.add([wants_n1("first").claim("data")]).await?;
    let berth = cluster.start().await?;
    cluster.nominated("first", Some("n1")).await?;
    drop(berth);

    cluster.provision("data", "n1").await?;
    cluster.patch_pod("second", json!({"spec": {"schedulingGates": null}})).await?;
    let _berth = cluster.start().await?;
    assert_eq!([cluster.bound("first").await?, cluster.bound("second").await?], ["n1", "n2"]);
    Ok(())
}

#[tokio::test]
async fn a_volume_that_another_scheduler_takes_first_is_left_to_it() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add([claim("data", "local", "1Gi")]).await?;
    cluster.offer([local("v1", "n1"), local("v2", "n2")]).await?;
    let proxy = cluster.proxy().await?;
    let delay = proxy.inject_times(1, Fault::Hold, writes_volume);
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.add([wants_n1("db").claim("data")]).await?;
    delay.wait_for_hits(1).await?;
    let theirs = json!({"spec": {"claimRef": {"namespace": "default", "name": "theirs"}}});
    cluster.api.patch("/api/v1/persistentvolumes/v1", theirs).await?;
    delay.lift();
    assert_eq!(cluster.bound("db").await?, "n2");
    assert_eq!(cluster.api.get("/api/v1/persistentvolumes/v1").await?["spec"]["claimRef"]["name"], "theirs");
    Ok(())
}

#[tokio::test]
async fn a_volume_is_free_again_after_a_write_that_did_not_land() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add(["refused", "doubtful", "last"].map(|name| claim(name, "local", "1Gi"))).await?;
    cluster.offer([local("v1", "n1")]).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;

    for (name, status) in [("refused", 403), ("doubtful", 500)] {
        let fault = proxy.inject(Fault::Status(status), writes_volume);
        cluster.add([pod(name).claim(name)]).await?;
        cluster.pending(name, "SchedulerError", "could not be written").await?;
        cluster.delete_pod(name).await?;
        cluster.catch_up().await?;
        fault.lift();
    }
    assert_eq!(cluster.place(pod("last").claim("last")).await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_pod_wakes_when_its_immediate_claim_is_bound() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    let _berth = cluster.start().await?;
    cluster.refuse(pod("db").claim("data"), r#"persistentvolumeclaim "data" not found"#).await?;
    cluster.add([claim("data", "", "1Gi")]).await?;
    cluster.pending("db", "Unschedulable", "unbound immediate").await?;
    cluster.add([local("v", "n2").set("spec.storageClassName", "")]).await?;
    assert_eq!(cluster.bound("db").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn a_rejected_write_backs_off_and_succeeds_once_it_is_allowed() -> Result<()> {
    let (cluster, _controllers) = Cluster::with_volume_controllers().await?;
    cluster.add([claim("static", "local", "1Gi"), claim("dynamic", "fast", "1Gi")]).await?;
    cluster.offer([local("v1", "n1")]).await?;
    let proxy = cluster.proxy().await?;
    let forbidden = proxy.inject(Fault::Status(403), writes_volume);
    let invalid = proxy.inject(Fault::Status(422), writes_claim);
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.add(["static", "dynamic"].map(|name| pod(name).claim(name))).await?;
    let wait_for_backoff =
        |name| cluster.pending(name, "SchedulerError", "the write is retried after a backoff");
    tokio::try_join!(wait_for_backoff("static"), wait_for_backoff("dynamic"))?;
    forbidden.lift();
    invalid.lift();
    assert_eq!(cluster.bound("static").await?, "n1");
    cluster.selected_node("dynamic").await.map(drop)
}
