//! Who may evict whom, and when.

use std::sync::Arc;

use berth_framework::{
    Cache, NodeId, Pod,
    runtime::{Attempt, Failure, WhatIf},
};

/// A pod may evict those of lower priority, but not its own group's, nor one that would not leave.
pub fn may_evict(preemptor: &Pod, victim: &Pod, snapshot: &Cache) -> bool {
    let groups = snapshot.groups();
    victim.shape.priority < preemptor.shape.priority
        && !snapshot.is_unevictable(victim)
        && groups.of(&preemptor.uid).is_none_or(|own| groups.of(&victim.uid) != Some(own))
}

/// Whether the pod must wait for victims to leave before it evicts again. It need not if its nominated node
/// has become one on which no eviction could make it fit.
pub fn awaits_victims(attempt: &Attempt, snapshot: &Cache) -> Result<bool, Failure> {
    let Some(node) = attempt.nominated.filter(|&node| attempt.diagnosis.resolvable.contains(node)) else {
        return Ok(false);
    };
    let pod = attempt.filters.pod();
    let lower =
        snapshot.view(node).pods().filter(|other| may_evict(pod, other, snapshot)).map(|other| (other, node));
    let (mut leaving, staying): (Vec<(&Arc<Pod>, NodeId)>, Vec<_>) =
        lower.partition(|(other, _)| snapshot.is_preempted(other));
    leaving.extend(snapshot.victims_of(&pod.uid).filter(|it| it.node != node).map(|it| (&it.pod, it.node)));
    if leaving.is_empty() {
        return Ok(false);
    }
    let mut what_if = WhatIf::new(attempt.filters, snapshot)?;
    for pods in [leaving, staying] {
        pods.into_iter().try_for_each(|(other, host)| what_if.remove_pod(other, host))?;
        if what_if.fits(node)? {
            return Ok(true);
        }
    }
    Ok(false)
}
