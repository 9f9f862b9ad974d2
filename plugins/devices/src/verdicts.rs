//! For each distinct demand, which nodes can meet it. Only nodes whose devices changed are searched again.

use std::{collections::BTreeSet, mem, rc::Rc};

use berth_framework::{Cache, NodeId, NodeSet};
use foldhash::HashMap;

use crate::{
    api::PoolId,
    needs::Demand,
    pools::Pools,
    search::{Lack, Pick, Surveyor, solve},
    selector::Interruption,
};

const MAX_DEMANDS: usize = 512;
/// How many different reasons a refusal gives at most.
const MAX_LACKS: usize = 8;
/// The engine waits for the search, so hard nodes share a budget: the steps of this many. A node is hard if it
/// takes over a tenth of its steps. Once the budget is spent, a node gets a hundredth, or else is deferred.
const HARD_NODES: u64 = 8;
/// The API's limit on a request's alternatives.
const MAX_ALTERNATIVES: usize = 8;

#[derive(Clone, Default)]
pub struct Verdicts {
    pub fitting: NodeSet,
    /// Any other node simply lacks the devices.
    pub lacks: Vec<(Lack, NodeSet)>,
    /// Whether some nodes are still to be searched, and the pod should be tried again without waiting for a change.
    pub requires_retry: bool,
    /// By node, higher for earlier alternatives. Empty if no request has any.
    preferences: Vec<u16>,
}

#[derive(Default)]
pub struct VerdictCache {
    entries: HashMap<Demand, Entry>,
    clock: u64,
}

#[derive(Default)]
struct Entry {
    verdicts: Rc<Verdicts>,
    /// The nodes that have not been searched since they changed.
    stale: NodeSet,
    /// The nodes that timed out with fewer than their full steps. That is no verdict, so they are searched again.
    deferred: NodeSet,
    /// The pools that reach many nodes, and whose holders have changed.
    stale_pools: BTreeSet<PoolId>,
    last_used: u64,
}

impl VerdictCache {
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn node_changed(&mut self, node: NodeId) {
        self.entries.values_mut().for_each(|entry| entry.stale.insert(node));
    }

    pub fn pool_changed(&mut self, id: &PoolId, pools: &Pools, cache: &Cache) {
        let Some(pool) = pools.get(id).filter(|_| !self.entries.is_empty()) else { return };
        pool.homes().filter_map(|home| cache.node_id(home?)).for_each(|node| self.node_changed(node));
        if pool.is_wide {
            self.entries.values_mut().for_each(|entry| _ = entry.stale_pools.insert(id.clone()));
        }
    }

    pub fn get(&mut self, demand: &Demand, surveyor: &Surveyor, snapshot: &Cache) -> Rc<Verdicts> {
        // The entry stays out of the table until it is right again, in case of a panic.
        let (demand, mut entry) = (self.entries.remove_entry(demand)).unwrap_or_else(|| {
            (demand.clone(), Entry { stale: snapshot.nodes().clone(), ..Entry::default() })
        });
        if mem::take(&mut entry.stale_pools).iter().any(|pool| demand.could_use(pool, surveyor)) {
            entry.stale.clone_from(snapshot.nodes());
        }
        entry.stale.intersect_with(snapshot.nodes());
        entry.deferred.intersect_with(snapshot.nodes());
        if !entry.stale.is_empty() || !entry.deferred.is_empty() || entry.verdicts.requires_retry {
            entry.search_nodes(&demand, surveyor, snapshot);
        }
        if self.entries.len() >= MAX_DEMANDS {
            let oldest = self.entries.values().map(|entry| entry.last_used).min();
            self.entries.retain(|_, entry| Some(entry.last_used) != oldest);
        }
        self.clock += 1;
        entry.last_used = self.clock;
        self.entries.entry(demand).or_insert(entry).verdicts.clone()
    }
}

impl Verdicts {
    #[inline]
    pub fn preference(&self, node: NodeId) -> i64 {
        self.preferences.get(node.index()).copied().unwrap_or(0).into()
    }

    pub fn has_preferences(&self) -> bool {
        !self.preferences.is_empty()
    }

    fn record_outcome(&mut self, node: NodeId, outcome: Result<u16, Lack>, snapshot: &Cache) {
        self.fitting.set(node, outcome.is_ok());
        match outcome {
            Ok(0) | Err(Lack::Devices) => {}
            Ok(preference) => {
                self.preferences.resize(self.preferences.len().max(snapshot.slot_count()), 0);
                self.preferences[node.index()] = preference;
            }
            Err(lack) => match self.lacks.iter().position(|(known, _)| *known == lack) {
                Some(index) => self.lacks[index].1.insert(node),
                None if self.lacks.len() < MAX_LACKS => self.lacks.push((lack, NodeSet::from_iter([node]))),
                None => {}
            },
        }
    }
}

impl Entry {
    /// Searches the stale and the deferred nodes, as far as the budgets of one attempt allow.
    fn search_nodes(&mut self, demand: &Demand, surveyor: &Surveyor, snapshot: &Cache) {
        let verdicts = Rc::make_mut(&mut self.verdicts);
        self.deferred.difference_with(&self.stale);
        let mut nodes = self.stale.clone();
        nodes.union_with(&self.deferred);
        verdicts.lacks.iter_mut().for_each(|(_, lacking)| lacking.difference_with(&nodes));
        verdicts.lacks.retain(|(_, lacking)| !lacking.is_empty());
        let mut shared_steps = demand.steps * HARD_NODES;
        for id in nodes.iter() {
            let outcome = match surveyor.budget.interruption() {
                Some(interruption) => Err(interruption.into()),
                None if shared_steps == 0 && self.deferred.contains(id) => Err(Lack::Steps),
                None => {
                    let allowed = if shared_steps > 0 { demand.steps } else { demand.steps / 100 };
                    let (node, mut steps) = (snapshot.view(id).node(), allowed);
                    let outcome = solve(surveyor, &demand.claims_on(node), node, &mut steps, preference);
                    if allowed - steps > demand.steps / 10 {
                        shared_steps = shared_steps.saturating_sub(allowed - steps);
                    }
                    self.stale.set(id, surveyor.budget.interruption().is_some());
                    self.deferred.set(id, outcome == Err(Lack::Steps) && allowed < demand.steps);
                    outcome
                }
            };
            verdicts.record_outcome(id, outcome, snapshot);
        }
        verdicts.requires_retry = match surveyor.budget.interruption() {
            Some(interruption) => *interruption == Interruption::BudgetExhausted,
            None => !self.deferred.is_empty(),
        };
    }
}

/// Each request that has alternatives earns 8 for its first, 7 for its second, and so on.
fn preference(picks: &[Pick]) -> u16 {
    let requests = picks.chunk_by(|a, b| a.claim == b.claim && a.request.name == b.request.name);
    let ranks = requests.filter_map(|picks| {
        let Pick { request, ask, .. } = picks.first()?;
        request.first_available.iter().position(|other| other.name == ask.name)
    });
    ranks.map(|rank| MAX_ALTERNATIVES.saturating_sub(rank).max(1) as u16).sum()
}
