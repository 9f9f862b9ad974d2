use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use berth_framework::Uid;

use crate::api::Claim;

/// One pod's right to write one claim. The engine and the pod's PreBind share it, so that once the engine has
/// cancelled it, it knows every write that can still land.
pub struct Ticket {
    pod: Uid,
    /// For a claim that PreBind creates, unset until the API server has acknowledged it.
    claim_uid: OnceLock<String>,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    cancelled: bool,
    /// Whether any write may have been sent.
    pub started: bool,
    /// The version of the claim that a write of the allocation may have replaced, or 0.
    pub allocating_at: u64,
    /// The version in which the pod was known to be reserved.
    reserved_at: Option<u64>,
}

impl Ticket {
    pub fn new(pod: &Uid) -> Arc<Self> {
        Arc::new(Self { pod: pod.clone(), claim_uid: OnceLock::new(), progress: Mutex::default() })
    }

    pub fn set_claim(&self, claim: &Claim) {
        _ = self.claim_uid.set(claim.metadata.uid.clone());
    }

    pub fn claim_uid(&self) -> Option<&String> {
        self.claim_uid.get()
    }

    pub fn cancel(&self) -> Progress {
        let mut progress = self.progress();
        progress.cancelled = true;
        *progress
    }

    pub fn is_cancelled(&self) -> bool {
        self.progress().cancelled
    }

    /// Whether this version of the claim has caught up with the reservation.
    pub fn is_shown_by(&self, claim: &Claim) -> bool {
        claim.is_reserved_for(&self.pod)
            || self.progress().reserved_at.is_some_and(|version| version <= claim.metadata.resource_version)
    }

    /// Must pass before each write. `allocating_at` is the version that a write of the allocation requires.
    pub(super) fn permit(&self, allocating_at: Option<u64>) -> Result<(), &'static str> {
        let mut progress = self.progress();
        if progress.cancelled {
            return Err("the claim or its devices were taken in the meantime");
        }
        progress.started = true;
        progress.allocating_at = allocating_at.unwrap_or(progress.allocating_at);
        Ok(())
    }

    pub(super) fn allocation_refused(&self) {
        self.progress().allocating_at = 0;
    }

    pub(super) fn reserved_in(&self, claim: &Claim) {
        self.progress().reserved_at = Some(claim.metadata.resource_version);
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
