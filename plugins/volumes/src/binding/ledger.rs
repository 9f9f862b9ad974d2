//! Which volumes are free, and what has been promised to claims but does not show in the API yet.
//!
//! A promise is made against one version of a volume or claim, and its write carries that version as a
//! precondition. So it ends with the object's next version: by then the write has landed, or never will. It
//! also ends with the last pod that counts on it. If its write lands even so, any rival write fails.

use std::time::Instant;

use berth_framework::{Cache, Index, ObjectKey, Pod, Sym, Uid, Update};
use foldhash::HashMap;

use super::{
    capacity::{Capacity, Charge},
    stock::Stock,
    writes::{SharedWrite, WriteBackoff},
};
use crate::{
    lists::{remove_one, unlist},
    objects::{Claim, Pool, Volume, claim_key, named},
};

/// How a claim gets its volume.
#[derive(Clone, PartialEq)]
pub enum Choice {
    Volume(Sym),
    ProvisionOn(Sym),
}

struct Promise {
    choice: Choice,
    /// The pods in flight that count on it.
    holders: Vec<Uid>,
    write: SharedWrite,
}

#[derive(Default)]
pub struct Ledger {
    pub volumes: Stock<Volume>,
    pub capacity: Capacity,
    pub write_backoff: WriteBackoff,
    promises: HashMap<ObjectKey, Promise>,
    promised_volumes: HashMap<Sym, ObjectKey>,
    /// The volumes that name each claim, and the claims that are bound to each volume.
    kept_for: HashMap<ObjectKey, Vec<Sym>>,
    bound_to: HashMap<Sym, Vec<ObjectKey>>,
    /// How many placed pods use each claim.
    user_counts: HashMap<ObjectKey, usize>,
    last_update_freed_storage: bool,
}

impl Ledger {
    /// What an unbound claim is committed to, in the API or by a promise.
    pub fn commitment(&self, key: &ObjectKey, claim: &Claim, class: &Sym, cache: &Cache) -> Option<Choice> {
        let suits = |name: &&Sym| {
            named::<Volume>(cache, name).is_some_and(|it| {
                it.is_kept_for(key, claim) && it.can_hold(class, &claim.terms) && !it.terminating
            })
        };
        let kept = || self.kept_for.get(key)?.iter().filter(suits).min().cloned().map(Choice::Volume);
        // No provisioner will call off a choice of node that it never saw.
        let holds =
            |choice: &Choice| !matches!(choice, Choice::ProvisionOn(node) if cache.node_id(node).is_none());
        let promised = || self.promises.get(key).map(|promise| promise.choice.clone()).filter(holds);
        claim.selected_node.clone().map(Choice::ProvisionOn).or_else(kept).or_else(promised)
    }

    /// Makes a promise or joins it, and returns its write.
    pub fn promise(&mut self, key: &ObjectKey, choice: &Choice, pod: &Uid, cache: &Cache) -> SharedWrite {
        if self.promises.get(key).is_some_and(|promise| promise.choice != *choice) {
            self.end_promise(key, cache);
        }
        if let Choice::Volume(name) = choice {
            self.promised_volumes.insert(name.clone(), key.clone());
            self.restock(name, cache);
        }
        let promise = self.promises.entry(key.clone()).or_insert_with(|| Promise {
            choice: choice.clone(),
            holders: Vec::new(),
            write: SharedWrite::default(),
        });
        promise.holders.push(pod.clone());
        let write = promise.write.clone();
        self.update_charge(key, cache);
        write
    }

    pub fn release(&mut self, key: &ObjectKey, pod: &Uid, cache: &Cache) {
        let Some(promise) = self.promises.get_mut(key) else { return };
        remove_one(&mut promise.holders, pod);
        if let Some(Err(message)) = promise.write.get() {
            self.write_backoff.record_rejection(key, message, Instant::now());
            self.end_promise(key, cache);
        } else if promise.holders.is_empty() {
            self.end_promise(key, cache);
        }
    }

    pub fn last_update_freed_storage(&self) -> bool {
        self.last_update_freed_storage
    }

    fn end_promise(&mut self, key: &ObjectKey, cache: &Cache) {
        if let Some(Promise { choice: Choice::Volume(name), .. }) = self.promises.remove(key) {
            self.promised_volumes.remove(&name);
            self.restock(&name, cache);
        }
        self.update_charge(key, cache);
    }

