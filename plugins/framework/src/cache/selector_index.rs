use std::hash::Hash;

use foldhash::HashMap;

use crate::model::{Pod, Selector, Sym};

/// Something that selects pods.
pub(crate) trait Selects: Clone + Eq + Hash {
    fn selector(&self) -> Option<&Selector>;

    /// The namespace of every pod that it can select, if there is just one.
    fn sole_namespace(&self) -> Option<&Sym>;
}

/// The addresses of a namespace, a label key and its value; 0 for any. Entries keep those strings alive.
type Anchor = (usize, usize, usize);

/// A map that can list the keys which may select a pod, without trying them all.
///
/// Each key is filed under one label that it requires, so a pod looks up only its own labels.
pub(crate) struct SelectorIndex<K, V> {
    entries: HashMap<K, (Anchor, V)>,
    anchored: HashMap<Anchor, Vec<K>>,
}

impl<K, V> Default for SelectorIndex<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), anchored: HashMap::default() }
    }
}

impl<K: Selects, V> SelectorIndex<K, V> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, (_, value))| (key, value))
    }

    pub fn get_or_insert_with(&mut self, key: &K, make: impl FnOnce() -> V) -> &mut V {
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            let namespace = key.sole_namespace().map_or(0, Sym::address);
            let requirements = key.selector().into_iter().flat_map(Selector::requirements);
            let anchor = requirements
                .filter_map(|required| {
                    Some((namespace, required.key.address(), required.sole_value()?.address()))
                })
                .min_by_key(|anchor| self.anchored.get(anchor).map_or(0, Vec::len))
                .unwrap_or((namespace, 0, 0));
            self.anchored.entry(anchor).or_default().push(key.clone());
            (anchor, make())
        });
        &mut entry.1
    }

    pub fn remove(&mut self, key: &K) {
        let Some((anchor, _)) = self.entries.remove(key) else { return };
        let Some(keys) = self.anchored.get_mut(&anchor) else { return };
        keys.retain(|other| other != key);
        if keys.is_empty() {
            self.anchored.remove(&anchor);
        }
    }

    /// Every entry that selects the pod, and some that do not.
    pub fn candidates(&self, pod: &Pod) -> impl Iterator<Item = (&K, &V)> {
        candidates(&self.anchored, pod).filter_map(|key| Some((key, &self.entries.get(key)?.1)))
    }

    pub fn update_candidates(&mut self, pod: &Pod, mut update: impl FnMut(&K, &mut V)) {
        for key in candidates(&self.anchored, pod) {
            if let Some((_, value)) = self.entries.get_mut(key) {
                update(key, value);
            }
        }
    }
}

fn candidates<'a, K>(anchored: &'a HashMap<Anchor, Vec<K>>, pod: &Pod) -> impl Iterator<Item = &'a K> {
    let labels = pod.labels().map(|(key, value)| (key.address(), value.address())).chain([(0, 0)]);
    let anchors = labels.flat_map(|(key, value)| [(0, key, value), (pod.namespace().address(), key, value)]);
    anchors.filter_map(|anchor| anchored.get(&anchor)).flatten()
}
