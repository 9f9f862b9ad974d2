//! Each change that can cure a refusal retries the pod, with no other event to help.

use anyhow::Result;
use berth_harness::{HOSTNAME_LABEL, Node, Object, Pod, ZONE_LABEL, node, pod};
use serde_json::{Value, json};

use crate::cluster::{Cluster, cpu_pod};
use crate::pool::OTHER;

/// A cluster in which a pod is refused.
struct Stuck {
    node: Object<Node>,
    /// Bound to the node.
    blocker: Option<Object<Pod>>,
    pod: Object<Pod>,
    why: &'static str,
}

impl Stuck {
    fn on(node: Object<Node>, pod: Object<Pod>, why: &'static str) -> Self {
        Self { node, blocker: None, pod, why }
    }

    fn behind(blocker: Object<Pod>, pod: Object<Pod>, why: &'static str) -> Self {
        Self { node: node("n1"), blocker: Some(blocker.on_node("n1")), pod, why }
    }

    fn for_room() -> Self {
        Self::behind(cpu_pod("blocker", "3"), cpu_pod("web", "2"), "Insufficient cpu")
    }

    fn on_a_taint() -> Self {
        Self::on(node("n1").taint("spot", "", "NoSchedule"), pod("web"), "untolerated taint")
    }

    async fn cure_by(self, cure: impl AsyncFnOnce(&Cluster) -> Result<()>) -> Result<()> {
        let cluster = Cluster::new().await?;
        cluster.add([self.node]).await?;
        cluster.add(self.blocker).await?;
        let _berth = cluster.start().await?;
        cluster.refuse(self.pod, self.why).await?;
        cure(&cluster).await?;
        cluster.bound("web").await.map(drop)
    }

    async fn cure_by_patching_node(self, name: &str, patch: Value) -> Result<()> {
        self.cure_by(async |cluster| cluster.patch_node(name, patch).await).await
    }

    async fn cure_by_patching_pod(self, name: &str, patch: Value) -> Result<()> {
        self.cure_by(async |cluster| cluster.patch_pod(name, patch).await).await
    }
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[tokio::test]
async fn the_first_node_wakes_a_pod() -> Result<()> {
    let cluster = Cluster::new().await?;
    let _berth = cluster.start().await?;
    cluster.refuse(pod("web"), "no nodes available to schedule pods").await?;
    cluster.add([node("n1")]).await?;
    cluster.bound("web").await.map(drop)
}

#[tokio::test]
async fn a_new_node_wakes_a_pod() -> Result<()> {
    Stuck::for_room().cure_by(async |cluster| cluster.add([node("n2")]).await).await
}

#[tokio::test]
async fn a_node_that_arrives_tainted_wakes_a_pod_once_it_is_ready() -> Result<()> {
    let web = pod("web").anti_affinity("db", HOSTNAME_LABEL);
    let cure = async |cluster: &Cluster| {
        cluster.add([node("n2").taint("node.kubernetes.io/not-ready", "", "NoSchedule")]).await?;
        // This shows that Berth has seen the node with its taint.
        let pioneer = pod("pioneer").tolerate("node.kubernetes.io/not-ready");
        cluster.place(pioneer.node_selector(HOSTNAME_LABEL, "n2")).await?;
        cluster.patch_node("n2", json!({"spec": {"taints": null}})).await
    };
    Stuck::behind(pod("db").app("db"), web, "anti-affinity").cure_by(cure).await
}

#[tokio::test]
async fn a_node_label_wakes_a_pod_that_selects_it() -> Result<()> {
    let stuck = Stuck::on(node("n1"), pod("web").node_selector("disk", "ssd"), "node affinity/selector");
    stuck.cure_by_patching_node("n1", labels(json!({"disk": "ssd"}))).await
}

#[tokio::test]
async fn a_topology_label_wakes_a_pod_that_spreads_over_it() -> Result<()> {
    let stuck = Stuck::on(node("n1"), pod("web").spread("web", ZONE_LABEL), "missing required label");
    stuck.cure_by_patching_node("n1", labels(json!({ZONE_LABEL: "east"}))).await
}

#[tokio::test]
async fn deleting_an_empty_domain_wakes_a_pod_that_spreads() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("east").zone("east"), node("west").zone("west").allocatable("pods", "0")]).await?;
    let _berth = cluster.start().await?;
    let web = |name| pod(name).app("web").spread("web", ZONE_LABEL);
    cluster.place(web("web-0")).await?;
    cluster.refuse(web("web-1"), "topology spread constraints").await?;
    cluster.api.delete("/api/v1/nodes/west").await?;
    cluster.bound("web-1").await.map(drop)
}

#[tokio::test]
async fn removing_a_taint_wakes_a_pod() -> Result<()> {
    Stuck::on_a_taint().cure_by_patching_node("n1", json!({"spec": {"taints": null}})).await
}

#[tokio::test]
async fn uncordoning_wakes_a_pod() -> Result<()> {
    let stuck = Stuck::on(node("n1").set("spec.unschedulable", true), pod("web"), "were unschedulable");
    stuck.cure_by_patching_node("n1", json!({"spec": {"unschedulable": false}})).await
}

