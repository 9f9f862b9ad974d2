//! Asks the API server whether Berth may make its writes, so that readiness tells before a pod or a
//! failover does.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{sleep, timeout};

use crate::health::Health;

const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const RECHECK_MISSING: Duration = Duration::from_secs(2);
const RECHECK_GRANTED: Duration = Duration::from_secs(60);

/// A verb on a resource, as RBAC spells it, and the namespace and name of the object if it is only one.
pub struct Right {
    pub verb: &'static str,
    pub resource: &'static str,
    pub object: Option<(String, String)>,
}

impl Right {
    /// What every profile needs. A plugin's own refused write shows in the status of the pod that it was for.
    pub fn to_schedule() -> impl Iterator<Item = Self> {
        [("create", "pods/binding"), ("patch", "pods/status"), ("create", "events.events.k8s.io")]
            .into_iter()
            .map(|(verb, resource)| Self { verb, resource, object: None })
    }

    /// Keeps `/readyz` true to this right. An unanswered review changes nothing: the writes may still work.
    pub async fn follow(self, client: Client, health: Health) {
        let (api, review) = (Api::all(client), self.review());
        let condition = format!("right to {} {}", self.verb, self.resource);
        let object = self.object.map(|(namespace, name)| format!(" {namespace}/{name}")).unwrap_or_default();
        let missing = format!("cannot {} {}{object}", self.verb, self.resource);
        let mut is_missing = false;
        loop {
            let answer = timeout(REVIEW_TIMEOUT, api.create(&PostParams::default(), &review)).await;
            match answer.ok().and_then(|answer| Some(answer.ok()?.status?.allowed)) {
                Some(true) => {
                    is_missing = false;
                    health.set_ready(&condition);
                }
                Some(false) if !is_missing => {
                    is_missing = true;
                    tracing::warn!("{missing}: Berth's role does not allow it");
                    health.set_unready(&condition, &missing);
                }
                _ => {}
            }
            sleep(if is_missing { RECHECK_MISSING } else { RECHECK_GRANTED }).await;
        }
    }

    fn review(&self) -> SelfSubjectAccessReview {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (namespace, name) = self.object.clone().unzip();
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace,
            name,
            ..ResourceAttributes::default()
        };
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        SelfSubjectAccessReview { spec, ..Default::default() }
    }
}
