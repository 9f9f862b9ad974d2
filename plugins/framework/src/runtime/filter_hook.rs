//! Hides a [`Filter`]'s state type.

use std::{hash::Hash, rc::Rc};

use super::judge::{Afresh, Judge, Remembered};
use crate::{
    Cache, Crowd, Cycle, Failed, Filter, Misfit, NodeId, NodeSet, NodeView, Obstacle, Outcome, Pod,
    PreFiltered, Reads, ResourceId,
};

pub(crate) trait AnyFilter {
    fn pre_filter(self: Rc<Self>, cycle: &mut Cycle) -> Outcome<PreFiltered<Box<dyn PreparedFilter>>>;
}

/// A filter together with its state for one pod.
pub(crate) trait PreparedFilter {
    fn retain_fitting(&self, nodes: &mut NodeSet, snapshot: &Cache);
    /// Groups of the nodes that share one verdict each. They need not cover all.
    fn alike(&self, nodes: &NodeSet, snapshot: &Cache) -> Vec<NodeSet>;
    fn check(&self, node: NodeView) -> Result<(), Misfit>;
    fn describe(&self, misfit: Misfit) -> Vec<String>;
    fn explain(&self, node: NodeView, failed: Failed) -> Vec<Obstacle>;
    fn add_pod(&mut self, other: &Pod, node: NodeId, snapshot: &Cache);
    fn remove_pod(&mut self, other: &Pod, node: NodeId, snapshot: &Cache);
    fn room_needed(&self) -> Vec<(ResourceId, i64)>;
    fn crowds<'a>(&self, snapshot: &'a Cache) -> Vec<Crowd<'a>>;
    fn boxed_clone(&self) -> Box<dyn PreparedFilter>;
}

pub(crate) struct FilterHook<P: Filter> {
    plugin: Rc<P>,
    judge: Box<dyn Judge<P>>,
}

impl<P: Filter> FilterHook<P> {
    pub fn uncached(plugin: Rc<P>) -> Rc<Self> {
        Rc::new(Self { plugin, judge: Box::new(Afresh) })
    }

    pub fn cached(plugin: Rc<P>, reads: Reads) -> Rc<Self>
    where
        P::State: Eq + Hash,
    {
        Rc::new(Self { plugin, judge: Box::new(Remembered::new(reads)) })
    }
}

impl<P: Filter> AnyFilter for FilterHook<P> {
    fn pre_filter(self: Rc<Self>, cycle: &mut Cycle) -> Outcome<PreFiltered<Box<dyn PreparedFilter>>> {
        let outcome = self.plugin.pre_filter(cycle)?;
        let prepare = |state| Box::new(Prepared { hook: self, state });
        Ok(match outcome {
            PreFiltered::Skip => PreFiltered::Skip,
            PreFiltered::AllNodes(state) => PreFiltered::AllNodes(prepare(state)),
            PreFiltered::Only(state, nodes) => PreFiltered::Only(prepare(state), nodes),
        })
    }
}

struct Prepared<P: Filter> {
    hook: Rc<FilterHook<P>>,
    state: P::State,
}

impl<P: Filter> PreparedFilter for Prepared<P> {
    fn retain_fitting(&self, nodes: &mut NodeSet, snapshot: &Cache) {
        self.hook.judge.retain(&self.hook.plugin, &self.state, nodes, snapshot);
    }

    fn alike(&self, nodes: &NodeSet, snapshot: &Cache) -> Vec<NodeSet> {
        self.hook.judge.alike(&self.hook.plugin, &self.state, nodes, snapshot)
    }

    fn check(&self, node: NodeView) -> Result<(), Misfit> {
        self.hook.plugin.filter(&self.state, node)
    }

    fn describe(&self, misfit: Misfit) -> Vec<String> {
        self.hook.plugin.describe(&self.state, misfit)
    }

    fn explain(&self, node: NodeView, failed: Failed) -> Vec<Obstacle> {
        self.hook.plugin.explain(&self.state, node, failed)
    }

    fn add_pod(&mut self, other: &Pod, node: NodeId, snapshot: &Cache) {
        self.hook.plugin.add_pod(&mut self.state, other, node, snapshot);
    }

    fn remove_pod(&mut self, other: &Pod, node: NodeId, snapshot: &Cache) {
        self.hook.plugin.remove_pod(&mut self.state, other, node, snapshot);
    }

    fn room_needed(&self) -> Vec<(ResourceId, i64)> {
        self.hook.plugin.room_needed(&self.state)
    }

    fn crowds<'a>(&self, snapshot: &'a Cache) -> Vec<Crowd<'a>> {
        self.hook.plugin.crowds(&self.state, snapshot)
    }

    fn boxed_clone(&self) -> Box<dyn PreparedFilter> {
        Box::new(Self { hook: self.hook.clone(), state: self.state.clone() })
    }
}
