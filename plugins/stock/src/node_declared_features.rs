use berth_framework::{
    Cycle, Event, Failed, Filter, Hooks, List, Misfit, NodeView, Obstacle, Outcome, Plugin, PreFiltered,
    Reads, WakeUp,
};

/// Keeps a pod off nodes whose kubelet has not declared a feature that the pod relies on.
pub struct NodeDeclaredFeatures;

impl Plugin for NodeDeclaredFeatures {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_filter(Reads::Node).wake_up()
    }
}

impl Filter for NodeDeclaredFeatures {
    type State = List<&'static str>;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Self::State>> {
        let needed = &cycle.pod.shape.node_features;
        Ok((!needed.is_empty()).then(|| needed.clone()).into())
    }

    fn filter(&self, needed: &Self::State, node: NodeView) -> Result<(), Misfit> {
        Misfit::unresolvable("node(s) didn't match Pod's required features")
            .unless(needed.iter().all(|feature| declares(node, feature)))
    }

    fn explain(&self, needed: &Self::State, node: NodeView, _: Failed) -> Vec<Obstacle> {
        let lacking = needed.iter().filter(|feature| !declares(node, feature));
        lacking.map(|feature| Obstacle::new(format!("needs a kubelet that declares {feature}"))).collect()
    }
}

fn declares(node: NodeView, feature: &str) -> bool {
    node.node().features.iter().any(|it| **it == *feature)
}

impl WakeUp for NodeDeclaredFeatures {
    fn notices(&self, event: &Event) -> bool {
        event.changes_node(|node| &node.features)
    }
}
