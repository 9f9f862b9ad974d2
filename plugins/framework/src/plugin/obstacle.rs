//! What a [`Filter`](crate::Filter) tells a person about a node that it failed.

use std::{rc::Rc, sync::Arc};

use crate::{Cache, Misfit, Node, Pod, Shape};

/// How many pods an obstacle names, or offers to remove, at most.
const FEW: usize = 3;

/// A failed verdict that [`Filter::explain`](crate::Filter::explain) is asked about.
#[derive(Clone, Copy)]
pub struct Failed<'a> {
    /// The pod that does not fit.
    pub pod: &'a Pod,
    /// The cluster. Read the failed node's own pods from its view, which may hold imagined ones.
    pub snapshot: &'a Cache,
    /// What `filter` returned.
    pub misfit: Misfit,
}

/// One rule that keeps a pod off one node. It reads as "needs 3 cpu: 2 free".
#[derive(Clone)]
pub struct Obstacle {
    /// The same words on every node that fails the rule, since nodes are counted by them.
    pub rule: String,
    /// What is so on this node. It may be empty.
    pub found: String,
    /// How far the node is from passing: above 0 for nearly, and 1 for not at all.
    pub gap: f64,
    /// Each would remove the obstacle. None is shown before the engine has confirmed it.
    pub cures: Vec<Cure>,
}

/// A change that a person could make.
#[derive(Clone)]
pub struct Cure {
    /// In the imperative: "uncordon n1".
    pub advice: String,
    /// The same, for the engine to try.
    pub edit: Edit,
}

/// A change to the scheduler's picture of the cluster.
#[derive(Clone)]
pub enum Edit {
    /// To the pod that does not fit.
    Pod(Rc<dyn Fn(&mut Shape)>),
    /// To the node that failed.
    Node(Rc<dyn Fn(&mut Node)>),
    /// These pods leave.
    Remove(Vec<Arc<Pod>>),
}

impl Obstacle {
    /// With no detail and no cure.
    pub fn new(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), found: String::new(), gap: 1.0, cures: Vec::new() }
    }

    /// Says what is so on this node.
    pub fn found(self, found: impl Into<String>) -> Self {
        Self { found: found.into(), ..self }
    }

    /// Offers a change to the pod.
    pub fn or_change_pod(self, advice: impl Into<String>, edit: impl Fn(&mut Shape) + 'static) -> Self {
        self.or(advice.into(), Edit::Pod(Rc::new(edit)))
    }

    /// Offers a change to the node.
    pub fn or_change_node(self, advice: impl Into<String>, edit: impl Fn(&mut Node) + 'static) -> Self {
        self.or(advice.into(), Edit::Node(Rc::new(edit)))
    }

    /// Names the pods that are in the way, and offers to remove them if they are few.
    pub fn held_by<'a>(self, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let mut pods: Vec<_> = pods.take(FEW + 1).cloned().collect();
        pods.sort_by_cached_key(|pod| pod.to_string());
        let names = pods.iter().take(FEW).map(ToString::to_string).collect::<Vec<_>>().join(", ");
        match pods.len() {
            0 => self,
            1..=FEW => {
                self.found(format!("blocked by {names}")).or(format!("remove {names}"), Edit::Remove(pods))
            }
            _ => self.found(format!("blocked by {names} and more")),
        }
    }

    fn or(mut self, advice: String, edit: Edit) -> Self {
        self.cures.push(Cure { advice, edit });
        self
    }
}
