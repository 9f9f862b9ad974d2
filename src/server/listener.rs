//! Accepts TLS connections, and bounds what each can cost.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::certificate::Certificate;
use super::routes::Routes;

/// Further callers wait in the kernel's backlog.
pub const MAX_CONNECTIONS: usize = 256;
/// Further ones are closed at once, so that one slow caller cannot keep the kubelet's probes out.
const MAX_CONNECTIONS_PER_ADDRESS: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, so this also cuts off a caller who never reads the answer.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds a request's head, with room for a token that lists many groups.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// Errors such as running out of file descriptors persist, and must not spin the loop.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct Listener {
    tcp: TcpListener,
    certificate: Certificate,
}

impl Listener {
    pub async fn bind(address: SocketAddr, certificate: Certificate) -> anyhow::Result<Self> {
        let tcp = TcpListener::bind(address).await.with_context(|| {
            format!(
                "cannot listen on {address} (see --bind-address and --secure-port; port 0 turns serving off)"
            )
        })?;
        Ok(Self { tcp, certificate })
    }

    pub async fn serve(self, routes: Routes) {
        let routes = Arc::new(routes);
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        // Each connection holds a clone of its address's `Arc`.
        let mut callers = HashMap::<IpAddr, Arc<()>>::new();
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, peer) = self.accept().await;
            callers.retain(|_, shares| Arc::strong_count(shares) > 1);
            let shares = callers.entry(peer.ip()).or_default();
            if Arc::strong_count(shares) > MAX_CONNECTIONS_PER_ADDRESS {
                tracing::debug!(%peer, "refused a connection from an address that has too many");
                continue;
            }
            let (share, tls) = (shares.clone(), self.certificate.borrow().clone().into());
            let exchange = exchange(stream, tls, routes.clone());
            tokio::spawn(async move {
                if let Err(error) = exchange.await {
                    tracing::debug!(%peer, error = format!("{error:#}"), "dropped a connection");
                }
                drop((slot, share));
            });
        }
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.tcp.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            tokio::time::sleep(ACCEPT_BACKOFF).await;
        }
    }
}

async fn exchange(stream: TcpStream, tls: TlsAcceptor, routes: Arc<Routes>) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream =
        timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.context("the TLS handshake timed out")??;
    let service = service_fn(|request: http::Request<Incoming>| async {
        let (head, _body) = request.into_parts();
        Ok::<_, Infallible>(routes.respond(&head).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        // Probes and scrapes come seconds apart; idle connections would only use up slots.
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    Ok(timeout(EXCHANGE_TIMEOUT, connection).await.context("the request timed out")??)
}
