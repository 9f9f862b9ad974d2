//! Runs a credential plugin by the `client.authentication.k8s.io` protocol.
//!
//! Errors name only the program. Its arguments, environment and output may hold credentials.

use std::{
    io::{IsTerminal, stdin},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::{Credential, Identity, build_bearer_header};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Leaves a user time to log in.
const INTERACTIVE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

pub async fn run_plugin(config: &ExecConfig) -> anyhow::Result<Credential> {
    let program = config.command.as_deref().context("the kubeconfig's exec entry has no command")?;
    let limit = if stdin().is_terminal() { INTERACTIVE_TIMEOUT } else { TIMEOUT };
    let output = timeout(limit, capture_output(program, config)).await;
    let output = output.unwrap_or_else(|_| Err(anyhow!("it did not exit within {limit:?}")));
    output.and_then(|it| parse_output(&it)).with_context(|| format!("the credential plugin {program} failed"))
}

async fn capture_output(program: &str, config: &ExecConfig) -> anyhow::Result<Vec<u8>> {
    let is_interactive = config.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    ensure!(
        is_interactive || config.interactive_mode != Some(ExecInteractiveMode::Always),
        "its interactiveMode is Always, and standard input is not a terminal"
    );
    let mut exec_info = json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &config.cluster {
        exec_info["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let variables = config.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let mut child = Command::new(program)
        .args(config.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", exec_info.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| config.install_hint.clone().unwrap_or_else(|| "it cannot be started".into()))?;

    let (stdout, mut output) = (child.stdout.take().context("it has no standard output")?, Vec::new());
    let byte_count = stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await?;
    ensure!(byte_count as u64 <= MAX_OUTPUT_BYTES, "it printed more than {MAX_OUTPUT_BYTES} bytes");
    let status = child.wait().await?;
    ensure!(status.success(), "{status}");
    Ok(output)
}

/// client-go accepts YAML as well as JSON.
fn parse_output(output: &[u8]) -> anyhow::Result<Credential> {
    let ExecCredential { status } =
        serde_saphyr::from_slice(output).map_err(|_| anyhow!("it did not print an ExecCredential"))?;
    let [token, certificate, key] = [status.token, status.client_certificate_data, status.client_key_data]
        .map(|field| field.filter(|text| !text.is_empty()));
    ensure!(certificate.is_some() == key.is_some(), "it printed only one of a certificate and a key");
    ensure!(token.is_some() || certificate.is_some(), "it printed neither a token nor a certificate");
    let identity = certificate.zip(key).map(|(pem, key)| Identity::from_pem(pem.as_bytes(), key.as_bytes()));
    Ok(Credential {
        authorization: token.as_deref().map(build_bearer_header).transpose()?,
        identity: identity.transpose()?.map(Arc::new),
        expiration: status.expiration_timestamp,
    })
}
