//! A proxy in front of our own API server that makes chosen requests go wrong.

mod reply;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use http::header::{ACCEPT, CONTENT_LENGTH, HOST};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::client::Body;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{SetOnce, watch};
use tokio::task::{JoinHandle, JoinSet};

pub use self::reply::Flow;
use self::reply::Reply;
use crate::client::client_from_kubeconfig;
use crate::control_plane::{ControlPlane, User, kubeconfig};
use crate::scratch::Scratch;
use crate::wait::eventually;

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub arrived: Instant,
}

impl Call {
    pub fn is_bind(&self) -> bool {
        self.method == Method::POST && self.path.ends_with("/binding")
    }

    pub fn is_bind_of(&self, pod: &str) -> bool {
        self.is_bind() && self.path.ends_with(&format!("/pods/{pod}/binding"))
    }

    /// Whether it writes the status of `object`, such as `pods/web`.
    pub fn is_status_of(&self, object: &str) -> bool {
        self.method == Method::PATCH && self.path.ends_with(&format!("/{object}/status"))
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    pub fn is_watch_of(&self, resource: &str) -> bool {
        self.is_watch() && self.path.rsplit('/').next() == Some(resource)
    }
}

/// What happens to a request that a [`Rule`] matches.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answer with this status. The API server never sees the request.
    Status(u16),
    /// Wait until the rule is lifted, then treat the request as if it had just arrived.
    Hold,
    /// Let the API server act on the request, then close the connection without a reply.
    DropReply,
    /// Answer 429 as the API server's flow control does: in plain text, with these seconds in `Retry-After`.
    Throttle(u64),
    /// Answer a watch as the API server does when its history is gone: with 200, and an event that says 410.
    Expire,
}

/// A fault in force. It lasts until it is used up or lifted, whether or not this handle is kept.
pub struct Rule {
    matches: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    fault: Fault,
    limit: usize,
    hits: AtomicUsize,
    lifted: SetOnce<()>,
}

impl Rule {
    /// How many requests have met the fault.
    pub fn hits(&self) -> usize {
        self.hits.load(SeqCst)
    }

    pub async fn wait_for_hits(&self, count: usize) -> Result<()> {
        eventually(&format!("{count} requests to meet the fault {:?}", self.fault), || async {
            ensure!(self.hits() >= count, "{} did", self.hits());
            Ok(())
        })
        .await
    }

    /// Ends the fault, and releases the requests that it holds.
    pub fn lift(&self) {
        let _ = self.lifted.set(());
    }

    fn claims(&self, call: &Call) -> bool {
        let count_hit = |hits| (hits < self.limit).then(|| hits + 1);
        !self.lifted.initialized()
            && (self.matches)(call)
            && self.hits.try_update(SeqCst, SeqCst, count_hit).is_ok()
    }
}

/// Serves plain HTTP/1.1 on loopback, and forwards as [`User::Scheduler`]. Watches stream through.
pub struct FaultProxy {
    relay: Arc<Relay>,
    server: JoinHandle<()>,
    kubeconfig: PathBuf,
    _files: Scratch,
}

