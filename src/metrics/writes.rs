//! Counts writes to the API server, by resource and result.

use http::{Method, StatusCode};
use prometheus::{IntCounter, IntCounterVec, Opts, Registry};

/// The last stands for every other resource, so that no plugin can add label values.
const RESOURCES: [&str; 11] = [
    "pods/binding",
    "events",
    "pods/status",
    "pods",
    "podgroups/status",
    "persistentvolumes",
    "persistentvolumeclaims",
    "resourceclaims",
    "resourceclaims/status",
    "leases",
    "other",
];
/// Their objects are reviews, which are posted but never stored.
const REVIEW_GROUPS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

pub struct WriteMetrics {
    family: IntCounterVec,
    /// In the order of [`RESOURCES`]. All exist from the start, so that `increase` sees a first failure.
    counters: [WriteCounters; RESOURCES.len()],
}

pub struct WriteCounters {
    success: IntCounter,
    not_found: IntCounter,
    conflict: IntCounter,
    throttled: IntCounter,
    failure: IntCounter,
}

impl WriteMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let options =
            Opts::new("scheduler_api_writes_total", "Writes to the API server, by resource and result.");
        let family = IntCounterVec::new(options, &["resource", "result"])?;
        let counters = RESOURCES.map(|resource| {
            let [success, not_found, conflict, throttled, failure] =
                ["success", "not_found", "conflict", "throttled", "failure"]
                    .map(|result| family.with_label_values(&[resource, result]));
            WriteCounters { success, not_found, conflict, throttled, failure }
        });
        Ok(Self { family, counters })
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.family.clone()))
    }

    /// `None` unless the request is a write.
    pub fn find_counters(&self, method: &Method, path: &str) -> Option<&WriteCounters> {
        self.counters.get(find_resource_index(method, path)?)
    }
}

impl WriteCounters {
    /// `status` is `None` if the connection failed.
    pub fn record(&self, status: Option<StatusCode>) {
        let counter = match status.map(|status| status.as_u16()) {
            Some(200..300) => &self.success,
            Some(404) => &self.not_found,
            Some(409) => &self.conflict,
            Some(429) => &self.throttled,
            _ => &self.failure,
        };
        counter.inc();
    }
}

/// `path` is `/api/VERSION` or `/apis/GROUP/VERSION`, then `[/namespaces/NAMESPACE]/PLURAL[/NAME[/SUBRESOURCE]]`.
fn find_resource_index(method: &Method, path: &str) -> Option<usize> {
    if method.is_safe() {
        return None;
    }
    let mut segments = path.split('/').skip(1);
    if segments.next() == Some("apis") && segments.next().is_some_and(|group| REVIEW_GROUPS.contains(&group))
    {
        return None;
    }
    let plural = match segments.nth(1) {
        Some("namespaces") => segments.nth(1),
        plural => plural,
    };
    let resource = (plural.unwrap_or_default(), segments.nth(1).unwrap_or_default());
    let index = RESOURCES.iter().position(|label| label.split_once('/').unwrap_or((label, "")) == resource);
    index.or(Some(RESOURCES.len() - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_write_maps_to_a_fixed_resource_label() {
        let cases = [
            (Method::POST, "/api/v1/namespaces/default/pods/web/binding", Some("pods/binding")),
            (Method::DELETE, "/api/v1/namespaces/namespaces/pods/status", Some("pods")),
            (Method::PATCH, "/api/v1/persistentvolumes/disk", Some("persistentvolumes")),
            (Method::POST, "/apis/events.k8s.io/v1/namespaces/pods/events", Some("events")),
            (
                Method::PATCH,
                "/apis/resource.k8s.io/v1/namespaces/a/resourceclaims/b/status",
                Some("resourceclaims/status"),
            ),
            (Method::PUT, "/apis/example.com/v1/widgets/pods", Some("other")),
            (Method::PATCH, "/api/v1/namespaces/pods", Some("other")),
            (Method::POST, "/", Some("other")),
            (Method::POST, "/apis/authentication.k8s.io/v1/tokenreviews", None),
            (Method::GET, "/api/v1/pods", None),
        ];
        for (method, path, expected) in cases {
            assert_eq!(find_resource_index(&method, path).map(|index| RESOURCES[index]), expected, "{path}");
        }
    }
}
