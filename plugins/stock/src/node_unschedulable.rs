use berth_framework::{
    Cycle, Effect, Event, Failed, Filter, Handle, Hooks, InvalidArgs, Misfit, NoArgs, Node, NodeView,
    Obstacle, Outcome, Plugin, PreFiltered, Reads, Taint, WakeUp,
};

/// The taint that the node controller gives a cordoned node.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// Keeps pods off cordoned nodes, unless they tolerate the cordon.
pub struct NodeUnschedulable {
    cordon: Taint,
}

impl NodeUnschedulable {
    pub fn new(_: NoArgs, _: &Handle) -> Result<Self, InvalidArgs> {
        Ok(Self { cordon: Taint { key: CORDON.into(), effect: Effect::NoSchedule, ..Taint::default() } })
    }
}

impl Plugin for NodeUnschedulable {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_filter(Reads::Node).wake_up()
    }
}

impl Filter for NodeUnschedulable {
    type State = ();

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<()>> {
        Ok((!cycle.pod.shape.tolerations.tolerate(&self.cordon)).then_some(()).into())
    }

    fn filter(&self, (): &(), node: NodeView) -> Result<(), Misfit> {
        Misfit::unresolvable("node(s) were unschedulable").unless(!node.node().unschedulable)
    }

    fn explain(&self, (): &(), node: NodeView, _: Failed) -> Vec<Obstacle> {
        vec![cordoned(node.node())]
    }
}

pub fn cordoned(node: &Node) -> Obstacle {
    Obstacle::new("node is cordoned").or_change_node(format!("uncordon {}", node.name), |node| {
        node.unschedulable = false;
        node.taints = node.taints.iter().filter(|taint| &*taint.key != CORDON).cloned().collect();
    })
}

impl WakeUp for NodeUnschedulable {
    fn notices(&self, event: &Event) -> bool {
        matches!(event, Event::NodeUpdated { old, new, .. } if old.unschedulable && !new.unschedulable)
    }
}
