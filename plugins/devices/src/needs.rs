//! What a pod's claims come to: allocations that it must live with, and devices still to be found.

use std::sync::Arc;

use berth_framework::{Cache, DeviceClaim, Interned, Node, ObjectKey, Pod, Sym};

use crate::{
    DynamicResources,
    api::{Allocation, Claim, Class, PoolId, Readiness, Spec, Template, selects},
    extended::{self, Backed},
    grant::Grant,
    inventory::Inventory,
    search::{MAX_DEVICES_PER_CLAIM, Surveyor},
};

/// The API's limit on `status.reservedFor`.
const MAX_CONSUMERS: usize = 256;

pub struct Needs<'a> {
    pub allocated: Vec<Allocated<'a>>,
    /// In the order of the demand's claims.
    pub unallocated: Vec<(ObjectKey, &'a Claim)>,
    pub demand: Demand,
}

pub struct Allocated<'a> {
    pub key: ObjectKey,
    pub claim: &'a Claim,
    pub allocation: Arc<Allocation>,
    /// Set while the allocation is only assumed, for an earlier pod that shares the claim.
    pub grant: Option<Arc<Grant>>,
}

/// All that a search depends on besides the node, so pods with equal demands share verdicts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Demand {
    claims: Vec<Interned<Spec>>,
    pub extended: Vec<Backed>,
    /// How many steps the search of one node may take.
    pub steps: u64,
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.extended.is_empty()
    }

    /// The claim for extended resources comes last, if the node needs one.
    pub fn claims_on(&self, node: &Node) -> Vec<Interned<Spec>> {
        self.claims
            .iter()
            .cloned()
            .chain(extended::spec_of(extended::on_node(&self.extended, node)))
            .collect()
    }

    pub fn could_use(&self, pool: &PoolId, surveyor: &Surveyor) -> bool {
        self.claims_on(&Node::default()).iter().any(|spec| {
            spec.requests.iter().flat_map(|it| it.alternatives()).any(|ask| surveyor.could_use(ask, pool))
        })
    }
}

impl Allocated<'_> {
    pub fn has_failed(&self) -> bool {
        matches!(self.claim.readiness(), Readiness::Failed(_))
    }

    pub fn is_usable_on(&self, node: &Node) -> bool {
        let selector = self.allocation.node_selector.as_ref();
        !self.has_failed() && selector.is_none_or(|it| it.terms.iter().any(|term| selects(term, node)))
    }
}

