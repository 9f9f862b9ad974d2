//! The scheduler's picture of the cluster. A snapshot is a shared borrow of it, never a copy.

mod batch;
mod columns;
mod evictions;
mod groups;
mod index;
mod journal;
mod node_set;
mod nodes;
mod objects;
mod pods;
mod selector_index;
mod tally;
mod topology;
mod view;

use std::{any::TypeId, cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use foldhash::HashMap;

pub use self::{
    batch::Batch,
    columns::ResourceId,
    groups::{Groups, Role},
    index::{Index, IndexKind, Update},
    node_set::{NodeId, NodeSet},
    nodes::ImageSpread,
    pods::Placement,
    tally::{NodeCounts, PodQuery},
    topology::{DomainCounts, Topology},
    view::NodeView,
};
pub(crate) use self::{journal::Journal, view::Overlay};
use crate::{
    Needs,
    model::{Node, Pod, Sym, Uid},
};

/// Nodes, the pods that take up room on them, and whatever else plugins watch.
#[derive(Default)]
pub struct Cache {
    slots: Vec<Slot>,
    slot_by_name: HashMap<Sym, NodeId>,
    vacant: Vec<NodeId>,
    /// The slots whose node exists. A slot outlives its node while pods still name it.
    live: NodeSet,
    softly_tainted: NodeSet,
    with_nominees: NodeSet,
    columns: columns::Columns,
    images: HashMap<Sym, ImageSpread>,

    placed: HashMap<Uid, Placement>,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, i32>,
    nominated: HashMap<Uid, Placement>,
    waiting: BTreeMap<Uid, Arc<Pod>>,
    evictions: evictions::Evictions,
    groups: Groups,
    objects: objects::Objects,
    indexes: Vec<(TypeId, RefCell<Box<dyn Index>>)>,

    terms: tally::TermTallies,
    queries: RefCell<tally::QueryTallies>,
    topologies: RefCell<HashMap<Sym, Rc<Topology>>>,
    label_epoch: u64,
    node_changes: Journal,
    node_and_pod_changes: Journal,
}

struct Slot {
    /// Blank but for its name while the node does not exist.
    node: Node,
    pods: Vec<Arc<Pod>>,
    nominees: Vec<Arc<Pod>>,
    terminating: i32,
}

/// What a cached result was computed from, besides the pod's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    /// The node object alone.
    Node,
    /// The node and the pods placed on it, but not its nominees.
    NodeAndPods,
}

impl Cache {
    /// An empty cache, with the indexes that plugins declared.
    pub fn new(needs: &Needs) -> Self {
        Self { indexes: needs.indexes.iter().map(IndexKind::make).collect(), ..Self::default() }
    }

    pub(crate) fn journal(&self, reads: Reads) -> &Journal {
        match reads {
            Reads::Node => &self.node_changes,
            Reads::NodeAndPods => &self.node_and_pod_changes,
        }
    }

    /// One more than the highest [`NodeId`].
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    fn slot_for(&mut self, name: &Sym) -> NodeId {
        *self.slot_by_name.entry(name.clone()).or_insert_with(|| {
            let slot =
                Slot { node: Node::blank(name), pods: Vec::new(), nominees: Vec::new(), terminating: 0 };
            match self.vacant.pop() {
                Some(id) => {
                    self.slots[id.index()] = slot;
                    id
                }
                None => {
                    self.slots.push(slot);
                    NodeId::new(self.slots.len() - 1)
                }
            }
        })
    }

    fn vacate_if_unused(&mut self, id: NodeId) {
        let slot = &self.slots[id.index()];
        if !self.live.contains(id) && slot.pods.is_empty() && slot.nominees.is_empty() {
            self.slot_by_name.remove(&slot.node.name);
            self.vacant.push(id);
        }
    }
}
