//! Extended resources that a device class backs. Berth makes the pod one claim for all of them.

use std::cmp::Reverse;

use berth_framework::{
    Cache, ContainerRole, ExtendedRequest, Interned, Node, NodeId, NodeSet, ObjectKey, Pod, Sym,
};
use foldhash::HashMap;

use crate::{
    api::{Class, Request, Spec},
    inventory::Inventory,
};

/// Every class can be asked for under this prefix.
const CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Keeps a claim's name, which ends in a UID of 36 characters, within 253.
const MAX_STEM_LENGTH: usize = 190;

/// One request of that claim.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Backed {
    pub name: Sym,
    pub resource: Sym,
    pub class: Sym,
    pub count: i64,
    pub containers: Vec<Sym>,
}

/// Of the classes that name one resource, the newest wins, and then the first by name.
pub fn classes_by_resource(cache: &Cache) -> HashMap<Sym, Sym> {
    let mut classes: Vec<_> = cache.objects_in::<Class>(&Sym::default()).collect();
    classes.sort_by_key(|(name, class)| (class.metadata.creation_timestamp.clone(), Reverse(*name)));
    let resources = classes.into_iter().flat_map(|(name, class)| {
        let resources = class.spec.extended_resource_name.clone().into_iter();
        resources.chain([format!("{CLASS_PREFIX}{name}").into()]).map(|resource| (resource, name.clone()))
    });
    resources.collect()
}

/// The same for every attempt. A pod's status keeps the name after a rollback, and from 1.35 a ResourceQuota
/// charges a claim of any other name on top of the pod.
pub fn derive_claim_key(pod: &Pod) -> ObjectKey {
    let stem: String = pod.name.chars().take(MAX_STEM_LENGTH).collect();
    let name = format!("{}-extended-resources-{}", stem.trim_end_matches('.'), pod.uid);
    ObjectKey { namespace: pod.namespace().clone(), name: name.into() }
}

pub fn is_backed(resource: &Sym, snapshot: &Cache) -> bool {
    snapshot.index::<Inventory>().is_some_and(|it| it.classes_by_resource.contains_key(resource))
}

pub fn count_free(resource: &Sym, nodes: &[NodeId], snapshot: &Cache) -> i64 {
    let Some(inventory) = snapshot.index::<Inventory>() else { return 0 };
    let Some(class) = inventory.classes_by_resource.get(resource) else { return 0 };
    let request = Request::plain(resource.clone(), class.clone(), 1);
    let nodes = nodes.iter().map(|&node| snapshot.view(node).node());
    request.alternatives().first().map_or(0, |ask| inventory.surveyor(snapshot).count_allocations(ask, nodes))
}

pub fn requests_of(pod: &Pod, inventory: &Inventory) -> Vec<Backed> {
    let mut backed: Vec<Backed> = Vec::new();
    // From the last container to the first, so that init containers meet the requests that they can borrow.
    for ExtendedRequest { container, role, resource, amount } in pod.shape.extended_requests.iter().rev() {
        let Some(class) = inventory.classes_by_resource.get(resource) else { continue };
        // An init container has ended before any later container starts.
        let lenders = backed.iter_mut().filter(|it| it.resource == *resource && it.count >= *amount);
        match lenders.filter(|_| *role == ContainerRole::Init).min_by_key(|it| it.count) {
            Some(lender) => lender.containers.push(container.clone()),
            None => {
                let name = format!("request-{}", backed.len()).into();
                let (resource, class, containers) =
                    (resource.clone(), class.clone(), vec![container.clone()]);
                backed.push(Backed { name, resource, class, count: *amount, containers });
            }
        }
    }
    backed
}

/// The requests that devices must meet on this node. A device plugin serves the others.
pub fn on_node<'a>(requests: &'a [Backed], node: &Node) -> impl Iterator<Item = &'a Backed> {
    requests.iter().filter(|request| node.allocatable.get(&request.resource) == 0)
}

/// For a pod whose status names the claim of an earlier attempt: the nodes on which no new claim would be made.
/// The API server never clears that field, and the kubelet starts no pod whose claim is missing.
pub fn find_unusable_nodes(pod: &Pod, inventory: &Inventory, snapshot: &Cache) -> Option<NodeSet> {
    pod.extras.as_ref().filter(|extras| extras.names_extended_claim)?;
    let (requests, mut nodes) = (requests_of(pod, inventory), snapshot.nodes().clone());
    nodes.retain(|node| on_node(&requests, snapshot.view(node).node()).next().is_none());
    Some(nodes)
}

pub fn spec_of<'a>(requests: impl Iterator<Item = &'a Backed>) -> Option<Interned<Spec>> {
    let requests: Vec<_> =
        requests.map(|it| Request::plain(it.name.clone(), it.class.clone(), it.count)).collect();
    (!requests.is_empty()).then(|| Interned::new(Spec { requests: requests.into(), ..Spec::default() }))
}
