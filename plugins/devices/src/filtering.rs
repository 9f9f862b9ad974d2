//! PreEnqueue, Filter, PostFilter and Score.

use std::{cell::Cell, rc::Rc};

use berth_framework::{
    Cache, Cycle, Failed, Feasible, Filter, Misfit, NodeSet, NodeView, ObjectKey, Obstacle, Outcome, Pod,
    PostFilter, PostFiltered, PreEnqueue, PreFiltered, Refusal, Score, normalize, runtime::Attempt,
};

use crate::{
    DynamicResources,
    api::{Ask, Claim, Mode},
    extended, inventory,
    inventory::Inventory,
    needs::Allocated,
    search::Lack,
    uses_devices,
    verdicts::Verdicts,
    writes::{Undo, Writer},
};

const NO_DEVICES: Misfit = Misfit::unresolvable("cannot allocate all claims");
const ELSEWHERE: Misfit = Misfit::unresolvable("resourceclaim not available on the node");
const NO_CLAIM: Misfit =
    Misfit::unresolvable("node(s) would not use the extended resource claim that the pod's status names");

/// Evictions free no device until the claim controller has acted, so every misfit is unresolvable.
#[derive(Clone)]
pub struct Prospects {
    /// `None` if nothing is left to allocate.
    verdicts: Option<Rc<Verdicts>>,
    pins: Rc<[Pin]>,
    /// See [`extended::find_unusable_nodes`].
    unusable_nodes: Option<Rc<NodeSet>>,
}

impl Prospects {
    fn requires_retry(&self) -> bool {
        self.verdicts.as_ref().is_some_and(|verdicts| verdicts.requires_retry)
    }
}

/// An allocated claim that ties the pod to some nodes.
struct Pin {
    key: ObjectKey,
    nodes: NodeSet,
    /// Whether it kept the pod off a node that the filters before this one had passed.
    got_in_the_way: Cell<bool>,
}

impl PreEnqueue for DynamicResources {
    fn pre_enqueue(&self, pod: &Pod, snapshot: &Cache) -> Result<(), String> {
        self.claims_of(pod, snapshot).map(drop)
    }
}

impl Filter for DynamicResources {
    type State = Prospects;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Prospects>> {
        let (pod, snapshot) = (cycle.pod, cycle.snapshot);
        if !uses_devices(pod, snapshot) {
            return Ok(PreFiltered::Skip);
        }
        let mut inventory = inventory(snapshot)?;
        let needs = match find_leftover_claim(pod, &inventory) {
            Some(key) => Err(format!("resource claim {key} is left from an earlier attempt")),
            None => self.needs(pod, &inventory, snapshot),
        };
        let needs = needs.map_err(Refusal::UnschedulableAndUnresolvable)?;
        let prospects = Prospects {
            verdicts: (!needs.demand.is_empty()).then(|| inventory.verdicts(&needs.demand, snapshot)),
            pins: needs.allocated.iter().filter_map(|allocated| Pin::of(allocated, snapshot)).collect(),
            unusable_nodes: extended::find_unusable_nodes(pod, &inventory, snapshot).map(Rc::new),
        };
        if prospects.requires_retry() {
            self.handle.wake(&pod.uid);
        }
        cycle.state.insert(prospects.clone());
        Ok(PreFiltered::AllNodes(prospects))
    }

    #[inline]
    fn filter(&self, prospects: &Prospects, node: NodeView) -> Result<(), Misfit> {
        let Prospects { verdicts, pins, unusable_nodes } = prospects;
        NO_CLAIM.unless(unusable_nodes.as_ref().is_none_or(|nodes| !nodes.contains(node.id())))?;
        if let Some(verdicts) = verdicts.as_ref().filter(|it| !it.fitting.contains(node.id())) {
            let lack = verdicts.lacks.iter().position(|(_, nodes)| nodes.contains(node.id()));
            return Err(Misfit { detail: lack.map_or(0, |at| at as u64 + 1), ..NO_DEVICES });
        }
        let mut verdict = Ok(());
        for pin in pins.iter().filter(|pin| !pin.nodes.contains(node.id())) {
            pin.got_in_the_way.set(true);
            verdict = Err(ELSEWHERE);
        }
        verdict
    }

