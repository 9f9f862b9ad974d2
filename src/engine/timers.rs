use std::{collections::BTreeMap, hash::Hash, time::Instant};

use foldhash::HashMap;

/// At most one alarm for each key.
pub struct Timers<K> {
    by_key: HashMap<K, (Instant, u64)>,
    by_time: BTreeMap<(Instant, u64), K>,
    set_so_far: u64,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), by_time: BTreeMap::new(), set_so_far: 0 }
    }
}

impl<K: Clone + Eq + Hash> Timers<K> {
    pub fn set(&mut self, key: K, at: Instant) {
        self.clear(&key);
        self.set_so_far += 1;
        self.by_key.insert(key.clone(), (at, self.set_so_far));
        self.by_time.insert((at, self.set_so_far), key);
    }

    pub fn get(&self, key: &K) -> Option<Instant> {
        self.by_key.get(key).map(|&(at, _)| at)
    }

    pub fn clear(&mut self, key: &K) {
        if let Some(slot) = self.by_key.remove(key) {
            self.by_time.remove(&slot);
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        let key = self.by_time.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
        self.by_key.remove(&key);
        Some(key)
    }
}
