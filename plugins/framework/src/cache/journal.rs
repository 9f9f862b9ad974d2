use std::collections::VecDeque;

use super::NodeId;

/// The nodes that changed most recently, so that a cached result is redone for those alone.
#[derive(Default)]
pub(crate) struct Journal {
    recent: VecDeque<NodeId>,
    end: u64,
}

impl Journal {
    /// Remembers as many changes as there are nodes: past that, starting afresh is cheaper.
    pub fn record(&mut self, node: NodeId, node_count: usize) {
        if self.recent.len() >= node_count {
            self.recent.pop_front();
        }
        self.recent.push_back(node);
        self.end += 1;
    }

    pub fn position(&self) -> u64 {
        self.end
    }

    /// `None` if the journal no longer reaches back that far.
    pub fn since(&self, position: u64) -> Option<Vec<NodeId>> {
        let start = self.recent.len().checked_sub(usize::try_from(self.end - position).ok()?)?;
        Some(self.recent.range(start..).copied().collect())
    }
}
