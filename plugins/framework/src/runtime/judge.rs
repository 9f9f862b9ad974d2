//! The loops that take a [`Filter`] over many nodes. They are compiled for each plugin, so its `filter` is
//! inlined and the engine makes one virtual call per plugin, not one per node.

use std::hash::Hash;

use super::memo::{self, Memo};
use crate::{Cache, Filter, Misfit, NodeSet, Reads};

/// How many distinct misfits are remembered for one state. Nodes with any other are asked each time.
const MAX_MISFITS: usize = 7;
/// With more divisions than this, asking every node is quicker than sorting them into groups.
const MAX_DIVISIONS: usize = 8;

/// A way to a filter's verdicts on many nodes.
pub(super) trait Judge<P: Filter> {
    fn retain(&self, plugin: &P, state: &P::State, nodes: &mut NodeSet, snapshot: &Cache);
    fn alike(&self, plugin: &P, state: &P::State, nodes: &NodeSet, snapshot: &Cache) -> Vec<NodeSet>;
}

/// Asks about one node of each group that the filter's divisions make, or else about every node.
pub(super) struct Afresh;

impl<P: Filter> Judge<P> for Afresh {
    fn retain(&self, plugin: &P, state: &P::State, nodes: &mut NodeSet, snapshot: &Cache) {
        let fits = |node| plugin.filter(state, snapshot.view(node)).is_ok();
        let groups = self.alike(plugin, state, nodes, snapshot);
        if groups.is_empty() {
            return nodes.retain(fits);
        }
        for group in groups.iter().filter(|group| !group.iter().take(1).all(fits)) {
            nodes.difference_with(group);
        }
    }

    fn alike(&self, plugin: &P, state: &P::State, nodes: &NodeSet, snapshot: &Cache) -> Vec<NodeSet> {
        let divisions = memo::pays_for(nodes.len(), snapshot).then(|| plugin.divisions(state)).flatten();
        let Some(divisions) = divisions.filter(|it| it.len() <= MAX_DIVISIONS) else { return Vec::new() };
        divisions.iter().fold(vec![nodes.clone()], |groups, division| {
            let halves = groups.into_iter().flat_map(|group| group.split(division));
            halves.filter(|half| !half.is_empty()).collect()
        })
    }
}

/// Keeps the verdicts for each state, and asks again only about the nodes that have changed.
pub(super) struct Remembered<S> {
    fitting: Memo<S, NodeSet>,
    /// Filled only for pods that fit nowhere.
    misfits: Memo<S, Vec<(Misfit, NodeSet)>>,
}

impl<S: Clone + Eq + Hash> Remembered<S> {
    pub fn new(reads: Reads) -> Self {
        Self { fitting: Memo::new(reads, 1), misfits: Memo::new(reads, MAX_MISFITS) }
    }
}

impl<P: Filter<State: Eq + Hash>> Judge<P> for Remembered<P::State> {
    fn retain(&self, plugin: &P, state: &P::State, nodes: &mut NodeSet, snapshot: &Cache) {
        if !memo::pays_for(nodes.len(), snapshot) {
            return Afresh.retain(plugin, state, nodes, snapshot);
        }
        self.fitting.visit(state, snapshot, |fitting, stale| {
            fitting.grow(snapshot.slot_count());
            let fits = |node| plugin.filter(state, snapshot.view(node)).is_ok();
            stale.iter().for_each(|&node| fitting.set(node, fits(node)));
            nodes.intersect_with(fitting);
        });
    }

    fn alike(&self, plugin: &P, state: &P::State, nodes: &NodeSet, snapshot: &Cache) -> Vec<NodeSet> {
        if !memo::pays_for(nodes.len(), snapshot) {
            return Vec::new();
        }
        self.misfits.visit(state, snapshot, |groups, stale| {
            for &node in stale {
                let mut homeless = plugin.filter(state, snapshot.view(node)).err();
                for (misfit, group) in groups.iter_mut() {
                    group.set(node, homeless.take_if(|it| it.is(misfit)).is_some());
                }
                if let Some(misfit) = homeless.filter(|_| groups.len() < MAX_MISFITS) {
                    groups.push((misfit, NodeSet::from_iter([node])));
                }
            }
            groups.iter().map(|(_, group)| group.intersection(nodes)).collect()
        })
    }
}
