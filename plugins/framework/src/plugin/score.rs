use crate::{Batch, Cycle, NodeId, NodeSet, NodeView};

/// The best normalised score, before the plugin's weight. The worst is 0.
pub const MAX_SCORE: i64 = 100;

/// PreScore, Score and NormalizeScore.
pub trait Score: 'static {
    /// All that `score` knows of the pod.
    type State: 'static;

    /// Whether [`normalize`](Self::normalize) is called. Without it, cached scores are summed as they are
    /// stored, which is quicker.
    const NORMALIZES: bool = true;

    /// `None` skips the plugin, as when it would score all nodes alike. `Err` fails the cycle.
    fn pre_score(&self, cycle: &mut Cycle, feasible: &Feasible) -> Result<Option<Self::State>, String>;

    /// Rates one node. It runs for every feasible node, so it should not allocate.
    fn score(&self, state: &Self::State, node: NodeView) -> i64;

    /// Rates several nodes, in the order of [`Batch::nodes`]. A scorer that only does arithmetic on resources is
    /// several times quicker with its rule here, and `score` calling this for [one node](NodeView::alone).
    #[inline]
    fn score_batch(&self, state: &Self::State, batch: Batch) -> [i64; Batch::SIZE] {
        let mut scores = [0; Batch::SIZE];
        scores.iter_mut().zip(batch.nodes()).for_each(|(score, node)| *score = self.score(state, node));
        scores
    }

    /// Brings the scores, one for each feasible node, into `0..=MAX_SCORE`. Any outside it fails the cycle.
    fn normalize(&self, _state: &Self::State, _scores: &mut [i64]) {}
}

/// The nodes that passed every filter.
pub struct Feasible {
    set: NodeSet,
    list: Vec<NodeId>,
}

impl Feasible {
    /// For testing whether a node is among them.
    pub fn set(&self) -> &NodeSet {
        &self.set
    }

    /// In the order of the scores.
    pub fn list(&self) -> &[NodeId] {
        &self.list
    }
}

impl From<NodeSet> for Feasible {
    fn from(set: NodeSet) -> Self {
        Self { list: set.to_vec(), set }
    }
}

/// Ready-made bodies for [`Score::normalize`].
pub mod normalize {
    use super::MAX_SCORE;

    /// The lowest score becomes 0 and the highest 100. If all are equal, all become 0.
    pub fn min_max(scores: &mut [i64]) {
        by_range(scores, |score, lowest, highest| {
            let above_lowest = u128::from(score.abs_diff(lowest)) * MAX_SCORE as u128;
            above_lowest.checked_div(highest.abs_diff(lowest).into()).unwrap_or(0) as i64
        });
    }

    /// A score's share of the highest, which becomes 100.
    pub fn share_of_highest(score: i64, highest: i64) -> i64 {
        score.saturating_mul(MAX_SCORE).checked_div(highest).unwrap_or(0)
    }

    /// Replaces each score with `rescale(score, lowest, highest)`.
    pub fn by_range(scores: &mut [i64], rescale: impl Fn(i64, i64, i64) -> i64) {
        let (lowest, highest) = range(scores.iter().copied());
        remap(scores, lowest, highest, |score| rescale(score, lowest, highest));
    }

    /// The lowest and the highest score. With no scores, `(i64::MAX, i64::MIN)`.
    pub fn range(scores: impl Iterator<Item = i64>) -> (i64, i64) {
        scores.fold((i64::MAX, i64::MIN), |(lowest, highest), score| (lowest.min(score), highest.max(score)))
    }

    /// Applies `rescale` to scores that all lie in `lowest..=highest`.
    ///
    /// Thousands of nodes tend to share a handful of scores, so each is computed once where that pays.
    pub fn remap(scores: &mut [i64], lowest: i64, highest: i64, rescale: impl Fn(i64) -> i64) {
        if highest.abs_diff(lowest) < scores.len() as u64 / 2 {
            let table: Vec<_> = (lowest..=highest).map(rescale).collect();
            scores.iter_mut().for_each(|score| *score = table[(*score - lowest) as usize]);
        } else {
            scores.iter_mut().for_each(|score| *score = rescale(*score));
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn min_max_spans_the_whole_range_without_overflow() {
            let mut scores = [i64::MIN, 0, i64::MAX];
            min_max(&mut scores);
            assert_eq!(scores, [0, 50, 100]);
        }

        #[test]
        fn a_table_gives_what_arithmetic_gives() {
            let mut scores = [-1, 0, 2].repeat(10);
            min_max(&mut scores);
            assert_eq!(scores, [0, 33, 100].repeat(10));
        }

        #[test]
        fn equal_scores_all_become_zero() {
            let mut scores = [7; 3];
            min_max(&mut scores);
            assert_eq!(scores, [0; 3]);
        }
    }
}
