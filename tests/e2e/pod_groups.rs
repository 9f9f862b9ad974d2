//! The PodGroup objects themselves: their status, the native API, and groups as operators write them.

mod upstream_crd;

use anyhow::{Result, ensure};
use berth_harness::{Call, Fault, Object, Pod, ZONE_LABEL, eventually, native_pod_group, node, pod_group};
use serde_json::{Value, json};

use crate::cluster::{Cluster, POD_GROUPS, cpu_pod, members};
use crate::pool::OTHER;
use crate::profiles::start_shipped;

impl Cluster {
    /// Waits until the object's status has these fields, and returns it.
    pub async fn status(&self, path: &str, pointer: &str, fields: Value) -> Result<Value> {
        eventually(&format!("{path} to have {fields}"), || async {
            let status = self.api.get(path).await?.pointer(pointer).cloned().unwrap_or_default();
            ensure!(
                fields.as_object().into_iter().flatten().all(|(key, value)| status[key] == *value),
                "{status}"
            );
            Ok(status)
        })
        .await
    }
}

#[tokio::test]
async fn the_status_follows_the_members_of_its_own_namespace_and_says_why_they_wait() -> Result<()> {
    let cluster = Cluster::new().await?;
    let (ours, namesake) =
        (format!("{POD_GROUPS}/job"), format!("{}/job", POD_GROUPS.replace("default", OTHER)));
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("job", 3), pod_group("job", 3).namespace(OTHER)]).await?;
    cluster.add([cpu_pod("lone", "1").group("job").namespace(OTHER)]).await?;
    cluster.add(members("job", 4, "2")).await?;
    let _berth = cluster.start().await?;
    let shows = async |phase: &str, [running, succeeded, failed]: [u32; 3]| {
        let fields = json!({"phase": phase, "running": running, "succeeded": succeeded, "failed": failed});
        cluster.status(&ours, "/status", fields).await
    };

    let why = cluster.pending("job-0", "Unschedulable", "needs 3 members, and only 2 fit").await?;
    assert_eq!(shows("Scheduling", [0, 0, 0]).await?["message"], why);
    cluster.add([node("n2")]).await?;
    cluster.gang_bound("job", 4).await?;
    for index in 0..4 {
        cluster.set_phase(&format!("job-{index}"), "Running").await?;
    }
    assert_eq!(shows("Running", [4, 0, 0]).await?["message"], Value::Null);
    cluster.set_phase("job-0", "Failed").await?;
    shows("Running", [3, 0, 1]).await?;
    for index in 1..4 {
        cluster.set_phase(&format!("job-{index}"), "Succeeded").await?;
    }
    shows("Finished", [0, 3, 1]).await?;
    let lonely = cluster.status(&namesake, "/status", json!({"phase": "Pending", "running": 0})).await?;
    assert!(lonely["message"].to_string().contains("waiting for 2 more"));
    cluster.api.delete(&namesake).await
}

#[tokio::test]
async fn a_groups_status_waits_out_a_burst_of_binds_and_a_pods_does_not() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod_group("burst", 8), pod_group("late", 3)]).await?;
    cluster.add(members("burst", 8, "0")).await?;
    let proxy = cluster.proxy().await?;
    let binds = proxy.inject(Fault::Hold, Call::is_bind);
    let _berth = cluster.start_behind(&proxy).await?;
    binds.wait_for_hits(8).await?;

    for (name, missing) in [("late-0", "2 more"), ("late-1", "1 more")] {
        cluster.add([cpu_pod(name, "0").group("late")]).await?;
        cluster.pending(name, "WaitingForGroup", missing).await?;
    }
    assert_eq!(proxy.count(|call| call.path.ends_with("/podgroups/late/status")), 0);
    binds.lift();
    let why = cluster.pending("late-1", "WaitingForGroup", "").await?;
    cluster.status(&format!("{POD_GROUPS}/late"), "/status", json!({"message": why})).await.map(drop)
}

