//! Binding a pod through the API server, and knowing whether that worked.

use std::time::Duration;

use berth_framework::{BindOutcome, Pod, Sym, runtime::read_bind_outcome};
use kube::{Client, api::PostParams, core::Request};
use serde_json::json;

/// Posts the pod's Binding once. After a refusal it reads the pod, in case an earlier attempt went through.
pub async fn bind(client: &Client, pod: &Pod, node: &Sym) -> BindOutcome {
    resolve_outcome(client, pod, node, post_binding(client, pod, node, false).await).await
}

pub(crate) async fn resolve_outcome(
    client: &Client,
    pod: &Pod,
    node: &Sym,
    reply: kube::Result<()>,
) -> BindOutcome {
    match reply {
        Ok(()) => BindOutcome::Bound,
        Err(kube::Error::Api(status)) if is_rejection(status.code) => {
            read_bind_outcome(client, pod, node, status.message).await
        }
        Err(error) => {
            // Holding the bind's place in the window is what slows the scheduler down.
            tokio::time::sleep(pause_after(&error)).await;
            BindOutcome::Unknown(error.to_string())
        }
    }
}

/// Whether the HTTP status `code` says that the request had no effect, and that repeating it would have none.
pub(crate) fn is_rejection(code: u16) -> bool {
    (400..500).contains(&code) && ![408, 429].contains(&code)
}

/// An absent server gets a rest, behind a gateway too. The client has already waited out a 429, and any other
/// error may concern this pod alone.
fn pause_after(error: &kube::Error) -> Duration {
    match error {
        kube::Error::Api(status) if !(502..=504).contains(&status.code) => Duration::ZERO,
        _ => Duration::from_millis(250),
    }
}

pub(crate) async fn post_binding(client: &Client, pod: &Pod, node: &Sym, dry_run: bool) -> kube::Result<()> {
    // With the UID, the server refuses to bind another pod of the same name.
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid},
        "target": {"kind": "Node", "name": node.as_str()},
    });
    let request = Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace())).create_subresource(
        "binding",
        &pod.name,
        &PostParams { dry_run, ..PostParams::default() },
        binding.to_string().into(),
    );
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
}
