//! Credentials that change while Berth runs, against an API server that verifies them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use berth_harness::{Scheduler, Scratch, User, node, output_of, pod};
use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::unready;
use crate::cluster::{Cluster, berth};
use crate::mock_extender::MockExtender;

fn write_kubeconfig(cluster: &Cluster, files: &Scratch, user: Value) -> Result<PathBuf> {
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(cluster.plane().kubeconfig(User::Scheduler))?)?;
    kubeconfig["users"][0]["user"] = user;
    files.write("kubeconfig", kubeconfig.to_string())
}

/// A user whose plugin prints the file `credential`, and appends a line to the file `runs`.
fn build_exec_user(files: &Scratch) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", r#"cd "$DIRECTORY" && echo "$KUBERNETES_EXEC_INFO" >> runs && cat credential"#],
        "env": [{"name": "DIRECTORY", "value": files.path()}],
        "interactiveMode": "IfAvailable",
        "provideClusterInfo": true,
    }})
}

fn write_exec_credential(files: &Scratch, status: Value) -> Result<()> {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    Ok(fs::rename(files.write("next", credential.to_string())?, files.path().join("credential"))?)
}

async fn assert_schedules(cluster: &Cluster, berth: &mut Scheduler, secrets: &[&str]) -> Result<()> {
    berth.wait_until_ready().await?;
    cluster.add([node("n1")]).await?;
    cluster.place(pod("").set("metadata.generateName", "web-")).await?;
    let log = berth.process.log();
    assert!(secrets.iter().all(|secret| !log.contains(secret)), "{log}");
    Ok(())
}

#[tokio::test]
async fn an_exec_plugin_runs_once_at_start_up() -> Result<()> {
    let (cluster, files) = (Cluster::without_crd().await?, Scratch::new()?);
    let token = cluster.plane().token(User::Scheduler);
    write_exec_credential(&files, json!({"token": token}))?;
    let kubeconfig = write_kubeconfig(&cluster, &files, build_exec_user(&files))?;
    let command = berth().electing().flag("-v=5");
    let mut berth =
        command.kubeconfig(kubeconfig).reviewing_with_own_kubeconfig().spawn(cluster.plane()).await?;
    assert_schedules(&cluster, &mut berth, &[&token]).await?;

    let runs = fs::read_to_string(files.path().join("runs"))?;
    assert_eq!(runs.lines().count(), 1);
    let exec_info: Value = serde_json::from_str(&runs)?;
    assert_eq!(exec_info["spec"]["interactive"], false);
    assert_eq!(exec_info["spec"]["cluster"]["server"], cluster.plane().port().url("https"));
    Ok(())
}

#[tokio::test]
async fn an_exec_token_is_renewed_after_a_401() -> Result<()> {
    let (cluster, files) = (Cluster::new().await?, Scratch::new()?);
    write_exec_credential(&files, json!({"token": "revoked-token"}))?;
    let kubeconfig = write_kubeconfig(&cluster, &files, build_exec_user(&files))?;
    let mut berth = berth().kubeconfig(kubeconfig).spawn(cluster.plane()).await?;
    unready(&berth, &["cannot list pods"]).await?;

    let token = cluster.plane().token(User::Scheduler);
    write_exec_credential(&files, json!({"token": token}))?;
    assert_schedules(&cluster, &mut berth, &["revoked-token", &token]).await
}

/// The first certificate authenticates a user without permissions, so no 401 and no reconnection helps.
#[tokio::test]
async fn a_new_client_certificate_from_files_or_a_plugin_replaces_the_connection() -> Result<()> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let files = Scratch::new()?;
    let flag = format!("--client-ca-file={}", files.write("ca.pem", authority.pem())?.display());
    let cluster = Cluster::with_flags(&[&flag]).await?;
    let issue_certificate = |user: User| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, user.name());
        let (certificate, key) = (params.signed_by(&key, &authority)?.pem(), key.serialize_pem());
        files.write("client.pem", &certificate)?;
        files.write("client.key", &key)?;
        let status = json!({
            "clientCertificateData": certificate,
            "clientKeyData": key,
            "expirationTimestamp": Timestamp::now(),
        });
        write_exec_credential(&files, status)
    };

    for user in
        [json!({"client-certificate": "client.pem", "client-key": "client.key"}), build_exec_user(&files)]
    {
        issue_certificate(User::Unprivileged)?;
        let kubeconfig = write_kubeconfig(&cluster, &files, user)?;
        let mut berth = berth().kubeconfig(kubeconfig).spawn(cluster.plane()).await?;
        unready(&berth, &["cannot list pods"]).await?;

        issue_certificate(User::Scheduler)?;
        assert_schedules(&cluster, &mut berth, &["PRIVATE KEY"]).await?;
        cluster.api.delete("/api/v1/nodes/n1").await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_oidc_token_is_refreshed_from_a_provider_with_a_private_authority() -> Result<()> {
    let (cluster, files) = (Cluster::new().await?, Scratch::new()?);
    let (token, issuer) = (cluster.plane().token(User::Scheduler), Arc::new(OnceLock::<String>::new()));
    let (id_token, base_url) = (token.clone(), issuer.clone());
    let provider = MockExtender::start(true, move |path, _| {
        std::future::ready(match path.as_str() {
            "token" => json!({"id_token": id_token}),
            _ => json!({"token_endpoint": base_url.get().map(|url| format!("{url}/token"))}),
        })
    })
    .await?;
    let settings = json!({
        "idp-issuer-url": issuer.get_or_init(|| provider.url.replace("127.0.0.1", "localhost")),
        "idp-certificate-authority-data": ByteString(provider.certificate.clone().into()),
        "client-id": "berth",
        "id-token": "revoked-token",
        "refresh-token": "secret-refresh-token",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    let mut berth =
        berth().kubeconfig(write_kubeconfig(&cluster, &files, user)?).spawn(cluster.plane()).await?;

    assert_schedules(&cluster, &mut berth, &["revoked-token", "secret-refresh-token", &token]).await?;
    assert_eq!(provider.calls("token").len(), 1);
    Ok(())
}

#[tokio::test]
async fn missing_files_in_the_kubeconfig_variable_are_skipped() -> Result<()> {
    let (cluster, files) = (Cluster::new().await?, Scratch::new()?);
    let simulate = |paths: &[&Path]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        output_of(command.args(["simulate", "--cluster"]).env("KUBECONFIG", std::env::join_paths(paths)?))
    };
    cluster.add([node("n1")]).await?;
    let missing = files.path().join("missing");
    let without_context = files.write("empty", "current-context: ''\n")?;

    simulate(&[&missing, &without_context, &cluster.plane().kubeconfig(User::Admin)])?;
    let error = simulate(&[&missing]).unwrap_err().to_string();
    assert!(error.contains("no file in KUBECONFIG exists"), "{error}");
    Ok(())
}
