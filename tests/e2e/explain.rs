//! `berth explain` on a live cluster.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use berth_harness::{Fault, Scratch, User, node, pod};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    cluster::{Cluster, cpu_pod},
    pool::{OTHER, URGENT},
};

/// Its standard output and then its warnings, or else its error.
async fn explain(kubeconfig: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    let output = command.arg("explain").arg("--kubeconfig").arg(kubeconfig).args(arguments).output().await?;
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    ensure!(output.status.success(), errors);
    Ok(out + &errors)
}

#[tokio::test]
async fn explain_reads_every_page_and_sends_only_gets() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("pods", "600")]).await?;
    cluster.api.create_all((0..510).map(|it| cpu_pod(&format!("small-{it}"), "5m").on_node("n1"))).await?;
    cluster.add([cpu_pod("web", "1455m").scheduler("other").set("spec.priorityClassName", URGENT)]).await?;
    let proxy = cluster.proxy().await?;
    proxy.inject_times(1, Fault::Status(429), |call| call.path == "/api/v1/nodes");
    proxy.inject(Fault::Status(403), |call| call.path == "/api/v1/services");

    let text = explain(&proxy.kubeconfig(), &["web"]).await?;
    for expected in [
        "needs 1455m cpu: 1450m free of 4",
        "Preemption would evict 1 pod",
        "Its scheduler is other.",
        "warning: you may not list services",
    ] {
        assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
    }
    assert_eq!(proxy.count(|call| call.path == "/api/v1/pods"), 2);
    assert_eq!(proxy.count(|call| call.method != "GET" || call.is_watch()), 0);
    Ok(())
}

#[tokio::test]
async fn a_context_chooses_the_user_and_the_namespace() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    cluster.add([pod("web").namespace(OTHER)]).await?;
    let mut config: Value =
        serde_json::from_slice(&fs::read(cluster.plane().kubeconfig(User::Unprivileged))?)?;
    let admin = json!({"name": "admin", "user": {"token": cluster.plane().token(User::Admin)}});
    let context =
        json!({"name": "team", "context": {"cluster": "test", "user": "admin", "namespace": OTHER}});
    config["users"].as_array_mut().unwrap().push(admin);
    config["contexts"].as_array_mut().unwrap().push(context);
    let files = Scratch::new()?;
    let kubeconfig = files.write("config", config.to_string())?;

    let text = explain(&kubeconfig, &["pod/web", "--context", "team"]).await?;
    assert!(text.starts_with("Pod other/web can run"), "{text}");
    for (arguments, expected) in [
        (&["web"][..], "cannot list pods: pods is forbidden"),
        (&["web", "--context", "absent"], "absent"),
        (
            &["web", "--context", "team", "-n", "default"],
            "no pod web in the namespace default, but there is other/web",
        ),
    ] {
        let error = explain(&kubeconfig, arguments).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}
