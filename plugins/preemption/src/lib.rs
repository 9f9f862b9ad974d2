//! kube-scheduler's preemption, and the parts of it that other PostFilters can share.
//!
//! Every node is considered, but few are tried: [`Floors`] says what each would cost at least, and
//! [`cheapest`] stops once no floor is below the best [`Cost`] so far.

#![warn(missing_docs)]

mod budget;
mod cost;
mod eligibility;
mod floor;
mod one_node;
mod tenants;

use berth_framework::{
    Cache, Cycle, Event, Handle, Hooks, InvalidArgs, Outcome, Plugin, Pod, PostFilter, PostFiltered, Refusal,
    WakeUp,
    runtime::{Attempt, Failure},
};
use serde::Deserialize;

use self::{budget::Charges, one_node::Search, tenants::Tenants};
pub use self::{
    budget::{Budgets, DisruptionBudget},
    cost::{Choice, Cost, Importance, cheapest, victim_order},
    eligibility::{awaits_victims, may_evict},
    floor::{Floors, could_make_room},
    tenants::nodes_with_victims,
};

/// In a factory: has the snapshot keep what this crate's functions read.
pub fn declare(handle: &Handle) {
    handle.watch::<DisruptionBudget>();
    handle.index::<Charges>();
    handle.index::<Tenants>();
}

/// The refusal of a PostFilter whose what-if work broke down.
pub fn error(Failure { plugin, refusal }: Failure) -> Refusal {
    Refusal::Error(format!("plugin {plugin:?} {}", refusal.message()))
}

/// Makes room for a pod by evicting pods of lower priority from one node.
pub struct DefaultPreemption;

/// They say how many nodes kube-scheduler samples. They are checked, but every node is considered.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    min_candidate_nodes_percentage: Option<i64>,
    min_candidate_nodes_absolute: Option<i64>,
}

impl DefaultPreemption {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "DefaultPreemption";

    /// The factory. It has disruption budgets watched.
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let percentage = args.min_candidate_nodes_percentage.unwrap_or(10);
        let absolute = args.min_candidate_nodes_absolute.unwrap_or(100);
        InvalidArgs::check_range("minCandidateNodesPercentage", percentage, 0..=100)?;
        InvalidArgs::check_range("minCandidateNodesAbsolute", absolute, 0..=i32::MAX.into())?;
        if (percentage, absolute) == (0, 0) {
            let problem = "it cannot be 0 while minCandidateNodesPercentage is 0 too";
            return Err(InvalidArgs::new("minCandidateNodesAbsolute", problem));
        }
        handle.show_arg("minCandidateNodesPercentage", percentage);
        handle.show_arg("minCandidateNodesAbsolute", absolute);
        declare(handle);
        Ok(Self)
    }
}

impl Plugin for DefaultPreemption {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.post_filter().wake_up()
    }
}

impl PostFilter for DefaultPreemption {
    fn post_filter(&self, cycle: &mut Cycle, attempt: &Attempt) -> Outcome<PostFiltered> {
        let refuse = |why: &str| Err(Refusal::Unschedulable(format!("preemption: {why}")));
        if attempt.choices == 0 {
            return refuse("not asked for.");
        }
        if !cycle.pod.shape.preempts {
            return refuse("not eligible due to preemptionPolicy=Never.");
        }
        if awaits_victims(attempt, cycle.snapshot).map_err(error)? {
            return Ok(PostFiltered::KeepWaiting);
        }
        let mut search = Search::new(attempt, cycle.snapshot).map_err(error)?;
        let nominations = search.nominations().map_err(error)?;
        if nominations.is_empty() {
            return refuse(&search.explain_failure().map_err(error)?);
        }
        Ok(PostFiltered::Nominate(nominations))
    }
}

impl WakeUp for DefaultPreemption {
    fn notices(&self, event: &Event) -> bool {
        event.frees_resources().is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        could_make_room(event, pod, snapshot)
    }
}
