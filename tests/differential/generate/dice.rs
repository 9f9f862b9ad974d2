//! Seeded choices.

use std::ops::RangeInclusive;

/// The only source of randomness, so that a seed names a cluster and all that happens to it.
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.0.u32(0..100) < percent
    }

    pub fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    pub fn index(&mut self, len: usize) -> usize {
        self.0.u32(0..len as u32) as usize
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.index(items.len())].clone()
    }

    /// Distinct items, in random order.
    pub fn several<T: Clone>(&mut self, count: RangeInclusive<u32>, items: &[T]) -> Vec<T> {
        let mut rest = items.to_vec();
        let count = rest.len().min(self.number(count) as usize);
        (0..count).map(|_| rest.swap_remove(self.index(rest.len()))).collect()
    }

    pub fn maybe<T>(&mut self, percent: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(percent).then(|| make(self))
    }

    pub fn maybe_pick<T: Clone>(&mut self, percent: u32, items: &[T]) -> Option<T> {
        self.maybe(percent, |dice| dice.pick(items))
    }

    pub fn list<T>(&mut self, count: RangeInclusive<u32>, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.number(count)).map(|_| make(self)).collect()
    }
}
