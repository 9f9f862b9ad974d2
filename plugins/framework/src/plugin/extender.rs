use std::sync::Arc;

use foldhash::HashMap;

use crate::{Bind, Cache, NodeId, NodeSet, NodeView, Nomination, Pod, Sym, Task, Uid, WakeUp};

/// Services outside the process that have a say in the cycle.
///
/// The cycle parks while they are asked, and holds no room. It then starts again with their answer in hand,
/// so the nodes that they approved are filtered afresh.
pub trait Extender: Bind + WakeUp {
    /// `None` if the pod concerns no service.
    fn interest(&self, pod: &Pod) -> Option<Interest>;

    /// Asks which of the nodes may take the pod, and how good each is.
    fn review(&self, pod: &Arc<Pod>, nodes: &NodeSet, snapshot: &Cache) -> Task<Result<Review, String>>;

    /// Asks which of the nominations may go ahead. The answer has the victims for each node that may.
    fn vet(
        &self,
        pod: &Arc<Pod>,
        nominations: &[Nomination],
        snapshot: &Cache,
    ) -> Task<Result<Vetted, String>>;
}

/// Which questions the services want to be asked about one pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// Pods with the same lane wait for the same services. One lane never holds up another.
    pub lane: u64,
    /// Whether [`Extender::review`] is to be called.
    pub reviews: bool,
    /// Whether [`Extender::vet`] is to be called.
    pub vets: bool,
    /// Whether a service binds the pod, in place of the Bind plugins.
    pub binds: bool,
}

/// What to add to a node's score, or why it is refused.
type Verdict = Result<i64, Sym>;

/// A verdict on each node that was asked about.
pub struct Review {
    names: Arc<[Sym]>,
    verdicts: Vec<Option<Verdict>>,
}

impl Review {
    /// `names` has the nodes' names by [`NodeId::index`], as they were when the question was put. Many reviews can
    /// share it.
    pub fn new(names: Arc<[Sym]>) -> Self {
        Self { verdicts: vec![None; names.len()], names }
    }

    /// Does nothing for a node beyond the names.
    pub fn set(&mut self, node: NodeId, verdict: Verdict) {
        if let Some(slot) = self.verdicts.get_mut(node.index()) {
            *slot = Some(verdict);
        }
    }

    /// `None` if the node was not asked about, as when it has taken over the id of one that was.
    #[inline]
    pub fn of(&self, node: NodeView) -> Option<&Verdict> {
        let at = node.id().index();
        self.verdicts.get(at)?.as_ref().filter(|_| self.names[at] == node.node().name)
    }

    /// Takes over the verdicts on the nodes that were not asked about again.
    pub fn inherit(&mut self, older: Self) {
        let old = older.names.iter().zip(older.verdicts);
        for ((name, verdict), (old_name, old_verdict)) in self.names.iter().zip(&mut self.verdicts).zip(old) {
            if verdict.is_none() && name == old_name {
                *verdict = old_verdict;
            }
        }
    }
}

/// The victims, by node name.
pub type Vetted = HashMap<Sym, Vec<Uid>>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Needs, Node};

    #[test]
    fn a_verdict_does_not_pass_to_a_node_that_takes_over_an_id() {
        let needs = Needs::default();
        let node =
            |name| Node::from_json(&format!(r#"{{"metadata": {{"name": "{name}"}}}}"#), &needs).unwrap();
        let mut cache = Cache::new(&needs);
        let [(reused, _), (stays, _)] = ["old", "stays"].map(|name| cache.set_node(node(name)));
        let mut older = Review::new(["old", "stays"].map(Sym::from).into());
        older.set(reused, Ok(1));
        older.set(stays, Ok(2));
        cache.remove_node(&"old".into());
        assert_eq!(cache.set_node(node("new")).0, reused);
        assert_eq!(older.of(cache.view(reused)), None);

        let mut newer = Review::new(["new", "stays"].map(Sym::from).into());
        newer.inherit(older);
        assert_eq!([reused, stays].map(|id| newer.of(cache.view(id))), [None, Some(&Ok(2))]);
    }
}