    fn describe(&self, prospects: &Prospects, misfit: Misfit) -> Vec<String> {
        let lack = || prospects.verdicts.as_ref()?.lacks.get((misfit.detail as usize).checked_sub(1)?);
        let phrase = match lack() {
            Some((Lack::Steps, _)) => "timed out trying to allocate devices",
            Some((Lack::Trouble(trouble), _)) => trouble,
            _ => misfit.text,
        };
        vec![phrase.into()]
    }

    fn explain(&self, prospects: &Prospects, node: NodeView, failed: Failed) -> Vec<Obstacle> {
        let pins = prospects.pins.iter().filter(|pin| !pin.nodes.contains(node.id()));
        let mut obstacles: Vec<_> = pins
            .map(|pin| Obstacle::new(format!("claim {} is allocated on other nodes", pin.key.name)))
            .collect();
        if failed.misfit.detail != 0 || failed.misfit == NO_CLAIM {
            obstacles.extend(self.describe(prospects, failed.misfit).into_iter().map(Obstacle::new));
        } else if failed.misfit == NO_DEVICES {
            let shortages = self.shortages(node, failed).filter(|it| !it.is_empty());
            let together =
                || Obstacle::new("needs devices that meet all its requests and constraints together");
            obstacles.extend(shortages.unwrap_or_else(|| vec![together()]));
        }
        obstacles
    }
}

impl DynamicResources {
    /// The requests for which the node has too few devices, even with each taken alone.
    fn shortages(&self, node: NodeView, Failed { pod, snapshot, .. }: Failed) -> Option<Vec<Obstacle>> {
        let inventory = inventory(snapshot).ok()?;
        let claims = self.needs(pod, &inventory, snapshot).ok()?.demand.claims_on(node.node());
        let surveyor = inventory.surveyor(snapshot);
        let shortage = |ask: &Ask| {
            let ((selected, free), class) = (surveyor.census(ask, node.node()), &ask.device_class_name);
            let (count, rule) = match ask.allocation_mode {
                Mode::All => (selected.max(1), format!("needs all of a node's {class} devices")),
                _ => (ask.count(), format!("needs {} {class} device(s)", ask.count())),
            };
            let obstacle = Obstacle::new(rule).found(format!("{free} free of {selected} that match"));
            (free < count).then(|| Obstacle { gap: (count - free) as f64 / count as f64, ..obstacle })
        };
        let requests = claims.iter().flat_map(|claim| &claim.requests);
        let unmet =
            requests.filter_map(|it| it.alternatives().iter().map(shortage).collect::<Option<Vec<_>>>());
        Some(unmet.flatten().collect())
    }
}

/// A claim for the pod's extended resources that exists, or whose rollback is not finished. The next attempt
/// would use the same name, so it has to wait.
fn find_leftover_claim(pod: &Pod, inventory: &Inventory) -> Option<ObjectKey> {
    inventory.find_extended_claims(&pod.uid).next().cloned().or_else(|| {
        let key = (!pod.shape.extended_requests.is_empty()).then(|| extended::derive_claim_key(pod))?;
        let is_abandoned = inventory.ledger.intent(&key).is_some_and(|it| it.abandoned_grant().is_some());
        (inventory.chores.delays(&key, &pod.uid) || is_abandoned).then_some(key)
    })
}

impl Pin {
    fn of(allocated: &Allocated, snapshot: &Cache) -> Option<Self> {
        let nodes = match allocated.has_failed() {
            true => NodeSet::default(),
            false => snapshot.nodes_selected(allocated.allocation.node_selector.as_ref()?),
        };
        Some(Self { key: allocated.key.clone(), nodes, got_in_the_way: Cell::new(false) })
    }
}

