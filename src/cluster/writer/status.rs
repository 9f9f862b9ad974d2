//! Writes a pod's `PodScheduled` condition and nomination, or a group's status.

use berth_framework::{ObjectStatus, PatchType, Pending, Uid};
use http::Method;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::Client;
use serde_json::{Value, json};

use super::{Done, request};
use crate::engine::Status;

pub enum Update {
    Pod(Status),
    Object(ObjectStatus),
}

impl Update {
    pub fn uid(&self) -> &Uid {
        match self {
            Self::Pod(status) => &status.pod.uid,
            Self::Object(status) => &status.uid,
        }
    }

    pub fn is_obsolete(&self) -> bool {
        matches!(self, Self::Object(status) if status.validity.strong_count() == 0)
    }
}

pub async fn write(client: Client, update: Update) -> Done {
    let written = match &update {
        Update::Pod(status) => {
            let path = format!("{}/status", request::pod_path(&status.pod));
            request::send(&client, Method::PATCH, &path, &pod_patch(status)).await
        }
        Update::Object(ObjectStatus { path, object, patch_type, .. }) => match patch_type {
            PatchType::Apply => request::apply(&client, path, object).await,
            PatchType::Merge => request::merge_patch(&client, path, object).await,
        },
    };
    Done::Status(update, written)
}

fn pod_patch(Status { pod, pending, nominated_node }: &Status) -> Value {
    // With the UID, the server refuses to patch another pod of the same name.
    let mut patch =
        json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": nominated_node.as_deref()}});
    if let Some(Pending { reason, message }) = pending {
        let mut condition =
            json!({"type": "PodScheduled", "status": "False", "reason": **reason, "message": **message});
        if pod.pending.is_none() {
            condition["lastTransitionTime"] = json!(Time(Timestamp::now()));
        }
        patch["status"]["conditions"] = json!([condition]);
    }
    patch
}
