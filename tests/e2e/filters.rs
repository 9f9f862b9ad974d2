//! The plugins that keep a pod off a node, and the words that they refuse it with.

use anyhow::Result;
use berth_harness::{HOSTNAME_LABEL, ZONE_LABEL, node, pod};
use serde_json::json;

use crate::cluster::{Cluster, cpu_pod};
use crate::pool::OTHER;

#[tokio::test]
async fn a_refusal_counts_the_nodes_for_each_reason() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("cordoned").set("spec.unschedulable", true), node("bare")]).await?;
    cluster.add([node("tainted").taint("spot", "", "NoSchedule")]).await?;
    cluster.add(["small-1", "small-2"].map(|name| node(name).label("disk", "ssd"))).await?;
    let _berth = cluster.start().await?;

    let message = cluster.refuse(cpu_pod("big", "5").node_selector("disk", "ssd"), "").await?;
    let sentence = "0/5 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, \
                    1 node(s) had untolerated taint(s), 1 node(s) were unschedulable, 2 Insufficient cpu.";
    assert!(message.starts_with(sentence), "{message}");
    Ok(())
}

#[tokio::test]
async fn tolerations_open_tainted_and_cordoned_nodes() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster
        .add([node("cordoned").set("spec.unschedulable", true), node("spot").taint("spot", "", "NoExecute")])
        .await?;
    let _berth = cluster.start().await?;

    assert_eq!(cluster.place(pod("thrifty").tolerate("spot")).await?, "spot");
    assert_eq!(cluster.place(pod("daemon").tolerate("node.kubernetes.io/unschedulable")).await?, "cordoned");
    Ok(())
}

#[tokio::test]
async fn node_affinity_selects_by_label_and_by_name() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add(["8", "16", "64"].map(|cores| node(&format!("n{cores}")).label("cores", cores))).await?;
    let _berth = cluster.start().await?;
    let requiring = |name, term| {
        let path =
            "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        pod(name).push(path, term)
    };

    let by_label = json!({"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["16"]}]});
    assert_eq!(cluster.place(requiring("wide", by_label)).await?, "n64");
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n8"]}]});
    assert_eq!(cluster.place(requiring("daemon", by_name)).await?, "n8");
    Ok(())
}

#[tokio::test]
async fn a_host_port_serves_one_pod_for_each_protocol() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;
    let dns = |name, protocol: &str| {
        pod(name).push(
            "spec.containers.0.ports",
            json!({"containerPort": 53, "hostPort": 53, "protocol": protocol}),
        )
    };

    cluster.place(dns("tcp", "TCP")).await?;
    cluster.place(dns("udp", "UDP")).await?;
    cluster
        .refuse(dns("second", "TCP"), "1 node(s) didn't have free ports for the requested pod ports")
        .await?;
    cluster.delete_pod("tcp").await?;
    assert_eq!(cluster.bound("second").await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_burst_fills_the_nodes_exactly() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2"), node("n3")]).await?;
    cluster.add((0..30).map(|index| cpu_pod(&format!("web-{index}"), "400m"))).await?;
    let _berth = cluster.start().await?;

    let mut nodes = Vec::new();
    for index in 0..30 {
        nodes.push(cluster.bound(&format!("web-{index}")).await?);
    }
    assert_eq!(["n1", "n2", "n3"].map(|name| nodes.iter().filter(|node| *node == name).count()), [10; 3]);
    cluster.refuse(cpu_pod("crumb", "1m"), "3 Insufficient cpu").await.map(drop)
}

#[tokio::test]
async fn extended_resources_and_pod_counts_run_out() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("pods", "2").allocatable("example.com/gpu", "1")]).await?;
    let _berth = cluster.start().await?;

    cluster.place(pod("first").limit("example.com/gpu", "1")).await?;
    cluster.refuse(pod("second").limit("example.com/gpu", "1"), "1 Insufficient example.com/gpu.").await?;
    cluster.place(pod("plain")).await?;
    cluster.refuse(pod("third"), "1 Too many pods.").await.map(drop)
}

#[tokio::test]
async fn spread_keeps_zones_even_although_one_is_roomier() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("east").zone("east").allocatable("cpu", "64"), node("nowhere")]).await?;
    cluster.add([node("west").zone("west").allocatable("cpu", "2")]).await?;
    let _berth = cluster.start().await?;
    let web = |index| cpu_pod(&format!("web-{index}"), "1").app("web").spread("web", ZONE_LABEL);

    let mut nodes = Vec::new();
    for index in 0..5 {
        nodes.push(cluster.place(web(index)).await?);
    }
    assert_eq!(nodes, ["east", "west", "east", "west", "east"]);
    let why = "1 Insufficient cpu, 1 node(s) didn't match pod topology spread constraints, \
               1 node(s) didn't match pod topology spread constraints (missing required label).";
    cluster.refuse(web(5), why).await.map(drop)
}

#[tokio::test]
async fn an_empty_spread_selector_counts_every_pod_of_the_namespace_and_an_absent_one_none() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("east").zone("east").allocatable("cpu", "64"), node("west").zone("west")]).await?;
    cluster.add(["a", "b"].map(|name| pod(name).on_node("east"))).await?;
    cluster.add(["a", "b", "c"].map(|name| pod(name).namespace(OTHER).on_node("west"))).await?;
    let _berth = cluster.start().await?;

    for (name, selector, when, expected) in [
        ("hard", json!({}), "DoNotSchedule", "west"),
        ("soft", json!({}), "ScheduleAnyway", "west"),
        ("absent", json!(null), "DoNotSchedule", "east"),
    ] {
        let constraint = json!({"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": when, "labelSelector": selector});
        let pod = cpu_pod(name, "1").push("spec.topologySpreadConstraints", constraint);
        assert_eq!(cluster.place(pod).await?, expected, "{name}");
        cluster.delete_pod(name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn affinity_gathers_pods_and_anti_affinity_parts_them_both_ways() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    let _berth = cluster.start().await?;
    let db = |name| cpu_pod(name, "1").app("db").anti_affinity("db", HOSTNAME_LABEL);

    let first = cluster.place(db("db-0")).await?;
    assert_eq!(cluster.place(cpu_pod("cache", "1").affinity("db", HOSTNAME_LABEL)).await?, first);
    assert_ne!(cluster.place(db("db-1")).await?, first);
    cluster.refuse(db("db-2"), "2 node(s) didn't match pod anti-affinity rules").await?;
    let why = "2 node(s) didn't satisfy existing pods anti-affinity rules";
    cluster.refuse(pod("careless").app("db"), why).await.map(drop)
}

/// kube-scheduler 1.34 takes such a selector to match every namespace.
#[tokio::test]
async fn a_negative_namespace_selector_leaves_out_the_namespaces_that_it_names() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("ours").allocatable("pods", "2"), node("theirs")]).await?;
    cluster.add([pod("friend").on_node("ours"), pod("stranger").namespace(OTHER).on_node("theirs")]).await?;
    let _berth = cluster.start().await?;

    let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]});
    let term = json!({"topologyKey": HOSTNAME_LABEL, "labelSelector": {}, "namespaceSelector": {"matchExpressions": [others]}});
    let path = "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution";
    assert_eq!(cluster.place(pod("first").push(path, term.clone())).await?, "ours");
    let why = "1 Too many pods, 1 node(s) didn't match pod anti-affinity rules";
    cluster.refuse(pod("second").push(path, term), why).await.map(drop)
}
