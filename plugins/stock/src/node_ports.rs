use std::slice;

use berth_framework::{
    Cache, Cycle, Event, Failed, Filter, Hooks, HostPort, List, Misfit, NodeView, Obstacle, Outcome, Plugin,
    Pod, PreFiltered, Reads, WakeUp,
};

/// Keeps two pods that want the same host port off one node.
pub struct NodePorts;

impl Plugin for NodePorts {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_filter(Reads::NodeAndPods).wake_up()
    }
}

impl Filter for NodePorts {
    type State = List<HostPort>;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Self::State>> {
        let wanted = &cycle.pod.shape.host_ports;
        Ok((!wanted.is_empty()).then(|| wanted.clone()).into())
    }

    fn filter(&self, wanted: &Self::State, node: NodeView) -> Result<(), Misfit> {
        Misfit::unschedulable("node(s) didn't have free ports for the requested pod ports")
            .unless(!node.pods().any(|other| holds_any(other, wanted)))
    }

    fn explain(&self, wanted: &Self::State, node: NodeView, _: Failed) -> Vec<Obstacle> {
        let obstacle = |port: &HostPort| {
            let mut holders = node.pods().filter(|other| holds_any(other, slice::from_ref(port))).peekable();
            holders.peek()?;
            Some(Obstacle::new(format!("needs host port {}/{}", port.port, port.protocol)).held_by(holders))
        };
        wanted.iter().filter_map(obstacle).collect()
    }
}

impl WakeUp for NodePorts {
    fn notices(&self, event: &Event) -> bool {
        matches!(event, Event::Pod { old: Some(old), new: None, .. } if !old.shape.host_ports.is_empty())
    }

    fn could_cure(&self, event: &Event, pod: &Pod, _: &Cache) -> bool {
        event.pods().any(|gone| holds_any(gone, &pod.shape.host_ports))
    }
}

fn holds_any(pod: &Pod, wanted: &[HostPort]) -> bool {
    let collide = |a: &HostPort, b: &HostPort| {
        a.port == b.port && a.protocol == b.protocol && (a.ip == b.ip || a.ip.is_none() || b.ip.is_none())
    };
    pod.shape.host_ports.iter().any(|held| wanted.iter().any(|port| collide(held, port)))
}
