//! State that plugins derive from the cluster, kept in the cache so that all profiles share it.

use std::{
    any::{Any, TypeId},
    cell::{Ref, RefCell, RefMut},
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::{Cache, NodeId};
use crate::model::{Object, ObjectKey, Pod, Watched};

/// A plugin's own table, declared with [`Handle::index`](crate::Handle::index). It hears of every change as
/// it is made. Reserve and Unreserve may write to it too, to hold what they have assumed.
pub trait Index: Any {
    /// The cache already shows the update. An index must not borrow itself from it.
    fn update(&mut self, update: &Update, cache: &Cache);
}

/// A change that the cache has just made.
#[derive(Clone, Copy)]
pub enum Update<'a> {
    /// A node was added, changed or removed.
    Node(NodeId),
    /// A pod took room, bound or only assumed. A changed pod is placed anew before its old version leaves.
    PodPlaced(&'a Pod, NodeId),
    /// A pod gave up its room, or this is the old version of a changed pod.
    PodRemoved(&'a Pod, NodeId),
    /// This scheduler asked a pod to leave, or gave that up. [`Cache::is_preempted`] says which.
    Eviction(&'a Pod, NodeId),
    /// A watched object of any plugin's changed. [`Update::object`] picks out one kind.
    Object {
        /// Its namespace and name.
        key: &'a ObjectKey,
        /// `None` if it was added.
        old: Option<&'a dyn Object>,
        /// `None` if it was removed.
        new: Option<&'a dyn Object>,
    },
}

impl<'a> Update<'a> {
    /// The key and the old and new versions, if the update is of an object of this kind.
    pub fn object<T: Watched>(&self) -> Option<(&'a ObjectKey, Option<&'a T>, Option<&'a T>)> {
        let Self::Object { key, old, new } = *self else { return None };
        let (old, new) = (old.and_then(|it| it.downcast()), new.and_then(|it| it.downcast()));
        (old.is_some() || new.is_some()).then_some((key, old, new))
    }
}

/// A declared index, with the means to make an empty one.
#[derive(Clone, Copy, Debug)]
pub struct IndexKind {
    /// The [`Index`] type.
    pub id: TypeId,
    make: fn() -> Box<dyn Index>,
}

impl IndexKind {
    pub(crate) fn of<T: Index + Default>() -> Self {
        Self { id: TypeId::of::<T>(), make: || Box::new(T::default()) }
    }

    pub(super) fn make(&self) -> (TypeId, RefCell<Box<dyn Index>>) {
        (self.id, RefCell::new((self.make)()))
    }
}

impl Cache {
    /// `None` if no plugin declared it.
    pub fn index<T: Index>(&self) -> Option<Ref<'_, T>> {
        Ref::filter_map(self.index_cell::<T>()?.borrow(), |index| (&**index as &dyn Any).downcast_ref()).ok()
    }

    /// For a hook that records what it has assumed. It panics while the same index is borrowed.
    pub fn index_mut<T: Index>(&self) -> Option<RefMut<'_, T>> {
        let index = self.index_cell::<T>()?.borrow_mut();
        RefMut::filter_map(index, |index| (&mut **index as &mut dyn Any).downcast_mut()).ok()
    }

    fn index_cell<T: Index>(&self) -> Option<&RefCell<Box<dyn Index>>> {
        self.indexes.iter().find(|(id, _)| *id == TypeId::of::<T>()).map(|(_, index)| index)
    }

    pub(super) fn update_indexes(&self, update: &Update) {
        for (_, index) in &self.indexes {
            // The panic has been logged. One plugin's table must not take the scheduler down.
            catch_unwind(AssertUnwindSafe(|| index.borrow_mut().update(update, self))).ok();
        }
    }
}