#[tokio::test]
async fn more_allocatable_wakes_a_pod() -> Result<()> {
    Stuck::for_room()
        .cure_by_patching_node("n1/status", json!({"status": {"allocatable": {"cpu": "5"}}}))
        .await
}

#[tokio::test]
async fn a_deleted_pod_wakes_a_pod() -> Result<()> {
    Stuck::for_room().cure_by(async |cluster| cluster.delete_pod("blocker").await).await
}

#[tokio::test]
async fn a_finished_pod_wakes_a_pod() -> Result<()> {
    Stuck::for_room().cure_by(async |cluster| cluster.set_phase("blocker", "Succeeded").await).await
}

fn resize_to(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}]}})
}

#[tokio::test]
async fn a_shrunk_pod_wakes_a_pod() -> Result<()> {
    Stuck::for_room().cure_by_patching_pod("blocker/resize", resize_to("2")).await
}

#[tokio::test]
async fn shrinking_wakes_the_pod_itself() -> Result<()> {
    Stuck::for_room().cure_by_patching_pod("web/resize", resize_to("1")).await
}

#[tokio::test]
async fn a_cleared_nomination_wakes_a_pod() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([cpu_pod("heir", "3").scheduler("another")]).await?;
    cluster.patch_pod("heir/status", json!({"status": {"nominatedNodeName": "n1"}})).await?;
    let _berth = cluster.start().await?;
    cluster.refuse(cpu_pod("web", "2"), "Insufficient cpu").await?;
    cluster.patch_pod("heir/status", json!({"status": {"nominatedNodeName": null}})).await?;
    cluster.bound("web").await.map(drop)
}

#[tokio::test]
async fn a_relabelled_pod_wakes_one_that_avoids_it() -> Result<()> {
    let stuck =
        Stuck::behind(pod("db").app("db"), pod("web").anti_affinity("db", HOSTNAME_LABEL), "anti-affinity");
    stuck.cure_by_patching_pod("db", labels(json!({"app": "retired"}))).await
}

#[tokio::test]
async fn a_relabelled_pod_wakes_one_that_seeks_it() -> Result<()> {
    let stuck = Stuck::behind(pod("db"), pod("web").affinity("db", HOSTNAME_LABEL), "pod affinity rules");
    stuck.cure_by_patching_pod("db", labels(json!({"app": "db"}))).await
}

#[tokio::test]
async fn a_new_label_wakes_the_pod_itself() -> Result<()> {
    let db = pod("db").anti_affinity("web", HOSTNAME_LABEL);
    let stuck = Stuck::behind(db, pod("web").app("web"), "existing pods anti-affinity");
    stuck.cure_by_patching_pod("web", labels(json!({"app": "api"}))).await
}

#[tokio::test]
async fn a_placed_pod_wakes_one_that_seeks_it() -> Result<()> {
    let stuck = Stuck::on(node("n1"), pod("web").affinity("db", HOSTNAME_LABEL), "pod affinity rules");
    stuck.cure_by(async |cluster| cluster.add([pod("db").app("db")]).await).await
}

#[tokio::test]
async fn a_pod_that_another_scheduler_binds_wakes_one_that_seeks_it() -> Result<()> {
    let cure = async |cluster: &Cluster| {
        cluster.add([pod("db").app("db").scheduler("another")]).await?;
        cluster.api.bind("default", "db", "n1").await
    };
    Stuck::on(node("n1"), pod("web").affinity("db", HOSTNAME_LABEL), "pod affinity rules").cure_by(cure).await
}

#[tokio::test]
async fn a_new_toleration_wakes_the_pod_itself() -> Result<()> {
    let cure = async |cluster: &Cluster| {
        let mut tolerations =
            cluster.pod("web").await?["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
        tolerations.push(json!({"key": "spot", "operator": "Exists"}));
        cluster.patch_pod("web", json!({"spec": {"tolerations": tolerations}})).await
    };
    Stuck::on_a_taint().cure_by(cure).await
}

#[tokio::test]
async fn a_namespace_label_wakes_a_pod_that_selects_it() -> Result<()> {
    let term = json!({
        "topologyKey": HOSTNAME_LABEL,
        "labelSelector": {},
        "namespaceSelector": {"matchLabels": {"team": "shop"}},
    });
    let web =
        pod("web").push("spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution", term);
    let cure = async |cluster: &Cluster| {
        cluster
            .api
            .patch(&format!("/api/v1/namespaces/{OTHER}"), labels(json!({"team": "shop"})))
            .await
            .map(drop)
    };
    Stuck::behind(pod("db").namespace(OTHER), web, "pod affinity rules").cure_by(cure).await
}

#[tokio::test]
async fn a_gated_pod_waits_for_its_last_gate_and_holds_no_room() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let _berth = cluster.start().await?;

    cluster
        .add([cpu_pod("web", "4").set("spec.schedulingGates", json!([{"name": "a"}, {"name": "b"}]))])
        .await?;
    cluster.patch_pod("web", json!({"spec": {"schedulingGates": [{"name": "b"}]}})).await?;
    cluster.place(cpu_pod("later", "4")).await?;
    cluster.pending("web", "SchedulingGated", "").await?;
    cluster.delete_pod("later").await?;
    cluster.patch_pod("web", json!({"spec": {"schedulingGates": null}})).await?;
    cluster.bound("web").await.map(drop)
}
