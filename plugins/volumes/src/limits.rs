mod detach;

use std::time::Duration;

use berth_framework::{
    Cache, Cycle, Event, Failed, Filter, Handle, Hooks, InvalidArgs, Misfit, NodeId, NodeSet, NodeView,
    ObjectKey, Obstacle, Outcome, Plugin, Pod, PreFiltered, Sym, WakeUp,
};
use foldhash::HashMap;
use serde::Deserialize;

use self::detach::DetachWaiters;
use crate::{
    index,
    node_drivers::{Column, NodeDrivers},
    objects::{
        Attachment, Claim, Class, CsiDriver, CsiNode, Volume, claim_key, claims_of, named, not_found,
        uses_claim,
    },
    slots::{Attachable, Detach, Holder, Slots},
    usage::{Source, Usage},
};

const TOO_MANY: Misfit = Misfit::unschedulable("node(s) exceed max volume count");
const NO_DRIVER: Misfit = Misfit::unresolvable("CSI driver is not installed on the node");
const NO_CLAIM: Misfit = Misfit::unresolvable("looking up PVC");

/// Keeps a node within the number of volumes that each of its CSI drivers can attach.
pub struct NodeVolumeLimits {
    /// `None` in a simulation, where a detach completes immediately.
    detach_timeout: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    detach_timeout_seconds: Option<i64>,
}

impl NodeVolumeLimits {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let seconds = args.detach_timeout_seconds.unwrap_or(120);
        let seconds = InvalidArgs::check_range("detachTimeoutSeconds", seconds, 1..=86_400)?;
        handle.show_arg("detachTimeoutSeconds", seconds);
        handle.watch::<Claim>();
        handle.watch::<Volume>();
        handle.watch::<Class>();
        handle.watch::<CsiDriver>();
        handle.watch::<CsiNode>();
        handle.watch::<Attachment>();
        handle.index::<NodeDrivers>();
        handle.index::<Usage>();
        // Indexes are updated in this order, and the last one reads the other two.
        handle.index::<DetachWaiters>();
        Ok(Self { detach_timeout: handle.client().map(|_| Duration::from_secs(seconds as u64)) })
    }
}

impl Plugin for NodeVolumeLimits {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().reserve().pre_bind().wake_up()
    }
}

#[derive(Clone, Default)]
pub struct Needs {
    drivers: Vec<DriverNeed>,
    missing_claim: Option<ObjectKey>,
    nominated_node: Option<NodeId>,
    /// The users that what-if work has added or taken away.
    imagined: HashMap<(NodeId, Attachable), i32>,
}

#[derive(Clone)]
struct DriverNeed {
    driver: Sym,
    /// The nodes that have the driver, if the others are ruled out.
    required_on: Option<NodeSet>,
    limits: Column<Option<i32>>,
    taken: Column<i32>,
    /// The pod's volumes, each with the nodes on which another pod has it.
    volumes: Vec<(Attachable, NodeSet)>,
}

impl DriverNeed {
    /// `None` if the driver rules out no node.
    fn new(
        driver: &Sym,
        nominated_node: Option<NodeId>,
        drivers: &NodeDrivers,
        slots: &Slots,
        cache: &Cache,
    ) -> Option<Self> {
        let is_required = named(cache, driver).is_some_and(CsiDriver::must_be_installed);
        let installed =
            drivers.installations(driver).cloned().or_else(|| is_required.then(Default::default))?;
        let mut taken = slots.get_taken(driver);
        if let Some(node) = nominated_node.filter(|&node| slots.has_idle(node)) {
            taken.set(node, taken.get(node) - slots.count_idle(driver, node, &[Detach::Possible]));
        }
        Some(Self {
            driver: driver.clone(),
            required_on: is_required.then_some(installed.nodes),
            limits: installed.limits,
            taken,
            volumes: Vec::new(),
        })
    }

    #[inline]
    fn is_missing_on(&self, node: NodeId) -> bool {
        self.required_on.as_ref().is_some_and(|it| !it.contains(node))
    }

    fn new_slots(&self, node: NodeId) -> usize {
        self.volumes.iter().filter(|(_, at)| !at.contains(node)).count()
    }

    /// `None` if the node passes.
    fn obstacle(&self, node: NodeId) -> Option<Obstacle> {
        if self.is_missing_on(node) {
            return Some(
                Obstacle::new(format!("needs the CSI driver {}", self.driver)).found("not installed"),
            );
        }
        let limit = self.limits.get(node).filter(|_| !self.fits(node))?;
        let found =
            format!("{} to attach, {} of {limit} slots taken", self.new_slots(node), self.taken.get(node));
        Some(Obstacle::new(format!("needs volume slots of {}", self.driver)).found(found))
    }

    /// A pod that needs no new slot fits even a node that is over its limit.
    #[inline]
    fn fits(&self, node: NodeId) -> bool {
        let Some(limit) = self.limits.get(node) else { return true };
        let room = limit.saturating_sub(self.taken.get(node)).max(0) as usize;
        self.volumes.len() <= room || self.new_slots(node) <= room
    }
}

/// Whether an idle attachment of the volume takes a slot on `node`, for a pod with this `nominated_node`.
fn has_idle_slot(
    slots: &Slots,
    attachable: &Attachable,
    node: NodeId,
    nominated_node: Option<NodeId>,
) -> bool {
    match slots.get_detach(attachable, node) {
        None | Some(Detach::Expected) => false,
        Some(Detach::Possible) => nominated_node != Some(node),
        Some(Detach::Overdue) => true,
    }
}

