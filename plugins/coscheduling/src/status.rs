//! Decides whether a PodGroup's status needs a write.

use std::sync::Arc;

use berth_framework::{Cache, Index, ObjectKey, ObjectStatus, PatchType, Progress, Sym, Update, Watched};
use foldhash::HashMap;
use serde::Serialize;
use serde_json::json;

use crate::{
    custom,
    group::{Address, Stored},
    native,
};

/// The status last sent for each group, by its UID. The watch may not show it yet.
#[derive(Default)]
pub struct Sent {
    custom: HashMap<Sym, SentStatus<custom::Status>>,
    native: HashMap<Sym, SentStatus<native::Status>>,
}

struct SentStatus<S> {
    status: S,
    /// See [`ObjectStatus::validity`].
    _validity: Arc<()>,
}

impl Index for Sent {
    fn update(&mut self, update: &Update, _: &Cache) {
        forget(&mut self.custom, update, |it: &custom::PodGroup| &it.0);
        forget(&mut self.native, update, |it: &native::PodGroup| &it.0);
    }
}

fn forget<T: Watched, S>(
    sent: &mut HashMap<Sym, SentStatus<S>>,
    update: &Update,
    stored: fn(&T) -> &Stored<S>,
) {
    if let Some((_, Some(old), new)) = update.object::<T>()
        && new.is_none_or(|new| stored(new).group.uid != stored(old).group.uid)
    {
        sent.remove(&stored(old).group.uid);
    }
}

pub fn next(key: &ObjectKey, progress: &Progress, snapshot: &Cache) -> Option<ObjectStatus> {
    let (address, mut sent) = (Address::of_group(key), snapshot.index_mut::<Sent>()?);
    let ObjectKey { namespace, name } = &address.object;
    if address.is_native {
        let native::PodGroup(stored) = snapshot.object(namespace, name)?;
        write(&address, stored, &mut sent.native, |old| old.next(progress))
    } else {
        let custom::PodGroup(stored) = snapshot.object(namespace, name)?;
        write(&address, stored, &mut sent.custom, |old| {
            old.next(key, stored.group.quorum, progress, snapshot.groups())
        })
    }
}

fn write<S: PartialEq + Serialize>(
    address: &Address,
    Stored { group, status }: &Stored<S>,
    sent: &mut HashMap<Sym, SentStatus<S>>,
    next: impl FnOnce(&S) -> S,
) -> Option<ObjectStatus> {
    let old = sent.get(&group.uid).map_or(status, |sent| &sent.status);
    let new = Some(next(old)).filter(|new| new != old)?;
    let name = &address.object.name;
    // With the UID, the server refuses to change another native group of the same name.
    let object = json!({
        "apiVersion": address.kind().api_version(),
        "kind": "PodGroup",
        "metadata": {"name": **name, "uid": *group.uid},
        "status": new,
    });
    // Conditions are merged by type, and scheduler-plugins' CRD lacks `status.message`.
    let patch_type = if address.is_native { PatchType::Apply } else { PatchType::Merge };
    let owner = Arc::new(());
    let validity = Arc::downgrade(&owner);
    sent.insert(group.uid.clone(), SentStatus { status: new, _validity: owner });
    let path = format!("{}/{name}/status", address.collection());
    Some(ObjectStatus { uid: group.uid.as_str().into(), path, object, patch_type, validity })
}
