//! A group's required topology, as one more rule that a node can fail. The engine applies it, and no filter does.

use berth_framework::{Cache, Labelled, NodeId, NodeSet, Obstacle, Pod, Sym, runtime::Finding};

use crate::engine::Engine;

pub struct Confinement {
    label: Sym,
    nodes: NodeSet,
    /// The label's value, if only one is left to choose.
    value: Option<Sym>,
}

impl Confinement {
    pub fn of(pod: &Pod, engine: &Engine) -> Option<Self> {
        let (label, nodes) = engine.confinement_of(&engine.group_for(pod)?)?;
        let value = {
            let mut values = nodes.iter().filter_map(|it| engine.snapshot().view(it).node().label(&label));
            values.next().filter(|&first| values.all(|it| it == first)).cloned()
        };
        Some(Self { label, nodes, value })
    }

    pub fn admits(&self, node: NodeId) -> bool {
        self.nodes.contains(node)
    }

    pub fn finding(&self, node: NodeId, snapshot: &Cache) -> Option<Finding> {
        let obstacle = (!self.admits(node)).then(|| self.obstacle(node, snapshot))?;
        Some(Finding { plugin: "(PodGroup)".into(), obstacle, evictions_could_help: false })
    }

    fn obstacle(&self, node: NodeId, snapshot: &Cache) -> Obstacle {
        let label = &self.label;
        let rule = match &self.value {
            Some(value) => format!("required topology keeps the gang in {label}={value}"),
            None => format!("required topology keeps the gang in one value of {label}"),
        };
        Obstacle::new(rule).found(match snapshot.view(node).node().label(label) {
            Some(value) => format!("node has {label}={value}"),
            None => "node lacks the label".into(),
        })
    }
}
