use fixedbitset::{Block, FixedBitSet};

/// A node's index in the cache's columns. It is reused once the node and all its pods are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    #[inline]
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// Below [`Cache::slot_count`](crate::Cache::slot_count), so it can index a plugin's own column.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A set of nodes, one bit each.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(FixedBitSet);

impl NodeSet {
    pub(crate) fn grow(&mut self, nodes: usize) {
        self.0.grow(nodes);
    }

    /// False for a node that was added after the set was made.
    #[inline]
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node.index())
    }

    /// The set grows as needed.
    #[inline]
    pub fn insert(&mut self, node: NodeId) {
        self.0.grow_and_insert(node.index());
    }

    /// Inserts or removes the node.
    #[inline]
    pub fn set(&mut self, node: NodeId, member: bool) {
        if node.index() < self.0.len() {
            self.0.set(node.index(), member);
        } else if member {
            self.insert(node);
        }
    }

    /// Counts the bits, so it is not free: keep it out of loops over nodes.
    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    /// Cheaper than [`len`](Self::len).
    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// In ascending order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        Members { blocks: self.0.as_slice().iter(), next_first: 0, block: 0 }
    }

    /// In ascending order, and faster than collecting [`iter`](Self::iter).
    pub fn to_vec(&self) -> Vec<NodeId> {
        let mut nodes = Vec::with_capacity(self.len());
        for (position, &block) in self.0.as_slice().iter().enumerate() {
            let first = position * BITS;
            if block == Block::MAX {
                nodes.extend((first..first + BITS).map(NodeId::new));
            } else {
                let mut left = block;
                nodes.extend((0..block.count_ones()).map(|_| NodeId::new(first + take_lowest(&mut left))));
            }
        }
        nodes
    }

    /// Whether `other` has every node of this set.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    /// Keeps the nodes that `other` has too.
    pub fn intersect_with(&mut self, other: &Self) {
        self.0.intersect_with(&other.0);
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.intersect_with(other);
        both
    }

    /// The nodes that `other` has too, and the rest.
    pub(crate) fn split(mut self, other: &Self) -> [Self; 2] {
        let both = self.intersection(other);
        self.difference_with(other);
        [both, self]
    }

    /// Adds the nodes of `other`.
    pub fn union_with(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    /// Removes the nodes of `other`.
    pub fn difference_with(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }

    /// Asks about each member once, in ascending order.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        for (position, block) in self.0.as_mut_slice().iter_mut().enumerate() {
            let (mut left, mut kept) = (*block, 0);
            while left != 0 {
                let bit = take_lowest(&mut left);
                kept |= Block::from(keep(NodeId::new(position * BITS + bit))) << bit;
            }
            *block = kept;
        }
    }
}

const BITS: usize = Block::BITS as usize;

/// Clears the lowest set bit, and returns its position.
#[inline(always)]
fn take_lowest(block: &mut Block) -> usize {
    let bit = block.trailing_zeros();
    *block &= *block - 1;
    bit as usize
}

/// FixedBitSet's own iterator works from both ends, and is too large to be inlined into a loop over nodes.
struct Members<'a> {
    blocks: std::slice::Iter<'a, Block>,
    block: Block,
    next_first: usize,
}

impl Iterator for Members<'_> {
    type Item = NodeId;

    #[inline(always)]
    fn next(&mut self) -> Option<NodeId> {
        while self.block == 0 {
            self.block = *self.blocks.next()?;
            self.next_first += BITS;
        }
        Some(NodeId::new(self.next_first - BITS + take_lowest(&mut self.block)))
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }
}
