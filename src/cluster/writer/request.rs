//! One write to the API server, and whether it is worth repeating.

use std::time::Duration;

use berth_framework::Pod;
use http::{Method, header::CONTENT_TYPE};
use kube::{Client, core::Status};
use serde::Serialize;
use tokio::time::{sleep, timeout};

/// A little more than the API server's own limit, so that a request which we give up on cannot land later.
pub const DEADLINE: Duration = Duration::from_secs(65);
/// Between the attempts of [`send_while`], which keeps its slot meanwhile. That paces retries during an outage.
const PAUSE: Duration = Duration::from_secs(1);
/// How the API server words a 409 for another UID: in deletion, in storage, and in server-side apply. The
/// Status has no structured field that distinguishes it from other conflicts.
const UID_MISMATCH_MESSAGES: [&str; 3] =
    ["the UID in the precondition", "UID in precondition", "uid mismatch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Yes,
    /// The object is gone or has another UID. For a create, it exists or its namespace is terminating.
    Moot,
    /// By authorization or admission, which an administrator can change.
    Refused,
    /// The request fails validation.
    Invalid,
    TryAgain,
}

/// Names that the API server accepted need no escaping in a path.
pub fn pod_path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name)
}

/// A `PATCH` is a strategic merge patch.
pub async fn send(client: &Client, method: Method, path: &str, body: &impl Serialize) -> Written {
    let content_type =
        if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
    send_as(client, method, path, content_type, body).await
}

/// A server-side apply, which takes over the fields that it sets.
pub async fn apply(client: &Client, path: &str, object: &impl Serialize) -> Written {
    let path = format!("{path}?fieldManager=berth&force=true");
    send_as(client, Method::PATCH, &path, "application/apply-patch+yaml", object).await
}

/// A JSON merge patch. The server prunes the fields that the object's schema lacks.
pub async fn merge_patch(client: &Client, path: &str, patch: &impl Serialize) -> Written {
    let path = format!("{path}?fieldManager=berth&fieldValidation=Ignore");
    send_as(client, Method::PATCH, &path, "application/merge-patch+json", patch).await
}

async fn send_as(
    client: &Client,
    method: Method,
    path: &str,
    content_type: &str,
    body: &impl Serialize,
) -> Written {
    let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
    let Ok(Ok(request)) = serde_json::to_vec(body).map(|body| request.body(body)) else {
        return Written::Invalid;
    };
    let (written, error) = match timeout(DEADLINE, client.request_text(request)).await {
        Ok(Ok(_)) => return Written::Yes,
        Ok(Err(kube::Error::Api(status))) => (classify_failure(&status), status.message),
        Ok(Err(error)) => (Written::TryAgain, error.to_string()),
        Err(_) => (Written::TryAgain, "no answer in time".into()),
    };
    match written {
        Written::Refused | Written::Invalid => tracing::warn!(path, error, "a write was refused"),
        Written::TryAgain => tracing::warn!(path, error, "a write failed"),
        Written::Yes | Written::Moot => {}
    }
    written
}

/// Admission webhooks and proxies can answer with any code, so the code alone never proves that an object is gone.
fn classify_failure(status: &Status) -> Written {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match (status.code, status.reason.as_str()) {
        (404, "NotFound") | (409, "AlreadyExists") => Written::Moot,
        (409, _) if UID_MISMATCH_MESSAGES.iter().any(|text| status.message.contains(text)) => Written::Moot,
        (403, _) if causes.clone().any(|cause| cause.reason == "NamespaceTerminating") => Written::Moot,
        (422, _) if causes.clone().any(|cause| cause.field == "metadata.uid") => Written::Moot,
        // A ValidatingAdmissionPolicy's denial is a 422 too, but names no field.
        (422, _) if causes.any(|cause| !cause.field.is_empty()) => Written::Invalid,
        (413 | 415, _) => Written::Invalid,
        (401 | 408 | 409 | 429 | 500.., _) => Written::TryAgain,
        _ => Written::Refused,
    }
}

/// For a write that must not hold its slot through a long outage.
pub async fn send_persistently(
    client: &Client,
    method: Method,
    path: &str,
    body: &impl Serialize,
) -> Written {
    send_while(|| true, client, method, path, body).await
}

/// Likewise, but it asks before each try whether the write is still wanted.
pub async fn send_while(
    is_wanted: impl Fn() -> bool,
    client: &Client,
    method: Method,
    path: &str,
    body: &impl Serialize,
) -> Written {
    for _ in 0..4 {
        if !is_wanted() {
            return Written::Refused;
        }
        match send(client, method.clone(), path, body).await {
            Written::TryAgain => sleep(PAUSE).await,
            settled => return settled,
        }
    }
    Written::TryAgain
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_missing_or_replaced_object_makes_a_write_moot() {
        let cases = [
            (404, "NotFound", "", json!({}), Written::Moot),
            (404, "", "admission webhook denied the request", json!({}), Written::Refused),
            (409, "AlreadyExists", "", json!({}), Written::Moot),
            (409, "Conflict", "Precondition failed: UID in precondition: a", json!({}), Written::Moot),
            (409, "Conflict", "the UID in the precondition (a) does not match", json!({}), Written::Moot),
            (409, "Conflict", "the object has been modified", json!({}), Written::TryAgain),
            (403, "Forbidden", "", json!({"reason": "NamespaceTerminating"}), Written::Moot),
            (403, "Forbidden", "denied while the job is being terminated", json!({}), Written::Refused),
            (422, "Invalid", "", json!({"field": "metadata.uid"}), Written::Moot),
            (422, "Invalid", "", json!({"field": "status.phase"}), Written::Invalid),
            (422, "Invalid", "", json!({"message": "failed expression"}), Written::Refused),
            (503, "", "", json!({}), Written::TryAgain),
        ];
        for (code, reason, message, cause, expected) in cases {
            let status =
                json!({"code": code, "reason": reason, "message": message, "details": {"causes": [cause]}});
            assert_eq!(
                classify_failure(&serde_json::from_value(status.clone()).unwrap()),
                expected,
                "{status}"
            );
        }
    }
}
