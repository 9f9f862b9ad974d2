//! The objects that plugins declared watches for.

use std::{any::TypeId, sync::Arc};

use foldhash::HashMap;

use super::{Cache, Update};
use crate::model::{Object, ObjectKey, Sym, Watched};

/// By the plugin's view and the namespace, then by name.
pub(super) type Objects = HashMap<(TypeId, Sym), HashMap<Sym, Arc<dyn Object>>>;

impl Cache {
    /// The namespace is empty for a cluster-scoped kind.
    pub fn object<T: Watched>(&self, namespace: &Sym, name: &Sym) -> Option<&T> {
        self.objects.get(&(TypeId::of::<T>(), namespace.clone()))?.get(name)?.downcast()
    }

    /// Names and objects, in no particular order.
    pub fn objects_in<T: Watched>(&self, namespace: &Sym) -> impl Iterator<Item = (&Sym, &T)> + use<'_, T> {
        let named = self.objects.get(&(TypeId::of::<T>(), namespace.clone())).into_iter().flatten();
        named.filter_map(|(name, object)| Some((name, object.downcast()?)))
    }

    /// Of every object that is stored under this [`Watched`] type, in no particular order.
    pub fn object_keys(&self, view: TypeId) -> impl Iterator<Item = ObjectKey> {
        self.objects.iter().filter(move |((other, _), _)| *other == view).flat_map(
            |((_, namespace), named)| {
                named.keys().map(|name| ObjectKey { namespace: namespace.clone(), name: name.clone() })
            },
        )
    }

    /// Stores or removes an object, and says whether that changed anything.
    pub fn set_object(&mut self, view: TypeId, key: &ObjectKey, object: Option<Arc<dyn Object>>) -> bool {
        let shelf = (view, key.namespace.clone());
        let named = self.objects.entry(shelf.clone()).or_default();
        let old = match &object {
            Some(new) => named.insert(key.name.clone(), new.clone()),
            None => named.remove(&key.name),
        };
        if named.is_empty() {
            self.objects.remove(&shelf);
        }
        let (old, new) = (old.as_deref(), object.as_deref());
        let changed = old.zip(new).map_or(old.is_some() || new.is_some(), |(old, new)| !old.equals(new));
        if changed {
            self.update_indexes(&Update::Object { key, old, new });
        }
        changed
    }
}
