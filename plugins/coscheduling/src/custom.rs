//! The PodGroup of scheduler-plugins, a custom resource.

use berth_framework::{Groups, Kind, ObjectKey, Progress, Resources, Role, Sym, Watched};
use serde::{Deserialize, Serialize};

use crate::group::{Group, Metadata, Stored};

#[derive(PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct PodGroup(pub Stored<Status>);

impl Watched for PodGroup {
    const KIND: Kind =
        Kind { group: "scheduling.x-k8s.io", version: "v1alpha1", kind: "PodGroup", plural: "podgroups" };
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    min_member: Option<i32>,
    min_resources: Option<Resources>,
    schedule_timeout_seconds: Option<i32>,
}

impl From<Wire> for PodGroup {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let Spec { min_member, min_resources, schedule_timeout_seconds } = spec.unwrap_or_default();
        let group = Group {
            min_resources,
            timeout_seconds: schedule_timeout_seconds,
            ..Group::new(metadata, min_member)
        };
        Self(Stored { group, status: status.unwrap_or_default() })
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    phase: String,
    running: i64,
    succeeded: i64,
    failed: i64,
    /// `None` is serialized as `null`, which removes the field in a merge patch.
    message: Option<String>,
}

impl Status {
    pub fn next(&self, key: &ObjectKey, quorum: usize, progress: &Progress, groups: &Groups) -> Self {
        let [pending, bound, running, succeeded, failed] =
            [Role::Pending, Role::Bound, Role::Running, Role::Succeeded, Role::Failed]
                .map(|it| groups.count(key, it));
        let live = pending + bound + running;
        let is_complete = groups.standing(key) + pending >= quorum;
        let has_ended = matches!(self.phase.as_str(), "Finished" | "Failed");
        if has_ended
            && live == 0
            && ((succeeded + failed) as i64) < self.succeeded.saturating_add(self.failed)
        {
            // Its pods are being cleaned up, and the status is all that tells how it went.
            return self.clone();
        }
        let phase = if live == 0 && succeeded >= quorum {
            "Finished"
        } else if running > 0 && running + groups.count_current_succeeded(key) >= quorum {
            "Running"
        } else if is_complete {
            "Scheduling"
        } else if failed > 0 && pending == 0 {
            "Failed"
        } else {
            "Pending"
        };
        Self {
            phase: phase.into(),
            running: running as i64,
            succeeded: succeeded as i64,
            failed: failed as i64,
            message: progress.pending.map(|it| &it.message).map(Sym::to_string),
        }
    }
}