impl Needs {
    fn imagine(&mut self, other: &Pod, node: NodeId, change: i32, cache: &Cache) {
        for attachable in Source::all_of(other).filter_map(|source| source.attachable(cache)) {
            let Some(need) = self.drivers.iter_mut().find(|it| it.driver == attachable.driver) else {
                continue;
            };
            let Some(usage) = cache.index::<Usage>() else { return };
            let own_index = need.volumes.iter().position(|(own, _)| *own == attachable);
            // An attachment that is in use is deleted after its last pod, so only an idle one outlasts evictions.
            let is_idle =
                own_index.is_none() && has_idle_slot(&usage.slots, &attachable, node, self.nominated_node);
            let real =
                usage.slots.get_holder(&attachable, node).map_or(0, |it| it.pod_count) + i32::from(is_idle);
            let imagined = self.imagined.entry((node, attachable.clone())).or_default();
            let had_slot = real + *imagined > 0;
            *imagined += change;
            let has_slot = real + *imagined > 0;
            need.taken.set(node, need.taken.get(node) + i32::from(has_slot) - i32::from(had_slot));
            if let Some(index) = own_index {
                need.volumes[index].1.set(node, has_slot);
            }
        }
    }
}

impl Filter for NodeVolumeLimits {
    type State = Needs;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Needs>> {
        let (pod, cache) = (cycle.pod, cycle.snapshot);
        if pod.volumes.is_none() {
            return Ok(PreFiltered::Skip);
        }
        let (drivers, usage) = (index::<NodeDrivers>(cache)?, index::<Usage>(cache)?);
        let mut names = pod.volume_claims().iter().map(|used| &used.name);
        let missing_claim = names
            .find(|name| cache.object::<Claim>(pod.namespace(), name).is_none())
            .map(|name| claim_key(pod, name));
        let nominated_node = pod.nominated_node.as_ref().and_then(|name| cache.node_id(name));
        let mut needs = Needs { missing_claim, nominated_node, ..Needs::default() };
        let slots = &usage.slots;
        for attachable in Source::all_of(pod).filter_map(|source| source.attachable(cache)) {
            if needs.drivers.iter().all(|need| need.driver != attachable.driver) {
                needs.drivers.extend(DriverNeed::new(
                    &attachable.driver,
                    nominated_node,
                    &drivers,
                    slots,
                    cache,
                ));
            }
            if let Some(need) = needs.drivers.iter_mut().find(|need| need.driver == attachable.driver)
                && need.volumes.iter().all(|(other, _)| *other != attachable)
            {
                let mut nodes = NodeSet::default();
                for &Holder { node, pod_count, .. } in slots.get_holders(&attachable) {
                    nodes.set(node, pod_count > 0);
                    // Reusing an idle attachment needs a slot within the limit, since a preemptor may be waiting
                    // for that detach.
                    if has_idle_slot(slots, &attachable, node, nominated_node) {
                        need.taken.set(node, need.taken.get(node) - 1);
                    }
                }
                need.volumes.push((attachable, nodes));
            }
        }
        Ok((!needs.drivers.is_empty() || needs.missing_claim.is_some()).then_some(needs).into())
    }

    #[inline]
    fn filter(&self, needs: &Needs, node: NodeView) -> Result<(), Misfit> {
        NO_CLAIM.unless(needs.missing_claim.is_none())?;
        match needs.drivers.iter().position(|need| need.is_missing_on(node.id())) {
            Some(driver) => Err(Misfit { detail: driver as u64, ..NO_DRIVER }),
            None => TOO_MANY.unless(needs.drivers.iter().all(|need| need.fits(node.id()))),
        }
    }

    fn describe(&self, needs: &Needs, misfit: Misfit) -> Vec<String> {
        vec![match (&needs.missing_claim, needs.drivers.get(misfit.detail as usize)) {
            (Some(claim), _) => {
                format!("{} {claim}: {}", misfit.text, not_found("persistentvolumeclaim", &claim.name))
            }
            (_, Some(need)) if misfit.text == NO_DRIVER.text => format!("{} {}", need.driver, misfit.text),
            _ => misfit.text.into(),
        }]
    }

    fn explain(&self, needs: &Needs, node: NodeView, _: Failed) -> Vec<Obstacle> {
        let missing =
            needs.missing_claim.iter().map(|it| Obstacle::new(not_found("persistentvolumeclaim", &it.name)));
        missing.chain(needs.drivers.iter().filter_map(|need| need.obstacle(node.id()))).collect()
    }

    fn add_pod(&self, needs: &mut Needs, other: &Pod, node: NodeId, snapshot: &Cache) {
        needs.imagine(other, node, 1, snapshot);
    }

    fn remove_pod(&self, needs: &mut Needs, other: &Pod, node: NodeId, snapshot: &Cache) {
        needs.imagine(other, node, -1, snapshot);
    }
}

impl WakeUp for NodeVolumeLimits {
    fn notices(&self, event: &Event) -> bool {
        let objects = [
            event.object::<Claim>(),
            event.object::<Volume>(),
            event.object::<Class>(),
            event.object::<CsiDriver>(),
            event.object::<CsiNode>(),
            event.object::<Attachment>(),
        ];
        crate::departed_with_volumes(event).is_some() || objects.iter().any(Option::is_some)
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        // Another pod's claim or volume helps if it turns out to take no slot, or to share one.
        let freed_a_slot =
            || snapshot.index::<Usage>().is_none_or(|usage| usage.slots.last_update_freed_a_slot());
        if let Some(claim) = event.object::<Claim>() {
            uses_claim(pod, claim) || freed_a_slot()
        } else if let Some(volume) = event.object::<Volume>() {
            claims_of(pod, snapshot).any(|it| it.volume_name.as_ref() == Some(&volume.name)) || freed_a_slot()
        } else {
            event.object::<Attachment>().is_none() || freed_a_slot()
        }
    }
}
