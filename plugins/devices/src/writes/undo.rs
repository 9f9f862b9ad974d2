//! Takes a pod off a claim again, in the background: after a failed attempt, or to let it try other devices.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_framework::{ObjectKey, Pod, Uid};
use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Failure, Reservation, Target, Verb, Writer, claim_path, pod_path};
use crate::api::{Allocation, Claim, FINALIZER, Readiness};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// About five minutes of timeouts, conflicts, throttling or server errors.
const MAX_ATTEMPTS: usize = 40;
/// Authorization and admission give the same answer until someone changes them.
const MAX_REJECTED_ATTEMPTS: usize = 3;

pub struct Undo {
    key: ObjectKey,
    /// `None` for the claim that was made for the pod's extended resources, which is deleted.
    uid: Option<String>,
    allocation: Option<Arc<Allocation>>,
    /// Whether that allocation goes even if its devices are ready.
    deallocates: bool,
    /// Whether no other pod of ours is about to use the claim.
    is_alone: bool,
    /// Whether the pod's next attempt would start this again if it failed.
    is_repeatable: bool,
}

impl Undo {
    /// An allocation that was there before the attempt stays.
    pub fn rollback(Reservation { key, target, allocation, grant, .. }: Reservation, is_alone: bool) -> Self {
        let uid = if let Target::Existing(claim) = target { Some(claim.metadata.uid) } else { None };
        Self {
            key,
            uid,
            allocation: Some(allocation),
            deallocates: grant.is_some(),
            is_alone,
            is_repeatable: false,
        }
    }

    pub fn deallocation(key: &ObjectKey, claim: &Claim, allocation: Option<&Arc<Allocation>>) -> Self {
        let uid = claim.made_for().is_none().then(|| claim.metadata.uid.clone());
        Self {
            key: key.clone(),
            uid,
            allocation: allocation.cloned(),
            deallocates: true,
            is_alone: true,
            is_repeatable: true,
        }
    }
}

/// The claims that are being undone. No pod may reserve one meanwhile, or the undoing could strip a bound pod.
#[derive(Clone, Default)]
pub struct Chores(Arc<Mutex<HashMap<ObjectKey, Chore>>>);

#[derive(Default)]
struct Chore {
    running: usize,
    delayed: Vec<Uid>,
}

impl Chores {
    /// If so, the pod is woken when the claim is free.
    pub fn delays(&self, key: &ObjectKey, pod: &Uid) -> bool {
        let mut chores = self.lock();
        let Some(chore) = chores.get_mut(key) else { return false };
        if !chore.delayed.contains(pod) {
            chore.delayed.push(pod.clone());
        }
        true
    }

    /// Returns the pods to wake.
    fn finish(&self, key: &ObjectKey) -> Vec<Uid> {
        let mut chores = self.lock();
        let Some(chore) = chores.get_mut(key) else { return Vec::new() };
        chore.running -= 1;
        if chore.running > 0 { Vec::new() } else { chores.remove(key).unwrap_or_default().delayed }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ObjectKey, Chore>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    /// If this gives up, the pod's next attempt uses the claim as it is or starts again. Once the pod is deleted,
    /// the claim controller releases the claim.
    pub fn undo(&self, chores: &Chores, pod: &Arc<Pod>, undo: Undo) {
        chores.lock().entry(undo.key.clone()).or_default().running += 1;
        chores.delays(&undo.key, &pod.uid);
        let (writer, chores, pod) = (self.clone(), chores.clone(), pod.clone());
        tokio::spawn(async move {
            let outcome = writer.retry_undo(&pod, &undo).await;
            if let Err(Failure { message, .. }) = &outcome {
                tracing::warn!(claim = %undo.key, %pod, error = message, "gave up releasing a claim");
            }
            let delayed = chores.finish(&undo.key);
            // Waking the pods after a failure would repeat it without end.
            if outcome.is_ok() || !undo.is_repeatable {
                delayed.iter().for_each(|pod| writer.handle.wake(pod));
            }
        });
    }

    async fn retry_undo(&self, pod: &Pod, undo: &Undo) -> Result<(), Failure> {
        let (mut pause, mut attempt_count, mut rejection_count) = (FIRST_PAUSE, 0, 0);
        loop {
            let failure = match self.try_undo(pod, undo).await {
                Err(failure) if !failure.is(404) => failure,
                _ => return Ok(()),
            };
            attempt_count += 1;
            rejection_count += usize::from(!matches!(failure.refusal, None | Some(401 | 409 | 429)));
            if attempt_count >= MAX_ATTEMPTS || rejection_count >= MAX_REJECTED_ATTEMPTS {
                return Err(failure);
            } else if !failure.is(409) {
                tracing::warn!(claim = %undo.key, %pod, error = failure.message, "cannot release a claim");
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn try_undo(&self, pod: &Pod, undo: &Undo) -> Result<(), Failure> {
        let _turn = self.turns.acquire().await;
        let path = claim_path(&undo.key);
        let mut claim: Claim = self.send(Verb::Get, &path, Value::Null).await?;
        let is_same_claim =
            undo.uid.as_ref().map_or(claim.made_for() == Some(&pod.uid), |it| *it == claim.metadata.uid);
        if !is_same_claim || (claim.is_reserved_for(&pod.uid) && self.is_bound(pod).await?) {
            return Ok(());
        }
        let version = |claim: &Claim| claim.metadata.resource_version.to_string();
        let is_unused = undo.is_alone && !claim.is_reserved_for_others(&pod.uid);
        let is_unwanted = undo.allocation.as_ref().is_some_and(|allocation| claim.has(allocation))
            && (undo.deallocates || claim.readiness() != Readiness::Ready);
        let status = if is_unused && is_unwanted {
            Some(json!({"allocation": null, "reservedFor": null, "devices": null}))
        } else {
            claim
                .is_reserved_for(&pod.uid)
                .then(|| json!({"reservedFor": [{"$patch": "delete", "uid": pod.uid}]}))
        };
        if let Some(status) = status {
            let patch = json!({"metadata": {"resourceVersion": version(&claim)}, "status": status});
            claim = self.send(Verb::Amend, &format!("{path}/status"), patch).await?;
        }
        if !is_unused || claim.status.allocation.is_some() {
            return Ok(());
        }
        // This write also makes a new version, after which no allocation that is still on its way can land.
        if claim.is_protected() {
            let metadata = json!({"resourceVersion": version(&claim), "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
            self.send::<IgnoredAny>(Verb::Amend, &path, json!({"metadata": metadata})).await?;
        }
        if undo.uid.is_none() {
            self.send::<IgnoredAny>(
                Verb::Delete,
                &path,
                json!({"preconditions": {"uid": claim.metadata.uid}}),
            )
            .await?;
        }
        Ok(())
    }

    /// Someone else may have bound the pod, and then it needs its reservation.
    async fn is_bound(&self, pod: &Pod) -> Result<bool, Failure> {
        match self.send::<Value>(Verb::Get, &pod_path(pod), Value::Null).await {
            Ok(stored) => Ok(stored["metadata"]["uid"] == *pod.uid && stored["spec"]["nodeName"].is_string()),
            Err(failure) if failure.is(404) => Ok(false),
            Err(failure) => Err(failure),
        }
    }
}
