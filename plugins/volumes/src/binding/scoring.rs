//! Rates nodes by how full the pod's claims would leave the storage that they get there.

use berth_framework::{Cycle, Feasible, NodeView, Score, Sym};

use super::{VolumeBinding, claims::Claims, ledger::Ledger};
use crate::index;

/// What one class's claims ask for on a node, and the size of what they get.
struct Load<'a> {
    class: &'a Sym,
    requested: i128,
    capacity: i128,
}

impl Load<'_> {
    fn percent(&self) -> i64 {
        (self.requested * 100).checked_div(self.capacity).map_or(100, |percent| percent.min(100) as i64)
    }
}

impl Score for VolumeBinding {
    /// By node.
    type State = Vec<i64>;

    fn pre_score(&self, cycle: &mut Cycle, feasible: &Feasible) -> Result<Option<Vec<i64>>, String> {
        let Some(curve) = self.curve.as_ref().filter(|_| !cycle.pod.volume_claims().is_empty()) else {
            return Ok(None);
        };
        let cache = cycle.snapshot;
        let mut ledger = index::<Ledger>(cache).map_err(|refusal| refusal.message().to_owned())?;
        let claims =
            Claims::of(cycle.pod, &mut ledger, cache).map_err(|refusal| refusal.message().to_owned())?;
        if claims.unbound.is_empty() {
            return Ok(None);
        }
        let pools: Vec<_> = claims.unbound.iter().map(|unbound| unbound.pools(&mut ledger, cache)).collect();
        let (mut scores, mut picks, mut loads) =
            (vec![0; cache.slot_count()], Vec::new(), Vec::<Load>::new());
        for &node in feasible.list() {
            claims.pick(node, &mut picks);
            // Existing volumes decide the score if any claim gets one. Otherwise the pools do.
            let by_volumes = picks.iter().any(Option::is_some);
            loads.clear();
            for ((unbound, pick), pools) in claims.unbound.iter().zip(&picks).zip(&pools) {
                let storage = if by_volumes { *pick } else { pools.as_ref().and_then(|it| it.largest(node)) };
                let Some(capacity) = storage.map(|(bytes, _)| i128::from(*bytes)) else { continue };
                let requested = unbound.claim.terms.bytes.into();
                match loads.iter_mut().find(|load| load.class == unbound.class_name) {
                    Some(load) => {
                        load.requested += requested;
                        load.capacity = if by_volumes { load.capacity + capacity } else { capacity };
                    }
                    None => loads.push(Load { class: unbound.class_name, requested, capacity }),
                }
            }
            let (sum, classes) =
                (loads.iter().map(|load| curve.at(load.percent())).sum::<i64>(), loads.len() as i64);
            scores[node.index()] = (sum + classes / 2).checked_div(classes).unwrap_or(0);
        }
        Ok(Some(scores))
    }

    fn score(&self, scores: &Vec<i64>, node: NodeView) -> i64 {
        scores[node.id().index()]
    }
}