    fn count_user(&mut self, pod: &Pod, change: isize, cache: &Cache) {
        for key in pod.volume_claims().iter().map(|used| claim_key(pod, &used.name)) {
            let count = self.user_counts.remove(&key).unwrap_or(0).saturating_add_signed(change);
            self.user_counts.extend((count > 0).then(|| (key.clone(), count)));
            self.update_charge(&key, cache);
        }
    }

    /// A claim that no pod waits for is not charged, since it may never be provisioned.
    fn update_charge(&mut self, key: &ObjectKey, cache: &Cache) {
        let claim =
            cache.object::<Claim>(&key.namespace, &key.name).filter(|_| self.user_counts.contains_key(key));
        let charge = claim.filter(|it| it.volume_name.is_none() && !it.terminating).and_then(|claim| {
            let node = match (&claim.selected_node, self.promises.get(key).map(|it| &it.choice)) {
                (Some(node), _) | (None, Some(Choice::ProvisionOn(node))) => node.clone(),
                _ => return None,
            };
            let class = claim.class_name().or_else(|| Some(claim.class(cache)?.0))?.clone();
            Some(Charge { class, node, bytes: claim.terms.bytes.max(0) })
        });
        self.last_update_freed_storage |= self.capacity.set_charge(key, charge, cache);
    }

    fn restock(&mut self, name: &Sym, cache: &Cache) {
        let is_spoken_for = self.promised_volumes.contains_key(name) || self.bound_to.contains_key(name);
        let free = named::<Volume>(cache, name).filter(|volume| volume.is_free() && !is_spoken_for);
        let key = ObjectKey { namespace: Sym::default(), name: name.clone() };
        self.last_update_freed_storage |= free.is_some() && !self.volumes.contains(&key);
        self.volumes.set(&key, free.cloned(), cache);
    }

    fn volume_changed(&mut self, name: &Sym, old: Option<&Volume>, new: Option<&Volume>, cache: &Cache) {
        if let Some(claim) = old.and_then(|old| old.claim.as_ref()) {
            unlist(&mut self.kept_for, &claim.key(), name);
        }
        if let Some(claim) = new.and_then(|new| new.claim.as_ref()) {
            self.kept_for.entry(claim.key()).or_default().push(name.clone());
        }
        match self.promised_volumes.get(name).cloned() {
            Some(claim) => self.end_promise(&claim, cache),
            None => self.restock(name, cache),
        }
    }

    fn claim_changed(&mut self, key: &ObjectKey, old: Option<&Claim>, new: Option<&Claim>, cache: &Cache) {
        self.write_backoff.reset(key);
        let [was, is] = [old, new].map(|claim| claim?.bound_volume());
        if was != is {
            was.into_iter().for_each(|name| unlist(&mut self.bound_to, name, key));
            is.into_iter().for_each(|name| self.bound_to.entry(name.clone()).or_default().push(key.clone()));
            was.into_iter().chain(is).for_each(|name| self.restock(name, cache));
        }
        // The promise of a volume rests on the volume's version, while this is the same unbound claim.
        let still_waits = is.is_none() && old.zip(new).is_some_and(|(old, new)| old.uid == new.uid);
        if !(still_waits && matches!(self.promises.get(key), Some(Promise { choice: Choice::Volume(_), .. })))
        {
            self.end_promise(key, cache);
        } else {
            self.update_charge(key, cache);
        }
    }
}

impl Index for Ledger {
    fn update(&mut self, update: &Update, cache: &Cache) {
        self.last_update_freed_storage = false;
        if let Some((key, old, new)) = update.object::<Volume>() {
            self.volume_changed(&key.name, old, new, cache);
        } else if let Some((key, old, new)) = update.object::<Claim>() {
            self.claim_changed(key, old, new, cache);
        } else if let Some((key, _, new)) = update.object::<Pool>() {
            self.capacity.set_pool(key, new, cache);
        }
        match *update {
            Update::PodPlaced(pod, _) => self.count_user(pod, 1, cache),
            Update::PodRemoved(pod, _) => self.count_user(pod, -1, cache),
            _ => {}
        }
    }
}
