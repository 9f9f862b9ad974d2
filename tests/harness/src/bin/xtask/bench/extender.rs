//! A loopback extender that does as little as one can: it drops one node in ten, and scores by name.

use std::net::Ipv4Addr;

use anyhow::Result;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Nodes<'a> {
    #[serde(borrow)]
    node_names: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Priority<'a> {
    host: &'a str,
    score: u8,
}

/// Serves for as long as `tasks` lives. Returns its entry for a scheduler's configuration.
pub async fn start(tasks: &mut JoinSet<()>) -> Result<Value> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tasks.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let _ = socket.set_nodelay(true);
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(answer)));
        }
    });
    Ok(json!({
        "urlPrefix": url,
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "weight": 1,
        "nodeCacheCapable": true,
    }))
}

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let mut nodes: Nodes = serde_json::from_slice(&body)?;
    let digit = |name: &str| name.bytes().last().unwrap_or_default() % 10;
    let reply = if head.uri.path() == "/filter" {
        nodes.node_names.retain(|name| digit(name) != 0);
        serde_json::to_vec(&nodes)?
    } else {
        let priorities = nodes.node_names.iter().map(|host| Priority { host, score: digit(host) });
        serde_json::to_vec(&priorities.collect::<Vec<_>>())?
    };
    Ok(Response::new(reply.into()))
}
