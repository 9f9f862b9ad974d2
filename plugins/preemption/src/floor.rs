//! What room on a node must cost, known without trying any eviction.

use std::cell::RefMut;

use berth_framework::{
    Cache, Event, NodeId, Pod, ResourceId,
    runtime::{Failure, Filters, Objection, WhatIf},
};

use crate::{Cost, may_evict, tenants::Tenants};

/// Lower bounds on the cost of room for one pod, by which a search passes over dear nodes.
pub struct Floors<'a> {
    pod: &'a Pod,
    snapshot: &'a Cache,
    /// With the filter that insists on each.
    needs: Vec<(usize, (ResourceId, i64))>,
}

impl<'a> Floors<'a> {
    /// Asks the filters how much of each resource the pod needs.
    pub fn new(filters: &'a Filters, snapshot: &'a Cache) -> Result<Self, Failure> {
        Ok(Self { pod: filters.pod(), snapshot, needs: filters.room_needed()? })
    }

    /// What the pod's room on each node costs at least. Nodes on which it cannot be had are left out.
    pub fn of_room(&self, nodes: impl Iterator<Item = NodeId>) -> Vec<(Cost, NodeId)> {
        let Some(mut tenants) = self.tenants() else { return Vec::new() };
        nodes.filter_map(|node| Some((self.floor(node, &mut tenants)?, node))).collect()
    }

    /// Likewise if each node must lose a pod, even where room is not what the pod lacks.
    pub(crate) fn of_eviction(&self, nodes: impl Iterator<Item = NodeId>) -> Vec<(Cost, NodeId)> {
        let mut floors = self.of_room(nodes);
        let Some(mut tenants) = self.tenants() else { return floors };
        for (floor, node) in floors.iter_mut().filter(|(floor, _)| *floor == Cost::default()) {
            let ladder = tenants.ladder(*node, ResourceId::PODS, self.snapshot);
            *floor = ladder.floor(1, self.pod.shape.priority).unwrap_or_default();
        }
        floors
    }

    /// Whether evicting the node's pods that pass the test would free enough of every resource.
    pub(crate) fn could_free(&self, node: NodeId, test: impl Fn(&Pod) -> bool) -> bool {
        let view = self.snapshot.view(node);
        let victims: Vec<_> = view.pods().filter(|pod| test(pod)).collect();
        let has_enough = |&(_, (resource, amount)): &(usize, (ResourceId, i64))| {
            let freed = victims.iter().map(|pod| view.demand(resource, pod));
            view.allocatable(resource) == 0
                || freed.fold(view.free_for(resource, self.pod), i64::saturating_add) >= amount
        };
        !victims.is_empty() && self.needs.iter().all(has_enough)
    }

    /// The objection that evicting every possible victim would leave, if it is a lack of room.
    pub(crate) fn lack_of_room(
        &self,
        node: NodeId,
        what_if: &mut WhatIf,
    ) -> Result<Option<Objection>, Failure> {
        let (view, priority) = (self.snapshot.view(node), self.pod.shape.priority);
        let Some(mut tenants) = self.tenants().filter(|_| view.nominees().is_empty()) else {
            return Ok(None);
        };
        let lacking = self.needs.iter().filter(|(_, (resource, amount))| *amount > view.free(*resource));
        let freed = lacking.map(|&(_, (resource, _))| {
            (resource, tenants.ladder(node, resource, self.snapshot).freeable(priority))
        });
        let objection = what_if.objection_with_room(node, freed)?;
        Ok(objection.filter(|it| self.needs.iter().any(|(filter, _)| *filter == it.filter)))
    }

    fn floor(&self, node: NodeId, tenants: &mut Tenants) -> Option<Cost> {
        let view = self.snapshot.view(node);
        self.needs.iter().try_fold(Cost::default(), |floor, &(_, (resource, amount))| {
            let lacking = amount.saturating_sub(view.free_for(resource, self.pod));
            if lacking <= 0 || view.allocatable(resource) == 0 {
                return Some(floor);
            }
            Some(
                floor.max(
                    tenants.ladder(node, resource, self.snapshot).floor(lacking, self.pod.shape.priority)?,
                ),
            )
        })
    }

    fn tenants(&self) -> Option<RefMut<'a, Tenants>> {
        self.snapshot.index_mut()
    }
}

/// Whether evictions could give the pod room on a node where, before this event, they could not.
pub fn could_make_room(event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
    let (Some(node), Some(mut tenants)) = (event.frees_resources(), snapshot.index_mut::<Tenants>()) else {
        return false;
    };
    let priority = pod.shape.priority;
    let gone = event.pods().next();
    if !pod.shape.preempts
        || !tenants.has_victims(node, priority)
        || gone.is_some_and(|it| may_evict(pod, it, snapshot))
    {
        return false;
    }
    let view = snapshot.view(node);
    let requests = pod.shape.requests.exact.iter().map(|(name, amount)| (snapshot.resource(name), amount));
    // A gang may need the node for more members than one.
    let mut was_short = snapshot.groups().of(&pod.uid).is_some();
    for (resource, amount) in requests.chain([(ResourceId::PODS, 1)]).filter(|it| view.allocatable(it.0) > 0)
    {
        let freeable = tenants.ladder(node, resource, snapshot).freeable(priority);
        let spare = view.free_for(resource, pod).saturating_add(freeable).saturating_sub(amount);
        if spare < 0 {
            return false;
        }
        was_short |= gone.is_none_or(|gone| spare < view.demand(resource, gone));
    }
    was_short
}
