use std::sync::{Arc, OnceLock};

use berth_framework::{
    Batch, Cache, Cycle, Event, Failed, Feasible, Filter, Handle, Hooks, InvalidArgs, List, Misfit, NodeView,
    Obstacle, Outcome, Plugin, Pod, PreFiltered, Reads, ResourceId, Score, Supplier, Sym, WakeUp,
};
use serde::Deserialize;

use super::{
    Demand, Weights,
    shortage::{full_house, shortage},
    strategy::{Strategy, StrategyArgs},
};

/// Keeps a pod off nodes without room for its requests, and scores the rest by how full they would be.
pub struct Fit {
    ignored_resources: List<Sym>,
    ignored_groups: List<Sym>,
    supplier: Arc<OnceLock<Supplier>>,
    strategy: Strategy,
    weights: Weights,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    ignored_resources: List<Sym>,
    ignored_resource_groups: List<Sym>,
    scoring_strategy: Option<StrategyArgs>,
}

impl Fit {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        if let Some((i, group)) =
            args.ignored_resource_groups.iter().enumerate().find(|(_, it)| it.contains('/'))
        {
            let problem = format!("`{group}` is a resource: name only the part before the slash");
            return Err(InvalidArgs::new(format!("ignoredResourceGroups[{i}]"), problem));
        }
        let (strategy, weights) = args.scoring_strategy.unwrap_or_default().resolve(handle)?;
        Ok(Self {
            ignored_resources: args.ignored_resources,
            ignored_groups: args.ignored_resource_groups,
            supplier: handle.supplier(),
            strategy,
            weights,
        })
    }

    /// Only extended resources can be ignored.
    fn ignores(&self, name: &Sym) -> bool {
        name.split_once('/').is_some_and(|(group, _)| {
            !name.contains("kubernetes.io/")
                && (self.ignored_resources.contains(name)
                    || self.ignored_groups.iter().any(|it| **it == *group))
        })
    }

    fn is_supplied(&self, name: &Sym, snapshot: &Cache) -> bool {
        name.contains('/') && self.supplier.get().is_some_and(|it| (it.supplies)(name, snapshot))
    }

    fn needs(&self, pod: &Pod, snapshot: &Cache) -> Vec<Need> {
        let requests = pod.shape.requests.exact.iter().filter(|(name, _)| !self.ignores(name));
        let needs = requests.map(|(name, amount)| Need {
            name: Some(name.clone()),
            resource: snapshot.resource(name),
            amount,
            supplied: self.is_supplied(name, snapshot),
        });
        [Need { name: None, resource: ResourceId::PODS, amount: 1, supplied: false }]
            .into_iter()
            .chain(needs)
            .collect()
    }
}

impl Plugin for Fit {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_filter(Reads::NodeAndPods).cached_score(Reads::NodeAndPods).wake_up()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Need {
    /// `None` for the pod's place in the node's pod count.
    name: Option<Sym>,
    resource: ResourceId,
    amount: i64,
    /// Whether another plugin answers for it on the nodes that have none.
    supplied: bool,
}

/// A misfit's detail has a bit for each need that is not met. Needs past the 64th share the last bit.
fn bit(position: usize) -> u64 {
    1 << position.min(63)
}

fn unmet(needs: &[Need], misfit: Misfit) -> impl Iterator<Item = &Need> {
    needs.iter().enumerate().filter(move |&(at, _)| misfit.detail & bit(at) != 0).map(|(_, need)| need)
}

impl Filter for Fit {
    type State = Vec<Need>;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Vec<Need>>> {
        Ok(PreFiltered::AllNodes(self.needs(cycle.pod, cycle.snapshot)))
    }

    #[inline(always)]
    fn filter(&self, needs: &Vec<Need>, node: NodeView) -> Result<(), Misfit> {
        let mut misfit = Misfit::unschedulable("node(s) had insufficient resources");
        for (position, need) in needs.iter().enumerate() {
            if need.amount > node.free(need.resource)
                && !(need.supplied && node.allocatable(need.resource) == 0)
            {
                misfit.detail |= bit(position);
                misfit.evictions_could_help &=
                    need.name.is_none() || need.amount <= node.allocatable(need.resource);
            }
        }
        misfit.unless(misfit.detail == 0)
    }

    fn describe(&self, needs: &Vec<Need>, misfit: Misfit) -> Vec<String> {
        let phrase = |need: &Need| {
            need.name.as_ref().map_or("Too many pods".into(), |name| format!("Insufficient {name}"))
        };
        unmet(needs, misfit).map(phrase).collect()
    }

    fn explain(&self, needs: &Vec<Need>, node: NodeView, failed: Failed) -> Vec<Obstacle> {
        let obstacle = |need: &Need| {
            let (free, allocatable) = (node.free(need.resource), node.allocatable(need.resource));
            match &need.name {
                Some(name) => shortage(name, need.amount, free, allocatable, &node.node().name),
                None => full_house(free, allocatable, &node.node().name),
            }
        };
        unmet(needs, failed.misfit)
            .filter(|need| need.amount > node.free(need.resource))
            .map(obstacle)
            .collect()
    }

    fn room_needed(&self, needs: &Vec<Need>) -> Vec<(ResourceId, i64)> {
        needs.iter().map(|need| (need.resource, need.amount)).collect()
    }
}

impl Score for Fit {
    type State = Vec<Demand>;
    const NORMALIZES: bool = false;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Vec<Demand>>, String> {
        Ok(Some(self.weights.demands(&cycle.pod.shape.requests, true, cycle.snapshot)))
    }

    fn score(&self, demands: &Vec<Demand>, node: NodeView) -> i64 {
        self.score_batch(demands, node.alone())[0]
    }

    #[inline(always)]
    fn score_batch(&self, demands: &Vec<Demand>, batch: Batch) -> [i64; Batch::SIZE] {
        self.strategy.score(demands, batch)
    }
}

impl WakeUp for Fit {
    fn notices(&self, event: &Event) -> bool {
        match event {
            Event::Object { view, .. } => self.supplier.get().is_some_and(|it| it.view == *view),
            _ => event.frees_resources().is_some(),
        }
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        // Room that was made for one preemptor must not wake all the others.
        let fits = |node| {
            let node = snapshot.view(node);
            let mut requests = pod.shape.requests.exact.iter();
            requests.all(|(name, amount)| {
                let resource = snapshot.resource(name);
                amount <= node.free_or_held_for(resource, pod)
                    || self.ignores(name)
                    || (node.allocatable(resource) == 0 && self.is_supplied(name, snapshot))
            }) && node.free_or_held_for(ResourceId::PODS, pod) > 0
        };
        match event.frees_resources() {
            Some(node) => fits(node),
            None => pod.shape.extended_requests.iter().any(|it| self.is_supplied(&it.resource, snapshot)),
        }
    }
}
