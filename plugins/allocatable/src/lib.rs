//! A Berth plugin that prefers the smallest or the largest nodes.

#![warn(missing_docs)]

use berth_framework::{
    Cycle, Feasible, Handle, Hooks, InvalidArgs, List, NodeView, Plugin, ResourceId, Score, Sym, normalize,
};
use serde::Deserialize;
use serde_json::json;

/// Scores a node by the weighted mean of its allocatable resources, whatever runs on it.
pub struct NodeResourcesAllocatable {
    weights: Vec<(Sym, i64)>,
    total_weight: i64,
    mode: Mode,
}

/// Whether the smallest or the largest nodes win, and the resources that make up their size.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Args {
    mode: Mode,
    resources: List<ResourceSpec>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
enum Mode {
    #[default]
    Least,
    Most,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceSpec {
    name: Sym,
    weight: i64,
}

impl NodeResourcesAllocatable {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "NodeResourcesAllocatable";

    /// The factory. With no `resources`, a millicore weighs as much as a mebibyte.
    pub fn new(Args { mode, resources }: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let mut weights = Vec::new();
        let mut total_weight = 0;
        for (i, ResourceSpec { name, weight }) in resources.into_iter().enumerate() {
            total_weight += InvalidArgs::check_range(
                format!("resources[{i}].weight"),
                weight,
                1..=i64::MAX - total_weight,
            )?;
            weights.push((name, weight));
        }
        if weights.is_empty() {
            weights = vec![("cpu".into(), 1 << 20), ("memory".into(), 1)];
            total_weight = (1 << 20) + 1;
        }
        let shown = weights.iter().map(|(name, weight)| json!({"name": name.as_str(), "weight": weight}));
        handle.show_arg("resources", Vec::from_iter(shown));
        handle.show_arg("mode", format!("{mode:?}"));
        Ok(Self { weights, total_weight, mode })
    }
}

impl Plugin for NodeResourcesAllocatable {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.score()
    }
}

impl Score for NodeResourcesAllocatable {
    type State = Vec<(ResourceId, i64)>;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Self::State>, String> {
        Ok(Some(self.weights.iter().map(|(name, weight)| (cycle.snapshot.resource(name), *weight)).collect()))
    }

    fn score(&self, weights: &Self::State, node: NodeView) -> i64 {
        let weighted = |&(resource, weight): &_| node.allocatable(resource) as u128 * weight as u128;
        let mean = (weights.iter().map(weighted).sum::<u128>() / self.total_weight as u128) as i64;
        match self.mode {
            Mode::Least => -mean,
            Mode::Most => mean,
        }
    }

    fn normalize(&self, _: &Self::State, scores: &mut [i64]) {
        normalize::min_max(scores);
    }
}
