//! The plugins that weigh a pod's requests against a node's allocatable resources.

mod balanced;
mod fit;
mod shortage;
mod strategy;
mod whole;

pub use balanced::BalancedAllocation;
use berth_framework::{Batch, Cache, Handle, InvalidArgs, Requests, ResourceId, Sym};
pub use fit::Fit;
use serde::Deserialize;
use serde_json::json;

use self::whole::Floats;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResourceSpec {
    name: Sym,
    #[serde(default)]
    weight: i64,
}

/// The resources that a score looks at, with their weights.
struct Weights(Vec<(Sym, i64)>);

/// One scored resource of one pod.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Demand {
    resource: ResourceId,
    amount: i64,
    weight: i64,
}

impl Weights {
    fn new(
        specs: &[ResourceSpec],
        path: &'static str,
        max_weight: i64,
        handle: &Handle,
    ) -> Result<Self, InvalidArgs> {
        let checked = specs.iter().enumerate().map(|(i, ResourceSpec { name, weight })| {
            let weight = if *weight == 0 { 1 } else { *weight };
            Ok((
                name.clone(),
                InvalidArgs::check_range(format!("{path}[{i}].weight"), weight, 1..=max_weight)?,
            ))
        });
        let mut weights = checked.collect::<Result<Vec<_>, InvalidArgs>>()?;
        if weights.is_empty() {
            weights = vec![("cpu".into(), 1), ("memory".into(), 1)];
        }
        let shown = weights.iter().map(|(name, weight)| json!({"name": name.as_str(), "weight": weight}));
        handle.show_arg(path, Vec::from_iter(shown));
        Ok(Self(weights))
    }

    /// Leaves out an extended resource that the pod does not use, so that it does not sway the score.
    fn demands(&self, requests: &Requests, floored: bool, snapshot: &Cache) -> Vec<Demand> {
        let amounts = if floored { &requests.floored_incoming } else { &requests.exact };
        let demand = |(name, weight): &(Sym, i64)| {
            let amount = amounts.get(name);
            let resource = match name.as_str() {
                "cpu" if floored => ResourceId::FLOORED_CPU,
                "memory" if floored => ResourceId::FLOORED_MEMORY,
                "cpu" | "memory" | "ephemeral-storage" => snapshot.resource(name),
                _ => (amount > 0).then(|| snapshot.resource(name))?,
            };
            Some(Demand { resource, amount, weight: *weight })
        };
        self.0.iter().filter_map(demand).collect()
    }
}

impl Demand {
    /// What would be in use with the pod on each node, capped at the node's capacity, and that capacity.
    #[inline(always)]
    fn usage(&self, batch: Batch) -> (Floats, Floats) {
        let (capacity, requested) = batch.amounts(self.resource);
        let capacity = Floats::from_array(capacity);
        ((Floats::from_array(requested) + self.amount as f64).fast_min(capacity), capacity)
    }
}
