//! The least that a scheduler can ask of the API server: one protobuf watch of pods, and a binding for each.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_harness::{Api, client_from_kubeconfig};
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::client::Body;

use super::clusters::{namespace_name, node_name, pod_name};

const BINDS_IN_FLIGHT: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    kubeconfig: PathBuf,
    nodes: usize,
    pods: usize,
    namespaces: usize,
}

/// Deals the pods out to the nodes, heedless of any rule, and runs until it is killed.
pub async fn run(args: Args) -> Result<()> {
    let api = Api::new(client_from_kubeconfig(&args.kubeconfig).await?);
    let watch = open_watch(&api).await?;
    let binds = stream::iter(0..args.pods).map(Ok).try_for_each_concurrent(BINDS_IN_FLIGHT, async |index| {
        api.bind(&namespace_name(index % args.namespaces), &pod_name(index), &node_name(index % args.nodes))
            .await
    });
    tokio::try_join!(binds, keep_watching(&api, watch)).map(drop)
}

async fn open_watch(api: &Api) -> Result<Body> {
    let list = api.get("/api/v1/pods?limit=1").await?;
    let version = list["metadata"]["resourceVersion"].as_str().context("the list of pods has no version")?;
    let request = Request::get(format!("/api/v1/pods?watch=true&resourceVersion={version}"))
        .header(ACCEPT, "application/vnd.kubernetes.protobuf")
        .body(Body::empty())?;
    let response = api.client().send(request).await?;
    ensure!(response.status().is_success(), "watching pods: {}", response.status());
    Ok(response.into_body())
}

/// The server hangs up on a watcher that falls behind in a burst. This one then carries on from the present.
async fn keep_watching(api: &Api, mut watch: Body) -> Result<()> {
    loop {
        while watch.frame().await.transpose()?.is_some() {}
        watch = open_watch(api).await?;
    }
}
