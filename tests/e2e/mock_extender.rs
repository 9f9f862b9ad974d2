//! An extender on loopback that answers as a test tells it to.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_rustls::TlsAcceptor;

type Reply = dyn Fn(String, Value) -> BoxFuture<'static, Value> + Send + Sync;

pub struct MockExtender {
    pub url: String,
    /// For the names `extender.test` and `localhost`, in PEM, if it speaks TLS.
    pub certificate: String,
    calls: Arc<Mutex<Vec<(String, Value)>>>,
    server: JoinHandle<()>,
}

impl MockExtender {
    /// `reply` gets the verb and the request's body.
    pub async fn start<F>(
        tls: bool,
        reply: impl Fn(String, Value) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Value> + Send + 'static,
    {
        let identity = rcgen::generate_simple_self_signed(["extender.test".into(), "localhost".into()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the only provider that is built in")]
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)?;
        let acceptor = tls.then(|| TlsAcceptor::from(Arc::new(config)));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("{}://{}/prefix", if tls { "https" } else { "http" }, listener.local_addr()?);
        let calls = Arc::<Mutex<Vec<_>>>::default();
        let log = calls.clone();
        let reply: Arc<Reply> = Arc::new(move |verb, args| {
            log.lock().unwrap().push((verb.clone(), args.clone()));
            Box::pin(reply(verb, args))
        });
        let server = tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let (reply, acceptor) = (reply.clone(), acceptor.clone());
                let service = service_fn(move |request| answer(request, reply.clone()));
                tokio::spawn(async move {
                    let http = http1::Builder::new();
                    match acceptor {
                        Some(tls) => http
                            .serve_connection(TokioIo::new(tls.accept(tcp).await.ok()?), service)
                            .await
                            .ok(),
                        None => http.serve_connection(TokioIo::new(tcp), service).await.ok(),
                    }
                });
            }
        });
        Ok(Self { url, certificate: identity.cert.pem(), calls, server })
    }

    /// The bodies of the requests so far with this verb.
    pub fn calls(&self, verb: &str) -> Vec<Value> {
        self.calls
            .lock()
            .unwrap()
            .iter()
            .filter(|(other, _)| other == verb)
            .map(|(_, args)| args.clone())
            .collect()
    }
}

impl Drop for MockExtender {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(request: Request<Incoming>, reply: Arc<Reply>) -> Result<Response<Full<Bytes>>, Infallible> {
    let verb = request.uri().path().trim_start_matches("/prefix/").to_owned();
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let reply = reply(verb, serde_json::from_slice(&body).unwrap_or_default()).await;
    let mut response = Response::new(reply.to_string().into());
    if reply["Error"] == "no share left" {
        // As the GPU sharing extender refuses a bind.
        *response.status_mut() = http::StatusCode::INTERNAL_SERVER_ERROR;
    }
    Ok(response)
}
