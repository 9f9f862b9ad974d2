//! PreBind's writes: the finalizer, then the allocation together with the pod's reservation.

use std::{sync::Arc, time::Duration};

use berth_framework::{ObjectKey, Pod};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use super::{Failure, Ticket, Verb, Writer, claim_path, claims_path, pod_path};
use crate::{
    api::{Allocation, Claim, EXTENDED_RESOURCES, FINALIZER, Readiness},
    extended::Backed,
    grant::Grant,
};

/// How often a claim may change under one PreBind.
const MAX_CONFLICTS: usize = 8;
const CLAIM_STATUS_FIELD: &str = "extendedResourceClaimStatus";

/// One claim of a pod that has been given a node.
#[derive(Clone)]
pub struct Reservation {
    pub key: ObjectKey,
    pub target: Target,
    /// What the choice of node relies on.
    pub allocation: Arc<Allocation>,
    /// Set if that allocation may still have to be written.
    pub grant: Option<Arc<Grant>>,
    pub ticket: Arc<Ticket>,
}

#[derive(Clone)]
pub enum Target {
    Existing(Box<Claim>),
    /// A claim to be made for these requests.
    Extended(Vec<Backed>),
}

type Updates = watch::Receiver<Option<Claim>>;

impl Reservation {
    pub fn new(
        pod: &Pod,
        key: ObjectKey,
        target: Target,
        allocation: Arc<Allocation>,
        grant: Option<Arc<Grant>>,
    ) -> Self {
        let ticket = Ticket::new(&pod.uid);
        if let Target::Existing(claim) = &target {
            ticket.set_claim(claim);
        }
        Self { key, target, allocation, grant, ticket }
    }
}

impl Writer {
    /// A reservation comes with its claim's updates if it has binding conditions to wait for.
    pub async fn commit(
        &self,
        pod: &Pod,
        reservations: Vec<(Reservation, Option<Updates>)>,
    ) -> Result<(), String> {
        let blame = |key: &ObjectKey, failure: Failure| format!("resource claim {key}: {}", failure.message);
        let mut attaching = Vec::new();
        let turn = self.turns.acquire().await;
        for (reservation, updates) in reservations {
            let claim = self.write(pod, &reservation).await.map_err(|it| blame(&reservation.key, it))?;
            attaching.extend(updates.map(|updates| (reservation, claim, updates)));
        }
        drop(turn);
        for (reservation, claim, updates) in attaching {
            self.await_devices(&reservation, claim, updates)
                .await
                .map_err(|it| blame(&reservation.key, it))?;
        }
        Ok(())
    }

    async fn write(&self, pod: &Pod, reservation: &Reservation) -> Result<Claim, Failure> {
        match &reservation.target {
            Target::Existing(claim) => self.reserve(pod, reservation, (**claim).clone()).await,
            Target::Extended(requests) => {
                reservation.ticket.permit(None)?;
                let claim = self.create_claim(pod, &reservation.key, requests).await?;
                reservation.ticket.set_claim(&claim);
                let claim = self.reserve(pod, reservation, claim).await?;
                self.tell_kubelet(pod, &reservation.key, requests).await.map(|()| claim)
            }
        }
    }

    async fn create_claim(&self, pod: &Pod, key: &ObjectKey, requests: &[Backed]) -> Result<Claim, Failure> {
        let created = self.send(Verb::Create, &claims_path(key), extended_claim(pod, key, requests)).await;
        // The pod's status may name a deleted claim of another scheduler or an earlier release. A ResourceQuota
        // then rejects this one, until the status names it.
        if created.as_ref().is_err_and(|failure| failure.is(403))
            && let Ok(stored) = self.send::<Value>(Verb::Get, &pod_path(pod), Value::Null).await
            && stored["spec"]["nodeName"].is_null()
            && stored["status"][CLAIM_STATUS_FIELD]["resourceClaimName"]
                .as_str()
                .is_some_and(|it| it != &*key.name)
        {
            self.tell_kubelet(pod, key, requests).await?;
        }
        created
    }

    async fn reserve(
        &self,
        pod: &Pod,
        reservation: &Reservation,
        mut claim: Claim,
    ) -> Result<Claim, Failure> {
        let uid = claim.metadata.uid.clone();
        for _ in 0..MAX_CONFLICTS {
            match self.try_reserve(pod, reservation, claim).await {
                Ok(stored) if stored.has(&reservation.allocation) && stored.is_reserved_for(&pod.uid) => {
                    reservation.ticket.reserved_in(&stored);
                    return Ok(stored);
                }
                Ok(_) => return Err("it was allocated differently in the meantime".into()),
                Err(failure) if failure.is(409) => {}
                Err(failure) => return Err(failure),
            }
            claim = self.send(Verb::Get, &claim_path(&reservation.key), Value::Null).await?;
            if claim.metadata.uid != uid {
                return Err("it was replaced in the meantime".into());
            }
        }
        Err("it keeps changing".into())
    }

