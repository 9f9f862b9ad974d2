//! All that changes a claim on the API server. None of it runs on the engine's thread.

mod commit;
mod ticket;
mod undo;

use std::{sync::Arc, time::Duration};

use berth_framework::{Handle, ObjectKey, Pod};
use http::{Method, header::CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::Semaphore, time::timeout};

pub use self::{
    commit::{Reservation, Target},
    ticket::Ticket,
    undo::{Chores, Undo},
};

const CONCURRENT_PODS: usize = 24;
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Writer {
    client: kube::Client,
    handle: Handle,
    turns: Arc<Semaphore>,
    binding_timeout: Duration,
}

#[derive(Clone, Copy)]
enum Verb {
    Get,
    Create,
    Delete,
    /// A JSON merge patch, which replaces lists.
    Merge,
    /// A strategic merge patch, which adds to lists or takes from them.
    Amend,
}

struct Failure {
    /// The status code, if the server certainly changed nothing.
    refusal: Option<u16>,
    message: String,
}

impl Failure {
    fn is(&self, code: u16) -> bool {
        self.refusal == Some(code)
    }
}

/// A failure of our own, before anything was sent.
impl<T: ToString> From<T> for Failure {
    fn from(message: T) -> Self {
        Self { refusal: Some(0), message: message.to_string() }
    }
}

impl Writer {
    /// `None` in a simulation.
    pub fn new(handle: &Handle, binding_timeout: Duration) -> Option<Self> {
        Some(Self {
            client: handle.client()?.clone(),
            handle: handle.clone(),
            turns: Arc::new(Semaphore::new(CONCURRENT_PODS)),
            binding_timeout,
        })
    }

    async fn send<T: DeserializeOwned>(&self, verb: Verb, path: &str, body: Value) -> Result<T, Failure> {
        let (method, format) = match verb {
            Verb::Get => (Method::GET, "application/json"),
            Verb::Create => (Method::POST, "application/json"),
            Verb::Delete => (Method::DELETE, "application/json"),
            Verb::Merge => (Method::PATCH, "application/merge-patch+json"),
            Verb::Amend => (Method::PATCH, "application/strategic-merge-patch+json"),
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let request =
            http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, format).body(body)?;
        let unknown = |message| Failure { refusal: None, message };
        match timeout(REQUEST_DEADLINE, self.client.request_text(request)).await {
            Ok(Ok(json)) => serde_json::from_str(&json).map_err(|error| unknown(error.to_string())),
            Ok(Err(kube::Error::Api(status))) if (400..500).contains(&status.code) && status.code != 408 => {
                Err(Failure { refusal: Some(status.code), message: status.message })
            }
            Ok(Err(error)) => Err(unknown(error.to_string())),
            Err(_) => Err(unknown("the API server did not answer in time".into())),
        }
    }
}

fn claims_path(key: &ObjectKey) -> String {
    format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", key.namespace)
}

fn claim_path(key: &ObjectKey) -> String {
    format!("{}/{}", claims_path(key), key.name)
}

fn pod_path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name)
}
