use berth_framework::{
    Batch, Cycle, Feasible, Handle, Hooks, InvalidArgs, List, MAX_SCORE, NodeView, Plugin, Reads, Score,
};
use serde::Deserialize;

use super::{
    Demand, ResourceSpec, Weights,
    whole::{Floats, floor, integers},
};

/// Prefers nodes on which the pod would leave each resource about equally used.
pub struct BalancedAllocation {
    resources: Weights,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Args {
    resources: List<ResourceSpec>,
}

impl BalancedAllocation {
    pub fn new(Args { resources }: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        for (i, spec) in resources.iter().enumerate() {
            if resources[..i].iter().any(|earlier| earlier.name == spec.name) {
                return Err(InvalidArgs::new(
                    format!("resources[{i}].name"),
                    format!("`{}` is listed twice", spec.name),
                ));
            }
        }
        Ok(Self { resources: Weights::new(&resources, "resources", 1, handle)? })
    }
}

impl Plugin for BalancedAllocation {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_score(Reads::NodeAndPods)
    }
}

impl Score for BalancedAllocation {
    type State = Vec<Demand>;
    const NORMALIZES: bool = false;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Vec<Demand>>, String> {
        let demands = self.resources.demands(&cycle.pod.shape.requests, false, cycle.snapshot);
        // Pods that ask for nothing change no balance, and would all pile onto the best balanced node.
        Ok(demands.iter().any(|demand| demand.amount > 0).then_some(demands))
    }

    fn score(&self, demands: &Vec<Demand>, node: NodeView) -> i64 {
        self.score_batch(demands, node.alone())[0]
    }

    #[inline(always)]
    fn score_batch(&self, demands: &Vec<Demand>, batch: Batch) -> [i64; Batch::SIZE] {
        let (mut lowest, mut highest) = (Floats::ONE, Floats::ZERO);
        let (mut sum, mut count) = (Floats::ZERO, Floats::ZERO);
        for demand in demands {
            let (fraction, offered) = fraction(demand, batch);
            lowest = lowest.fast_min(offered.select(fraction, Floats::ONE));
            highest = highest.fast_max(fraction);
            sum += fraction;
            count += offered & Floats::ONE;
        }
        // The standard deviation of two values is half their gap.
        let mut deviation = (highest - lowest).fast_max(Floats::ZERO) * 0.5;
        if demands.len() > 2 {
            let square = |demand| {
                let (fraction, offered) = fraction(demand, batch);
                let off_mean = fraction - sum / count;
                (off_mean * off_mean) & offered
            };
            let squares = demands.iter().map(square).fold(Floats::ZERO, |sum, square| sum + square);
            deviation = count.simd_gt(Floats::splat(2.0)).select((squares / count).sqrt(), deviation);
        }
        integers(floor((Floats::ONE - deviation) * MAX_SCORE as f64))
    }
}

/// How much of the resource would be in use, or 0, and a mask of the nodes that have any.
#[inline(always)]
fn fraction(demand: &Demand, batch: Batch) -> (Floats, Floats) {
    let (used, capacity) = demand.usage(batch);
    let offered = capacity.simd_gt(Floats::ZERO);
    ((used / capacity) & offered, offered)
}
