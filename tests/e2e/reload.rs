//! Edits of the configuration file while Berth runs.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use berth_harness::{Call, Fault, SchedulerCommand, Scratch, node, pod};

use crate::cluster::{Cluster, berth, config, cpu_pod};

const PLAIN: &str = "- schedulerName: berth\n";
const NO_TAINTS: &str =
    "- {schedulerName: berth, plugins: {multiPoint: {disabled: [name: TaintToleration]}}}\n";

/// Laid out as the kubelet does it: the file is a link through `..data`, which an update swaps.
struct ConfigMap(Scratch, usize);

impl ConfigMap {
    fn new(profiles: &str) -> Result<Self> {
        let mut map = Self(Scratch::new()?, 0);
        symlink("..data/config.yaml", map.0.path().join("config.yaml"))?;
        map.update(profiles).map(|()| map)
    }

    fn update(&mut self, profiles: &str) -> Result<()> {
        self.1 += 1;
        let (root, version) = (self.0.path(), format!("..{}", self.1));
        fs::create_dir(root.join(&version))?;
        fs::write(root.join(&version).join("config.yaml"), config(profiles))?;
        symlink(version, root.join("..new"))?;
        Ok(fs::rename(root.join("..new"), root.join("..data"))?)
    }

    fn berth(&self) -> SchedulerCommand {
        berth().flag(format!("--config={}/config.yaml", self.0.path().display()))
    }
}

fn reloads(result: &str, count: usize) -> String {
    format!(r#"scheduler_config_reloads_total{{result="{result}"}} {count}"#)
}

#[tokio::test]
async fn an_edit_applies_to_waiting_pods_and_keeps_reservations() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2").taint("spare", "", "NoSchedule")]).await?;
    let (mut file, proxy) = (ConfigMap::new(PLAIN)?, cluster.proxy().await?);
    let berth = file.berth().kubeconfig(proxy.kubeconfig()).start(cluster.plane()).await?;
    let bind = proxy.inject(Fault::Hold, |call| call.is_bind_of("slow"));
    cluster.add([cpu_pod("slow", "4"), pod("foreign").scheduler("second")]).await?;
    bind.wait_for_hits(1).await?;
    cluster.refuse(cpu_pod("waiting", "4"), "untolerated taint").await?;

    file.update(NO_TAINTS)?;
    assert_eq!(cluster.bound("waiting").await?, "n2");
    file.update(&format!("{NO_TAINTS}- schedulerName: second"))?;
    assert_eq!(cluster.bound("foreign").await?, "n1");
    cluster.refuse(cpu_pod("rival", "4"), "2 Insufficient cpu").await?;
    bind.lift();
    assert_eq!(cluster.bound("slow").await?, "n1");
    assert_eq!(proxy.count(Call::is_bind), 3);
    assert_eq!(
        proxy.count(|call| call.path == "/api/v1/pods" && !call.is_watch()),
        1,
        "pods are listed once"
    );

    cluster.event("foreign", "Scheduled").await?;
    file.update(PLAIN)?;
    let metrics = cluster.metric(&berth, &reloads("applied", 3)).await?;
    assert!(!metrics.contains(r#"profile="second""#), "a profile's series go with it");
    Ok(())
}

#[tokio::test]
async fn an_edit_that_is_invalid_or_needs_a_restart_changes_nothing_and_says_so() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").taint("spare", "", "NoSchedule")]).await?;
    let file = ConfigMap::new("- plugins: {multiPoint: {disabled: [name: Coscheduling]}}")?;
    let berth = file.berth().start(cluster.plane()).await?;

    for (profiles, result, log) in [
        (NO_TAINTS.replace("Taint", "Tiant"), "invalid", &["did you mean `TaintToleration`?"][..]),
        (
            format!("{NO_TAINTS}clientConnection: {{qps: 5}}"),
            "needs_restart",
            &["needs to watch podgroups.scheduling.x-k8s.io", "clientConnection has changed"],
        ),
    ] {
        file.0.write("config.yaml", config(&profiles))?;
        let metrics = cluster.metric(&berth, &reloads(result, 1)).await?;
        assert!(metrics.contains("\nscheduler_config_last_reload_successful 0\n"));
        assert!(log.iter().all(|line| berth.process.log().contains(line)), "{log:?}");
    }
    cluster.refuse(pod("web"), "untolerated taint").await?;

    file.0.write("config.yaml", config(&NO_TAINTS.replace("[name", "[name: Coscheduling, name")))?;
    cluster.bound("web").await?;
    cluster.metric(&berth, "scheduler_config_last_reload_successful 1").await.map(drop)
}
