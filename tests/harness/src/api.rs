//! The Kubernetes API in plain JSON.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::Client;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Resource, TypeMeta};
use serde_json::{Value, json};

use crate::wait::eventually;

const PAGE_SIZE: usize = 2_000;
const CONCURRENT_CREATES: usize = 32;

/// Reads and writes objects of any kind. They are addressed by URL path: see [`path_of`] and [`pod_path`].
#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    pub fn client(&self) -> Client {
        self.0.clone()
    }

    /// Returns the object as stored. An object of a namespaced kind must name its namespace.
    pub async fn create(&self, object: impl Into<Value>) -> Result<Value> {
        let object = object.into();
        self.call(Method::POST, &collection_of(&object)?, Some(&object)).await
    }

    /// Creates many objects at once, so only roughly in order.
    pub async fn create_all(&self, objects: impl IntoIterator<Item = impl Into<Value>>) -> Result<()> {
        let creates = stream::iter(objects).map(|object| self.create(object));
        creates.buffer_unordered(CONCURRENT_CREATES).try_for_each(|_| async { Ok(()) }).await
    }

    /// For subresources and reviews, whose path an object does not give.
    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(&body)).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    /// Every item under `path`, which may have a query. Items carry their `apiVersion` and `kind`.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let (mut items, mut resume) = (Vec::new(), String::new());
        loop {
            let mut page = self.get(&format!("{path}{separator}limit={PAGE_SIZE}&continue={resume}")).await?;
            let kind = page["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
            let kind = kind.with_context(|| format!("{path} is not a list"))?.to_owned();
            for mut item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                item["apiVersion"] = page["apiVersion"].clone();
                item["kind"] = kind.as_str().into();
                items.push(item);
            }
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(items),
                Some(token) => resume = token.to_owned(),
            }
        }
    }

    /// Applies a JSON merge patch. To change a status, add `/status` to the path.
    pub async fn patch(&self, path: &str, patch: Value) -> Result<Value> {
        self.call(Method::PATCH, path, Some(&patch)).await
    }

    /// Deletes an object, or a whole collection, without a grace period.
    pub async fn delete(&self, path: &str) -> Result<()> {
        // A ReplicationController would otherwise wait for a garbage collector, which does not run here.
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        self.call(Method::DELETE, path, Some(&options)).await.map(drop)
    }

    /// Starts a graceful deletion. With no kubelet, a bound pod then stays terminating until [`Api::delete`].
    pub async fn terminate(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, Some(&json!({"gracePeriodSeconds": 3600}))).await.map(drop)
    }

    pub async fn bind(&self, namespace: &str, pod: &str, node: &str) -> Result<()> {
        let binding = json!({"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}});
        self.call(Method::POST, &format!("{}/binding", pod_path(namespace, pod)), Some(&binding))
            .await
            .map(drop)
    }

    /// Returns the pod's node.
    pub async fn wait_until_bound(&self, namespace: &str, name: &str) -> Result<String> {
        eventually(&format!("pod {namespace}/{name} to be bound"), || async {
            let pod = self.get(&pod_path(namespace, name)).await?;
            let node = pod["spec"]["nodeName"].as_str();
            Ok(node.with_context(|| format!("its status is {}", pod["status"]))?.to_owned())
        })
        .await
    }

    /// Returns the message of the pod's `Unschedulable` condition.
    pub async fn wait_until_unschedulable(&self, namespace: &str, name: &str) -> Result<String> {
        eventually(&format!("pod {namespace}/{name} to be unschedulable"), || async {
            let pod = self.get(&pod_path(namespace, name)).await?;
            ensure!(pod["spec"]["nodeName"].is_null(), "it is bound to {}", pod["spec"]["nodeName"]);
            Ok(refusal_of(&pod).with_context(|| format!("its status is {}", pod["status"]))?.to_owned())
        })
        .await
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let format =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, format).body(body)?;
        self.0.request(request).await.with_context(|| format!("{method} {path}"))
    }
}

/// The message of a pod's `Unschedulable` condition.
pub fn refusal_of(pod: &Value) -> Option<&str> {
    let mut conditions = pod["status"]["conditions"].as_array()?.iter();
    conditions.find(|c| c["type"] == "PodScheduled" && c["reason"] == "Unschedulable")?["message"].as_str()
}

pub fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

/// The URL path of an object.
pub fn path_of(object: &Value) -> Result<String> {
    let name = object["metadata"]["name"].as_str().context("the object has no name")?;
    Ok(format!("{}/{name}", collection_of(object)?))
}

fn collection_of(object: &Value) -> Result<String> {
    let field =
        |name| object[name].as_str().map(str::to_owned).with_context(|| format!("the object has no {name}"));
    let types = TypeMeta { api_version: field("apiVersion")?, kind: field("kind")? };
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
    Ok(DynamicObject::url_path(&resource, object["metadata"]["namespace"].as_str()))
}
