//! Hides a [`Score`]'s state type, as `filter_hook` does for filters.

use std::{hash::Hash, rc::Rc};

use super::memo::{self, Memo};
use crate::{Batch, Cache, Cycle, Feasible, NodeId, Reads, Score};

/// Stands for any score that does not fit a byte.
const TOO_WIDE: u8 = u8::MAX;

pub(crate) trait AnyScore {
    fn pre_score(
        self: Rc<Self>,
        cycle: &mut Cycle,
        feasible: &Feasible,
    ) -> Result<Option<Box<dyn PreparedScore>>, String>;
}

/// A scorer together with its state for one pod.
pub(crate) trait PreparedScore {
    /// What the plugin gives each node.
    fn raw(&self, nodes: &[NodeId], snapshot: &Cache) -> Vec<i64>;
    /// Each node's normalised score. One that is out of range stays so.
    fn normalised(&self, nodes: &[NodeId], snapshot: &Cache) -> Vec<u8>;
}

type Recall<P> = dyn Fn(&P, &<P as Score>::State, &[NodeId], &Cache) -> Vec<u8>;

pub(crate) struct ScoreHook<P: Score> {
    plugin: Rc<P>,
    /// Gives the nodes' raw scores from a cache.
    recall: Option<Box<Recall<P>>>,
}

impl<P: Score> ScoreHook<P> {
    pub fn uncached(plugin: Rc<P>) -> Rc<Self> {
        Rc::new(Self { plugin, recall: None })
    }

    pub fn cached(plugin: Rc<P>, reads: Reads) -> Rc<Self>
    where
        P::State: Clone + Eq + Hash,
    {
        let memo = Memo::<P::State, Vec<u8>>::new(reads, 8);
        let recall = move |plugin: &P, state: &P::State, nodes: &[NodeId], snapshot: &Cache| {
            memo.visit(state, snapshot, |column, stale| {
                column.resize(snapshot.slot_count(), 0);
                let column = column.as_mut_slice();
                for (node, score) in stale.iter().zip(score_each(plugin, state, stale, snapshot)) {
                    column[node.index()] = narrow(score);
                }
                if nodes.len() == column.len() {
                    column.to_vec()
                } else {
                    nodes.iter().map(|node| column[node.index()]).collect()
                }
            })
        };
        Rc::new(Self { plugin, recall: Some(Box::new(recall)) })
    }
}

#[inline]
fn narrow(score: i64) -> u8 {
    u8::try_from(score).unwrap_or(TOO_WIDE)
}

fn score_each<P: Score>(plugin: &P, state: &P::State, nodes: &[NodeId], snapshot: &Cache) -> Vec<i64> {
    let mut scores = vec![0; nodes.len().next_multiple_of(Batch::SIZE)];
    for (scores, nodes) in scores.as_chunks_mut().0.iter_mut().zip(nodes.chunks(Batch::SIZE)) {
        *scores = plugin.score_batch(state, Batch::new(nodes, snapshot));
    }
    scores.truncate(nodes.len());
    scores
}

impl<P: Score> AnyScore for ScoreHook<P> {
    fn pre_score(
        self: Rc<Self>,
        cycle: &mut Cycle,
        feasible: &Feasible,
    ) -> Result<Option<Box<dyn PreparedScore>>, String> {
        let state = self.plugin.pre_score(cycle, feasible)?;
        Ok(state.map(|state| Box::new(Prepared { hook: self, state }) as _))
    }
}

struct Prepared<P: Score> {
    hook: Rc<ScoreHook<P>>,
    state: P::State,
}

impl<P: Score> Prepared<P> {
    fn cached(&self, nodes: &[NodeId], snapshot: &Cache) -> Option<Vec<u8>> {
        let recall = self.hook.recall.as_ref().filter(|_| memo::pays_for(nodes.len(), snapshot))?;
        Some(recall(&self.hook.plugin, &self.state, nodes, snapshot))
    }
}

impl<P: Score> PreparedScore for Prepared<P> {
    fn raw(&self, nodes: &[NodeId], snapshot: &Cache) -> Vec<i64> {
        match self.cached(nodes, snapshot).filter(|scores| !scores.contains(&TOO_WIDE)) {
            Some(scores) => scores.into_iter().map(i64::from).collect(),
            None => score_each(&*self.hook.plugin, &self.state, nodes, snapshot),
        }
    }

    fn normalised(&self, nodes: &[NodeId], snapshot: &Cache) -> Vec<u8> {
        if !P::NORMALIZES
            && let Some(scores) = self.cached(nodes, snapshot)
        {
            return scores;
        }
        let mut scores = self.raw(nodes, snapshot);
        if P::NORMALIZES {
            self.hook.plugin.normalize(&self.state, &mut scores);
        }
        scores.iter().copied().map(narrow).collect()
    }
}
