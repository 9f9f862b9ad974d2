//! Whether the cluster has a PodGroup's `minResources` available.

use berth_framework::{
    Cache, Effect, Index, Interned, NodeId, NodeSet, ObjectKey, Pod, ResourceId, Resources, Role, Shape,
    Supplier, Sym, Taint, Update,
};
use foldhash::{HashMap, HashSet};

use crate::group::{Address, GROUP_LABEL, Group};

/// The taints of cordons and of node conditions.
const CONDITION_TAINT_PREFIX: &str = "node.kubernetes.io/";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The usable nodes must have `minResources` and `minMember` pod slots free, beyond what started groups have yet
/// to use of their own `minResources`. The requests of the pods that `gives_way` accepts count as free.
pub fn check(
    key: &ObjectKey,
    group: &Group,
    gives_way: &dyn Fn(&Pod) -> bool,
    supplier: Option<&Supplier>,
    snapshot: &Cache,
) -> Result<(), String> {
    let Some(required) = &group.min_resources else { return Ok(()) };
    let required = required.with(&"pods".into(), group.quorum as i64);
    let nodes = find_usable_nodes(key, &[Role::Pending], &required, supplier, snapshot);
    let started = find_started_groups(gives_way, snapshot);
    // A started group takes what it can from the nodes that this one cannot use.
    let find_other_nodes = |started: &StartedGroup| {
        let roles = [Role::Pending, Role::Bound, Role::Running];
        let mut theirs = find_usable_nodes(&started.key, &roles, started.min_resources, supplier, snapshot);
        theirs.difference_with(&nodes);
        theirs
    };
    let get_resource =
        |name: &Sym| if name.as_str() == "pods" { ResourceId::PODS } else { snapshot.resource(name) };
    let sum_reserved = |name: &Sym| {
        let reserved = started.iter().filter(|it| it.unused.get(name) > 0).map(|it| {
            let others =
                if nodes.len() < snapshot.nodes().len() { find_other_nodes(it) } else { NodeSet::default() };
            let free = others.iter().map(|node| snapshot.view(node).free(get_resource(name)).max(0));
            free.fold(it.unused.get(name), i64::saturating_sub).max(0)
        });
        reserved.fold(0, i64::saturating_add)
    };
    let is_available = |name: &Sym, amount: i64| {
        let resource = get_resource(name);
        let views = || nodes.iter().map(|node| snapshot.view(node));
        let free = views().map(|node| node.free(resource).max(0));
        let supplied = supplier.into_iter().filter(|it| (it.supplies)(name, snapshot)).map(|it| {
            let without: Vec<_> =
                views().filter(|node| node.allocatable(resource) == 0).map(|it| it.id()).collect();
            (it.count_free)(name, &without, snapshot)
        });
        // Evictions free no supplied resource.
        let freeable = views().filter(|node| node.allocatable(resource) > 0).flat_map(|node| {
            node.pods().filter(|pod| gives_way(pod)).map(move |pod| node.demand(resource, pod))
        });
        let mut missing = amount.saturating_add(sum_reserved(name));
        free.chain(supplied).chain(freeable).any(|amount| {
            missing = missing.saturating_sub(amount);
            missing <= 0
        })
    };
    let short: Vec<_> = required.iter().filter(|&(name, amount)| !is_available(name, amount)).collect();
    if short.is_empty() {
        return Ok(());
    }
    let is_contested = short.iter().any(|(name, _)| sum_reserved(name) > 0);
    Err(format!(
        "the cluster has too little free {} for the minResources of PodGroup {key}{}",
        short.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" and "),
        if is_contested { ", after the unused minResources of started groups" } else { "" },
    ))
}

