use std::array;

use super::{Cache, NodeId, NodeView, ResourceId};

/// A few nodes whose amounts are read side by side, so that arithmetic on them vectorises.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    cache: &'a Cache,
    lanes: [NodeId; Batch::SIZE],
    len: usize,
}

impl<'a> Batch<'a> {
    /// The most nodes that a batch has.
    pub const SIZE: usize = 8;

    /// There must be from 1 to [`SIZE`](Self::SIZE) nodes.
    #[inline(always)]
    pub(crate) fn new(nodes: &[NodeId], cache: &'a Cache) -> Self {
        let padded = || array::from_fn(|lane| nodes[lane.min(nodes.len() - 1)]);
        Self { cache, lanes: nodes.try_into().unwrap_or_else(|_| padded()), len: nodes.len() }
    }

    /// In the order of the lanes.
    #[inline]
    pub fn nodes(self) -> impl Iterator<Item = NodeView<'a>> {
        self.lanes.into_iter().take(self.len).map(move |node| self.cache.view(node))
    }

    /// What is [allocatable](NodeView::allocatable) and [requested](NodeView::requested), outside what-if work.
    /// Lanes past the last node repeat that one.
    #[inline(always)]
    pub fn amounts(self, resource: ResourceId) -> ([f64; Batch::SIZE], [f64; Batch::SIZE]) {
        let amounts = self.lanes.map(|node| self.cache.columns.amounts(resource, node));
        (amounts.map(|it| it.allocatable as f64), amounts.map(|it| it.requested as f64))
    }
}

impl<'a> NodeView<'a> {
    /// For a scorer whose rule is written in [`Score::score_batch`](crate::Score::score_batch).
    pub fn alone(self) -> Batch<'a> {
        Batch::new(&[self.id], self.cache)
    }
}
