//! Preemption for a pod that anti-affinity or spread keeps out, with victims on any node.

#![warn(missing_docs)]

mod blockers;
mod search;

use std::convert::Infallible;

use berth_framework::{
    Cache, Cycle, Event, Filter, Handle, Hooks, InvalidArgs, Misfit, NoArgs, NodeView, Outcome, Plugin, Pod,
    PostFilter, PostFiltered, PreFiltered, Refusal, WakeUp, runtime::Attempt,
};
use berth_preemption::{DisruptionBudget, awaits_victims, could_make_room, error, nodes_with_victims};

/// Evicts pods of lower priority wherever they keep a pod out, but never against a disruption budget.
pub struct CrossNodePreemption;

impl CrossNodePreemption {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "CrossNodePreemption";

    /// The factory. It has disruption budgets watched.
    pub fn new(NoArgs {}: NoArgs, handle: &Handle) -> Result<Self, InvalidArgs> {
        berth_preemption::declare(handle);
        Ok(Self)
    }
}

impl Plugin for CrossNodePreemption {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().post_filter().wake_up()
    }
}

/// Configurations may name the plugin under `preFilter` and `filter`. It skips every pod there, since
/// InterPodAffinity and PodTopologySpread protect the domains of all nominees.
impl Filter for CrossNodePreemption {
    type State = Infallible;

    fn pre_filter(&self, _: &mut Cycle) -> Outcome<PreFiltered<Infallible>> {
        Ok(PreFiltered::Skip)
    }

    fn filter(&self, state: &Infallible, _: NodeView) -> Result<(), Misfit> {
        match *state {}
    }
}

fn outranks_any(pod: &Pod, snapshot: &Cache) -> bool {
    pod.shape.preempts && !nodes_with_victims(pod, snapshot.nodes(), snapshot).is_empty()
}

impl PostFilter for CrossNodePreemption {
    fn post_filter(&self, cycle: &mut Cycle, attempt: &Attempt) -> Outcome<PostFiltered> {
        let Cycle { pod, snapshot, .. } = *cycle;
        if attempt.choices == 0 || !outranks_any(pod, snapshot) || attempt.filters.refused().is_some() {
            return Err(Refusal::Unschedulable(String::new()));
        }
        if awaits_victims(attempt, snapshot).map_err(error)? {
            return Ok(PostFiltered::KeepWaiting);
        }
        let nominations = search::nominations(attempt, snapshot).map_err(error)?;
        if nominations.is_empty() {
            let why = "cross-node preemption: found no victims that would let the pod in.";
            return Err(Refusal::Unschedulable(why.into()));
        }
        Ok(PostFiltered::Nominate(nominations))
    }
}

impl WakeUp for CrossNodePreemption {
    fn notices(&self, event: &Event) -> bool {
        event.frees_resources().is_some()
            || event.changes_node(|node| &node.labels)
            || event.object::<DisruptionBudget>().is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        match event {
            Event::Object { .. } => outranks_any(pod, snapshot),
            Event::Pod { .. } => could_make_room(event, pod, snapshot),
            _ => true,
        }
    }
}
