//! Objects that the API server accepts and nobody expects. None may cost another pod its place or its room.

use anyhow::{Context, Result};
use berth_harness::{HOSTNAME_LABEL, disruption_budget, node, pod, pod_group};
use serde_json::json;

use crate::cluster::{Cluster, cpu_pod, members};

const END_OF_TIME: &str = "9999-12-31T23:59:59Z";

#[tokio::test]
async fn a_running_pod_takes_its_room_whatever_its_status_says() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "5")]).await?;
    let container = |field: &str, value| json!({"containerStatuses": [{"name": "main", field: value}]});
    let statuses = [
        json!({"startTime": END_OF_TIME}),
        json!({"startTime": "0000-01-01T00:00:00Z", "phase": "Sleeping"}),
        json!({"conditions": [{"type": "PodScheduled", "status": "?", "message": "\u{0}\u{1b}[2J\n\u{10FFFF}"}]}),
        container("allocatedResources", json!({"cpu": "-1"})),
        container("resources", json!({"limits": {"": "-1Ei"}})),
    ];
    for (index, status) in statuses.into_iter().enumerate() {
        cluster.add([cpu_pod(&format!("odd-{index}"), "1").on_node("n1")]).await?;
        cluster.patch_pod(&format!("odd-{index}/status"), json!({"status": status})).await?;
    }
    let _berth = cluster.start().await?;

    cluster.refuse(cpu_pod("small", "1m"), "Insufficient cpu").await.map(drop)
}

#[tokio::test]
async fn extreme_values_get_an_answer_and_stop_nothing() -> Result<()> {
    let cluster = Cluster::new().await?;
    let (most, longest) = (i64::MAX.to_string(), ["a".repeat(63).as_str(); 4].join(".")[..253].to_owned());
    let images = json!([{"names": ["app:1"], "sizeBytes": i64::MAX}, {"names": null, "sizeBytes": -1}]);
    let taint = json!({"key": "odd", "effect": "NoSchedule", "timeAdded": END_OF_TIME});
    let vast =
        node("vast").allocatable("cpu", "1e30").allocatable("memory", &most).allocatable("pods", &most);
    cluster
        .add([
            node("n1").set("status.images", images.clone()),
            node("empty").set("status", json!({})),
            node("nameless").set("metadata.name", longest.as_str()).set("metadata.labels", json!({})),
            vast.set("status.images", images).push("spec.taints", taint),
        ])
        .await?;
    cluster
        .add([disruption_budget("x", 0).set("spec", json!({"selector": {}, "minAvailable": "100%"}))])
        .await?;
    // Together these overflow any sum of 64 bits.
    let glutton = |name| pod(name).request("cpu", &most).request("memory", "1e30").on_node("empty");
    cluster.add(["glutton-0", "glutton-1", "glutton-2"].map(glutton)).await?;
    let mut berth = cluster.start().await?;

    let spread = json!({
        "topologyKey": HOSTNAME_LABEL,
        "maxSkew": i32::MAX,
        "minDomains": i32::MAX,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {},
    });
    let soft =
        json!({"topologyKey": HOSTNAME_LABEL, "maxSkew": i32::MAX, "whenUnsatisfiable": "ScheduleAnyway"});
    let containers: Vec<_> =
        (0..500).map(|index| json!({"name": format!("c{index}"), "image": "app:1"})).collect();
    for fitting in [
        pod(&longest).insert("metadata.annotations", "bulk", "\u{1F980}\\\"\n".repeat(20_000)),
        pod("tiny").request("cpu", "1n").request("memory", "1m").limit("example.com/none", "0"),
        pod("huge").request("cpu", "1e12").request("memory", "4Ei").tolerate("odd"),
        pod("tolerant").push("spec.tolerations", json!({"operator": "Exists"})).request("cpu", "1"),
        pod("spread").set("spec.topologySpreadConstraints", json!([spread, soft])),
        pod("crowded").set("spec.containers", containers),
        pod("patient").set("spec.terminationGracePeriodSeconds", i64::MAX),
    ] {
        cluster.place(fitting).await?;
    }
    let required =
        "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    let beyond = json!({"key": HOSTNAME_LABEL, "operator": "Gt", "values": ["9".repeat(63)]});
    for (unfit, why) in [
        (pod("greedy").request("memory", "1e30"), "Insufficient memory"),
        (pod("no-terms").set(required, json!([{}])), "affinity"),
        (pod("beyond").set(required, json!([{"matchExpressions": [beyond]}])), "affinity"),
    ] {
        cluster.refuse(unfit, why).await?;
    }

    let endless = pod_group("endless", 2).set("spec.scheduleTimeoutSeconds", i32::MAX);
    let hasty = pod_group("hasty", 2).set("spec.scheduleTimeoutSeconds", i32::MIN);
    let negative = pod_group("negative", 2).set("spec.minResources.cpu", -1);
    cluster.add([endless, hasty, negative, pod_group("legion", i32::MAX as usize)]).await?;
    for group in ["endless", "hasty", "negative", "legion"] {
        cluster.add(members(group, 2, "1m")).await?;
    }
    for group in ["endless", "hasty"] {
        cluster.gang_bound(group, 2).await.context(group)?;
    }
    for group in ["negative", "legion"] {
        cluster.gang_pending(group, 2, "WaitingForGroup", group).await?;
    }

    cluster.api.delete("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName%3Dempty").await?;
    cluster.patch_node("empty/status", json!({"status": {"allocatable": {"cpu": "1", "pods": "9"}}})).await?;
    let on_empty = |name| cpu_pod(name, "1").node_selector(HOSTNAME_LABEL, "empty");
    cluster.place(on_empty("heir")).await?;
    cluster.refuse(on_empty("second-heir"), "Insufficient cpu").await?;
    assert!(!berth.process.log().contains("panicked"));
    berth.process.ensure_running()
}
