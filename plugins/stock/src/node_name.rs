use berth_framework::{
    Cycle, Event, Filter, Hooks, Misfit, NodeView, Outcome, Plugin, PreFiltered, Sym, WakeUp,
};

/// Keeps a pod that names a node off all others.
pub struct NodeName;

impl Plugin for NodeName {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().wake_up()
    }
}

impl Filter for NodeName {
    type State = Sym;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Sym>> {
        Ok(cycle.pod.node_name.clone().into())
    }

    fn filter(&self, name: &Sym, node: NodeView) -> Result<(), Misfit> {
        Misfit::unresolvable("node(s) didn't match the requested node name").unless(node.node().name == *name)
    }
}

impl WakeUp for NodeName {
    fn notices(&self, _: &Event) -> bool {
        false
    }
}