    /// Returns the claim as last seen, whether or not it has what the pod needs.
    async fn try_reserve(
        &self,
        pod: &Pod,
        reservation: &Reservation,
        mut claim: Claim,
    ) -> Result<Claim, Failure> {
        let Reservation { key, allocation, grant, ticket, .. } = reservation;
        let (path, uid) = (claim_path(key), claim.metadata.uid.clone());
        ticket.permit(None)?;
        if grant.is_some() && !claim.is_protected() && claim.status.allocation.is_none() {
            claim = self
                .send(Verb::Amend, &path, json!({"metadata": {"uid": uid, "finalizers": [FINALIZER]}}))
                .await?;
        }
        if claim.metadata.deletion_timestamp.is_some() {
            return Err("it is being deleted".into());
        }
        let (path, version) = (format!("{path}/status"), claim.metadata.resource_version);
        let consumers = json!([{"resource": "pods", "name": pod.name, "uid": pod.uid}]);
        match grant {
            // Pods that share a claim add themselves without conflict. The reply shows what they joined.
            _ if claim.has(allocation) => {
                let patch = json!({"metadata": {"uid": uid}, "status": {"reservedFor": consumers}});
                self.send(Verb::Amend, &path, patch).await
            }
            Some(grant) if claim.status.allocation.is_none() => {
                let status = json!({"allocation": grant.to_json()?, "reservedFor": consumers});
                let patch = json!({"metadata": {"resourceVersion": version.to_string()}, "status": status});
                ticket.permit(Some(version))?;
                let stored = self.send(Verb::Merge, &path, patch).await;
                // A conflict leaves the doubt, since another pod of ours may have won with the same grant.
                if stored.as_ref().is_err_and(|failure| failure.refusal.is_some_and(|code| code != 409)) {
                    ticket.allocation_refused();
                }
                stored
            }
            _ => Ok(claim),
        }
    }

    /// The kubelet finds each container's devices through the pod's status.
    async fn tell_kubelet(&self, pod: &Pod, key: &ObjectKey, requests: &[Backed]) -> Result<(), Failure> {
        let mappings = requests.iter().flat_map(|Backed { name, resource, containers, .. }| {
            containers.iter().map(
                move |it| json!({"containerName": **it, "resourceName": **resource, "requestName": **name}),
            )
        });
        let status = json!({CLAIM_STATUS_FIELD: {"resourceClaimName": *key.name, "requestMappings": mappings.collect::<Value>()}});
        let patch = json!({"metadata": {"uid": pod.uid}, "status": status});
        let stored: Value = self.send(Verb::Merge, &format!("{}/status", pod_path(pod)), patch).await?;
        match stored["status"].get(CLAIM_STATUS_FIELD) {
            Some(_) => Ok(()),
            None => Err(format!(
                "the API server dropped the pod's status.{CLAIM_STATUS_FIELD}: DRAExtendedResource is off"
            )
            .into()),
        }
    }

    async fn await_devices(
        &self,
        reservation: &Reservation,
        mut claim: Claim,
        mut updates: Updates,
    ) -> Result<(), Failure> {
        let since = claim.status.allocation.as_ref().and_then(|it| it.allocation_timestamp.clone());
        let spent = since.and_then(|since| Timestamp::now().duration_since(since.0).try_into().ok());
        let ready = async {
            loop {
                match claim.readiness() {
                    _ if !claim.has(&reservation.allocation) => return Err("it was deallocated".into()),
                    Readiness::Ready => return Ok(()),
                    Readiness::Failed(cause) => return Err(cause.into()),
                    Readiness::Waiting => {}
                }
                let known = claim.metadata.resource_version;
                let is_newer =
                    |it: &Option<Claim>| it.as_ref().is_some_and(|it| it.metadata.resource_version > known);
                claim = updates
                    .wait_for(is_newer)
                    .await
                    .ok()
                    .and_then(|it| it.clone())
                    .ok_or("it was deleted")?;
            }
        };
        let left = self.binding_timeout.saturating_sub(spent.unwrap_or(Duration::ZERO));
        timeout(left, ready).await.map_err(|_| "device binding timeout")?
    }
}

fn extended_claim(pod: &Pod, key: &ObjectKey, requests: &[Backed]) -> Value {
    let request =
        |it: &Backed| json!({"name": *it.name, "exactly": {"deviceClassName": *it.class, "count": it.count}});
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true});
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "name": *key.name,
            "annotations": {EXTENDED_RESOURCES: "true"},
            "ownerReferences": [owner],
            "finalizers": [FINALIZER],
        },
        "spec": {"devices": {"requests": requests.iter().map(request).collect::<Value>()}},
    })
}
