//! Readiness and liveness, as the rest of the scheduler reports them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Far longer than any one step of the engine should take.
const HANG: Duration = Duration::from_secs(60);

/// Named conditions, all of which must hold for `/readyz` to pass. Clones share them.
///
/// A condition that was never mentioned holds, so mark it unready before the server starts.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Each unmet condition, with what it lacks.
    unmet: Arc<Mutex<BTreeMap<String, String>>>,
    engine_busy_since: Arc<Mutex<Option<Instant>>>,
}

impl Health {
    /// Fails `/readyz`, which by default shows `missing` to anyone who asks.
    pub fn set_unready(&self, condition: impl Into<String>, missing: impl Into<String>) {
        lock(&self.unmet).insert(condition.into(), missing.into());
    }

    /// Records that `condition` holds.
    pub fn set_ready(&self, condition: &str) {
        lock(&self.unmet).remove(condition);
    }

    /// One line for each unmet condition, or `None` when ready.
    pub fn missing(&self) -> Option<String> {
        let unmet = lock(&self.unmet);
        let lines = unmet.iter().map(|(name, missing)| format!("{name}: {}\n", missing.replace('\n', " ")));
        (!unmet.is_empty()).then(|| lines.collect())
    }

    /// Records when the engine began its present step, or `None` while it waits for something to do.
    pub fn note_engine(&self, busy_since: Option<Instant>) {
        *lock(&self.engine_busy_since) = busy_since;
    }

    /// How long the engine has been stuck in one step, if that is too long.
    pub fn hang(&self, now: Instant) -> Option<Duration> {
        Some(now.saturating_duration_since((*lock(&self.engine_busy_since))?)).filter(|time| *time >= HANG)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_ready_once_every_condition_holds() {
        let health = Health::default();
        health.set_unready("pods", "not listed yet");
        health.clone().set_unready("nodes", "not listed yet");
        health.set_unready("pods", "cannot list:\nforbidden");
        assert_eq!(health.missing().unwrap(), "nodes: not listed yet\npods: cannot list: forbidden\n");

        health.set_ready("pods");
        assert_eq!(health.missing().unwrap(), "nodes: not listed yet\n");
        health.set_ready("nodes");
        assert_eq!(health.missing(), None);
    }
}
