//! Getting one claim bound for one pod: the write that starts it, and the signs of how it has ended.

use std::time::Duration;

use berth_framework::{Cache, ObjectKey, Sym};
use kube::{
    Client,
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    filtering::nodes_reaching,
    ledger::Choice,
    writes::{SharedWrite, is_rejection},
};
use crate::{
    objects::{Claim, SELECTED_NODE, Volume, named},
    zone::VolumeZone,
};

/// Shared by all profiles. It is held for a write, never for the wait that follows.
static WRITES: Semaphore = Semaphore::const_new(24);
const WRITE_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Errand {
    pub claim: ObjectKey,
    pub claim_uid: Option<Box<str>>,
    /// The pod's node. A multi-node claim may be provisioned for another one.
    pub node: Sym,
    pub choice: Choice,
    /// The version of the volume, or else of the claim, on which the choice was made.
    pub version: Box<str>,
    /// `None` if the API shows the choice already.
    pub write: Option<SharedWrite>,
}

impl Errand {
    /// `None` while the claim is on its way to being bound.
    pub fn outcome(&self, cache: &Cache) -> Option<Result<(), String>> {
        let failed =
            |problem: String| Some(Err(format!("persistentvolumeclaim {:?} {problem}", self.claim.name)));
        let claim = cache.object::<Claim>(&self.claim.namespace, &self.claim.name);
        let Some(claim) = claim.filter(|claim| claim.uid == self.claim_uid && !claim.terminating) else {
            return failed("was deleted".into());
        };
        if let Some(name) = claim.bound_volume() {
            // A new volume may show after its claim does, since each kind has its own watch.
            let Some(volume) = named(cache, name) else {
                let was_chosen = self.choice == Choice::Volume(name.clone());
                return was_chosen.then(|| failed(format!("lost persistentvolume {name:?}"))).flatten();
            };
            let mut nodes = nodes_reaching(volume, cache);
            if !volume.labels.is_empty()
                && let Some(in_zone) = VolumeZone::default().allowed(&[volume], cache)
            {
                nodes.intersect_with(&in_zone);
            }
            if cache.node_id(&self.node).is_some_and(|node| nodes.contains(node)) {
                return Some(Ok(()));
            }
            return failed(format!("got persistentvolume {name:?}, which node {} cannot use", self.node));
        }
        match &self.choice {
            Choice::Volume(name) => match named::<Volume>(cache, name) {
                Some(volume) if volume.version == self.version || volume.is_kept_for(&self.claim, claim) => {
                    None
                }
                _ => failed(format!("was to get persistentvolume {name:?}, which has been taken or changed")),
            },
            Choice::ProvisionOn(node) => match &claim.selected_node {
                Some(selected) if selected == node => None,
                Some(selected) => failed(format!("is being provisioned for node {selected} instead")),
                None if claim.version == self.version => None,
                None => failed(format!(
                    "was not provisioned for node {node}: its provisioner gave up, or it changed"
                )),
            },
        }
    }

    /// Whether the API shows a choice for the claim that holds the pod to its node.
    pub fn pins_pod(&self, cache: &Cache) -> bool {
        let claim = cache.object::<Claim>(&self.claim.namespace, &self.claim.name);
        let Some(claim) = claim.filter(|claim| !claim.is_multi_node()) else { return false };
        let is_written = match &self.choice {
            Choice::Volume(name) => {
                named::<Volume>(cache, name).is_some_and(|it| it.is_kept_for(&self.claim, claim))
            }
            Choice::ProvisionOn(node) => claim.selected_node.as_ref() == Some(node),
        };
        is_written && self.outcome(cache).is_none_or(|outcome| outcome.is_ok())
    }

    pub async fn write(&self, client: &Client) -> Result<(), String> {
        let Some(write) = &self.write else { return Ok(()) };
        write.get_or_try_init(|| self.send_patch(client)).await?.clone()
    }

    /// The outer `Err` is a transient error, and the inner one a rejection.
    async fn send_patch(&self, client: &Client) -> Result<Result<(), String>, String> {
        let failed = |error: &dyn std::fmt::Display| {
            format!(
                "the choice for persistentvolumeclaim {:?} could not be written: {error}",
                self.claim.name
            )
        };
        let (path, name, patch) = self.patch();
        let request = Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch));
        let request = request.map_err(|error| failed(&error))?;
        let _turn = WRITES.acquire().await;
        match timeout(WRITE_DEADLINE, client.request_text(request)).await.map_err(|error| failed(&error))? {
            Ok(_) => Ok(Ok(())),
            // The newer version may be another scheduler's write of the same choice. The watch will tell.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(Ok(())),
            Err(kube::Error::Api(status)) if is_rejection(status.code) => Ok(Err(failed(&status.message))),
            Err(kube::Error::Api(status)) => Err(failed(&status.message)),
            Err(error) => Err(failed(&error)),
        }
    }

    /// The collection, the object's name, and a merge patch that applies to one version alone.
    fn patch(&self) -> (String, &str, Value) {
        let ObjectKey { namespace, name } = &self.claim;
        let metadata = |annotation: &str, value: &str| json!({"resourceVersion": self.version, "annotations": {annotation: value}});
        match &self.choice {
            Choice::Volume(volume) => {
                let claim = json!({
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": **namespace,
                    "name": **name,
                    "uid": self.claim_uid,
                });
                // With this annotation the controller frees the volume again if the claim gets another.
                let metadata = metadata("pv.kubernetes.io/bound-by-controller", "yes");
                (
                    "/api/v1/persistentvolumes".into(),
                    volume,
                    json!({"metadata": metadata, "spec": {"claimRef": claim}}),
                )
            }
            Choice::ProvisionOn(node) => {
                let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
                (path, name, json!({"metadata": metadata(SELECTED_NODE, node)}))
            }
        }
    }
}
