use std::slice;

use berth_framework::{
    Cache, Cycle, Effect, Event, Failed, Feasible, Filter, Hooks, List, MAX_SCORE, Misfit, Node, NodeView,
    Obstacle, Outcome, Plugin, Pod, PreFiltered, Reads, Score, Taint, Toleration, Tolerations, WakeUp,
    normalize,
};

use crate::node_unschedulable::{CORDON, cordoned};

/// Keeps pods off nodes with taints that they do not tolerate, and away from `PreferNoSchedule` ones.
pub struct TaintToleration;

impl Plugin for TaintToleration {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_filter(Reads::Node).cached_score(Reads::Node).wake_up()
    }
}

impl Filter for TaintToleration {
    type State = Tolerations;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Tolerations>> {
        Ok(PreFiltered::AllNodes(cycle.pod.shape.tolerations.clone()))
    }

    fn filter(&self, tolerations: &Tolerations, node: NodeView) -> Result<(), Misfit> {
        Misfit::unresolvable("node(s) had untolerated taint(s)")
            .unless(tolerations.allow_entry(&node.node().taints))
    }

    fn explain(&self, tolerations: &Tolerations, node: NodeView, _: Failed) -> Vec<Obstacle> {
        let barring =
            node.node().taints.iter().filter(|taint| !tolerations.allow_entry(slice::from_ref(taint)));
        barring.map(|taint| untolerated(taint.clone(), node.node())).collect()
    }
}

fn untolerated(taint: Taint, node: &Node) -> Obstacle {
    if &*taint.key == CORDON && node.unschedulable {
        return cordoned(node);
    }
    let mut obstacle = Obstacle::new(format!("does not tolerate the taint {taint}"));
    let mut advice = format!("remove the taint {taint} from {}", node.name);
    // These report a node's ill health, which no pod should be told to put up with.
    if let Some(condition) = taint.key.strip_prefix("node.kubernetes.io/") {
        advice = format!("have {} recover from {condition}", node.name);
    } else {
        let Taint { key, value, effect } = taint.clone();
        let toleration = Toleration { key, value, effect, ..Toleration::default() };
        obstacle = obstacle.or_change_pod(format!("tolerate {taint}"), move |pod| {
            pod.tolerations =
                pod.tolerations.iter().chain([&toleration]).cloned().collect::<List<_>>().into();
        });
    }
    obstacle.or_change_node(advice, move |node| {
        node.taints = node.taints.iter().filter(|other| **other != taint).cloned().collect();
    })
}

impl Score for TaintToleration {
    type State = Tolerations;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Tolerations>, String> {
        Ok((!cycle.snapshot.softly_tainted().is_empty()).then(|| cycle.pod.shape.tolerations.clone()))
    }

    fn score(&self, tolerations: &Tolerations, node: NodeView) -> i64 {
        let soft = node.node().taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.filter(|taint| !tolerations.tolerate(taint)).count() as i64
    }

    fn normalize(&self, _: &Tolerations, scores: &mut [i64]) {
        normalize::by_range(scores, |taints, _, most| MAX_SCORE - normalize::share_of_highest(taints, most));
    }
}

impl WakeUp for TaintToleration {
    fn notices(&self, event: &Event) -> bool {
        event.changes_node(|node| &node.taints)
    }

    fn could_cure(&self, event: &Event, pod: &Pod, _: &Cache) -> bool {
        matches!(event, Event::NodeUpdated { new, .. } if pod.shape.tolerations.allow_entry(&new.taints))
    }
}
