//! The plugins that rank nodes and order the queue. Each case is set so that, without its plugin, another
//! node or pod would win.

use anyhow::{Result, bail};
use berth_harness::{HOSTNAME_LABEL, Node, Object, Pod, eventually, node, pod, pod_group, pod_path};
use serde_json::json;

use crate::cluster::{Cluster, cpu_pod, members};
use crate::pool::{OTHER, URGENT};

/// The node that the default profile picks for a pod with no preferences.
fn roomy() -> Object<Node> {
    node("roomy").allocatable("cpu", "16").allocatable("memory", "64Gi")
}

fn modest(name: &str) -> Object<Pod> {
    cpu_pod(name, "1").request("memory", "4Gi")
}

/// A profile in which only `plugin` gives scores.
fn scored_by(name: &str, plugin: &str, args: &str) -> String {
    format!(
        "- schedulerName: {name}
  plugins: {{score: {{disabled: [name: '*'], enabled: [name: {plugin}]}}}}
  pluginConfig: [{{name: {plugin}, args: {args}}}]\n"
    )
}

#[tokio::test]
async fn the_default_profile_weighs_each_kind_of_preference() -> Result<()> {
    let cluster = Cluster::new().await?;
    let image = json!({"names": ["model:1"], "sizeBytes": 5_000_000_000u64});
    cluster
        .add([roomy(), node("ssd").label("disk", "ssd"), node("warm").push("status.images", image)])
        .await?;
    cluster.add([node("db"), node("spot").allocatable("cpu", "64").allocatable("memory", "256Gi")]).await?;
    cluster
        .patch_node("spot", json!({"spec": {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}}))
        .await?;
    cluster.add([pod("db").app("db").on_node("db")]).await?;
    let _berth = cluster.start().await?;
    let preferring = |name, kind, term| {
        modest(name)
            .push(&format!("spec.affinity.{kind}.preferredDuringSchedulingIgnoredDuringExecution"), term)
    };

    assert_eq!(cluster.place(modest("plain")).await?, "roomy");
    assert_eq!(cluster.place(modest("tolerant").tolerate("spot")).await?, "spot");
    assert_eq!(cluster.place(modest("model").set("spec.containers.0.image", "model:1")).await?, "warm");
    let ssd =
        json!({"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}});
    assert_eq!(cluster.place(preferring("fast", "nodeAffinity", ssd)).await?, "ssd");
    let near = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": HOSTNAME_LABEL});
    let near = json!({"weight": 1, "podAffinityTerm": near});
    assert_eq!(cluster.place(preferring("cache", "podAffinity", near)).await?, "db");
    Ok(())
}

#[tokio::test]
async fn the_pods_of_a_service_spread_without_asking() -> Result<()> {
    let cluster = Cluster::new().await?;
    let web = |name| modest(name).namespace(OTHER).app("web");
    cluster.add([roomy(), node("small")]).await?;
    cluster.add(["web-0", "web-1", "web-2"].map(|name| web(name).on_node("roomy"))).await?;
    cluster.add([modest("neighbour").on_node("small")]).await?;
    let (metadata, spec) = (
        json!({"namespace": OTHER, "name": "web"}),
        json!({"clusterIP": "None", "selector": {"app": "web"}}),
    );
    cluster.add([json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})]).await?;
    let _berth = cluster.start().await?;

    assert_eq!(cluster.place(web("loner").app("other")).await?, "roomy");
    assert_eq!(cluster.place(web("web-3")).await?, "small");
    Ok(())
}