/// The nodes whose taints a member with one of `roles` tolerates. A resource that no such member requests is for
/// members that do not exist yet, such as a Spark driver's executors, which are taken to tolerate its nodes.
fn find_usable_nodes(
    key: &ObjectKey,
    roles: &[Role],
    required: &Resources,
    supplier: Option<&Supplier>,
    snapshot: &Cache,
) -> NodeSet {
    let shapes: HashSet<_> = roles.iter().flat_map(|&role| snapshot.groups().get_shapes(key, role)).collect();
    let is_requested = |name: &Sym| shapes.iter().any(|shape| shape.requests.exact.get(name) > 0);
    let unrequested: Vec<_> = required
        .iter()
        .map(|(name, _)| name)
        .filter(|name| name.contains('/') && !is_requested(name))
        .collect();
    let cordon = Taint { key: CORDON_TAINT.into(), effect: Effect::NoSchedule, ..Taint::default() };
    let is_usable = |id: NodeId| {
        let node = snapshot.view(id).node();
        let taints = node.taints.iter().chain(node.unschedulable.then_some(&cordon));
        let tolerates = |test: fn(&Taint) -> bool| {
            let allows =
                |shape: &&Interned<Shape>, taint| shape.tolerations.allow_entry(std::slice::from_ref(taint));
            shapes.iter().any(|shape| taints.clone().all(|taint| !test(taint) || allows(shape, taint)))
        };
        let offers = |name: &&Sym| {
            node.allocatable.get(name) > 0
                || supplier.is_some_and(|it| (it.count_free)(name, &[id], snapshot) > 0)
        };
        tolerates(|_| true)
            || (tolerates(|it| it.key.starts_with(CONDITION_TAINT_PREFIX)) && unrequested.iter().any(offers))
    };
    let mut nodes = snapshot.nodes().clone();
    nodes.retain(is_usable);
    nodes
}

struct StartedGroup<'a> {
    key: ObjectKey,
    min_resources: &'a Resources,
    unused: Resources,
}

/// Those that have yet to use some of their `minResources`. A group is left out once a member has succeeded,
/// since it then needs less, or if it could be evicted.
fn find_started_groups<'a>(gives_way: &dyn Fn(&Pod) -> bool, snapshot: &'a Cache) -> Vec<StartedGroup<'a>> {
    let Some(usage) = snapshot.index::<GroupUsage>() else { return Vec::new() };
    let started = usage.by_group.iter().filter_map(|(key, used)| {
        let min_resources = Address::of_group(key).find(snapshot)?.min_resources.as_ref()?;
        let mut unused = Resources::default();
        for (name, amount) in min_resources.iter().filter(|(name, _)| name.as_str() != "pods") {
            let rest = i128::from(amount) - used.requests.get(name).copied().unwrap_or(0);
            if rest > 0 {
                unused = unused.with(name, rest as i64);
            }
        }
        (unused != Resources::default()
            && snapshot.groups().count_current_succeeded(key) == 0
            && !snapshot.placed_members(key).all(|member| gives_way(&member.pod)))
        .then(|| StartedGroup { key: key.clone(), min_resources, unused })
    });
    started.collect()
}

/// What the placed members of each group request.
pub struct GroupUsage {
    label: Sym,
    by_group: HashMap<ObjectKey, Usage>,
}

#[derive(Default)]
struct Usage {
    member_count: i128,
    requests: HashMap<Sym, i128>,
}

impl Default for GroupUsage {
    fn default() -> Self {
        Self { label: GROUP_LABEL.into(), by_group: HashMap::default() }
    }
}

impl Index for GroupUsage {
    fn update(&mut self, update: &Update, _: &Cache) {
        let (pod, sign) = match *update {
            Update::PodPlaced(pod, _) => (pod, 1),
            Update::PodRemoved(pod, _) => (pod, -1),
            _ => return,
        };
        // The native API has no `minResources`.
        let Some(address) =
            Address::of_member(pod, &self.label).filter(|it| !it.is_native && !pod.terminating)
        else {
            return;
        };
        let usage = self.by_group.entry(address.object.clone()).or_default();
        usage.member_count += sign;
        for (name, amount) in pod.shape.requests.exact.iter() {
            *usage.requests.entry(name.clone()).or_default() += sign * i128::from(amount);
        }
        if usage.member_count == 0 {
            self.by_group.remove(&address.object);
        }
    }
}
