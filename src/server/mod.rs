//! The HTTPS endpoint: `/healthz`, `/livez`, `/readyz` and `/metrics`.

mod access;
mod cache;
mod certificate;
mod listener;
mod open_path;
mod routes;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Context;
use kube::Client;
use prometheus::Registry;

use self::access::Reviewer;
use self::listener::Listener;
pub use self::open_path::OpenPath;
use self::routes::Routes;
use crate::cluster::client::{ClientOptions, connect};
use crate::health::Health;

/// The flags that control the endpoint, under kube-scheduler's names.
#[derive(Clone, Debug, clap::Args)]
pub struct ServerOptions {
    /// Port on which to serve health checks and metrics over HTTPS; 0 turns serving off
    #[arg(long, value_name = "PORT", default_value_t = 10259)]
    pub secure_port: u16,

    /// IP address on which to listen
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,

    /// Serving certificate and its chain, in PEM; read again when it changes [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub tls_cert_file: Option<PathBuf>,

    /// Private key of --tls-cert-file, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_private_key_file: Option<PathBuf>,

    /// Kubeconfig with which to create TokenReviews [default: the scheduler's own]
    #[arg(long, value_name = "FILE")]
    pub authentication_kubeconfig: Option<PathBuf>,

    /// Kubeconfig with which to create SubjectAccessReviews [default: the scheduler's own]
    #[arg(long, value_name = "FILE")]
    pub authorization_kubeconfig: Option<PathBuf>,

    /// Paths that anyone may read, separated by commas; a trailing * matches any ending
    #[arg(long, value_name = "PATHS", value_delimiter = ',', default_value = "/healthz,/readyz,/livez")]
    pub authorization_always_allow_paths: Vec<OpenPath>,
}

impl ServerOptions {
    /// Unsets the flags that name the scheduler's own kubeconfig, so that its credentials are loaded only once.
    pub fn ignore_kubeconfig(mut self, own_path: Option<&Path>) -> Self {
        for flag in [&mut self.authentication_kubeconfig, &mut self.authorization_kubeconfig] {
            flag.take_if(|path| Some(path.as_path()) == own_path);
        }
        self
    }
}

/// Binds the port, then serves in the background for as long as the runtime lives.
///
/// Callers are reviewed through `fallback_client` where the options name no kubeconfig for that.
pub async fn start(
    options: ServerOptions,
    fallback_client: Client,
    health: Health,
    registry: Registry,
) -> anyhow::Result<()> {
    if options.secure_port == 0 {
        return Ok(());
    }
    let authentication = client_or(options.authentication_kubeconfig.as_deref(), &fallback_client)
        .await
        .context("--authentication-kubeconfig")?;
    let authorization = if options.authorization_kubeconfig == options.authentication_kubeconfig {
        authentication.clone()
    } else {
        client_or(options.authorization_kubeconfig.as_deref(), &fallback_client)
            .await
            .context("--authorization-kubeconfig")?
    };
    let routes = Routes {
        open_paths: options.authorization_always_allow_paths,
        reviewer: Reviewer::new(authentication, authorization),
        health,
        registry,
    };

    let address = SocketAddr::new(options.bind_address, options.secure_port);
    let certificate = match options.tls_cert_file.zip(options.tls_private_key_file) {
        Some((chain, key)) => certificate::from_files(chain, key)?,
        None => certificate::self_signed().context("cannot make a serving certificate")?,
    };
    let listener = Listener::bind(address, certificate).await?;
    tracing::info!(%address, "serving health checks and metrics over HTTPS");
    tokio::spawn(listener.serve(routes));
    Ok(())
}

async fn client_or(kubeconfig: Option<&Path>, fallback: &Client) -> anyhow::Result<Client> {
    match kubeconfig {
        Some(path) => connect(&ClientOptions { kubeconfig: Some(path.into()), rate: None }).await,
        None => Ok(fallback.clone()),
    }
}
