//! How NodeResourcesFit turns a node's usage into a score.

use berth_framework::{Batch, Curve, CurvePoint, Handle, InvalidArgs, List};
use serde::Deserialize;

use super::{
    Demand, ResourceSpec, Weights,
    whole::{Floats, integers, quotient},
};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct StrategyArgs {
    r#type: StrategyType,
    #[serde(default)]
    resources: List<ResourceSpec>,
    requested_to_capacity_ratio: Option<RatioArgs>,
}

#[derive(Debug, Default, Deserialize)]
enum StrategyType {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RatioArgs {
    shape: List<CurvePoint>,
}

pub(super) enum Strategy {
    LeastAllocated,
    MostAllocated,
    Curve(Curve),
}

impl StrategyArgs {
    pub(super) fn resolve(self, handle: &Handle) -> Result<(Strategy, Weights), InvalidArgs> {
        let weights = Weights::new(&self.resources, "scoringStrategy.resources", 100, handle)?;
        handle.show_arg("scoringStrategy.type", format!("{:?}", self.r#type));
        let strategy = match (self.r#type, self.requested_to_capacity_ratio) {
            (StrategyType::RequestedToCapacityRatio, ratio) => {
                let path = "scoringStrategy.requestedToCapacityRatio.shape";
                Strategy::Curve(Curve::new(&ratio.unwrap_or_default().shape, path)?)
            }
            (_, Some(_)) => {
                let problem = "has no effect here: remove it, or set the type to RequestedToCapacityRatio";
                return Err(InvalidArgs::new("scoringStrategy.requestedToCapacityRatio", problem));
            }
            (StrategyType::LeastAllocated, None) => Strategy::LeastAllocated,
            (StrategyType::MostAllocated, None) => Strategy::MostAllocated,
        };
        Ok((strategy, weights))
    }
}

impl Strategy {
    /// The weighted mean of the scores of the resources that each node has.
    #[inline(always)]
    pub fn score(&self, demands: &[Demand], batch: Batch) -> [i64; Batch::SIZE] {
        let (mut sum, mut weights) = (Floats::ZERO, Floats::ZERO);
        let is_curve = matches!(self, Self::Curve(_));
        for demand in demands {
            let (used, capacity) = demand.usage(batch);
            let share = if matches!(self, Self::LeastAllocated) { capacity - used } else { used };
            let mut scores = quotient(share * 100.0, capacity);
            let mut weight = Floats::splat(demand.weight as f64) & capacity.simd_gt(Floats::ZERO);
            if let Self::Curve(curve) = self {
                scores = Floats::from_array(integers(scores).map(|percent| curve.at(percent) as f64));
                weight &= scores.simd_gt(Floats::ZERO);
            }
            sum += scores * weight;
            weights += weight;
        }
        // kube-scheduler rounds a curve's mean to the nearest, and the others down.
        integers(quotient(if is_curve { sum + weights * 0.5 } else { sum }, weights))
    }
}
