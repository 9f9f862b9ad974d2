//! Backtracking over resource requests, for members of different sizes that no greedy order places.
//!
//! It only proposes nodes. Each member still goes through a scheduling cycle on its node.

use std::{collections::BTreeSet, sync::Arc};

use berth_framework::{NodeId, NodeView, Placement, Pod, ResourceId};

use super::roster::Roster;
use crate::engine::{Engine, cycle::Bounds};

/// The search recurses once for each member.
const MAX_MEMBERS: usize = 256;
/// About a millisecond.
const MAX_NODE_EVALUATIONS: u64 = 100_000;
/// What counts as one cycle towards the bounds of the search around this one.
const NODE_EVALUATIONS_PER_CYCLE: u64 = 1_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Bin {
    /// By resource index.
    free: Vec<i64>,
    /// By role index: whether the node's labels and taints admit it.
    admits: Vec<bool>,
}

struct Search {
    /// Sorted at first, so that equal nodes are adjacent.
    bins: Vec<(Bin, NodeId)>,
    /// By role index, and then by resource index. A role is the members of one shape.
    requests: Vec<Vec<i64>>,
    /// The role index of each member, with equal ones adjacent.
    roles: Vec<usize>,
    /// The member index and the bin index of each member that is placed.
    assignments: Vec<(usize, usize)>,
    required: usize,
    evaluations: u64,
}

impl Search {
    /// Members of one role take bins in order, from `first_bin`, so that no assignment is tried twice.
    fn assign_from(&mut self, member: usize, first_bin: usize) -> bool {
        let missing = self.required - self.assignments.len();
        if missing == 0 || missing > self.roles.len() - member {
            return missing == 0;
        }
        let role = self.roles[member];
        for index in first_bin..self.bins.len() {
            if self.evaluations >= MAX_NODE_EVALUATIONS {
                return false;
            }
            self.evaluations += 1;
            let bin = &self.bins[index].0;
            let fits =
                bin.admits[role] && bin.free.iter().zip(&self.requests[role]).all(|(free, it)| it <= free);
            if !fits || (index > first_bin && self.bins[index - 1].0 == *bin) {
                continue;
            }
            self.add_requests(index, role, -1);
            self.assignments.push((member, index));
            if self.assign_from(member + 1, if self.roles.get(member + 1) == Some(&role) { index } else { 0 })
            {
                return true;
            }
            self.assignments.pop();
            self.add_requests(index, role, 1);
        }
        // Leaving out this member instead of a later one of its role would change nothing.
        self.assign_from(member + self.roles[member..].partition_point(|&other| other == role), 0)
    }

    fn add_requests(&mut self, bin: usize, role: usize, sign: i64) {
        self.bins[bin].0.free.iter_mut().zip(&self.requests[role]).for_each(|(free, it)| *free += sign * it);
    }
}

impl Engine {
    /// Nodes with enough resources for a quorum, where the requests of the pods that `is_evictable` accepts
    /// count as free.
    pub(super) fn find_packing(
        &mut self,
        roster: &Roster,
        bounds: &Bounds,
        is_evictable: impl Fn(&Self, &Pod) -> bool,
    ) -> Option<Vec<Placement>> {
        if roster.members.len() > MAX_MEMBERS {
            return None;
        }
        let mut roles = Vec::<Vec<&Arc<Pod>>>::new();
        for member in &roster.members {
            match roles.iter_mut().find(|role| role[0].shape == member.shape) {
                Some(role) => role.push(member),
                None => roles.push(vec![member]),
            }
        }
        let capacities: Vec<_> = roles.iter().map(|role| self.seats(role[0])).collect::<Option<_>>()?;
        let names: BTreeSet<_> =
            roles.iter().flat_map(|role| role[0].shape.requests.exact.iter()).map(|it| it.0).collect();
        let resources: Vec<_> =
            names.into_iter().map(|name| self.cache.resource(name)).chain([ResourceId::PODS]).collect();
        // Nominees of a lower priority give way to some members only, so the lowest member is asked about.
        let lowest = roster
            .members
            .iter()
            .filter(|it| Some(it.shape.priority) >= roster.priority)
            .min_by_key(|it| it.shape.priority)?;
        let create_bin = |node: NodeView| {
            let evictable: Vec<_> = node.pods().filter(|pod| is_evictable(self, pod)).collect();
            let get_free = |&resource: &ResourceId| match node.allocatable(resource) {
                // A plugin may supply it.
                0 => i64::MAX,
                _ => evictable
                    .iter()
                    .map(|pod| node.demand(resource, pod))
                    .fold(node.free_for(resource, lowest), i64::saturating_add)
                    .max(0),
            };
            let admits = capacities.iter().map(|it| match evictable.is_empty() {
                true => it.free_on(node.id(), &self.cache) > 0,
                false => it.all_on(node.id(), &self.cache) > 0,
            });
            let admits: Vec<_> = admits.collect();
            admits
                .contains(&true)
                .then(|| (Bin { free: resources.iter().map(get_free).collect(), admits }, node.id()))
        };
        let mut bins: Vec<_> =
            bounds.nodes.iter().filter_map(|node| create_bin(self.cache.view(node))).collect();
        bins.sort_unstable();
        let any_node = self.cache.view(bins.first()?.1);
        let mut search = Search {
            requests: roles
                .iter()
                .map(|role| resources.iter().map(|&it| any_node.demand(it, role[0])).collect())
                .collect(),
            roles: roles
                .iter()
                .enumerate()
                .flat_map(|(index, role)| role.iter().map(move |_| index))
                .collect(),
            bins,
            assignments: Vec::new(),
            required: roster.lacking,
            evaluations: 0,
        };
        let is_found = search.assign_from(0, 0);
        self.cycles += search.evaluations / NODE_EVALUATIONS_PER_CYCLE;
        let members = roles.concat();
        let place = |&(member, bin): &(usize, usize)| Placement {
            pod: members[member].clone(),
            node: search.bins[bin].1,
        };
        is_found.then(|| search.assignments.iter().map(place).collect())
    }
}
