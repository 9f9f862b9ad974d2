use berth_framework::{AffinityKind, AffinityTerm, Cycle, Feasible, MAX_SCORE, NodeView, Score, normalize};

use super::{CountsByKey, InterPodAffinity, namespaces};

impl Score for InterPodAffinity {
    /// The sum of the weights that draw the pod to each domain.
    type State = CountsByKey;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<CountsByKey>, String> {
        let Cycle { pod, snapshot, .. } = *cycle;
        let mut preferences =
            pod.shape.affinity.iter().filter_map(|term| Some((term, preference(term)?))).peekable();
        if self.ignores_existing_preferences && preferences.peek().is_none() {
            return Ok(None);
        }
        let mut pull = CountsByKey::default();
        for (term, weight) in preferences {
            if let Some(query) = namespaces::query(term, snapshot) {
                pull.of(&term.topology_key, snapshot).add_all(&snapshot.pods_matching(&query), weight);
            }
        }
        for (term, holders) in snapshot.terms_selecting(pod) {
            let weight =
                preference(term).or((term.kind == AffinityKind::Requires).then_some(self.hard_weight));
            if let Some(weight) = weight.filter(|_| namespaces::cover(term, pod, snapshot)) {
                pull.of(&term.topology_key, snapshot).add_all(holders, weight);
            }
        }
        Ok((!pull.0.is_empty()).then_some(pull))
    }

    #[inline(always)]
    fn score(&self, pull: &CountsByKey, node: NodeView) -> i64 {
        pull.iter().map(|counts| counts.around(node.id())).sum()
    }

    fn normalize(&self, _: &CountsByKey, scores: &mut [i64]) {
        // In floating point, like kube-scheduler: exact arithmetic would round some scores differently.
        normalize::by_range(scores, |score, lowest, highest| match highest - lowest {
            0 => 0,
            range => (MAX_SCORE as f64 * ((score - lowest) as f64 / range as f64)) as i64,
        });
    }
}

fn preference(term: &AffinityTerm) -> Option<i64> {
    if let AffinityKind::Prefers(weight) = term.kind { Some(weight) } else { None }
}
