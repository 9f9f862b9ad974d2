//! HTTP clients for our own servers.

use std::path::Path;

use anyhow::Result;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

/// A client for the server and user in a kubeconfig file.
pub async fn client_from_kubeconfig(path: &Path) -> Result<Client> {
    client(
        &Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?,
    )
}

/// A client for a server that has a self-signed certificate, or no TLS.
pub(crate) fn anonymous_client(url: &str) -> Result<Client> {
    let mut config = Config::new(url.parse()?);
    config.accept_invalid_certs = true;
    client(&config)
}

/// Unlike kube's default client, this one speaks HTTP/2, never retries and ignores proxy settings.
fn client(config: &Config) -> Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http()
        .enable_all_versions()
        .wrap_connector(tcp);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, "default"))
}

/// Succeeds if `path` answers with a success status.
pub(crate) async fn probe(client: &Client, path: &str) -> Result<()> {
    client.request_text(http::Request::get(path).body(Vec::new())?).await?;
    Ok(())
}
