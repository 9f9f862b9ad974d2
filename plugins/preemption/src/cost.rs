//! Which pods, and which sets of pods, it hurts least to evict.

use std::{
    cmp::{Ordering, Reverse},
    collections::BinaryHeap,
    sync::Arc,
};

use berth_framework::{
    Cache, NodeId, Nomination, Pod,
    runtime::{Attempt, Failure, Harm},
};
use k8s_openapi::jiff::Timestamp;

/// A pod matters more for a higher priority, then for being unable to move to another node, and then for having
/// run longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Importance {
    /// It counts before all else.
    pub priority: i32,
    is_daemon: bool,
    started: Option<Reverse<Timestamp>>,
}

impl Importance {
    /// A pod that has not started matters least among those of its priority.
    pub fn of(pod: &Pod) -> Self {
        Self { priority: pod.shape.priority, is_daemon: pod.is_daemon(), started: pod.started.map(Reverse) }
    }

    /// Never negative, so that more victims never weigh less.
    fn weight(self) -> i64 {
        i64::from(self.priority) - i64::from(i32::MIN)
    }
}

/// A sort key that puts first the pod that should go first. Of equals, that is one not yet bound, then the newest.
pub fn victim_order(pod: &Pod) -> impl Ord + use<> {
    (Importance::of(pod), pod.node_name.is_some(), Reverse(pod.created))
}

/// What some evictions cost, compared field by field. But for gangs and daemon pods, that is how
/// kube-scheduler compares nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    harm: Harm,
    /// Only those at `harm.highest_priority`, so that no daemon pod is spared at the cost of a higher priority.
    highest_priority_daemons: u32,
    weight: i64,
    victims: u32,
    daemons: u32,
    most_important: Option<Importance>,
}

impl Cost {
    /// Pods that have been preempted already cost nothing.
    pub fn of<'a>(
        victims: impl IntoIterator<Item = &'a Arc<Pod>>,
        budget_violations: u32,
        snapshot: &Cache,
    ) -> Self {
        let new = victims.into_iter().filter(|victim| !snapshot.is_preempted(victim));
        let none = Self { harm: Harm { budget_violations, ..Harm::default() }, ..Self::default() };
        new.fold(none, |cost, victim| cost.and(1, Importance::of(victim)))
    }

    /// Adds the gangs that the victims leave below their quorum.
    pub fn breaking(self, broken_gangs: u32) -> Self {
        Self { harm: Harm { broken_gangs, ..self.harm }, ..self }
    }

    /// If it breaks a gang and no budget: the highest priority among its victims.
    pub(crate) fn priority_if_only_gangs_suffer(self) -> Option<i32> {
        self.harm.highest_priority.filter(|_| self.harm.broken_gangs > 0 && self.harm.budget_violations == 0)
    }

    /// Adds victims that are all of one importance.
    pub(crate) fn and(self, victims: u32, each: Importance) -> Self {
        let daemons = if each.is_daemon { victims } else { 0 };
        Self {
            highest_priority_daemons: match Some(each.priority).cmp(&self.harm.highest_priority) {
                Ordering::Less => self.highest_priority_daemons,
                Ordering::Equal => self.highest_priority_daemons.saturating_add(daemons),
                Ordering::Greater => daemons,
            },
            daemons: self.daemons.saturating_add(daemons),
            harm: Harm { highest_priority: self.harm.highest_priority.max(Some(each.priority)), ..self.harm },
            weight: self.weight.saturating_add(each.weight().saturating_mul(victims.into())),
            victims: self.victims.saturating_add(victims),
            most_important: self.most_important.max(Some(each)),
        }
    }
}

/// The victims that make a node fit.
pub struct Choice {
    /// For comparing this node with others.
    pub cost: Cost,
    /// All of them must leave.
    pub victims: Vec<Arc<Pod>>,
}

/// The cheapest nominations, as many as the attempt asks for. Each node comes with what it costs at least,
/// and is tried only if that could be good enough. A tie goes to the node that was tried first.
pub fn cheapest(
    floors: impl Iterator<Item = (Cost, NodeId)>,
    attempt: &Attempt,
    mut try_node: impl FnMut(NodeId) -> Result<Option<Choice>, Failure>,
) -> Result<Vec<Nomination>, Failure> {
    let mut untried: BinaryHeap<_> =
        floors.map(|(floor, node)| Reverse((floor, Some(node) != attempt.nominated, node))).collect();
    let wanted = attempt.choices.max(1);
    let mut best = Vec::<(Cost, Nomination)>::new();
    while let Some(Reverse((floor, _, node))) = untried.pop()
        && best.get(wanted - 1).is_none_or(|(worst, _)| floor < *worst)
    {
        if let Some(Choice { cost, victims }) = try_node(node)? {
            let place = best.partition_point(|(other, _)| *other <= cost);
            let budget_violations = cost.harm.budget_violations;
            best.insert(place, (cost, Nomination { node, victims, budget_violations }));
            best.truncate(wanted);
        }
    }
    Ok(best.into_iter().map(|(_, nomination)| nomination).collect())
}
