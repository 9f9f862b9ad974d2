//! Several profiles in one process, and those that ship in `config/`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use berth_harness::{Scheduler, Scratch, Tool, User, node, output_of, pod, pod_group, pod_path};
use serde_json::Value;

use crate::cluster::{Cluster, berth, cpu_pod, members};

/// Starts Berth with a shipped file, and returns the names of its profiles.
pub async fn start_shipped(cluster: &Cluster, file: &str) -> Result<(Scheduler, Vec<String>)> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(file))?;
    let config: Value = serde_saphyr::from_str(&text)?;
    let profiles = config["profiles"].as_array().context("the file has no profiles")?;
    let names =
        profiles.iter().map(|profile| profile["schedulerName"].as_str().unwrap_or("berth").into()).collect();
    Ok((berth().config(text).start(cluster.plane()).await?, names))
}

#[tokio::test]
async fn profiles_keep_their_own_rules_and_share_the_room() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("spot").taint("spot", "", "NoSchedule")]).await?;
    let profiles = "
- schedulerName: careful
- {schedulerName: bold, plugins: {multiPoint: {disabled: [name: TaintToleration]}}}";
    let _berth = cluster.start_with(profiles).await?;

    let unclaimed = cluster.api.create(pod("unclaimed").tolerate("spot")).await?;
    cluster.refuse(pod("careful").scheduler("careful"), "untolerated taint").await?;
    cluster.place(cpu_pod("bold", "3").scheduler("bold")).await?;
    cluster.refuse(cpu_pod("late", "3").scheduler("careful").tolerate("spot"), "Insufficient cpu").await?;
    assert_eq!(cluster.event("bold", "Scheduled").await?["reportingController"], "bold");
    assert_eq!(cluster.pod("unclaimed").await?, unclaimed);
    Ok(())
}

#[tokio::test]
async fn every_shipped_gang_profile_binds_whole_gangs() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let (_berth, names) = start_shipped(&cluster, "gangs.yaml").await?;

    assert!(!names.is_empty());
    for name in &names {
        cluster.add([pod_group(name, 2)]).await?;
        let mut gang = members(name, 2, "100m").into_iter().map(|member| member.scheduler(name));
        cluster.add(gang.next()).await?;
        cluster.gang_pending(name, 1, "WaitingForGroup", name).await?;
        cluster.add(gang).await?;
        cluster.gang_bound(name, 2).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_shipped_bin_packing_profile_fills_one_node_before_the_next() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2"), node("n3")]).await?;
    let (_berth, names) = start_shipped(&cluster, "bin-packing.yaml").await?;

    let mut nodes = Vec::new();
    for index in 0..6 {
        let web = cpu_pod(&format!("web-{index}"), "1").request("memory", "1Gi");
        nodes.push(cluster.place(web.scheduler(&names[0])).await?);
    }
    let runs: Vec<_> = nodes.chunk_by(String::eq).map(<[_]>::len).collect();
    assert_eq!(runs, [4, 2], "{nodes:?}");
    Ok(())
}

#[tokio::test]
async fn the_shipped_profile_with_all_plugins_runs_them_together() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2"), node("n3")]).await?;
    cluster.add([pod("leaving").on_node("n2")]).await?;
    cluster.api.terminate(&pod_path("default", "leaving")).await?;
    cluster.add([pod_group("job", 2)]).await?;
    let (_berth, names) = start_shipped(&cluster, "all-plugins.yaml").await?;

    let mut gang = members("job", 2, "100m").into_iter().map(|member| member.scheduler(&names[0]));
    cluster.add(gang.next()).await?;
    cluster.gang_pending("job", 1, "WaitingForGroup", "job").await?;
    cluster.add(gang).await?;
    assert_eq!([cluster.bound("job-0").await?, cluster.bound("job-1").await?], ["n2", "n2"]);
    Ok(())
}

#[tokio::test]
async fn the_configuration_that_kube_scheduler_writes_runs_unchanged() -> Result<()> {
    let (cluster, files) = (Cluster::new().await?, Scratch::new()?);
    let written = files.path().join("written.yaml");
    let mut kube_scheduler = Command::new(Tool::KubeScheduler.path().await?);
    kube_scheduler
        .arg("--secure-port=0")
        .arg("--kubeconfig")
        .arg(cluster.plane().kubeconfig(User::Scheduler));
    output_of(kube_scheduler.arg("--write-config-to").arg(&written))?;

    cluster.add([node("n1")]).await?;
    let _berth = berth().config(fs::read_to_string(written)?).start(cluster.plane()).await?;
    cluster.place(pod("web").scheduler("default-scheduler")).await.map(drop)
}
