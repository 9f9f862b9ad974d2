//! Whether the cluster's admission control may deny a Binding.
//!
//! The configurations are listed on demand and not watched, so that a role without these permissions costs only
//! dry runs, and does not stop the scheduler.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use berth_framework::List;
use futures::future::join_all;
use kube::{Client, api::ListParams, core::Request};
use serde::Deserialize;
use tokio::time::timeout;

use crate::binding::is_rejection;

const RESOURCES: [&str; 3] =
    ["validatingwebhookconfigurations", "mutatingwebhookconfigurations", "validatingadmissionpolicies"];
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// The API server itself takes about this long to enforce a new policy.
const TTL_IF_UNRESTRICTED: Duration = Duration::from_secs(1);
/// A stale verdict of this kind costs only dry runs.
const TTL_IF_RESTRICTED: Duration = Duration::from_secs(30);
/// After a denial, whatever the lists show: not every admission plugin has an API object.
const TTL_AFTER_DENIAL: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct Admission {
    verdict: Mutex<Option<Verdict>>,
    /// Held during the lists, so that concurrent callers share them.
    refresh: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct Verdict {
    may_deny: bool,
    expires: Instant,
}

impl Admission {
    /// What [`may_deny`](Self::may_deny) would answer, if that needs no request.
    pub fn get_cached_verdict(&self) -> Option<bool> {
        self.lock_verdict().filter(|verdict| Instant::now() < verdict.expires).map(|verdict| verdict.may_deny)
    }

    pub async fn may_deny(&self, client: &Client) -> bool {
        let _refresh = self.refresh.lock().await;
        if let Some(may_deny) = self.get_cached_verdict() {
            return may_deny;
        }
        let may_deny = join_all(RESOURCES.map(|it| may_match_bindings(client, it))).await.contains(&true);
        self.store_verdict(may_deny, if may_deny { TTL_IF_RESTRICTED } else { TTL_IF_UNRESTRICTED });
        may_deny
    }

    /// Takes the reply to a Binding. 404 and 409 mean that the pod is gone or bound, and are not denials.
    pub fn record_reply(&self, reply: &kube::Result<()>) {
        if let Err(kube::Error::Api(status)) = reply
            && is_rejection(status.code)
            && ![404, 409].contains(&status.code)
        {
            self.store_verdict(true, TTL_AFTER_DENIAL);
        }
    }

    /// The verdict that lasts longer wins, so a list that ends after a denial does not replace it.
    fn store_verdict(&self, may_deny: bool, ttl: Duration) {
        let expires = Instant::now() + ttl;
        let mut verdict = self.lock_verdict();
        if verdict.is_none_or(|old| old.expires < expires) {
            *verdict = Some(Verdict { may_deny, expires });
        }
    }

    fn lock_verdict(&self) -> MutexGuard<'_, Option<Verdict>> {
        self.verdict.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// True too if the list fails.
async fn may_match_bindings(client: &Client, resource: &str) -> bool {
    // The API server's cache is what its own admission plugins read.
    let request = Request::new(format!("/apis/admissionregistration.k8s.io/v1/{resource}"))
        .list(&ListParams::default().match_any());
    let Ok(request) = request else { return true };
    match timeout(LIST_TIMEOUT, client.request::<Configurations>(request)).await {
        Ok(Ok(configurations)) => configurations.match_bindings(),
        _ => true,
    }
}

/// A list of webhook configurations or of policies.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Configurations {
    items: List<Configuration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    webhooks: List<Rules>,
    spec: PolicySpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    match_constraints: Rules,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rules {
    #[serde(alias = "resourceRules")]
    rules: List<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: List<String>,
    api_groups: List<String>,
    resources: List<String>,
}

impl Configurations {
    fn match_bindings(&self) -> bool {
        let includes =
            |values: &[String], expected: &[&str]| values.iter().any(|it| expected.contains(&&**it));
        let lists = self.items.iter().flat_map(|it| it.webhooks.iter().chain([&it.spec.match_constraints]));
        lists.flat_map(|list| &list.rules).any(|rule| {
            includes(&rule.operations, &["CREATE", "*"])
                && includes(&rule.api_groups, &["", "*"])
                && includes(&rule.resources, &["pods/binding", "pods/*", "*/binding", "*/*"])
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_rule_that_covers_the_binding_subresource_matches() {
        let cases = [
            ("CREATE", "", "pods/binding", true),
            ("*", "*", "*/*", true),
            ("CREATE", "", "pods/*", true),
            ("CREATE", "", "*/binding", true),
            ("*", "*", "*", false),
            ("CREATE", "", "pods", false),
            ("UPDATE", "", "pods/binding", false),
            ("CREATE", "apps", "*/*", false),
        ];
        for (operation, group, resource, expected) in cases {
            let rules = json!([{"operations": [operation], "apiGroups": [group], "resources": [resource]}]);
            let webhook = json!({"webhooks": [{"name": "no-rules"}, {"rules": rules}]});
            let policy = json!({"spec": {"matchConstraints": {"resourceRules": rules}}});
            for item in [webhook, policy] {
                let list: Configurations = serde_json::from_value(json!({"items": [item]})).unwrap();
                assert_eq!(list.match_bindings(), expected, "{item}");
            }
        }
    }
}
