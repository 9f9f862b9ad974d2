//! Finds the API server's address and our credentials.

use std::env;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use http::{HeaderValue, Uri};
use kube::Config;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use serde_json::json;

use super::redact;

/// `None` if there is no kubeconfig. Unlike [`Config::infer`], this reports a broken one instead of moving on to
/// the in-cluster account, which may belong to another cluster.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Option<Config>> {
    let from_env = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let in_home = env::home_dir().map(|home| home.join(".kube").join("config")).filter(|file| file.exists());
    let (source, paths) = match (path, from_env, in_home) {
        (Some(path), ..) => (path.display().to_string(), vec![path.into()]),
        (None, Some(list), _) => {
            // As with kubectl, a missing file is skipped. One that cannot be examined is an error later.
            let paths = Vec::from_iter(env::split_paths(&list).filter(|it| it.try_exists().unwrap_or(true)));
            ensure!(!paths.is_empty(), "no file in KUBECONFIG exists: {}", list.display());
            (format!("{} (from KUBECONFIG)", list.display()), paths)
        }
        (None, None, Some(file)) => (file.display().to_string(), vec![file]),
        (None, None, None) if context.is_some() => bail!("--context needs a kubeconfig, and there is none"),
        (None, None, None) => return Ok(None),
    };
    let overrides = Kubeconfig { current_context: context.map(Into::into), ..Kubeconfig::default() };
    let merged = paths.iter().try_fold(overrides, |merged, path| {
        let mut next = Kubeconfig::read_from(path)?;
        // kubectl writes an empty one, which must not override a later file's.
        next.current_context.take_if(|name| name.is_empty());
        merged.merge(next)
    });
    let config = resolve(merged).await.with_context(|| format!("cannot use the kubeconfig {source}"))?;
    Ok(Some(config))
}

/// For an anonymous client of another server, with the rules for certificate authorities and proxies that apply
/// to the API server.
pub async fn resolve_server(server: Cluster) -> anyhow::Result<Config> {
    let kubeconfig = serde_json::from_value(json!({
        "current-context": "server",
        "contexts": [{"name": "server", "context": {"cluster": "server"}}],
        "clusters": [{"name": "server", "cluster": server}],
    }))?;
    resolve(Ok(kubeconfig)).await
}

pub fn in_cluster() -> anyhow::Result<Config> {
    Config::incluster().map_err(|error| {
        anyhow!(
            "no cluster to connect to: pass --kubeconfig, set KUBECONFIG, create ~/.kube/config, \
             or run in a pod with a service account (in-cluster: {error})"
        )
    })
}

async fn resolve(read: Result<Kubeconfig, KubeconfigError>) -> anyhow::Result<Config> {
    let kubeconfig = read.map_err(redact::kubeconfig_error)?;
    let names_a_proxy = names_a_proxy(&kubeconfig);
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .map_err(redact::kubeconfig_error)?;
    ensure!(
        matches!(config.cluster_url.scheme_str(), Some("https" | "http")),
        "the cluster's server must start with https:// or http://"
    );
    // As with kubectl, HTTPS_PROXY does not apply to a local cluster.
    if !names_a_proxy && is_loopback(&config.cluster_url) {
        config.proxy_url = None;
    }
    prepare_token(&mut config.auth_info)?;
    Ok(config)
}

/// Whether the current context's cluster has a `proxy-url` of its own.
fn names_a_proxy(kubeconfig: &Kubeconfig) -> bool {
    let proxy_url = || {
        let current = kubeconfig.current_context.as_ref()?;
        let context = kubeconfig.contexts.iter().find(|named| named.name == *current)?.context.as_ref()?;
        let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?;
        cluster.cluster.as_ref()?.proxy_url.as_ref()
    };
    proxy_url().is_some_and(|url| !url.is_empty())
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// kube puts tokens in a header as they are: a stray newline makes it panic, or fail every request.
fn prepare_token(auth: &mut AuthInfo) -> anyhow::Result<()> {
    if let Some(token) = &mut auth.token {
        *token = token.expose_secret().trim().into();
        ensure!(
            HeaderValue::from_str(token.expose_secret()).is_ok(),
            "the token contains control characters"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::cluster::client::{ClientOptions, connect};

    const SERVER: &str = "server: 'http://127.0.0.1:1'";

    fn kubeconfig(cluster: &str, user: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "current-context: test\n\
             contexts: [{{name: test, context: {{cluster: test, user: test}}}}]\n\
             clusters: [{{name: test, cluster: {{insecure-skip-tls-verify: true, {cluster}}}}}]\n\
             users: [{{name: test, user: {{{user}}}}}]\n"
        );
        fs::write(&file, text).unwrap();
        file
    }

    #[tokio::test]
    async fn errors_name_the_fault_and_hide_credentials() {
        let exec = |script| format!("exec: {{apiVersion: v1, command: sh, args: [-c, '{script}']}}");
        let cases = [
            (SERVER, "token: hunter2, as: [".into(), "line 4"),
            (SERVER, r#"token: "hunter2\nmore""#.into(), "control characters"),
            (SERVER, exec("echo hunter2; exit 3"), "exit status: 3"),
            (SERVER, exec("echo hunter2"), "ExecCredential"),
            (SERVER, exec("yes hunter2 2>/dev/null"), "more than 1048576 bytes"),
            (SERVER, exec(r#"echo "{status: {clientKeyData: hunter2}}""#), "only one of"),
            (
                SERVER,
                exec(r#"echo "{status: {clientKeyData: hunter2, clientCertificateData: x}}""#),
                "private key",
            ),
            (SERVER, "auth-provider: {name: oidc, config: {refresh-token: hunter2}}".into(), "client-id"),
            ("server: '127.0.0.1:1'", "token: hunter2".into(), "https://"),
            (&format!("{SERVER}, proxy-url: 'ftp://me:hunter2@127.0.0.1:1'"), String::new(), "proxy"),
        ];
        for (cluster, user, fault) in cases {
            let file = kubeconfig(cluster, &user);
            let options = ClientOptions { kubeconfig: Some(file.path().into()), rate: None };
            let error = format!("{:?}", connect(&options).await.err().expect(fault));
            assert!(error.contains(fault) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn recognises_loopback_servers() {
        for url in ["https://localhost:6443", "https://127.0.0.2", "https://[::1]:6443"] {
            assert!(is_loopback(&Uri::from_static(url)), "{url}");
        }
        assert!(!is_loopback(&Uri::from_static("https://localhost.example")));
    }
}
