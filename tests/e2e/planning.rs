//! `berth simulate --cluster`.

use std::process::Command;

use anyhow::Result;
use berth_harness::{Scratch, User, node, output_of, pod_path};
use serde_json::{Value, json};

use crate::cluster::{Cluster, cpu_pod};

#[tokio::test]
async fn a_live_cluster_is_the_base_of_a_plan_and_stays_as_it_was() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("old"), node("spare").allocatable("cpu", "5")]).await?;
    cluster.add([cpu_pod("running", "3").on_node("old")]).await?;
    let files = Scratch::new()?;
    let extra = [cpu_pod("small", "2"), cpu_pod("too-much", "1")].map(|it| Value::from(it).to_string());

    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    berth.args(["simulate", "--cluster", "--drain", "old", "-o", "json", "--kubeconfig"]);
    berth.arg(cluster.plane().kubeconfig(User::Admin)).arg(files.write("extra.json", extra.concat())?);
    let report: Value = serde_json::from_str(&output_of(&mut berth)?)?;
    let placements = json!([
        {"pod": "default/running", "node": "spare", "from": "old"},
        {"pod": "default/small", "node": "spare"},
    ]);
    assert_eq!(report["placements"], placements);
    assert_eq!(report["unschedulable"][0]["pod"], "default/too-much");
    assert_eq!(cluster.api.get(&pod_path("default", "running")).await?["spec"]["nodeName"], "old");
    assert!(cluster.api.get("/api/v1/nodes/old").await?["spec"]["unschedulable"].is_null());
    Ok(())
}
