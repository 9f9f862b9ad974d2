//! Who may talk to the API server, and what they may do.

use anyhow::Result;
use serde_json::{Value, json};

use crate::deploy::manifests;

/// The identities that every control plane knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// May do anything.
    Admin,
    /// Berth's service account, with the rights that `deploy/` gives it and no more.
    Scheduler,
    /// Has kube-scheduler's name and rights.
    KubeScheduler,
    /// May only get `/metrics`.
    MetricsReader,
    /// Is authenticated, and has no rights.
    Unprivileged,
}

impl User {
    pub(super) const ALL: [Self; 5] =
        [Self::Admin, Self::Scheduler, Self::KubeScheduler, Self::MetricsReader, Self::Unprivileged];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Scheduler => "system:serviceaccount:berth-system:berth",
            Self::KubeScheduler => "system:kube-scheduler",
            Self::MetricsReader => "metrics-reader",
            Self::Unprivileged => "unprivileged",
        }
    }

    /// This user's line in the API server's token file.
    pub(super) fn token_record(self, token: &str) -> String {
        let groups = if self == Self::Admin { ",system:masters" } else { "" };
        format!("{token},{name},{name}{groups}\n", name = self.name())
    }
}

/// What `deploy/` grants [`User::Scheduler`]. The Role comes a second time, for Berth's namespace outside a
/// cluster.
pub(super) fn scheduler_rights() -> Result<Vec<Value>> {
    let mut rights = Vec::new();
    for mut object in manifests("rendered.yaml")? {
        match object["kind"].as_str() {
            Some("ClusterRole" | "ClusterRoleBinding" | "FlowSchema") => rights.push(object),
            Some("Role" | "RoleBinding") => {
                rights.push(object.clone());
                object["metadata"]["namespace"] = "kube-system".into();
                rights.push(object);
            }
            _ => {}
        }
    }
    Ok(rights)
}

pub(super) fn metrics_reader_rights() -> [Value; 2] {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let name = User::MetricsReader.name();
    let rule = json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]});
    [
        json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]}),
        json!({
            "apiVersion": RBAC,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": name}],
        }),
    ]
}
