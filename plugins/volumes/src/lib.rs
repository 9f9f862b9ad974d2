//! kube-scheduler's volume plugins, with its names, args and decisions.

#![warn(missing_docs)]

mod binding;
mod in_tree;
mod limits;
mod lists;
mod node_drivers;
mod objects;
mod restrictions;
mod slots;
mod usage;
mod zone;

use std::{any::type_name, cell::RefMut};

use berth_framework::{Cache, Event, Index, Outcome, Pod, Refusal, Registry};

/// Adds the four volume plugins, under kube-scheduler's names.
pub fn register(registry: &mut Registry) {
    registry.register("VolumeRestrictions", restrictions::VolumeRestrictions::new);
    registry.register("NodeVolumeLimits", limits::NodeVolumeLimits::new);
    registry.register("VolumeBinding", binding::VolumeBinding::new);
    registry.register("VolumeZone", zone::VolumeZone::new);
}

/// An index that the plugin's factory declared.
fn index<T: Index>(cache: &Cache) -> Outcome<RefMut<'_, T>> {
    cache.index_mut().ok_or_else(|| Refusal::Error(format!("the cache lacks {}", type_name::<T>())))
}

/// The pod that has given up its room, if it has claims or disks.
fn departed_with_volumes<'a>(event: &Event<'a>) -> Option<&'a Pod> {
    match *event {
        Event::Pod { old: Some(old), new: None, .. } if old.volumes.is_some() => Some(old),
        _ => None,
    }
}
