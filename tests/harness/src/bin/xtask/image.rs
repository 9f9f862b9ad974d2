//! `cargo xtask image`: the Dockerfile's image, run as a kubelet would run it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_harness::{ControlPlane, Process, Scratch, Signal, deploy_path, manifests, node, pod, pod_path};
use serde_json::Value;

const TAG: &str = "localhost/berth-xtask";
const NAMESPACE: &str = "berth-system";
const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(clap::Args)]
pub struct Args {
    /// More arguments for `buildah build`, such as `--build-arg BUILD_IMAGE=...`
    #[arg(last = true)]
    build: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut build = Command::new("buildah");
    build.args(["build", "--tag", TAG]).args(args.build).arg(deploy_path(".."));
    ensure!(build.status().context("starting buildah")?.success(), "the image did not build");
    let container = buildah(&["from", "--pull-never", TAG])?;
    let outcome = schedule_from(container.trim()).await;
    buildah(&["rm", container.trim()])?;
    buildah(&["rmi", TAG])?;
    outcome
}

async fn schedule_from(container: &str) -> Result<()> {
    let image: Value = serde_json::from_str(&buildah(&["inspect", container])?)?;
    let settings = &image["OCIv1"]["config"];
    let program = settings["Entrypoint"][0].as_str().context("the image has no entry point")?;

    let plane = ControlPlane::start().await?;
    let api = plane.api();
    let accounts = manifests("rendered.yaml")?.into_iter().filter(|it| it["kind"] == "ServiceAccount");
    api.create_all(accounts).await?;
    api.create_all([Value::from(node("n1")), pod("web").into()]).await?;

    // The image's user must be able to read the folder that is mounted, but nobody else may reach it.
    let files = Scratch::new()?;
    let account = files.path().join("account");
    fs::create_dir(&account)?;
    let token = plane.service_account_token(NAMESPACE, "berth").await?;
    for (name, text) in [("token", token.as_str()), ("ca.crt", plane.certificate()), ("namespace", NAMESPACE)]
    {
        fs::set_permissions(files.write(&format!("account/{name}"), text)?, Permissions::from_mode(0o644))?;
    }
    fs::set_permissions(&account, Permissions::from_mode(0o755))?;

    let mut run = Command::new("buildah");
    run.args(["run", "--network=host", "--cap-drop=all", "--env=KUBERNETES_SERVICE_HOST=127.0.0.1"])
        .arg(format!("--env=KUBERNETES_SERVICE_PORT={}", plane.port()))
        .arg(format!("--volume={}:{ACCOUNT_FOLDER}:ro", account.display()))
        .args([container, program, "--secure-port=0"]);
    let mut berth = Process::spawn(&mut run)?;
    let bound = || async {
        ensure!(!api.get(&pod_path("default", "web")).await?["spec"]["nodeName"].is_null());
        Ok(())
    };
    berth.wait_until_ready(bound).await?;
    api.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/berth")).await?;
    println!("{}\nAs user {}, the image took its lease and bound a pod.", berth.log_tail(), settings["User"]);
    // Unlike the SIGKILL of a drop, this reaches the container too.
    berth.signal(Signal::TERM)?;
    berth.wait_for_exit().await.map(drop)
}

fn buildah(arguments: &[&str]) -> Result<String> {
    let output = Command::new("buildah").args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "buildah {} failed", arguments.join(" "));
    Ok(String::from_utf8(output.stdout)?)
}
