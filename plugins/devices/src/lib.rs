//! The DynamicResources plugin: it allocates the devices that a pod's ResourceClaims ask for.
//!
//! The `inventory` follows slices and claims for all profiles. Filter reads `verdicts`, which cache a `search`
//! of each node. Reserve enters a `grant` in the `ledger`, and PreBind `writes` it.

#![warn(missing_docs)]

mod api;
mod binding;
mod extended;
mod filtering;
mod grant;
mod inventory;
mod ledger;
mod needs;
mod pools;
mod search;
mod selector;
mod verdicts;
mod wake;
mod writes;

use std::{any::TypeId, cell::RefMut, time::Duration};

use berth_framework::{Cache, Handle, Hooks, InvalidArgs, Outcome, Plugin, Pod, Refusal, Supplier};
use serde::Deserialize;

#[doc(hidden)]
pub use self::selector::evaluate_selector;
use self::{
    api::{Claim, Class, Slice, TaintRule, Template},
    inventory::Inventory,
    writes::Writer,
};

/// The engine has no clock and cannot wait seconds for a search, so `filterTimeout` buys steps at this rate.
const TIME_PER_STEP: Duration = Duration::from_micros(100);
const MIN_STEPS: u64 = 10_000;
const MAX_STEPS: u64 = 1_000_000;

/// Finds devices for a pod's ResourceClaims, and writes their allocation before the pod is bound.
pub struct DynamicResources {
    handle: Handle,
    /// `None` in a simulation.
    writer: Option<Writer>,
    /// How long the search of one node may go on.
    steps: u64,
    scores_alternatives: bool,
}

/// How long a search and a device's binding may take, and whether alternatives are scored.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    filter_timeout: Option<kube::core::Duration>,
    binding_timeout: Option<kube::core::Duration>,
    /// kube-scheduler does so from 1.35 on.
    score_alternatives: bool,
}

impl DynamicResources {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "DynamicResources";

    /// The factory. It has the kinds of `resource.k8s.io` watched.
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let filter_timeout = duration("filterTimeout", args.filter_timeout, 10, Duration::ZERO)?;
        let binding_timeout = duration("bindingTimeout", args.binding_timeout, 600, Duration::from_secs(1))?;
        handle.show_arg("filterTimeout", format!("{filter_timeout:?}"));
        handle.show_arg("bindingTimeout", format!("{binding_timeout:?}"));
        handle.show_arg("scoreAlternatives", args.score_alternatives);
        let steps = match filter_timeout.div_duration_f64(TIME_PER_STEP) as u64 {
            _ if filter_timeout.is_zero() => MAX_STEPS,
            steps => steps.clamp(MIN_STEPS, MAX_STEPS),
        };
        handle.index::<Inventory>();
        handle.watch::<Class>();
        handle.watch::<Slice>();
        handle.watch::<Claim>();
        handle.watch::<TaintRule<0>>();
        handle.watch::<TaintRule<1>>();
        handle.watch::<TaintRule<2>>();
        handle.supplier().get_or_init(|| Supplier {
            supplies: extended::is_backed,
            count_free: extended::count_free,
            view: TypeId::of::<Class>(),
        });
        let writer = Writer::new(handle, binding_timeout);
        if writer.is_none() {
            handle.watch::<Template>();
        }
        Ok(Self { handle: handle.clone(), writer, steps, scores_alternatives: args.score_alternatives })
    }
}

impl Plugin for DynamicResources {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.pre_enqueue().filter().post_filter().score().reserve().pre_bind().wake_up()
    }
}

fn duration(
    field: &str,
    given: Option<kube::core::Duration>,
    default_seconds: u64,
    least: Duration,
) -> Result<Duration, InvalidArgs> {
    match given {
        Some(given) if given.is_negative() || Duration::from(given) < least => {
            Err(InvalidArgs::new(field, format!("`{given}` is too short: use {}s or more", least.as_secs())))
        }
        _ => Ok(given.map_or(Duration::from_secs(default_seconds), Duration::from)),
    }
}

fn uses_devices(pod: &Pod, snapshot: &Cache) -> bool {
    !pod.device_claims.is_empty()
        || pod.shape.extended_requests.iter().any(|it| extended::is_backed(&it.resource, snapshot))
}

fn inventory(snapshot: &Cache) -> Outcome<RefMut<'_, Inventory>> {
    snapshot.index_mut().ok_or_else(|| Refusal::Error("the device inventory is missing".into()))
}
