//! What a scheduler says about a pod.

use std::pin::pin;

use anyhow::{Context, Result, bail};
use berth_harness::{Api, PATIENCE, path_of};
use futures::TryStreamExt;
use kube::api::WatchEvent;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Bound(String),
    /// The first sentence of the reason.
    Refused(String),
    /// The cycle ended in an error, whose wording is each scheduler's own.
    Failed,
}

/// Creates a pod for `scheduler`, and returns the first answer that it gets.
pub async fn ask(api: &Api, scheduler: &str, pod: &Value) -> Result<Answer> {
    let mut pod = pod.clone();
    pod["spec"]["schedulerName"] = scheduler.into();
    let created = api.create(pod.clone()).await.with_context(|| format!("creating {pod}"))?;
    let answer = tokio::time::timeout(PATIENCE, watch(api, &created)).await;
    answer.with_context(|| format!("{scheduler} never answered {pod}"))?
}

/// [`ask`], and then delete the pod.
pub async fn ask_and_withdraw(api: &Api, scheduler: &str, pod: &Value) -> Result<Answer> {
    let answer = ask(api, scheduler, pod).await?;
    api.delete(&path_of(pod)?).await?;
    Ok(answer)
}

async fn watch(api: &Api, pod: &Value) -> Result<Answer> {
    let [namespace, name, version] = ["namespace", "name", "resourceVersion"]
        .map(|field| pod["metadata"][field].as_str().unwrap_or_default());
    let query = format!("watch=true&fieldSelector=metadata.name%3D{name}&resourceVersion={version}");
    let request =
        http::Request::get(format!("/api/v1/namespaces/{namespace}/pods?{query}")).body(Vec::new())?;
    let client = api.client();
    let mut events = pin!(client.request_events::<Value>(request).await?);
    while let Some(WatchEvent::Modified(pod)) = events.try_next().await? {
        if let Some(answer) = read(&pod) {
            return Ok(answer);
        }
    }
    bail!("the watch of {name} ended without an answer")
}

fn read(pod: &Value) -> Option<Answer> {
    if let Some(node) = pod["spec"]["nodeName"].as_str() {
        return Some(Answer::Bound(node.into()));
    }
    let condition = pod["status"]["conditions"].as_array()?.iter().find(|c| c["type"] == "PodScheduled")?;
    let sentence = condition["message"].as_str()?.split_inclusive(". ").next()?.trim_end();
    Some(if condition["reason"] == "Unschedulable" {
        Answer::Refused(sentence.into())
    } else {
        Answer::Failed
    })
}
