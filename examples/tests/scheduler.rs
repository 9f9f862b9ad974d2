//! The whole program with its outside plugins: on files, and against a real API server.

use std::process::Command;

use anyhow::{Result, ensure};
use berth_harness::{ControlPlane, SchedulerCommand, User, eventually, node, pod, pod_path};
use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_berth-example");
const IMPATIENT_PROFILE: &str = "
  - schedulerName: impatient
    plugins: {multiPoint: {enabled: [{name: Approval}]}}
    pluginConfig: [{name: Approval, args: {timeoutSeconds: 1}}]
";

#[test]
fn a_simulation_fills_the_cheap_node_first() -> Result<()> {
    let arguments = ["simulate", "-o", "json", "--config", "config.yaml", "cluster.yaml"];
    let output = Command::new(PROGRAM).current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments).output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let nodes: Vec<_> = (0..6).map(|replica| &report["placements"][replica]["node"]).collect();
    assert_eq!(nodes, ["small"; 6]);
    Ok(())
}

#[tokio::test]
async fn a_waiting_pod_holds_its_room_until_it_is_allowed_or_times_out() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let api = plane.api();
    api.create(node("n1")).await?;
    api.create(serde_saphyr::from_str::<Value>(include_str!("../change-crd.yaml"))?).await?;
    eventually("Changes to be served", || api.list("/apis/example.com/v1/changes")).await?;
    let berth = SchedulerCommand::berth(PROGRAM).kubeconfig(plane.kubeconfig(User::Admin));
    let _berth =
        berth.config([include_str!("../config.yaml"), IMPATIENT_PROFILE].concat()).start(&plane).await?;
    let half = |name| pod(name).request("cpu", "2");

    api.create(half("patient").label("example.com/change", "launch")).await?;
    api.create(half("hasty").label("example.com/change", "whim").scheduler("impatient")).await?;
    api.create(half("rival")).await?;
    assert_eq!(api.wait_until_bound("default", "rival").await?, "n1");
    let events = "/apis/events.k8s.io/v1/namespaces/default/events";
    eventually("the timeout's event", || async {
        let mentions = |event: &Value| event["note"].as_str().is_some_and(|it| it.contains("timed out"));
        ensure!(api.list(events).await?.iter().any(mentions), "no event mentions it");
        Ok(())
    })
    .await?;

    assert!(api.get(&pod_path("default", "patient")).await?["spec"]["nodeName"].is_null());
    let (metadata, spec) = (json!({"name": "launch", "namespace": "default"}), json!({"approved": true}));
    api.create(json!({"apiVersion": "example.com/v1", "kind": "Change", "metadata": metadata, "spec": spec}))
        .await?;
    assert_eq!(api.wait_until_bound("default", "patient").await?, "n1");
    Ok(())
}
