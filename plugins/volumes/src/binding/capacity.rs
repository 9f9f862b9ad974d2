//! CSIStorageCapacity, less the claims that are being provisioned from it.
//!
//! A driver's report includes a volume only once that exists. So a claim is charged to a pool from the choice
//! of its node until it is bound.

use std::{collections::BTreeMap, rc::Rc};

use berth_framework::{Cache, NodeId, ObjectKey, Sym};
use foldhash::HashMap;

use super::stock::{Offer, Stock, Supply};
use crate::objects::{Pool, Reach};

/// A claim that is being provisioned.
#[derive(PartialEq)]
pub struct Charge {
    pub class: Sym,
    pub node: Sym,
    pub bytes: i64,
}

/// What one pool must provide for a set of claims.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Demand {
    pub class: Sym,
    pub largest_bytes: i64,
    /// The sum of the claims that are not charged yet.
    pub total_bytes: i128,
}

#[derive(Clone)]
struct ChargedPool {
    pool: Pool,
    charged_bytes: i128,
}

impl ChargedPool {
    fn get_free_bytes(&self) -> i128 {
        self.pool.total_limit.map_or(i128::MAX, |limit| (i128::from(limit) - self.charged_bytes).max(0))
    }
}

impl Offer for ChargedPool {
    type Demand = Demand;

    fn meets(&self, demand: &Demand) -> bool {
        self.pool.class == demand.class
            && self.pool.largest_volume >= demand.largest_bytes
            && self.get_free_bytes() >= demand.total_bytes
    }

    fn reach(&self) -> &Reach {
        &self.pool.reach
    }

    fn bytes(&self) -> i64 {
        self.pool.bytes
    }
}

#[derive(Default)]
pub struct Capacity {
    pools: Stock<ChargedPool>,
    /// By claim, each with its pool. That is `None` if its node reaches no pool.
    assigned: HashMap<ObjectKey, (Charge, Option<ObjectKey>)>,
    /// By class and claim. A charge gets its pool when a pod next needs the class's pools.
    unassigned: HashMap<Sym, BTreeMap<ObjectKey, Charge>>,
    label_epoch: u64,
}

impl Capacity {
    pub fn set_pool(&mut self, key: &ObjectKey, new: Option<&Pool>, cache: &Cache) {
        let old = self.pools.get(key).map(|it| &it.pool);
        if old.map(|it| (&it.class, &it.reach)) != new.map(|it| (&it.class, &it.reach)) {
            self.unassign_charges(cache);
        }
        let charged_bytes = self.pools.get(key).map_or(0, |it| it.charged_bytes);
        self.pools.set(key, new.map(|pool| ChargedPool { pool: pool.clone(), charged_bytes }), cache);
    }

    /// Replaces the claim's charge. Returns whether that released capacity in a pool.
    pub fn set_charge(&mut self, claim: &ObjectKey, new: Option<Charge>, cache: &Cache) -> bool {
        if self.assigned.get(claim).is_some_and(|(old, _)| Some(old) == new.as_ref()) {
            return false;
        }
        self.unassigned.retain(|_, charges| {
            charges.remove(claim);
            !charges.is_empty()
        });
        if let Some(charge) = new {
            self.unassigned.entry(charge.class.clone()).or_default().insert(claim.clone(), charge);
        }
        let Some((old, Some(pool))) = self.assigned.remove(claim) else { return false };
        self.add_charged_bytes(&pool, -i128::from(old.bytes), cache);
        true
    }

    /// The pools that meet `demand` after the charges.
    pub fn find_pools(&mut self, demand: Demand, cache: &Cache) -> Rc<Supply> {
        if std::mem::replace(&mut self.label_epoch, cache.label_epoch()) != cache.label_epoch() {
            self.unassign_charges(cache);
        }
        for (claim, charge) in self.unassigned.remove(&demand.class).into_iter().flatten() {
            let pools = self.pools.supply(Demand::for_any_pool(&demand.class), cache);
            let pool = cache.node_id(&charge.node).and_then(|node| {
                self.choose_pool(&pools, node, charge.bytes, |_, pool| Some(pool.get_free_bytes())).cloned()
            });
            pool.iter().for_each(|pool| self.add_charged_bytes(pool, charge.bytes.into(), cache));
            self.assigned.insert(claim, (charge, pool));
        }
        self.pools.supply(demand, cache)
    }

    /// Whether those of `pools` that `node` reaches can hold volumes of `sizes` between them. Each volume in
    /// turn takes the pool with the most free bytes, so `sizes` should be in descending order.
    pub fn can_provision(&self, pools: &Supply, node: NodeId, mut sizes: impl Iterator<Item = i64>) -> bool {
        let mut used_bytes = HashMap::<&ObjectKey, i128>::default();
        sizes.all(|bytes| {
            let get_remainder = |key: &ObjectKey, pool: &ChargedPool| {
                let used_bytes = used_bytes.get(key).copied().unwrap_or(0);
                Some(pool.get_free_bytes() - used_bytes - i128::from(bytes)).filter(|&it| it >= 0)
            };
            let pool = self.choose_pool(pools, node, bytes, get_remainder);
            pool.map(|pool| *used_bytes.entry(pool).or_default() += i128::from(bytes)).is_some()
        })
    }

    /// Of the node's pools that allow a volume of `bytes`, the one with the highest `score`.
    fn choose_pool<'a>(
        &self,
        pools: &'a Supply,
        node: NodeId,
        bytes: i64,
        score: impl Fn(&ObjectKey, &ChargedPool) -> Option<i128>,
    ) -> Option<&'a ObjectKey> {
        let scored = pools.iter_at(node).filter_map(|(_, key)| {
            let pool = self.pools.get(key).filter(|it| it.pool.largest_volume >= bytes)?;
            Some((score(key, pool)?, key))
        });
        scored.max().map(|(_, key)| key)
    }

    fn unassign_charges(&mut self, cache: &Cache) {
        for (claim, (charge, pool)) in std::mem::take(&mut self.assigned) {
            pool.iter().for_each(|pool| self.add_charged_bytes(pool, -i128::from(charge.bytes), cache));
            self.unassigned.entry(charge.class.clone()).or_default().insert(claim, charge);
        }
    }

    fn add_charged_bytes(&mut self, key: &ObjectKey, bytes: i128, cache: &Cache) {
        let Some(mut pool) = self.pools.get(key).cloned() else { return };
        pool.charged_bytes += bytes;
        self.pools.set(key, Some(pool), cache);
    }
}

impl Demand {
    pub fn for_any_pool(class: &Sym) -> Self {
        Self { class: class.clone(), largest_bytes: 0, total_bytes: 0 }
    }
}
