//! The changes that could give a refused pod its devices.

use berth_framework::{Cache, Event, Pod, WakeUp};

use crate::{
    DynamicResources,
    api::{Claim, Class, Slice, TaintRule, Template},
    inventory::Inventory,
    uses_devices,
};

impl WakeUp for DynamicResources {
    fn notices(&self, event: &Event) -> bool {
        let rules =
            [Event::object::<TaintRule<0>>, Event::object::<TaintRule<1>>, Event::object::<TaintRule<2>>];
        let others = [
            Event::object::<Claim>,
            Event::object::<Class>,
            Event::object::<Slice>,
            Event::object::<Template>,
        ];
        match event {
            Event::Object { .. } => rules.iter().chain(&others).any(|of_kind| of_kind(event).is_some()),
            Event::Pod { old: Some(old), new: None, .. } => {
                old.device_claims.len() + old.shape.extended_requests.len() > 0
            }
            _ => event.changes_node(|node| &node.labels) || event.changes_node(|node| &node.allocatable),
        }
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        // A class that no longer backs a resource lifts this plugin's refusal too.
        if event.object::<Class>().is_some() && !pod.shape.extended_requests.is_empty() {
            return true;
        }
        let Some(inventory) = snapshot.index::<Inventory>().filter(|_| uses_devices(pod, snapshot)) else {
            return false;
        };
        let names = |name| pod.device_claims.iter().any(|entry| entry.claim.as_ref() == Some(name));
        match (event.object::<Claim>(), event) {
            (Some(key), _) => {
                let was_its_own =
                    !pod.shape.extended_requests.is_empty() && key.name.contains("-extended-resources-");
                let is_gone = || snapshot.object::<Claim>(&key.namespace, &key.name).is_none();
                inventory.freed
                    || (key.namespace == *pod.namespace() && (names(&key.name) || was_its_own && is_gone()))
            }
            // The pod that left may only have been assumed, and then no claim shows that it let go.
            (_, Event::Pod { old: Some(old), .. }) => {
                inventory.freed || old.device_claims.iter().flat_map(|entry| &entry.claim).any(names)
            }
            _ => true,
        }
    }
}
