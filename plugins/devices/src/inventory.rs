//! The table that all profiles share: pools, holdings and cached verdicts, kept true to every update.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use berth_framework::{Cache, Index, ObjectKey, Sym, Uid, Update};
use foldhash::{HashMap, HashSet};
use tokio::sync::watch;

use crate::{
    api::{Allocation, Claim, Class, Slice, TaintRule},
    extended,
    ledger::Ledger,
    needs::Demand,
    pools::Pools,
    search::Surveyor,
    selector::Selectors,
    verdicts::{VerdictCache, Verdicts},
    writes::Chores,
};

#[derive(Default)]
pub struct Inventory {
    pools: Pools,
    selectors: Selectors,
    verdicts: VerdictCache,
    /// Call [`Self::reconcile`] after a change.
    pub ledger: Ledger,
    pub chores: Chores,
    /// The class that backs each extended resource.
    pub classes_by_resource: HashMap<Sym, Sym>,
    /// The claims made for pods' extended resources, by owner and whatever their names.
    extended_claims: HashMap<Uid, BTreeSet<ObjectKey>>,
    /// The claims that a simulation has deallocated.
    disregarded: HashSet<ObjectKey>,
    followers: HashMap<ObjectKey, watch::Sender<Option<Claim>>>,
    /// Whether the latest update of a claim, or any Unreserve since, gave devices back.
    pub freed: bool,
}

impl Index for Inventory {
    fn update(&mut self, update: &Update, cache: &Cache) {
        match update {
            Update::Node(node) => return self.verdicts.node_changed(*node),
            Update::Object { .. } => {}
            _ => return,
        }
        if let Some((key, old, new)) = update.object() {
            self.claim_changed(key, old, new, cache);
        } else if let Some((key, old, new)) = update.object::<Slice>() {
            old.into_iter().for_each(|slice| self.slice_changed(&key.name, slice, false, cache));
            new.into_iter().for_each(|slice| self.slice_changed(&key.name, slice, true, cache));
        } else if update.object::<Class>().is_some() {
            self.classes_by_resource = extended::classes_by_resource(cache);
            self.verdicts.clear();
        } else if update.object::<TaintRule<0>>().is_some()
            || update.object::<TaintRule<1>>().is_some()
            || update.object::<TaintRule<2>>().is_some()
        {
            self.verdicts.clear();
        }
    }
}

impl Inventory {
    pub fn surveyor<'a>(&'a self, snapshot: &'a Cache) -> Surveyor<'a> {
        Surveyor::new(&self.pools, &self.selectors, snapshot)
    }

    pub fn verdicts(&mut self, demand: &Demand, snapshot: &Cache) -> Rc<Verdicts> {
        self.verdicts.get(demand, &Surveyor::new(&self.pools, &self.selectors, snapshot), snapshot)
    }

    pub fn allocation_of<'a>(&self, key: &ObjectKey, claim: &'a Claim) -> Option<&'a Arc<Allocation>> {
        claim.status.allocation.as_ref().filter(|_| !self.disregarded.contains(key))
    }

    pub fn find_extended_claims(&self, pod: &Uid) -> impl Iterator<Item = &ObjectKey> {
        self.extended_claims.get(pod).into_iter().flatten()
    }

    fn forget_extended_claim(&mut self, key: &ObjectKey, claim: Option<&Claim>) {
        if let Some(pod) = claim.and_then(Claim::made_for)
            && let Some(keys) = self.extended_claims.get_mut(pod)
            && keys.remove(key)
            && keys.is_empty()
        {
            self.extended_claims.remove(pod);
        }
    }

    /// Deallocates a claim where there is no API server to do it.
    pub fn disregard(&mut self, key: &ObjectKey, cache: &Cache) {
        self.disregarded.insert(key.clone());
        self.forget_extended_claim(key, cache.object(&key.namespace, &key.name));
        self.reconcile(key, cache);
    }

    /// Later versions of a claim, until it is deleted.
    pub fn follow(&mut self, key: &ObjectKey) -> watch::Receiver<Option<Claim>> {
        self.followers.entry(key.clone()).or_default().subscribe()
    }

    /// Counts what the claim now holds against the pools, and returns what it did not hold before.
    pub fn reconcile(&mut self, key: &ObjectKey, cache: &Cache) -> Vec<Arc<Allocation>> {
        let claim = cache.object::<Claim>(&key.namespace, &key.name);
        let observed = claim.and_then(|claim| self.allocation_of(key, claim));
        let version = claim.map_or(0, |claim| claim.metadata.resource_version);
        let [ended, begun] = self.ledger.reconcile(key, version, observed);
        self.freed |= !ended.is_empty();
        for (allocations, present) in [(&ended, false), (&begun, true)] {
            for result in allocations.iter().flat_map(|allocation| allocation.holdings()) {
                self.pools.set_holder(result, present);
                self.verdicts.pool_changed(&result.pool_id(), &self.pools, cache);
            }
        }
        begun
    }

    fn claim_changed(&mut self, key: &ObjectKey, old: Option<&Claim>, new: Option<&Claim>, cache: &Cache) {
        self.forget_extended_claim(key, old);
        if let Some(pod) = new.and_then(Claim::made_for) {
            self.extended_claims.entry(pod.clone()).or_default().insert(key.clone());
        }
        if self.followers.get(key).is_some_and(|it| new.is_none() || it.send(new.cloned()).is_err()) {
            self.followers.remove(key);
        }
        self.freed = false;
        self.ledger.claim_changed(key, old, new);
        for allocation in self.reconcile(key, cache) {
            self.yield_to(&allocation);
        }
    }

    /// Cancels the grants that another scheduler's allocation has overtaken.
    fn yield_to(&self, foreign: &Allocation) {
        let is_contested = |allocation: &Allocation| {
            let mut results = allocation.holdings();
            results
                .any(|it| self.pools.get(&it.pool_id()).is_some_and(|pool| pool.is_overcommitted(&it.device)))
        };
        if self.ledger.intents().next().is_none() || !is_contested(foreign) {
            return;
        }
        for intent in self.ledger.intents() {
            if intent.grant.as_ref().is_some_and(|grant| is_contested(&grant.allocation)) {
                intent.tickets.iter().for_each(|ticket| _ = ticket.cancel());
            }
        }
    }

    fn slice_changed(&mut self, name: &Sym, Slice { spec }: &Slice, present: bool, cache: &Cache) {
        self.pools.set_slice(name, spec, present);
        self.verdicts.pool_changed(&spec.pool, &self.pools, cache);
        spec.homes().filter_map(|home| cache.node_id(home?)).for_each(|it| self.verdicts.node_changed(it));
        let is_wide = self.pools.get(&spec.pool).is_some_and(|pool| pool.is_wide);
        if is_wide || spec.homes().any(|home| home.is_none()) {
            self.verdicts.clear();
        }
    }
}
