//! How a group's members resemble and need each other.

use std::sync::Arc;

use berth_framework::{AffinityKind, Pod};

pub(super) fn is_replica(pod: &Pod, other: &Pod) -> bool {
    pod.shape == other.shape && pod.volumes == other.volumes && pod.device_claims == other.device_claims
}

pub(super) fn are_replicas(pods: &[Arc<Pod>]) -> bool {
    pods.iter().all(|pod| is_replica(pod, &pods[0]))
}

/// Whether another pod's arrival could let it in, and its departure keep it out.
pub(super) fn depends_on_others(pod: &Pod) -> bool {
    !pod.shape.spread.is_empty() || pod.shape.affinity.iter().any(|term| term.kind == AffinityKind::Requires)
}

/// Whether the pod requires a neighbour like this sibling, and is not one itself.
pub(super) fn needs(pod: &Pod, sibling: &Pod) -> bool {
    let required = pod.shape.affinity.iter().filter(|term| term.kind == AffinityKind::Requires);
    required
        .flat_map(|term| &term.selector)
        .any(|selector| selector.matches(sibling) && !selector.matches(pod))
}
