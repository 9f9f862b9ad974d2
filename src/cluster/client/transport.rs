//! The connection to the API server: a single one over HTTP/2, else a pool over HTTP/1.1.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt, RustlsTlsError};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tower::{BoxError, Service, ServiceExt};

use crate::cluster::fence::{Fence, Fenced};

/// Covers the name look-up, TCP and TLS together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// Everything shares the connection, so a dead one must be noticed as soon as a stalled watch is.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// The most that waits here, unread, of a watch or of a protobuf page of a list.
const STREAM_WINDOW: u32 = 1 << 20;
/// Many streams' worth, so that watches that nobody is reading cannot stall the replies to binds.
const CONNECTION_WINDOW: u32 = 256 * STREAM_WINDOW;

type Stream = MaybeHttpsStream<Fenced<TokioIo<TcpStream>>>;

/// A service that sends requests with absolute URIs to the server in `config`.
pub fn new(
    config: &Config,
    fence: &Fence,
) -> kube::Result<
    impl Service<Request<Body>, Response = Response<Incoming>, Error = BoxError, Future: Send> + Clone + use<>,
> {
    let transport = Arc::new(Transport {
        server: config.cluster_url.clone(),
        connector: Connector::new(config, fence)?,
        client: OnceCell::new(),
    });
    Ok(tower::service_fn(move |request| transport.clone().send(request)))
}

struct Transport {
    server: Uri,
    connector: Connector,
    client: OnceCell<Client<Connector, Body>>,
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        // Boxed to keep the set-up's state out of every request's future.
        let client = self.client.get_or_try_init(|| Box::pin(self.negotiate())).await?;
        Ok(client.request(request).await?)
    }

    /// hyper dials once per waiting request unless it is told beforehand that the server speaks HTTP/2,
    /// which some load balancers do not. So we dial first, and hand it the connection with the answer.
    async fn negotiate(&self) -> Result<Client<Connector, Body>, BoxError> {
        let stream = self.connector.clone().oneshot(self.server.clone()).await?;
        let http2 = stream.connected().is_negotiated_h2();
        tracing::debug!(http2, "connected to the API server");
        Ok(Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            // The pool would take a connection that carries only watches for an idle one.
            .pool_idle_timeout((!http2).then_some(HTTP1_IDLE_TIMEOUT))
            .http2_only(http2)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(self.connector.starting_with(stream)))
    }
}

#[derive(Clone)]
struct Connector {
    https: HttpsConnector<Fenced<HttpConnector>>,
    /// Handed out before any other is dialled.
    open: Arc<Mutex<Option<Stream>>>,
}

impl Connector {
    fn new(config: &Config, fence: &Fence) -> kube::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // Shared out among a name's addresses, so that a dead one does not use up all the time.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

        let mut tls =
            HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
        if let Some(name) = config.tls_server_name.clone().filter(|name| !name.is_empty()) {
            let name =
                name.try_into().map_err(RustlsTlsError::InvalidServerName).map_err(kube::Error::RustlsTls)?;
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(Self { https: tls.enable_all_versions().wrap_connector(fence.around(tcp)), open: Arc::default() })
    }

    fn starting_with(&self, stream: Stream) -> Self {
        Self { https: self.https.clone(), open: Arc::new(Mutex::new(Some(stream))) }
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.https.poll_ready(context)
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        if let Some(stream) = self.open.lock().ok().and_then(|mut open| open.take()) {
            return Box::pin(async { Ok(stream) });
        }
        let dial = tokio::time::timeout(CONNECT_TIMEOUT, self.https.call(server));
        Box::pin(async { dial.await.map_err(|_| "timed out connecting to the API server")? })
    }
}
