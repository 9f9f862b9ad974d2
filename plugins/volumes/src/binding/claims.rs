//! A pod's claims, and the storage that could serve each of them.

use std::{rc::Rc, sync::LazyLock};

use berth_framework::{Cache, NodeId, ObjectKey, Outcome, Pod, Refusal, Sym, VolumeClaim};

use super::{
    capacity::Demand,
    ledger::{Choice, Ledger},
    stock::{Item, Supply},
};
use crate::objects::{Claim, Class, CsiDriver, claim_key, named, not_found};

/// Stands in for an empty class name, and for a StorageClass that does not exist.
static NO_CLASS: LazyLock<(Sym, Class)> = LazyLock::new(Default::default);

pub struct Claims<'a> {
    /// The volumes of the claims that are bound.
    pub bound: Vec<&'a Sym>,
    /// In the order of their turns: those that have a node, then the smallest first.
    pub unbound: Vec<Unbound<'a>>,
}

/// A claim that waits for its first consumer.
pub struct Unbound<'a> {
    pub key: ObjectKey,
    pub claim: &'a Claim,
    pub class_name: &'a Sym,
    pub class: &'a Class,
    pub commitment: Option<Choice>,
    /// The free volumes that suit it. There are none once it is committed.
    pub volumes: Rc<Supply>,
}

impl<'a> Claims<'a> {
    /// Refuses a pod with a claim that no choice of node can make usable.
    pub fn of(pod: &Pod, ledger: &mut Ledger, cache: &'a Cache) -> Outcome<Self> {
        let usable = pod.volume_claims().iter().map(|used| Ok((&used.name, usable(pod, used, cache)?)));
        let usable = usable.collect::<Result<Vec<_>, _>>().map_err(Refusal::UnschedulableAndUnresolvable)?;
        let (mut bound, mut unbound) = (Vec::new(), Vec::new());
        for (name, claim) in usable {
            if let Some(volume) = claim.bound_volume() {
                bound.push(volume);
                continue;
            }
            // No controller binds a simulation's manifests, so they are bound here whatever their binding mode.
            let class = claim.class(cache);
            let waits = claim.is_manifest() || class.is_some_and(|(_, class)| class.waits_for_consumer);
            if !waits || claim.volume_name.is_some() {
                return Err(make_immediate_refusal());
            }
            let (class_name, class) =
                class.unwrap_or_else(|| (claim.class_name().unwrap_or(&NO_CLASS.0), &NO_CLASS.1));
            let key = claim_key(pod, name);
            let commitment = ledger.commitment(&key, claim, class_name, cache);
            let demand = (class_name.clone(), claim.terms.clone(), claim.selector.clone());
            let volumes =
                if commitment.is_none() { ledger.volumes.supply(demand, cache) } else { Rc::default() };
            let has_storage =
                class.provisioner.is_some() || commitment.is_some() || !volumes.nodes().is_empty();
            if !class.waits_for_consumer && !has_storage {
                return Err(make_immediate_refusal());
            }
            unbound.push(Unbound { key, claim, class_name, class, commitment, volumes });
        }
        let has_node = |it: &Unbound| matches!(it.commitment, Some(Choice::ProvisionOn(_)));
        unbound.sort_by_key(|it| (!has_node(it)).then_some(it.claim.terms.bytes));
        Ok(Self { bound, unbound })
    }

    /// Gives each unbound claim in turn the smallest free volume that is left for it on the node.
    pub fn pick<'s>(&'s self, node: NodeId, picks: &mut Vec<Option<&'s Item>>) {
        picks.clear();
        for unbound in &self.unbound {
            picks.push(unbound.volumes.smallest(node, |item| picks.contains(&Some(item))));
        }
    }
}

impl Unbound<'_> {
    /// Whether the claim is subject to CSIStorageCapacity.
    pub fn needs_capacity(&self, cache: &Cache) -> bool {
        let driver = self.class.provisioner.as_ref().and_then(|name| named::<CsiDriver>(cache, name));
        self.class.waits_for_consumer
            && driver.is_some_and(CsiDriver::reports_capacity)
            && self.claim.terms.bytes > 0
    }

    /// The pools with room for the claim, if its provisioner reports them.
    pub fn pools(&self, ledger: &mut Ledger, cache: &Cache) -> Option<Rc<Supply>> {
        let bytes = self.claim.terms.bytes;
        // A claim that has a node passed this check when it got that node.
        let total_bytes = if self.commitment.is_none() { bytes.into() } else { 0 };
        self.needs_capacity(cache).then(|| {
            let demand = Demand { class: self.class_name.clone(), largest_bytes: bytes, total_bytes };
            ledger.capacity.find_pools(demand, cache)
        })
    }
}

fn make_immediate_refusal() -> Refusal {
    Refusal::UnschedulableAndUnresolvable("pod has unbound immediate PersistentVolumeClaims".into())
}

fn usable<'a>(
    pod: &Pod,
    VolumeClaim { name, ephemeral }: &VolumeClaim,
    cache: &'a Cache,
) -> Result<&'a Claim, String> {
    match cache.object::<Claim>(pod.namespace(), name) {
        None if *ephemeral => Err(format!(
            "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
        )),
        None => Err(not_found("persistentvolumeclaim", name)),
        Some(claim) if claim.lost => Err(format!(
            "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
            claim.volume_name.as_deref().unwrap_or_default()
        )),
        Some(claim) if claim.terminating => Err(format!("persistentvolumeclaim {name:?} is being deleted")),
        Some(claim) if *ephemeral && !claim.is_owned_by(pod) => {
            Err(format!("PVC {} was not created for pod {pod} (pod is not owner)", claim_key(pod, name)))
        }
        Some(claim) => Ok(claim),
    }
}
