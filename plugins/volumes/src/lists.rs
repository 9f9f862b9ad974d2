//! Unordered lists that may hold an item more than once.

use std::hash::Hash;

use foldhash::HashMap;

pub fn remove_one<T: PartialEq>(list: &mut Vec<T>, item: &T) {
    if let Some(at) = list.iter().position(|other| other == item) {
        list.swap_remove(at);
    }
}

/// Takes an item off a key's list, and the key out of the map with its last item.
pub fn unlist<K: Eq + Hash, T: PartialEq>(lists: &mut HashMap<K, Vec<T>>, key: &K, item: &T) {
    let Some(list) = lists.get_mut(key) else { return };
    remove_one(list, item);
    if list.is_empty() {
        lists.remove(key);
    }
}
