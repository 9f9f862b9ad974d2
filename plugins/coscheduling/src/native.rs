//! Kubernetes' own PodGroup.

use berth_framework::{Kind, List, Progress, Sym, Watched};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::group::{Group, Metadata, Stored};

const SCHEDULED: &str = "PodGroupInitiallyScheduled";

#[derive(PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct PodGroup(pub Stored<Status>);

impl Watched for PodGroup {
    const KIND: Kind =
        Kind { group: "scheduling.k8s.io", version: "v1beta1", kind: "PodGroup", plural: "podgroups" };
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduling_policy: Option<Policy>,
    scheduling_constraints: Option<Constraints>,
    disruption_mode: Option<DisruptionMode>,
    preemption_policy: Option<String>,
    resource_claims: List<IgnoredAny>,
    parent_composite_pod_group_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Policy {
    basic: Option<IgnoredAny>,
    gang: Option<Gang>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gang {
    min_count: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: List<TopologyConstraint>,
}

#[derive(Deserialize)]
struct TopologyConstraint {
    key: Sym,
}

#[derive(Deserialize)]
struct DisruptionMode {
    all: Option<IgnoredAny>,
}

impl From<Wire> for PodGroup {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let spec = spec.unwrap_or_default();
        let Policy { basic, gang } = spec.scheduling_policy.unwrap_or_default();
        let mut group = Group::new(metadata, gang.as_ref().and_then(|gang| gang.min_count));
        let constraints = spec.scheduling_constraints.unwrap_or_default().topology;
        let mut labels = constraints.iter().map(|it| it.key.clone()).chain(group.required_topology.take());
        let label = labels.next();
        let unsupported = [
            ("this spec.schedulingPolicy", basic.is_none() && gang.is_none()),
            ("more than one required topology", labels.any(|other| Some(other) != label)),
            ("spec.resourceClaims", !spec.resource_claims.is_empty()),
            ("spec.parentCompositePodGroupName", spec.parent_composite_pod_group_name.is_some()),
        ];
        let unsupported = unsupported.into_iter().find(|(_, is_used)| *is_used);
        group.problem =
            group.problem.or(unsupported.map(|(what, _)| format!("Berth does not support {what}")));
        group.required_topology = label;
        group.disrupted_whole |= spec.disruption_mode.is_some_and(|mode| mode.all.is_some());
        group.never_preempts = spec.preemption_policy.as_deref() == Some("Never");

        let conditions = status.unwrap_or_default().conditions.unwrap_or_default();
        let ours = conditions.into_iter().filter(|condition| condition.r#type == SCHEDULED);
        Self(Stored { group, status: Status { conditions: Some(ours.collect()) } })
    }
}

/// With only the condition that Berth keeps.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Time>,
}

impl Status {
    /// Once true, the condition stays so.
    pub fn next(&self, progress: &Progress) -> Self {
        let old = self.conditions.iter().flatten().next();
        let (status, reason, message) = match progress.pending {
            _ if old.is_some_and(|old| old.status == "True") => return self.clone(),
            _ if progress.has_quorum => ("True", "Scheduled", "enough members are bound"),
            Some(pending) => ("False", pending.reason.as_str(), pending.message.as_str()),
            None => return self.clone(),
        };
        let since = old.filter(|old| old.status == status).and_then(|old| old.last_transition_time.clone());
        let condition = Condition {
            r#type: SCHEDULED.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: since.or_else(|| Some(Time(Timestamp::now()))),
        };
        Self { conditions: Some(vec![condition]) }
    }
}
