//! The client for the API server.
//!
//! kube's default stack does not suit a scheduler: it opens a connection per concurrent request, leaves
//! Nagle's algorithm on and silently retries writes. This one multiplexes over HTTP/2 and never retries.
//! It puts no deadline on requests; callers do.

mod credentials;
mod kubeconfig;
mod redact;
mod sender;
#[cfg(test)]
mod tests;
mod throttle;
mod transport;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response};
use kube::client::{Body, ClientBuilder, ConfigExt};
use kube::{Client, Config};
use tower::util::MapErrLayer;
use tower::{BoxError, Service, ServiceBuilder};

use self::credentials::Credentials;
use self::sender::Sender;
pub use self::throttle::Rate;
use self::throttle::ThrottleLayer;
use super::Fence;
use crate::metrics::WriteMetrics;

/// How to reach the API server.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    /// Without one: `$KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Without one, requests go out as fast as they are made.
    pub rate: Option<Rate>,
}

/// For a caller that needs one client, and has no lease to keep to.
pub async fn connect(options: &ClientOptions) -> anyhow::Result<Client> {
    connect_in(options, None).await
}

/// Likewise, through the named context of the kubeconfig and not its current one.
pub async fn connect_in(options: &ClientOptions, context: Option<&str>) -> anyhow::Result<Client> {
    ApiServer::locate(options.kubeconfig.as_deref(), context).await?.client(options.rate, &Fence::default())
}

/// The server's address and our credentials, from which to make clients.
#[derive(Clone)]
pub struct ApiServer {
    config: Config,
    credentials: Arc<Credentials>,
    write_metrics: Arc<WriteMetrics>,
    in_cluster: bool,
}

impl ApiServer {
    /// See [`ClientOptions::kubeconfig`].
    pub async fn locate(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let from_file = kubeconfig::load(path, context).await?;
        let in_cluster = from_file.is_none();
        let mut config = from_file.map_or_else(kubeconfig::in_cluster, Ok)?;
        config.default_retry = false;
        config.connect_timeout = Some(transport::CONNECT_TIMEOUT);
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
        let credentials = Credentials::load(&mut config.auth_info).await?.into();
        Ok(Self { config, credentials, write_metrics: WriteMetrics::new()?.into(), in_cluster })
    }

    /// Counts the writes of every client that is made from this.
    pub fn write_metrics(&self) -> &WriteMetrics {
        &self.write_metrics
    }

    /// The namespace of Berth's pod, if it uses that pod's service account.
    pub fn own_namespace(&self) -> Option<&str> {
        self.in_cluster.then(|| self.config.default_namespace.trim())
    }

    /// Builds a client. Its connection opens with the first request and is shared by its clones.
    ///
    /// kube-apiserver by default serves 100 requests at once on a connection, watches included; more wait
    /// their turn. What must never wait behind the rest needs a client of its own.
    pub fn client(&self, rate: Option<Rate>, fence: &Fence) -> anyhow::Result<Client> {
        let throttle = rate.map(ThrottleLayer::new).transpose()?;
        self.build(throttle, fence).map_err(redact::client_error).context("cannot set up the API client")
    }

    /// For what a standby sends too: the lease, and reviews.
    pub fn unfenced_client(&self) -> anyhow::Result<Client> {
        self.client(None, &Fence::default())
    }

    fn build(&self, throttle: Option<ThrottleLayer>, fence: &Fence) -> kube::Result<Client> {
        if self.config.proxy_url.is_some() {
            // kube knows the proxy protocols, at the price of HTTP/1.1.
            return self.build_with_transport(throttle, fence, |config, _| {
                let redact = MapErrLayer::new(redact::request_error);
                let proxied = ClientBuilder::try_from(config.clone())?.with_layer(&redact).build();
                Ok(tower::service_fn(move |request| {
                    let proxied = proxied.clone();
                    async move { Ok(proxied.send(request).await?) }
                }))
            });
        }
        self.build_with_transport(throttle, fence, |config, fence| {
            Ok(ServiceBuilder::new()
                .map_err(redact::request_error)
                .layer(config.base_uri_layer())
                .layer(config.extra_headers_layer()?)
                .option_layer(config.auth_layer()?)
                .service(transport::new(config, fence)?))
        })
    }

    fn build_with_transport<S, B>(
        &self,
        throttle: Option<ThrottleLayer>,
        fence: &Fence,
        build_transport: fn(&Config, &Fence) -> kube::Result<S>,
    ) -> kube::Result<Client>
    where
        S: Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send>
            + Clone
            + Send
            + 'static,
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let sender = Arc::new(Sender::new(self.clone(), fence.clone(), build_transport)?);
        let service =
            ServiceBuilder::new().option_layer(throttle).service_fn(move |it| sender.clone().send(it));
        Ok(Client::new(service, &self.config.default_namespace))
    }
}