impl DynamicResources {
    /// Restarts the rollbacks that gave up while a write's outcome was unknown, since the pod waits for them.
    fn resume_rollbacks(&self, writer: &Writer, cycle: &Cycle, inventory: &Inventory) {
        for (key, claim) in self.claims_of(cycle.pod, cycle.snapshot).unwrap_or_default() {
            if let Some(grant) = inventory.ledger.intent(&key).and_then(|intent| intent.abandoned_grant())
                && !inventory.chores.delays(&key, &cycle.pod.uid)
            {
                writer.undo(
                    &inventory.chores,
                    cycle.pod,
                    Undo::deallocation(&key, claim, Some(&grant.allocation)),
                );
            }
        }
    }
}

/// Deallocates one claim that stands in the pod's way and that nobody else uses. It never nominates a node.
impl PostFilter for DynamicResources {
    fn post_filter(&self, cycle: &mut Cycle, _: &Attempt) -> Outcome<PostFiltered> {
        let (pod, snapshot) = (cycle.pod, cycle.snapshot);
        // A node that is still to be searched may fit the pod without evictions.
        if cycle.state.get::<Prospects>().is_some_and(Prospects::requires_retry) {
            return Ok(PostFiltered::KeepWaiting);
        }
        let mut inventory = inventory(snapshot)?;
        if let Some(writer) = &self.writer {
            self.resume_rollbacks(writer, cycle, &inventory);
        }
        let Some((key, claim)) = obstacle(cycle, &inventory) else {
            return Err(Refusal::Unschedulable(String::new()));
        };
        match &self.writer {
            _ if inventory.chores.delays(&key, &pod.uid) => {}
            // Only another controller's finalizer is left, and the claim's deletion wakes the pod.
            Some(_) if claim.is_released_and_terminating() => {}
            Some(writer) => {
                let undo = Undo::deallocation(&key, claim, claim.status.allocation.as_ref());
                writer.undo(&inventory.chores, pod, undo);
            }
            None => {
                inventory.disregard(&key, snapshot);
                self.handle.wake(&pod.uid);
            }
        }
        // Without that claim in its way the pod may fit, so nobody must be evicted for it yet.
        Ok(PostFiltered::KeepWaiting)
    }
}

fn obstacle<'a>(cycle: &Cycle<'a>, inventory: &Inventory) -> Option<(ObjectKey, &'a Claim)> {
    let pins = cycle.state.get::<Prospects>().into_iter().flat_map(|prospects| prospects.pins.iter());
    let keys = pins.filter(|pin| pin.got_in_the_way.get()).map(|pin| &pin.key);
    keys.chain(inventory.find_extended_claims(&cycle.pod.uid)).find_map(|key| {
        let claim = cycle.snapshot.object::<Claim>(&key.namespace, &key.name)?;
        let is_awaited = inventory.ledger.intent(key).is_some_and(|intent| !intent.tickets.is_empty());
        // A sibling in a gang's trial may have pinned a claim that the API does not show as allocated.
        let is_written = claim.status.allocation.is_some() || claim.made_for().is_some();
        (is_written && !is_awaited && !claim.is_reserved_for_others(&cycle.pod.uid))
            .then(|| (key.clone(), claim))
    })
}

/// Prefers the nodes on which requests get their earlier alternatives.
impl Score for DynamicResources {
    type State = Rc<Verdicts>;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Rc<Verdicts>>, String> {
        let verdicts = cycle.state.get::<Prospects>().and_then(|prospects| prospects.verdicts.clone());
        Ok(verdicts.filter(|verdicts| self.scores_alternatives && verdicts.has_preferences()))
    }

    #[inline]
    fn score(&self, verdicts: &Rc<Verdicts>, node: NodeView) -> i64 {
        verdicts.preference(node.id())
    }

    fn normalize(&self, _: &Rc<Verdicts>, scores: &mut [i64]) {
        normalize::by_range(scores, |score, _, highest| normalize::share_of_highest(score, highest));
    }
}
