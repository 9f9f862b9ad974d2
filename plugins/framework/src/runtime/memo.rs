use std::{cell::RefCell, hash::Hash};

use foldhash::HashMap;

use crate::{Cache, NodeId, Reads};

/// How much one plugin of one profile may remember.
const BUDGET_BYTES: usize = 8 << 20;
/// An allowance for an entry's key and bookkeeping, so that a small cluster has a bound too.
const ENTRY_BYTES: usize = 512;

/// Remembers a column of results for each distinct plugin state, and keeps it up to date.
///
/// The key is the plugin's state, not the pod's shape: shapes that differ only in what this plugin
/// ignores share a column.
pub(super) struct Memo<S, C> {
    reads: Reads,
    bits_per_node: usize,
    entries: RefCell<Entries<S, C>>,
}

struct Entries<S, C> {
    by_state: HashMap<S, Entry<C>>,
    uses: u64,
}

struct Entry<C> {
    /// With the journal's position. It is kept from a state's second use on, since many have only one.
    column: Option<(C, u64)>,
    last_use: u64,
}

/// Whether filling a whole column is worth it when only so many nodes are wanted.
pub(super) fn pays_for(wanted: usize, snapshot: &Cache) -> bool {
    wanted * 8 >= snapshot.slot_count()
}

impl<S: Clone + Eq + Hash, C: Default> Memo<S, C> {
    pub fn new(reads: Reads, bits_per_node: usize) -> Self {
        Self {
            reads,
            bits_per_node,
            entries: RefCell::new(Entries { by_state: HashMap::default(), uses: 0 }),
        }
    }

    /// Lends out the state's column, with the nodes whose results `visit` must redo before it reads any.
    pub fn visit<R>(&self, state: &S, snapshot: &Cache, visit: impl FnOnce(&mut C, &[NodeId]) -> R) -> R {
        let journal = snapshot.journal(self.reads);
        let mut entries = self.entries.borrow_mut();
        // Out of the table while a plugin runs, so that a panic leaves no half-updated column behind.
        let known = entries.by_state.remove_entry(state);
        let recurs = known.is_some();
        let (state, kept) =
            known.map_or_else(|| (state.clone(), None), |(state, entry)| (state, entry.column));
        let mut changed = kept.as_ref().and_then(|(_, position)| journal.since(*position));
        let mut column = kept.map(|(column, _)| column).unwrap_or_default();
        changed.iter_mut().for_each(|nodes| nodes.retain(|&node| snapshot.nodes().contains(node)));
        let result = visit(&mut column, &changed.unwrap_or_else(|| snapshot.nodes().to_vec()));

        entries.uses += 1;
        let last_use = entries.uses;
        let capacity = BUDGET_BYTES / (ENTRY_BYTES + snapshot.slot_count() * self.bits_per_node / 8);
        if entries.by_state.len() >= capacity {
            entries.by_state.retain(|_, entry| last_use - entry.last_use <= capacity as u64 / 2);
        }
        entries
            .by_state
            .insert(state, Entry { column: recurs.then(|| (column, journal.position())), last_use });
        result
    }
}