#[tokio::test]
async fn each_resource_strategy_prefers_its_own_node() -> Result<()> {
    let cluster = Cluster::new().await?;
    let sized = |name, cpu, memory| node(name).allocatable("cpu", cpu).allocatable("memory", memory);
    cluster
        .add([sized("tight", "1", "5Gi"), sized("half", "2", "9Gi"), sized("vast", "16", "512Gi")])
        .await?;
    cluster.add([sized("even", "4", "16Gi")]).await?;
    let fit =
        |name, strategy| scored_by(name, "NodeResourcesFit", &format!("{{scoringStrategy: {{{strategy}}}}}"));
    let peak = "type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: \
                [{utilization: 0, score: 0}, {utilization: 50, score: 10}, {utilization: 100, score: 0}]}";
    let profiles = [
        fit("vast", "type: LeastAllocated"),
        fit("tight", "type: MostAllocated"),
        fit("half", peak),
        scored_by("even", "NodeResourcesBalancedAllocation", "{}"),
    ];
    let _berth = cluster.start_with(&profiles.concat()).await?;

    for name in ["vast", "tight", "half", "even"] {
        assert_eq!(cluster.place(modest(name).scheduler(name)).await?, name);
        cluster.delete_pod(name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn allocatable_ranks_nodes_by_weighted_size_whatever_runs_there() -> Result<()> {
    let cluster = Cluster::new().await?;
    let sized = |name, cpu, memory| node(name).allocatable("cpu", cpu).allocatable("memory", memory);
    cluster
        .add([sized("least", "2", "8Gi"), sized("most", "64", "32Gi"), sized("memory", "4", "48Gi")])
        .await?;
    cluster.add([cpu_pod("hog", "63").on_node("most")]).await?;
    let plugin = "NodeResourcesAllocatable";
    let profiles = [
        scored_by("least", plugin, "{}"),
        scored_by("most", plugin, "{mode: Most}"),
        scored_by(
            "memory",
            plugin,
            "{mode: Most, resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}]}",
        ),
    ];
    let _berth = cluster.start_with(&profiles.concat()).await?;

    for name in ["least", "most", "memory"] {
        assert_eq!(cluster.place(modest(name).scheduler(name)).await?, name);
    }
    Ok(())
}

#[tokio::test]
async fn pod_state_prefers_terminating_pods_less_nominated_ones() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([roomy(), node("one"), node("two")]).await?;
    for (name, node) in [("old-0", "one"), ("old-1", "two"), ("old-2", "two")] {
        cluster.add([pod(name).on_node(node)]).await?;
        cluster.api.terminate(&pod_path("default", name)).await?;
    }
    let profile = "- {schedulerName: berth, plugins: {score: {enabled: [{name: PodState, weight: 5}]}}}";
    let _berth = cluster.start_with(profile).await?;
    assert_eq!(cluster.place(modest("first")).await?, "two");

    for name in ["heir-0", "heir-1"] {
        cluster.add([pod(name).scheduler("another")]).await?;
        cluster.patch_pod(&format!("{name}/status"), json!({"status": {"nominatedNodeName": "two"}})).await?;
    }
    assert_eq!(cluster.place(modest("second")).await?, "one");
    Ok(())
}

/// Queues `pods` for a node with room for one, and checks that they get it in the order of `winners`.
async fn assert_order(cluster: &Cluster, sort: &str, pods: Vec<Object<Pod>>, winners: &[&str]) -> Result<()> {
    cluster.add([node("n1").allocatable("pods", "1")]).await?;
    cluster.add(pods).await?;
    let profile = format!("- {{schedulerName: berth, plugins: {{queueSort: {{enabled: [name: {sort}]}}}}}}");
    for (index, winner) in winners.iter().enumerate() {
        // Starting afresh puts all pods in the queue together, with no backoff between them.
        let berth = cluster.start_with(&profile).await?;
        cluster.bound(winner).await?;
        for loser in &winners[index + 1..] {
            cluster.pending(loser, "Unschedulable", "").await?;
        }
        drop(berth);
        cluster.delete_pod(winner).await?;
    }
    Ok(())
}

#[tokio::test]
async fn priority_sort_serves_the_urgent_pod_first() -> Result<()> {
    let pods = vec![pod("early"), pod("urgent").set("spec.priorityClassName", URGENT)];
    assert_order(&Cluster::new().await?, "PrioritySort", pods, &["urgent", "early"]).await
}

#[tokio::test]
async fn qos_sort_goes_by_priority_and_then_by_class() -> Result<()> {
    let pods = vec![
        pod("best-effort"),
        cpu_pod("burstable", "1"),
        pod("guaranteed").limit("cpu", "1").limit("memory", "1Gi"),
        pod("urgent").set("spec.priorityClassName", URGENT),
    ];
    assert_order(
        &Cluster::new().await?,
        "QOSSort",
        pods,
        &["urgent", "guaranteed", "burstable", "best-effort"],
    )
    .await
}

#[tokio::test]
async fn coscheduling_sorts_a_member_by_the_age_of_its_group() -> Result<()> {
    let cluster = Cluster::new().await?;
    let group = cluster.api.create(pod_group("old", 1)).await?;
    // Ages are in whole seconds.
    eventually("a later second", || async {
        let plain = cluster.api.create(pod("a-plain")).await?;
        if plain["metadata"]["creationTimestamp"] == group["metadata"]["creationTimestamp"] {
            cluster.delete_pod("a-plain").await?;
            bail!("it is still the same");
        }
        Ok(())
    })
    .await?;
    assert_order(&cluster, "Coscheduling", members("old", 1, "1"), &["old-0", "a-plain"]).await
}