/// The test's API server is too old for the native API. A CRD and a pod's hostname stand in for it, and the
/// proxy disguises them.
#[tokio::test]
async fn a_native_group_is_used_where_it_is_served_and_gets_its_condition() -> Result<()> {
    let cluster = Cluster::without_crd().await?;
    let conditions = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object", "x-kubernetes-preserve-unknown-fields": true,
            "required": ["type"], "properties": {"type": {"type": "string"}},
        },
    });
    let schema = json!({
        "type": "object", "x-kubernetes-preserve-unknown-fields": true,
        "properties": {"status": {"type": "object", "properties": {"conditions": conditions}}},
    });
    let version = json!({
        "name": "v1beta1", "served": true, "storage": true,
        "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "podgroups.scheduling.x-k8s.io",
        },
        "spec": {
            "group": "scheduling.x-k8s.io", "scope": "Namespaced", "versions": [version],
            "names": {"kind": "PodGroup", "plural": "podgroups"},
        },
    });
    cluster.add([crd]).await?;
    let group = native_pod_group("job", 2)
        .set("apiVersion", "scheduling.x-k8s.io/v1beta1")
        .push("spec.schedulingConstraints.topology", json!({"key": ZONE_LABEL}));
    eventually("the group to be accepted", || cluster.api.create(group.clone())).await?;
    let path = "/apis/scheduling.x-k8s.io/v1beta1/namespaces/default/podgroups/job";
    let foreign_condition = json!({"type": "Foreign", "status": "True"});
    let patch = json!({"status": {"conditions": [foreign_condition]}});
    cluster.api.patch(&format!("{path}/status"), patch).await?;
    cluster.add([node("a1").zone("a"), node("b1").zone("b")]).await?;
    let member = |name| cpu_pod(name, "4").set("spec.hostname", "in-group-job");
    cluster.add([member("job-0"), member("job-1")]).await?;
    let proxy = cluster.proxy().await?;
    proxy.disguise(&[
        [r#""hostname":"in-group-job""#, r#""schedulingGroup":{"podGroupName":"job"}"#],
        ["scheduling.x-k8s.io/v1beta1", "scheduling.k8s.io/v1beta1"],
    ]);
    let _berth = cluster.start_behind(&proxy).await?;

    let condition =
        |status, reason| json!({"type": "PodGroupInitiallyScheduled", "status": status, "reason": reason});
    let waiting = cluster.status(path, "/status/conditions/1", condition("False", "Unschedulable")).await?;
    assert!(waiting["message"].to_string().contains("needs 2 members, and only 1 fit"));
    cluster.add([node("b2").zone("b")]).await?;
    assert!(cluster.bound("job-0").await?.starts_with('b') && cluster.bound("job-1").await?.starts_with('b'));
    cluster.status(path, "/status/conditions/1", condition("True", "Scheduled")).await?;
    cluster.status(path, "/status/conditions/0", foreign_condition).await.map(drop)
}

#[tokio::test]
async fn groups_as_operators_write_them_start_under_the_batch_profile() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "16")]).await?;
    let (_berth, _) = start_shipped(&cluster, "gangs.yaml").await?;
    let member = |name: &str, group: &str, cpu: &str, scheduler: &str| -> Object<Pod> {
        cpu_pod(name, cpu).group(group).scheduler(scheduler)
    };

    // mpi-operator: a launcher beside its workers, and a timeout of 0.
    cluster.add([pod_group("mpi", 3).min_resource("cpu", "4100m").timeout_seconds(0)]).await?;
    let sizes = [("mpi-0", "100m"), ("mpi-1", "2"), ("mpi-2", "2")];
    cluster.add(sizes.map(|(name, cpu)| member(name, "mpi", cpu, "berth"))).await?;
    cluster.gang_bound("mpi", 3).await?;

    // KubeRay: a fixed scheduler name, and a group that is never updated as workers are added.
    let ray = |name| member(name, "ray", "1", "scheduler-plugins-scheduler");
    cluster.add([ray("ray-0"), ray("ray-1")]).await?;
    cluster.add([pod_group("ray", 2).min_resource("cpu", "2").min_resource("memory", "0")]).await?;
    cluster.gang_bound("ray", 2).await?;
    cluster.place(ray("ray-2")).await?;

    // Spark: the executors exist only once the driver runs.
    cluster.add([pod_group("app-pg", 1).min_resource("cpu", "8")]).await?;
    cluster.place(member("driver", "app-pg", "1", "berth")).await?;
    cluster.place(member("executor", "app-pg", "7", "berth")).await.map(drop)
}
