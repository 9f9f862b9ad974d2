//! The sets of nodes within which a group is tried, the most promising first.

use std::{cmp::Reverse, collections::BTreeSet, rc::Rc};

use berth_framework::{
    AffinityKind, Labelled, NodeId, NodeSet, ObjectKey, Pod, Sym, Topology, runtime::Seats,
};
use foldhash::HashMap;

use super::roster::Roster;
use crate::engine::{Engine, cycle::Bounds};

pub(super) struct Area {
    pub nodes: Vec<NodeId>,
    /// The position of its label among the preferred ones.
    pub level: usize,
    /// Whether only the required topology, if there is one, confines it.
    pub is_widest: bool,
    /// How many members it could take at most.
    pub most: usize,
    /// How many times over it could take the members that it has least room for, in thousandths.
    roominess: usize,
    /// Likewise for the room that is free now, if `most` counts on pods leaving.
    free_roominess: usize,
}

/// For each shape among the members: how many have it, and where they could sit.
struct Kinds(Vec<(usize, Seats)>);

impl Kinds {
    /// How many members the nodes could take at most, and their roominess.
    fn measure(&self, nodes: &[NodeId], seats_on: impl Fn(&Seats, NodeId) -> usize) -> (usize, usize) {
        self.0.iter().fold((0, usize::MAX), |(most, roominess), (members, seats)| {
            let seats: usize = nodes.iter().map(|&node| seats_on(seats, node)).sum();
            (most + seats.min(*members), roominess.min(seats.saturating_mul(1000) / members))
        })
    }
}

impl Engine {
    /// First those that may take the most members, then the narrowest, then the tightest.
    pub(super) fn areas(&self, roster: &Roster) -> Vec<Area> {
        let terms = &roster.terms;
        if terms.required_topology.is_none() && terms.preferred_topology.is_empty() {
            return vec![self.whole_cluster(roster)];
        }
        let levels = terms.preferred_topology.iter().map(Some).chain([None]);
        self.measured_areas(roster, levels, false)
    }

    /// Those in which room could be made, first the ones that have most already. A mere preference is no reason
    /// to evict.
    pub(super) fn areas_to_clear(&self, roster: &Roster) -> Vec<Area> {
        self.measured_areas(roster, [None].into_iter(), true)
    }

    /// The label of a group's required topology, and the nodes that this leaves to its next member.
    pub fn confinement_of(&self, key: &ObjectKey) -> Option<(Sym, NodeSet)> {
        let terms = self.terms(key).ok()?;
        let label = terms.required_topology.clone()?;
        let areas = self.measured_areas(&Roster::new(key, terms, Vec::new(), 0), [None].into_iter(), false);
        Some((label, areas.into_iter().flat_map(|area| area.nodes).collect()))
    }

    /// The domains of the labels by which members must be near other pods.
    pub(super) fn affinity_areas(&self, roster: &Roster, emptied: bool) -> Vec<Area> {
        let terms = roster.members.iter().flat_map(|member| &member.shape.affinity);
        let required = terms.filter(|term| term.kind == AffinityKind::Requires);
        let labels: BTreeSet<_> = required.map(|term| &term.topology_key).collect();
        if labels.is_empty() {
            return Vec::new();
        }
        self.measured_areas(roster, labels.into_iter().map(Some), emptied)
    }

    /// How many members the area's free room could take at most.
    pub(super) fn free_seats(&self, roster: &Roster, area: &Area) -> usize {
        self.kinds(roster).measure(&area.nodes, |seats, node| seats.free_on(node, &self.cache)).0
    }

    /// The area as a cycle sees it.
    pub(super) fn bounds(&self, roster: &Roster, area: &Area) -> Bounds {
        let outside = match &roster.terms.required_topology {
            None => "node(s) were outside the group's domain".into(),
            Some(label) => {
                match area.nodes.first().and_then(|&node| self.cache.view(node).node().label(label)) {
                    Some(value) => format!("node(s) were outside the group's best domain, {label}={value}"),
                    None => format!("node(s) didn't have the group's topology label {label}"),
                }
            }
        };
        let mut nodes = match area.nodes.len() == self.cache.nodes().len() {
            true => self.cache.nodes().clone(),
            false => NodeSet::from_iter(area.nodes.iter().copied()),
        };
        nodes.difference_with(&roster.excluded);
        Bounds { nodes, outside: outside.into(), turns: self.turns(roster, area) }
    }

    fn whole_cluster(&self, roster: &Roster) -> Area {
        let (nodes, most) = (self.cache.nodes().to_vec(), roster.members.len());
        Area { nodes, level: 0, is_widest: true, most, roominess: 0, free_roominess: 0 }
    }

