use std::{collections::hash_map::Entry, mem, sync::Arc};

use foldhash::HashMap;

use super::{Failure, Filters, filter_hook::PreparedFilter, profile::guard};
use crate::{Cache, Crowd, Misfit, NodeId, Pod, ResourceId, Sym, cache::Overlay};

/// Asks whether a pod would fit if other pods came or left. The cache and its results stay untouched.
pub struct WhatIf<'a> {
    pub(super) filters: &'a Filters,
    pub(super) snapshot: &'a Cache,
    /// Clones of the filters' states, in the same order.
    pub(super) states: Vec<Box<dyn PreparedFilter>>,
    /// For the nodes that differ from the snapshot.
    pub(super) overlays: HashMap<NodeId, Overlay>,
    /// An empty overlay, so that going from node to node allocates nothing.
    spare: Overlay,
}

/// The first filter that fails a node, and why it does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Objection {
    /// Its position among the pod's filters.
    pub filter: usize,
    /// [`Filters::describe`] puts it into words.
    pub misfit: Misfit,
}

impl<'a> WhatIf<'a> {
    /// Starts from the snapshot as it is. It clones every filter's state, so reuse it from node to node.
    pub fn new(filters: &'a Filters, snapshot: &'a Cache) -> Result<Self, Failure> {
        let states = filters.prepared.iter().map(|(plugin, filter)| guard(plugin, || filter.boxed_clone()));
        Ok(Self {
            filters,
            snapshot,
            states: states.collect::<Result<_, _>>()?,
            overlays: HashMap::default(),
            spare: Overlay::default(),
        })
    }

    /// Imagines a pod onto a node, or takes back its removal.
    pub fn add_pod(&mut self, pod: &Arc<Pod>, node: NodeId) -> Result<(), Failure> {
        self.shift(pod, node, 1);
        let snapshot = self.snapshot;
        self.update_states(|state| state.add_pod(pod, node, snapshot))
    }

    /// Imagines a pod off the node that it is on.
    pub fn remove_pod(&mut self, pod: &Arc<Pod>, node: NodeId) -> Result<(), Failure> {
        self.shift(pod, node, -1);
        let snapshot = self.snapshot;
        self.update_states(|state| state.remove_pod(pod, node, snapshot))
    }

    /// Whether the pod fits the node, both with the node's nominees and without them.
    pub fn fits(&mut self, node: NodeId) -> Result<bool, Failure> {
        Ok(self.filters.candidates.contains(node) && self.objection(node)?.is_none())
    }

    /// Why the filters fail the node. It does not ask whether a PreFilter ruled the node out.
    pub fn objection(&mut self, node: NodeId) -> Result<Option<Objection>, Failure> {
        let (filters, snapshot) = (self.filters, self.snapshot);
        if filters.rivals(node, snapshot).next().is_some() {
            filters.rivals(node, snapshot).try_for_each(|rival| self.add_pod(rival, node))?;
            let objection = self.check(node, self.overlays.get(&node))?;
            filters.rivals(node, snapshot).try_for_each(|rival| self.remove_pod(rival, node))?;
            if objection.is_some() {
                return Ok(objection);
            }
        }
        // A nominee may never arrive, so the pod's affinity cannot count on it.
        self.check(node, self.overlays.get(&node))
    }

    /// The objection if the node kept its pods and had these amounts more free. Nominees are left out.
    pub fn objection_with_room(
        &mut self,
        node: NodeId,
        freed: impl Iterator<Item = (ResourceId, i64)>,
    ) -> Result<Option<Objection>, Failure> {
        self.spare.changes.extend(freed.map(|(resource, amount)| (resource, -i128::from(amount))));
        let objection = self.check(node, Some(&self.spare));
        self.spare.changes.clear();
        objection
    }

    fn shift(&mut self, pod: &Arc<Pod>, node: NodeId, sign: i128) {
        let mut entry = match self.overlays.entry(node) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(mem::take(&mut self.spare)),
        };
        entry.get_mut().shift(pod, sign, self.snapshot);
        if entry.get().added.is_empty() && entry.get().removed.is_empty() {
            self.spare = entry.remove();
            self.spare.changes.clear();
        }
    }

    pub(super) fn check(
        &self,
        node: NodeId,
        overlay: Option<&Overlay>,
    ) -> Result<Option<Objection>, Failure> {
        let view = self.snapshot.view(node).with(overlay);
        for (filter, ((plugin, _), state)) in self.filters.prepared.iter().zip(&self.states).enumerate() {
            if let Err(misfit) = guard(plugin, || state.check(view))? {
                self.filters.note_objector(filter);
                return Ok(Some(Objection { filter, misfit }));
            }
        }
        Ok(None)
    }

    fn update_states(&mut self, update: impl Fn(&mut dyn PreparedFilter)) -> Result<(), Failure> {
        let mut states = self.filters.prepared.iter().zip(&mut self.states);
        states.try_for_each(|((plugin, _), state)| guard(plugin, || update(&mut **state)))
    }
}

/// Each comes with the position of the filter that gave it.
type Answers<T> = Result<Vec<(usize, T)>, Failure>;

/// What filters tell a search for victims.
impl Filters {
    /// See [`Filter::room_needed`](crate::Filter::room_needed).
    pub fn room_needed(&self) -> Answers<(ResourceId, i64)> {
        self.ask_each(|filter| filter.room_needed())
    }

    /// See [`Filter::crowds`](crate::Filter::crowds).
    pub fn crowds<'a>(&self, snapshot: &'a Cache) -> Answers<Crowd<'a>> {
        let crowds = self.ask_each(|filter| filter.crowds(snapshot))?;
        crowds.iter().for_each(|(filter, _)| self.note_objector(*filter));
        Ok(crowds)
    }

    /// The objection in the words of the plugin that raised it.
    pub fn describe(&self, Objection { filter, misfit }: Objection) -> Result<Vec<String>, Failure> {
        let found = self.prepared.get(filter);
        found.map_or(Ok(Vec::new()), |(plugin, filter)| guard(plugin, || filter.describe(misfit)))
    }

    /// The plugins that stood in the way of what-if work. A change that they notice may let evictions help.
    pub fn objectors(&self) -> Vec<Sym> {
        self.objectors.borrow().iter().map(|&filter| self.prepared[filter].0.clone()).collect()
    }

    fn note_objector(&self, filter: usize) {
        let mut objectors = self.objectors.borrow_mut();
        if !objectors.contains(&filter) {
            objectors.push(filter);
        }
    }

    fn ask_each<T>(&self, ask: impl Fn(&dyn PreparedFilter) -> Vec<T>) -> Answers<T> {
        let mut answers = Vec::new();
        for (position, (plugin, filter)) in self.prepared.iter().enumerate() {
            answers.extend(guard(plugin, || ask(&**filter))?.into_iter().map(|answer| (position, answer)));
        }
        Ok(answers)
    }
}
