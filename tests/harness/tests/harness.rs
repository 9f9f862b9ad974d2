//! The harness itself, against the real servers.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use berth_harness::*;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1;
use kube::api::{WatchEvent, WatchParams};

#[tokio::test]
async fn kube_scheduler_runs_on_a_copy_of_a_stored_cluster() -> Result<()> {
    let original = ControlPlane::start().await?;
    original.install_pod_group_crd().await?;
    original.api().create(pod_group("gang", 2)).await?;
    original.api().create(node("only")).await?;
    let pods = [pod("small"), pod("large").request("cpu", "5")];
    original.api().create_all(pods.map(|pod| pod.scheduler("default-scheduler"))).await?;
    let stored = original.into_stored();

    let options = ControlPlaneOptions { audit: true, contents: Some(&stored), ..Default::default() };
    let plane = ControlPlane::start_with(options).await?;
    let scheduler = SchedulerCommand::kube_scheduler().start(&plane).await?;
    assert_eq!(plane.api().wait_until_bound("default", "small").await?, "only");
    assert!(plane.api().wait_until_unschedulable("default", "large").await?.contains("Insufficient cpu"));

    eventually("the bind to be audited", || async {
        let writes = plane.audit_log()?.read_new()?;
        ensure!(
            writes.iter().any(|write| write.wrote("pods/binding") && write.name == "small"),
            "{writes:?}"
        );
        Ok(())
    })
    .await?;
    assert_eq!(scheduler.get("/metrics", Some(&plane.token(User::MetricsReader))).await?.0, 200);
    assert_eq!(scheduler.get("/metrics", Some(&plane.token(User::Unprivileged))).await?.0, 403);
    Ok(())
}

#[tokio::test]
async fn the_proxy_refuses_holds_loses_and_streams() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let proxy = FaultProxy::start(&plane).await?;
    let proxied = Api::new(client_from_kubeconfig(&proxy.kubeconfig()).await?);
    plane.api().create_all(["refused", "held", "lost"].map(pod)).await?;
    let pods = kube::Api::<v1::Pod>::all(proxied.client());
    let version = pods.list(&Default::default()).await?.metadata.resource_version.unwrap();
    let mut watch = pods.watch(&WatchParams::default(), &version).await?.boxed();

    proxy.inject_times(1, Fault::Status(500), |call| call.is_bind_of("refused"));
    assert!(format!("{:#}", proxied.bind("default", "refused", "n").await.unwrap_err()).contains("injected"));
    proxied.bind("default", "refused", "n").await?;
    let event = watch.try_next().await?;
    assert!(matches!(event, Some(WatchEvent::Modified(_))), "{event:?}");

    proxy.inject(Fault::DropReply, |call| call.is_bind_of("lost"));
    assert!(proxied.bind("default", "lost", "n").await.is_err());
    plane.api().wait_until_bound("default", "lost").await?;

    let hold = proxy.inject(Fault::Hold, Call::is_bind);
    let release = async {
        hold.wait_for_hits(1).await?;
        assert!(plane.api().get(&pod_path("default", "held")).await?["spec"]["nodeName"].is_null());
        hold.lift();
        Ok(())
    };
    tokio::try_join!(proxied.bind("default", "held", "n"), release)?;
    assert_eq!((proxy.count(Call::is_bind), proxy.count(Call::is_watch)), (4, 1));
    Ok(())
}

#[tokio::test]
async fn a_program_that_dies_while_starting_is_reported_with_its_log() -> Result<()> {
    let mut process = Process::spawn(Command::new("sh").args(["-c", "echo no such flag; exit 2"]))?;
    let error = process.wait_until_ready(|| async { anyhow::bail!("not yet") }).await.unwrap_err();
    assert!(error.to_string().contains("no such flag"), "{error}");
    Ok(())
}

/// Runs a second copy of itself as the owner, which it then kills.
#[tokio::test]
async fn nothing_outlives_a_killed_owner() -> Result<()> {
    const IS_OWNER: &str = "BERTH_HARNESS_TEST_OWNER";
    if std::env::var_os(IS_OWNER).is_some() {
        let process = Process::spawn(Command::new("sleep").arg("600"))?;
        eprintln!("{} {}", process.id(), process.log_path().display());
        std::io::stdin().read_line(&mut String::new())?;
        return Ok(());
    }
    let mut owner = Command::new(std::env::current_exe()?)
        .args(["--exact", "nothing_outlives_a_killed_owner", "--nocapture"])
        .env(IS_OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let report = BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap()?;
    let (id, log) = report.split_once(' ').unwrap();
    assert!(Path::new(log).exists());
    owner.kill()?;
    owner.wait()?;
    eventually("the child and its log to go", || async {
        // A process that has ended has no executable, even if nobody has reaped it.
        ensure!(!Path::new(&format!("/proc/{id}/exe")).exists(), "the child is running");
        ensure!(!Path::new(log).exists(), "the log exists");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_tools_outside_a_control_plane_run_too() -> Result<()> {
    for tool in [Tool::Helm, Tool::KubeControllerManager, Tool::Kubectl, Tool::Promtool] {
        let output = Command::new(tool.path().await?).arg("--help").output()?;
        assert!(output.status.success(), "{tool:?}: {output:?}");
    }
    Ok(())
}
