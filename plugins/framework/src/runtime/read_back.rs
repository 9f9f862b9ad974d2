//! Whether a Bind went through, as the stored pod shows it.

use kube::{Client, api::GetParams, core::Request};

use crate::{BindOutcome, Needs, Pod, Sym};

/// Reads the pod from the API server. If it is not bound to `node`, the outcome is a failure with `cause`.
pub async fn read_bind_outcome(client: &Client, pod: &Pod, node: &Sym, cause: String) -> BindOutcome {
    match read_pod(client, pod).await {
        Ok(Some(stored)) if stored.uid == pod.uid && stored.node_name.as_ref() == Some(node) => {
            BindOutcome::Bound
        }
        Ok(_) => BindOutcome::Failed(cause),
        Err(error) => BindOutcome::Unknown(format!("{cause}, and the pod could not be read: {error}")),
    }
}

async fn read_pod(client: &Client, pod: &Pod) -> kube::Result<Option<Pod>> {
    let pods = Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace()));
    let request = pods.get(&pod.name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    match client.request_text(request).await {
        Ok(json) => Pod::from_json(&json, &Needs::default()).map(Some).map_err(kube::Error::SerdeError),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(error) => Err(error),
    }
}