impl FaultProxy {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let cluster = json!({"server": format!("http://{}", listener.local_addr()?)});
        let files = Scratch::new()?;
        let kubeconfig = files.write("kubeconfig", kubeconfig(&cluster, &json!({})))?;
        let upstream = client_from_kubeconfig(&plane.kubeconfig(User::Scheduler)).await?;
        let relay = Arc::new(Relay {
            upstream,
            rules: Mutex::default(),
            calls: Mutex::default(),
            failed_calls: Mutex::default(),
            watches: Mutex::default(),
            disguise: Mutex::default(),
        });
        let server = tokio::spawn(serve(listener, relay.clone()));
        Ok(Self { relay, server, kubeconfig, _files: files })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.clone()
    }

    /// From now on asks only for JSON, and shows the client each pair's second text for its first, in both
    /// directions. That can stand in for a field or an API that the server lacks.
    pub fn disguise(&self, pairs: Disguise) {
        *lock(&self.relay.disguise) = pairs;
    }

    /// Applies `fault` to every request that `matches`. Where rules overlap, the oldest wins.
    pub fn inject(&self, fault: Fault, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Arc<Rule> {
        self.inject_times(usize::MAX, fault, matches)
    }

    /// Applies `fault` to the next `limit` requests that match.
    pub fn inject_times(
        &self,
        limit: usize,
        fault: Fault,
        matches: impl Fn(&Call) -> bool + Send + Sync + 'static,
    ) -> Arc<Rule> {
        let rule = Arc::new(Rule {
            matches: Box::new(matches),
            fault,
            limit,
            hits: 0.into(),
            lifted: SetOnce::new(),
        });
        lock(&self.relay.rules).push(rule.clone());
        rule
    }

    /// Changes how the watches of `resource` that are open now flow, once there is one. Later ones are spared.
    pub async fn set_flow(&self, resource: &str, flow: Flow) -> Result<()> {
        eventually(&format!("a watch of {resource}"), || async {
            let watches = lock(&self.relay.watches);
            let chosen = watches.iter().filter(|(call, _)| call.is_watch_of(resource));
            ensure!(chosen.filter(|(_, valve)| valve.send(flow).is_ok()).count() > 0, "none is open");
            Ok(())
        })
        .await
    }

    /// Every request so far, faulted or not, in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        lock(&self.relay.calls).clone()
    }

    /// [`FaultProxy::calls`], which it then forgets.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut lock(&self.relay.calls))
    }

    /// The requests that the API server itself answered with an error, each with the status code.
    pub fn list_failed_calls(&self) -> Vec<(Call, u16)> {
        lock(&self.relay.failed_calls).clone()
    }

    pub fn count(&self, matches: impl Fn(&Call) -> bool) -> usize {
        lock(&self.relay.calls).iter().filter(|call| matches(call)).count()
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, relay: Arc<Relay>) {
    // Owned here, so that stopping the server closes its connections too.
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let _ = socket.set_nodelay(true);
        let relay = relay.clone();
        let service = service_fn(move |request| relay.clone().answer(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

type Disguise = &'static [[&'static str; 2]];

struct Relay {
    upstream: Client,
    rules: Mutex<Vec<Arc<Rule>>>,
    calls: Mutex<Vec<Call>>,
    failed_calls: Mutex<Vec<(Call, u16)>>,
    disguise: Mutex<Disguise>,
    watches: Mutex<Vec<(Call, watch::Sender<Flow>)>>,
}

impl Relay {
    /// An error makes hyper close the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Reply>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        let mut body = body.collect().await?.to_bytes();
        let disguise = *lock(&self.disguise);
        for [real, shown] in disguise {
            head.headers.remove(ACCEPT);
            head.headers.remove(CONTENT_LENGTH);
            head.uri = head.uri.to_string().replace(shown, real).parse()?;
            body = String::from_utf8_lossy(&body).replace(shown, real).into();
        }
        let query = head.uri.query().unwrap_or_default().to_owned();
        let call = Call {
            method: head.method.clone(),
            path: head.uri.path().to_owned(),
            query,
            arrived: Instant::now(),
        };
        let request = Request::from_parts(head, Body::from(body));
        lock(&self.calls).push(call.clone());

        while let Some(rule) = self.rule_for(&call) {
            match rule.fault {
                Fault::Status(code) => return reply::failure(code),
                Fault::Throttle(seconds) => return reply::throttled(seconds),
                Fault::Expire => return reply::expired(),
                Fault::Hold => _ = rule.lifted.wait().await,
                Fault::DropReply => {
                    self.upstream.send(request).await?;
                    bail!("dropping the reply");
                }
            }
        }
        let response = self.upstream.send(request).await?;
        if !response.status().is_success() {
            lock(&self.failed_calls).push((call.clone(), response.status().as_u16()));
        }
        if !disguise.is_empty() {
            return Ok(reply::disguised(response, disguise));
        }
        if !call.is_watch() {
            return Ok(response.map(reply::whole));
        }
        let (valve, flow) = watch::channel(Flow::Open);
        let mut watches = lock(&self.watches);
        watches.retain(|(_, valve)| !valve.is_closed());
        watches.push((call, valve));
        Ok(response.map(|body| reply::regulated(body, flow)))
    }

    fn rule_for(&self, call: &Call) -> Option<Arc<Rule>> {
        lock(&self.rules).iter().find(|rule| rule.claims(call)).cloned()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
