//! Tracks which watched versions of each resource the cluster serves.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_framework::Kind;

/// The kinds that are not known to be absent. Clones share them.
#[derive(Clone)]
pub struct ServedVersions(Arc<Mutex<Vec<Kind>>>);

impl ServedVersions {
    pub fn new(kinds: impl Iterator<Item = Kind>) -> Self {
        Self(Arc::new(Mutex::new(kinds.collect())))
    }

    pub fn insert(&self, kind: Kind) {
        let mut kinds = self.lock();
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }

    /// Returns whether that removed the last version of its resource.
    pub fn remove(&self, kind: Kind) -> bool {
        let mut kinds = self.lock();
        let was_present = kinds.extract_if(.., |other| *other == kind).count() > 0;
        was_present && kinds.iter().all(|other| (other.group, other.plural) != (kind.group, kind.plural))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Kind>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