impl DynamicResources {
    /// `Err` says why the pod can run nowhere for now.
    pub(crate) fn needs<'a>(
        &self,
        pod: &Pod,
        inventory: &Inventory,
        snapshot: &'a Cache,
    ) -> Result<Needs<'a>, String> {
        let extended = extended::requests_of(pod, inventory);
        if let Some(spec) = extended::spec_of(extended.iter()) {
            check_classes(&spec, snapshot)?;
        }
        let demand = Demand { claims: Vec::new(), extended, steps: self.steps };
        let mut needs = Needs { allocated: Vec::new(), unallocated: Vec::new(), demand };
        for (key, claim) in self.claims_of(pod, snapshot)? {
            let intent = inventory.ledger.intent(&key);
            let others = intent.map_or(0, |intent| intent.tickets.len());
            if inventory.chores.delays(&key, &pod.uid) {
                return Err(format!("resource claim {key} is being released"));
            } else if claim.status.reserved_for.len() + others >= MAX_CONSUMERS
                && !claim.is_reserved_for(&pod.uid)
            {
                return Err("resourceclaim in use".into());
            } else if let Some(allocation) = inventory.allocation_of(&key, claim).cloned() {
                needs.allocated.push(Allocated { key, claim, allocation, grant: None });
            } else if let Some(intent) = intent.filter(|intent| intent.grant.is_some()) {
                let busy = || format!("resource claim {key} is in the process of being allocated");
                let grant = intent.live_grant().ok_or_else(busy)?.clone();
                needs.allocated.push(Allocated {
                    key,
                    claim,
                    allocation: grant.allocation.clone(),
                    grant: Some(grant),
                });
            } else {
                check_spec(&key, &claim.spec)?;
                check_classes(&claim.spec, snapshot)?;
                needs.demand.claims.push(claim.spec.clone());
                needs.unallocated.push((key, claim));
            }
        }
        Ok(needs)
    }

    /// Each of the pod's claims once, if all exist.
    pub(crate) fn claims_of<'a>(
        &self,
        pod: &Pod,
        snapshot: &'a Cache,
    ) -> Result<Vec<(ObjectKey, &'a Claim)>, String> {
        let mut claims: Vec<(ObjectKey, &Claim)> = Vec::new();
        for entry in &pod.device_claims {
            let (name, claim) = self.claim_for(entry, pod, snapshot)?;
            if claims.iter().all(|(key, _)| key.name != name) {
                claims.push((ObjectKey { namespace: pod.namespace().clone(), name }, claim));
            }
        }
        Ok(claims)
    }

    fn claim_for<'a>(
        &self,
        entry: &DeviceClaim,
        pod: &Pod,
        snapshot: &'a Cache,
    ) -> Result<(Sym, &'a Claim), String> {
        let found = entry
            .claim
            .as_ref()
            .and_then(|name| Some((name, snapshot.object::<Claim>(pod.namespace(), name)?)));
        match (found, &entry.template, &entry.claim) {
            (Some((name, claim)), ..) if claim.metadata.deletion_timestamp.is_some() => {
                Err(format!("resourceclaim {name:?} is being deleted"))
            }
            (Some((name, claim)), Some(_), _) if claim.controller() != Some(&pod.uid) => Err(format!(
                "ResourceClaim {}/{name} was not created for pod {pod} (pod is not owner)",
                pod.namespace()
            )),
            (Some((name, claim)), ..) => Ok((name.clone(), claim)),
            // A simulation has no claim controller. No real claim has a slash in its name.
            (None, Some(name), _) if self.writer.is_none() => match snapshot
                .object::<Template>(pod.namespace(), name)
            {
                Some(template) => Ok((format!("{}/{}", pod.name, entry.name).into(), &template.spec)),
                None => Err(format!("could not find ResourceClaimTemplate \"{}/{name}\"", pod.namespace())),
            },
            (None, _, Some(name)) => {
                Err(format!("could not find ResourceClaim \"{}/{name}\"", pod.namespace()))
            }
            (None, Some(_), None) => Err(format!("pod \"{pod}\": ResourceClaim not created yet")),
            (None, None, None) => {
                Err(format!("spec.resourceClaims entry {:?} names no claim or template", entry.name))
            }
        }
    }
}

fn check_spec(key: &ObjectKey, spec: &Spec) -> Result<(), String> {
    if let Some(field) = spec.unsupported_field() {
        return Err(format!("resource claim {key} uses {field}, which Berth does not support"));
    }
    let least = spec.requests.iter().filter_map(|it| it.alternatives().iter().map(|ask| ask.count()).min());
    match least.fold(0, usize::saturating_add) {
        ..=MAX_DEVICES_PER_CLAIM => Ok(()),
        count => Err(format!(
            "claim {key}: number of requested devices {count} exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}"
        )),
    }
}

fn check_classes(spec: &Spec, snapshot: &Cache) -> Result<(), String> {
    for request in &spec.requests {
        for ask in request.alternatives() {
            let name = &ask.device_class_name;
            let missing = || format!("request {}: device class {name} does not exist", request.name_of(ask));
            let class = snapshot.object::<Class>(&Sym::default(), name).ok_or_else(missing)?;
            if let Some(field) = class.unsupported_field() {
                return Err(format!("device class {name} uses {field}, which Berth does not support"));
            }
        }
    }
    Ok(())
}
