//! The devices that drivers publish, and who holds them.

use std::{collections::BTreeMap, sync::Arc};

use berth_framework::{Node, Sym};
use foldhash::{HashMap, HashSet};

use crate::api::{Amount, Amounts, Assignment, Counters, Device, PoolId, SliceSpec};

/// By the names of the counter set and of the counter.
pub type CounterAmounts<'a> = BTreeMap<(&'a Sym, &'a Sym), Amount>;

#[derive(Default)]
pub struct Pools {
    by_id: HashMap<PoolId, Pool>,
    /// In order, the pools that have devices at each of their [`Pool::homes`].
    by_home: HashMap<Option<Sym>, Vec<PoolId>>,
    device_count: usize,
}

/// There may be one for each node, so it is kept small.
#[derive(Default)]
pub struct Pool {
    /// In the order of their names, of every generation.
    slices: Vec<(Sym, Arc<SliceSpec>)>,
    newest_generation: i64,
    /// Whether all of that generation is here, with no device or counter set named twice.
    pub is_whole: bool,
    /// Whether it has a device that is not tied to one named node.
    pub is_wide: bool,
    /// By device, which need not be published: what each holder consumes, or `None` if it has it all.
    holders: HashMap<Sym, Vec<Option<Amounts>>>,
}

impl Pools {
    pub fn get(&self, id: &PoolId) -> Option<&Pool> {
        self.by_id.get(id)
    }

    /// In the slices of every generation.
    pub fn device_count(&self) -> usize {
        self.device_count
    }

    /// Every pool with a device for the node, and some without.
    pub fn around(&self, node: &Node) -> impl Iterator<Item = (&PoolId, &Pool)> {
        let at = |home| {
            self.by_home.get(&home).into_iter().flatten().filter_map(|id| self.by_id.get_key_value(id))
        };
        at(Some(node.name.clone())).filter(|(_, pool)| !pool.is_wide).chain(at(None))
    }

    pub fn set_slice(&mut self, name: &Sym, slice: &Arc<SliceSpec>, present: bool) {
        let id = &slice.pool;
        self.device_count = match present {
            true => self.device_count + slice.devices.len(),
            false => self.device_count.saturating_sub(slice.devices.len()),
        };
        let pool = self.by_id.entry(id.clone()).or_default();
        set_sorted(&mut pool.slices, (name.clone(), slice.clone()), present, |(name, _)| name);
        pool.review();
        let homes: HashSet<_> = pool.homes().collect();
        for home in slice.homes() {
            let listed = self.by_home.entry(home.cloned()).or_default();
            set_sorted(listed, id.clone(), homes.contains(&home), |id| id);
            if listed.is_empty() {
                self.by_home.remove(&home.cloned());
            }
        }
        self.forget_if_unused(id);
    }

    pub fn set_holder(&mut self, result: &Assignment, present: bool) {
        let id = result.pool_id();
        let pool = self.by_id.entry(id.clone()).or_default();
        let holders = pool.holders.entry(result.device.clone()).or_default();
        let holder = result.share_id.as_ref().map(|_| result.consumed_capacity.clone());
        if present {
            holders.push(holder);
        } else if let Some(at) = holders.iter().position(|other| *other == holder) {
            holders.swap_remove(at);
        }
        if holders.is_empty() {
            pool.holders.remove(&result.device);
        }
        self.forget_if_unused(&id);
    }

    fn forget_if_unused(&mut self, id: &PoolId) {
        if self.by_id.get(id).is_some_and(|pool| pool.slices.is_empty() && pool.holders.is_empty()) {
            self.by_id.remove(id);
        }
    }
}