    fn measured_areas<'a>(
        &self,
        roster: &Roster,
        levels: impl Iterator<Item = Option<&'a Sym>>,
        emptied: bool,
    ) -> Vec<Area> {
        let (kinds, siblings) = (self.kinds(roster), self.siblings_nodes(roster));
        let mut required = self.divide(self.cache.nodes().to_vec(), roster.terms.required_topology.as_ref());
        // Relabelling can leave the siblings in several domains.
        let hosted = |nodes: &Vec<NodeId>| nodes.iter().filter(|&&node| siblings.contains(node)).count();
        let most_hosted = required.iter().map(hosted).max().unwrap_or(0);
        required.retain(|nodes| hosted(nodes) == most_hosted);
        if required.is_empty() {
            required.push(Vec::new());
        }
        let mut areas = Vec::new();
        for (level, label) in levels.enumerate() {
            let domains = required.iter().flat_map(|nodes| self.divide(nodes.clone(), label));
            areas.extend(domains.filter(|nodes| hosted(nodes) == most_hosted).map(|nodes| {
                let free = kinds.measure(&nodes, |seats, node| seats.free_on(node, &self.cache));
                let (most, roominess) = match emptied {
                    true => kinds.measure(&nodes, |seats, node| seats.all_on(node, &self.cache)),
                    false => free,
                };
                Area { nodes, level, is_widest: label.is_none(), most, roominess, free_roominess: free.1 }
            }));
        }
        if emptied {
            areas.retain(|area| area.most >= roster.lacking);
            let wished: NodeSet = roster.wishes.values().copied().collect();
            let is_wished = |area: &Area| area.nodes.iter().any(|&node| wished.contains(node));
            areas.sort_by_cached_key(|it| (Reverse((is_wished(it), it.free_roominess)), it.roominess));
        } else {
            areas.sort_by_key(|area| (Reverse(area.most), area.level, area.roominess));
        }
        areas
    }

    /// By [`NodeId::index`], the turn in which each node is filled, so that the members use few domains of each
    /// preferred label: first the siblings' domains, then the roomiest. Empty if there is no such order.
    fn turns(&self, roster: &Roster, area: &Area) -> Vec<u32> {
        let preferred = &roster.terms.preferred_topology;
        let narrower =
            if area.is_widest { preferred } else { preferred.get(..area.level).unwrap_or_default() };
        if narrower.is_empty() {
            return Vec::new();
        }
        let (kinds, siblings) = (self.kinds(roster), self.siblings_nodes(roster));
        let mut cells = vec![area.nodes.clone()];
        for label in narrower.iter().rev() {
            let ordered = |nodes| {
                let mut domains = self.divide(nodes, Some(label));
                domains.sort_by_cached_key(|nodes| {
                    let (most, _) = kinds.measure(nodes, |seats, node| seats.free_on(node, &self.cache));
                    Reverse((nodes.iter().any(|&node| siblings.contains(node)), most))
                });
                domains
            };
            cells = cells.into_iter().flat_map(ordered).collect();
        }
        let mut turns = vec![u32::MAX; self.cache.slot_count()];
        for (turn, nodes) in (0..).zip(cells) {
            nodes.iter().for_each(|node| turns[node.index()] = turn);
        }
        turns
    }

    /// By their value of the label. Those without it are left out.
    fn divide(&self, mut nodes: Vec<NodeId>, label: Option<&Sym>) -> Vec<Vec<NodeId>> {
        let Some(label) = label else { return vec![nodes] };
        let topology: Rc<Topology> = self.cache.topology(label);
        nodes.retain(|&node| topology.domain(node).is_some());
        nodes.sort_by_key(|&node| topology.domain(node));
        nodes.chunk_by(|&a, &b| topology.domain(a) == topology.domain(b)).map(<[_]>::to_vec).collect()
    }

    fn siblings_nodes(&self, roster: &Roster) -> NodeSet {
        // Without a launch, a member in flight belongs to the draft under way.
        let has_launch = self.launches.contains_key(&roster.key);
        let placed = self.cache.placed_members(&roster.key);
        placed.filter(|it| has_launch || !self.flights.contains_key(&it.pod.uid)).map(|it| it.node).collect()
    }

    /// A shape whose filters fail is left out, and its cycle will say why.
    fn kinds(&self, roster: &Roster) -> Kinds {
        let mut counts = HashMap::<_, (&Pod, usize)>::default();
        roster.members.iter().for_each(|pod| counts.entry(&pod.shape).or_insert((pod, 0)).1 += 1);
        Kinds(counts.into_values().filter_map(|(pod, members)| Some((members, self.seats(pod)?))).collect())
    }

    pub(super) fn seats(&self, pod: &Pod) -> Option<Seats> {
        self.profiles[self.profile_of(pod)?].seats(pod, &self.cache).ok()
    }
}
