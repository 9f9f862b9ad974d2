use std::collections::BTreeSet;

use berth_framework::{
    Cache, Cycle, Event, Failed, Filter, Handle, Hooks, InvalidArgs, Labelled, List, Misfit, NoArgs, NodeSet,
    NodeView, Obstacle, Outcome, Plugin, Pod, PreFiltered, Refusal, Sym, WakeUp,
};

use crate::objects::{Claim, Class, Volume, claims_of, named, not_found, uses_claim};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";

/// Keeps a pod in the zones and regions that its volumes' labels name.
pub struct VolumeZone {
    /// Each label of a volume, with the one that stands in for it on a node that lacks it.
    labels: [(Sym, Sym); 4],
}

impl Default for VolumeZone {
    fn default() -> Self {
        let labels = [(ZONE, ZONE), (REGION, REGION), (BETA_ZONE, ZONE), (BETA_REGION, REGION)];
        Self { labels: labels.map(|(label, successor)| (label.into(), successor.into())) }
    }
}

impl VolumeZone {
    pub fn new(_: NoArgs, handle: &Handle) -> Result<Self, InvalidArgs> {
        handle.watch::<Claim>();
        handle.watch::<Volume>();
        handle.watch::<Class>();
        Ok(Self::default())
    }

    /// The zone and region that the labels name.
    fn place_of(&self, labels: &impl Labelled) -> String {
        let values = self.labels.iter().filter_map(|(label, _)| labels.label(label)).map(Sym::as_str);
        values.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("/")
    }

    /// `None` if no volume has such a label.
    pub fn allowed(&self, volumes: &[&Volume], cache: &Cache) -> Option<NodeSet> {
        let each = volumes.iter().flat_map(|volume| {
            self.labels.iter().filter_map(|(label, successor)| {
                let zones = zones_in(volume.labels.label(label)?)?;
                let mut nodes = nodes_labelled(successor, &zones, cache);
                if label != successor {
                    nodes.difference_with(cache.topology(label).labelled());
                    nodes.union_with(&nodes_labelled(label, &zones, cache));
                }
                Some(nodes)
            })
        });
        let mut allowed = each.reduce(|mut all, one| {
            all.intersect_with(&one);
            all
        })?;
        // A cluster of one zone need not label its nodes.
        let mut unzoned = cache.nodes().clone();
        self.labels.iter().for_each(|(label, _)| unzoned.difference_with(cache.topology(label).labelled()));
        allowed.union_with(&unzoned);
        Some(allowed)
    }
}

/// A replicated volume lists its zones as `a__b`. A malformed list is no constraint.
pub fn zones_in(label: &str) -> Option<List<Sym>> {
    label.split("__").map(|zone| Sym::from(zone.trim()).non_empty()).collect()
}

fn nodes_labelled(label: &Sym, values: &[Sym], cache: &Cache) -> NodeSet {
    let topology = cache.topology(label);
    topology.nodes_in_any(values.iter().filter_map(|value| topology.domain_named(value)))
}

/// `None` for a claim that gets its volume once the pod has a node.
fn volume_of<'a>(pod: &Pod, name: &Sym, cache: &'a Cache) -> Result<Option<&'a Volume>, String> {
    let claim: &Claim =
        cache.object(pod.namespace(), name).ok_or_else(|| not_found("persistentvolumeclaim", name))?;
    if let Some(volume) = &claim.volume_name {
        return named(cache, volume).map(Some).ok_or_else(|| not_found("persistentvolume", volume));
    }
    match (claim.class(cache), claim.class_name()) {
        _ if claim.is_manifest() => Ok(None),
        (Some((_, class)), _) if class.waits_for_consumer => Ok(None),
        (Some(_), _) => Err(format!("persistentvolumeclaim {name:?} is not bound to a volume")),
        (None, Some(class)) => Err(not_found("storageclass.storage.k8s.io", class)),
        (None, None) => Err(format!("persistentvolumeclaim {name:?} has neither a volume nor a class")),
    }
}

impl Plugin for VolumeZone {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().wake_up()
    }
}

impl Filter for VolumeZone {
    type State = NodeSet;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<NodeSet>> {
        let lasting = cycle.pod.volume_claims().iter().filter(|used| !used.ephemeral);
        let volumes = lasting.filter_map(|used| volume_of(cycle.pod, &used.name, cycle.snapshot).transpose());
        let volumes =
            volumes.collect::<Result<Vec<_>, _>>().map_err(Refusal::UnschedulableAndUnresolvable)?;
        Ok(self.allowed(&volumes, cycle.snapshot).into())
    }

    #[inline]
    fn filter(&self, allowed: &NodeSet, node: NodeView) -> Result<(), Misfit> {
        Misfit::unresolvable("node(s) had no available volume zone").unless(allowed.contains(node.id()))
    }

    fn explain(&self, _: &NodeSet, node: NodeView, Failed { pod, snapshot, .. }: Failed) -> Vec<Obstacle> {
        let obstacle = |name: &Sym| {
            let volume = volume_of(pod, name, snapshot).ok()??;
            self.allowed(&[volume], snapshot).filter(|nodes| !nodes.contains(node.id()))?;
            let (rule, found) = (self.place_of(&volume.labels), self.place_of(&node.node().labels));
            Some(
                Obstacle::new(format!("claim {name} has its volume in {rule}"))
                    .found(format!("node is in {found}")),
            )
        };
        pod.volume_claims()
            .iter()
            .filter(|used| !used.ephemeral)
            .filter_map(|used| obstacle(&used.name))
            .collect()
    }
}

impl WakeUp for VolumeZone {
    fn notices(&self, event: &Event) -> bool {
        event.changes_node(|node| &node.labels)
            || event.object::<Claim>().or(event.object::<Volume>()).or(event.object::<Class>()).is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        if let Some(volume) = event.object::<Volume>() {
            return claims_of(pod, snapshot).any(|claim| claim.volume_name.as_ref() == Some(&volume.name));
        }
        event.object::<Claim>().is_none_or(|claim| uses_claim(pod, claim))
    }
}