impl Pool {
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.current().flat_map(|slice| &slice.devices)
    }

    /// Those of every generation's slices.
    pub fn homes(&self) -> impl Iterator<Item = Option<&Sym>> {
        self.slices.iter().flat_map(|(_, slice)| slice.homes())
    }

    pub fn unsupported_field(&self) -> Option<&str> {
        self.current().find_map(|slice| slice.unsupported.as_deref())
    }

    pub fn holders(&self, device: &Sym) -> &[Option<Amounts>] {
        self.holders.get(device).map_or(&[], Vec::as_slice)
    }

    /// What the held devices have left of each counter.
    pub fn spare_counters(&self) -> CounterAmounts<'_> {
        let mut spare: CounterAmounts = self.current().flat_map(|it| amounts(&it.counter_sets)).collect();
        if !spare.is_empty() {
            let held = self.devices().filter(|device| self.holders.contains_key(&device.name));
            for (counter, taken) in held.flat_map(|device| amounts(&device.terms.consumes)) {
                spare.entry(counter).and_modify(|left| *left = left.minus(taken));
            }
        }
        spare
    }

    /// Whether a device and its counters can serve all who hold them.
    pub fn is_overcommitted(&self, name: &Sym) -> bool {
        let (holders, device) = (self.holders(name), self.devices().find(|device| device.name == *name));
        let exceeds = |device: &Device| {
            let spare = self.spare_counters();
            device.traits.make.capacity.iter().any(|(capacity, it)| consumed(holders, capacity) > it.value)
                || amounts(&device.terms.consumes)
                    .any(|(it, _)| spare.get(&it).is_some_and(|left| left.0 < 0))
        };
        (holders.len() > 1 && holders.contains(&None)) || device.is_some_and(exceeds)
    }

    fn current(&self) -> impl Iterator<Item = &SliceSpec> {
        self.slices
            .iter()
            .map(|(_, slice)| &**slice)
            .filter(|slice| slice.generation == self.newest_generation)
    }

    fn review(&mut self) {
        self.newest_generation = self.slices.iter().map(|(_, slice)| slice.generation).max().unwrap_or(0);
        let count = self.current().count();
        let is_whole = self.current().all(|slice| slice.slice_count == count)
            && are_distinct(self.devices().map(|device| &device.name))
            && are_distinct(self.current().flat_map(|slice| &slice.counter_sets).map(|set| &set.name));
        let is_wide = self.homes().any(|home| home.is_none());
        (self.is_whole, self.is_wide) = (is_whole, is_wide);
    }
}

/// Puts an item in a sorted list, or takes it out. Most of these lists have one item, and no room to spare.
fn set_sorted<T, K: Ord>(list: &mut Vec<T>, item: T, present: bool, key: impl Fn(&T) -> &K) {
    let start = list.partition_point(|other| key(other) < key(&item));
    let end = list.partition_point(|other| key(other) <= key(&item));
    list.splice(start..end, present.then_some(item));
    list.shrink_to_fit();
}

pub fn amounts(sets: &[Counters]) -> impl Iterator<Item = ((&Sym, &Sym), Amount)> {
    sets.iter().flat_map(|set| set.counters.iter().map(move |(name, it)| ((&set.name, name), it.value)))
}

/// What a device's holders take of one of its capacities.
pub fn consumed(holders: &[Option<Amounts>], capacity: &Sym) -> Amount {
    holders.iter().flatten().filter_map(|it| it.get(capacity).copied()).fold(Amount(0), Amount::plus)
}

fn are_distinct<'a>(mut names: impl Iterator<Item = &'a Sym>) -> bool {
    let mut seen = HashSet::default();
    names.all(|name| seen.insert(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pool_is_listed_once_at_each_home_for_as_long_as_a_slice_names_it() {
        let mut pools = Pools::default();
        for (name, pool, node, present, at_n1, at_n2) in [
            ("first", "b", Some("n1"), true, "b", ""),
            ("second", "b", Some("n1"), true, "b", ""),
            ("other", "a", Some("n1"), true, "ab", ""),
            ("wide", "a", None, true, "ba", "a"),
            ("first", "b", Some("n1"), false, "ba", "a"),
            ("wide", "a", None, false, "ab", ""),
            ("second", "b", Some("n1"), false, "a", ""),
            ("other", "a", Some("n1"), false, "", ""),
        ] {
            let spec = json!({"pool": {"name": pool}, "nodeName": node, "devices": [{"name": name}]});
            pools.set_slice(&name.into(), &serde_json::from_value(spec).unwrap(), present);
            let around = |node: &str| -> String {
                pools
                    .around(&Node { name: node.into(), ..Node::default() })
                    .map(|(id, _)| &*id.name)
                    .collect()
            };
            assert_eq!([around("n1"), around("n2")], [at_n1, at_n2], "{name} {present}");
        }
        assert!(pools.by_id.is_empty() && pools.by_home.is_empty());
    }
}
