//! VolumeBinding: puts a pod where its claims can be served, and has the unbound ones bound first.

mod capacity;
mod claims;
mod errand;
mod filtering;
mod ledger;
mod reserving;
mod scoring;
mod stock;
mod waiting;
mod writes;

use std::time::Duration;

use berth_framework::{Cache, Curve, CurvePoint, Event, Handle, Hooks, InvalidArgs, Plugin, Pod, WakeUp};
use kube::Client;
use serde::Deserialize;

use self::{ledger::Ledger, waiting::Waiting};
use crate::{
    node_drivers::NodeDrivers,
    objects::{Claim, Class, CsiDriver, CsiNode, Pool, Volume, claims_of, named, uses_claim},
};

pub struct VolumeBinding {
    client: Option<Client>,
    bind_timeout: Duration,
    /// Without one, nodes are not scored.
    curve: Option<Curve>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    bind_timeout_seconds: Option<i64>,
    shape: Option<Vec<CurvePoint>>,
}

impl VolumeBinding {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let seconds = args.bind_timeout_seconds.unwrap_or(600);
        let seconds = InvalidArgs::check_range("bindTimeoutSeconds", seconds, 0..=i64::MAX)?;
        handle.show_arg("bindTimeoutSeconds", seconds);
        let curve = args.shape.filter(|it| !it.is_empty()).map(|it| Curve::new(&it, "shape")).transpose()?;
        handle.watch::<Claim>();
        handle.watch::<Volume>();
        handle.watch::<Class>();
        handle.watch::<CsiDriver>();
        handle.watch::<CsiNode>();
        handle.watch::<Pool>();
        handle.index::<NodeDrivers>();
        handle.index::<Ledger>();
        handle.index::<Waiting>();
        Ok(Self {
            client: handle.client().cloned(),
            bind_timeout: Duration::from_secs(seconds as u64),
            curve,
        })
    }
}

impl Plugin for VolumeBinding {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().score().reserve().pre_bind().wake_up()
    }
}

impl WakeUp for VolumeBinding {
    fn notices(&self, event: &Event) -> bool {
        let objects = [
            event.object::<Claim>(),
            event.object::<Volume>(),
            event.object::<Class>(),
            event.object::<CsiDriver>(),
            event.object::<CsiNode>(),
            event.object::<Pool>(),
        ];
        objects.iter().any(Option::is_some)
            || event.changes_node(|node| &node.labels)
            || matches!(event, Event::NodeRemoved)
            || crate::departed_with_volumes(event).is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, cache: &Cache) -> bool {
        let has_unbound = |pod| claims_of(pod, cache).any(|claim| claim.volume_name.is_none());
        let freed_storage =
            || cache.index::<Ledger>().is_none_or(|ledger| ledger.last_update_freed_storage());
        let mut volume_names = claims_of(pod, cache).filter_map(|claim| claim.volume_name.as_ref());
        if let Some(key) = event.object::<Claim>() {
            uses_claim(pod, key) || (has_unbound(pod) && freed_storage())
        } else if let Some(key) = event.object::<Volume>() {
            // A volume that others have just taken is the common case, and helps nobody.
            let owner = named::<Volume>(cache, &key.name).and_then(|volume| volume.claim.as_ref());
            volume_names.any(|name| *name == key.name)
                || (has_unbound(pod) && owner.is_none_or(|owner| uses_claim(pod, &owner.key())))
        } else if event.object::<CsiNode>().is_some() {
            volume_names.filter_map(|name| named::<Volume>(cache, name)).any(|it| it.migrated_reach.is_some())
        } else if let Some(gone) = crate::departed_with_volumes(event) {
            // It may have given up a promise.
            has_unbound(pod) && has_unbound(gone)
        } else {
            matches!(event, Event::NodeUpdated { .. }) || has_unbound(pod)
        }
    }
}
