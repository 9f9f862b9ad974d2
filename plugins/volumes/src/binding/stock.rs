//! Storage that is up for grabs, and the nodes on which some of it meets a demand.

use std::{collections::BTreeSet, hash::Hash, rc::Rc};

use berth_framework::{Cache, NodeId, NodeSet, ObjectKey, Selector, Sym};
use foldhash::HashMap;

use crate::{
    lists::remove_one,
    objects::{Reach, Terms, Volume},
};

/// How many demands stay indexed. Claims choose them, so the table needs a bound.
const MAX_DEMANDS: usize = 64;

pub trait Offer {
    /// What the claims of one template have in common.
    type Demand: Clone + Eq + Hash;

    fn meets(&self, demand: &Self::Demand) -> bool;
    fn reach(&self) -> &Reach;
    fn bytes(&self) -> i64;
}

impl Offer for Volume {
    /// A class, terms, and a selector of volumes.
    type Demand = (Sym, Terms, Option<Selector>);

    fn meets(&self, (class, terms, selector): &Self::Demand) -> bool {
        self.can_hold(class, terms)
            && terms.access_modes.iter().all(|mode| self.terms.access_modes.contains(mode))
            && selector.as_ref().is_none_or(|selector| selector.matches(&self.labels))
    }

    fn reach(&self) -> &Reach {
        &self.reach
    }

    fn bytes(&self) -> i64 {
        self.terms.bytes
    }
}

pub struct Stock<T: Offer> {
    offers: HashMap<ObjectKey, T>,
    /// Built on first use, kept up to date as offers come and go, and dropped when nodes' labels change.
    supplies: HashMap<T::Demand, Rc<Supply>>,
    label_epoch: u64,
}

impl<T: Offer> Default for Stock<T> {
    fn default() -> Self {
        Self { offers: HashMap::default(), supplies: HashMap::default(), label_epoch: 0 }
    }
}

impl<T: Offer> Stock<T> {
    pub fn contains(&self, key: &ObjectKey) -> bool {
        self.offers.contains_key(key)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&T> {
        self.offers.get(key)
    }

    /// Adds, changes or withdraws an offer.
    pub fn set(&mut self, key: &ObjectKey, new: Option<T>, cache: &Cache) {
        self.drop_stale_supplies(cache);
        let old = self.offers.remove(key);
        for (demand, supply) in &mut self.supplies {
            let [old, new] = [&old, &new].map(|offer| offer.as_ref().filter(|offer| offer.meets(demand)));
            if old.map(|it| (it.bytes(), it.reach())) == new.map(|it| (it.bytes(), it.reach())) {
                continue;
            }
            if let Some(old) = old {
                Rc::make_mut(supply).remove(key, old, cache);
            }
            if let Some(new) = new {
                Rc::make_mut(supply).add(key, new, cache);
            }
        }
        self.offers.extend(new.map(|new| (key.clone(), new)));
    }

    /// Drop the result before the stock changes, or that change will copy it.
    pub fn supply(&mut self, demand: T::Demand, cache: &Cache) -> Rc<Supply> {
        self.drop_stale_supplies(cache);
        if self.supplies.len() >= MAX_DEMANDS && !self.supplies.contains_key(&demand) {
            self.supplies.extract_if(|_, _| true).next();
        }
        let supply = self.supplies.entry(demand).or_insert_with_key(|demand| {
            let mut supply = Supply::default();
            let meeting = self.offers.iter().filter(|(_, offer)| offer.meets(demand));
            meeting.for_each(|(key, offer)| supply.add(key, offer, cache));
            Rc::new(supply)
        });
        supply.clone()
    }

    fn drop_stale_supplies(&mut self, cache: &Cache) {
        if std::mem::replace(&mut self.label_epoch, cache.label_epoch()) != cache.label_epoch() {
            self.supplies.clear();
        }
    }
}

/// An offer's size and name. The smallest comes first.
pub type Item = (i64, ObjectKey);

/// The offers that meet one demand. Those of one reach share a shelf, so a zone's nodes list it only once.
#[derive(Clone, Default)]
pub struct Supply {
    shelves: Vec<BTreeSet<Item>>,
    shelf_by_reach: HashMap<Reach, usize>,
    /// For each node, the shelves that it reaches and that are not empty.
    shelves_at: Vec<Vec<usize>>,
    nodes: NodeSet,
}

impl Supply {
    /// The nodes that reach at least one offer.
    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    pub fn smallest(&self, node: NodeId, is_taken: impl Fn(&Item) -> bool) -> Option<&Item> {
        self.shelves_at(node).filter_map(|shelf| shelf.iter().find(|item| !is_taken(item))).min()
    }

    pub fn largest(&self, node: NodeId) -> Option<&Item> {
        self.shelves_at(node).filter_map(BTreeSet::last).max()
    }

    pub fn iter_at(&self, node: NodeId) -> impl Iterator<Item = &Item> {
        self.shelves_at(node).flatten()
    }

    fn shelves_at(&self, node: NodeId) -> impl Iterator<Item = &BTreeSet<Item>> {
        self.shelves_at.get(node.index()).into_iter().flatten().map(|&shelf| &self.shelves[shelf])
    }

    fn add(&mut self, key: &ObjectKey, offer: &impl Offer, cache: &Cache) {
        let shelf = *self.shelf_by_reach.entry(offer.reach().clone()).or_insert_with(|| {
            self.shelves.push(BTreeSet::new());
            self.shelves.len() - 1
        });
        if self.shelves[shelf].is_empty() {
            self.shelves_at.resize(cache.slot_count(), Vec::new());
            for node in offer.reach().nodes(cache).iter() {
                self.shelves_at[node.index()].push(shelf);
                self.nodes.insert(node);
            }
        }
        self.shelves[shelf].insert((offer.bytes(), key.clone()));
    }

    fn remove(&mut self, key: &ObjectKey, offer: &impl Offer, cache: &Cache) {
        let Some(&shelf) = self.shelf_by_reach.get(offer.reach()) else { return };
        self.shelves[shelf].remove(&(offer.bytes(), key.clone()));
        if self.shelves[shelf].is_empty() {
            for node in offer.reach().nodes(cache).iter() {
                let shelves = &mut self.shelves_at[node.index()];
                remove_one(shelves, &shelf);
                self.nodes.set(node, !shelves.is_empty());
            }
        }
    }
}
