//! The members that one trial of a group is about, and the claims on room that they bring to it.

use std::{cmp::Reverse, sync::Arc};

use berth_framework::{GroupTerms, NodeId, NodeSet, ObjectKey, Placement, Pod, Uid};
use foldhash::HashMap;

use crate::engine::{
    Candidate, Claim, Engine,
    cycle::{Bounds, Scope},
    queue::Unit,
};

#[derive(Clone)]
pub(super) struct Roster {
    pub key: ObjectKey,
    pub terms: GroupTerms,
    /// The pending members, in the order in which to try them first.
    pub members: Vec<Arc<Pod>>,
    /// How many of them the quorum needs.
    pub lacking: usize,
    /// The node that a member takes if it fits there.
    pub wishes: HashMap<Uid, NodeId>,
    /// Whether a member with a wish may use no other node, even by preempting.
    pub is_pinned: bool,
    /// The nodes that no member may use.
    pub excluded: NodeSet,
    /// If set, every member is tried as if it had this priority.
    pub priority: Option<i32>,
    /// Whether the search has run so long that an area gets only one quick try.
    pub is_hasty: bool,
}

impl Roster {
    pub fn new(key: &ObjectKey, terms: GroupTerms, members: Vec<Arc<Pod>>, lacking: usize) -> Self {
        Self {
            key: key.clone(),
            terms,
            members,
            lacking,
            wishes: HashMap::default(),
            is_pinned: false,
            excluded: NodeSet::default(),
            priority: None,
            is_hasty: false,
        }
    }

    pub fn scope<'a>(&self, bounds: &'a Bounds) -> Scope<'a> {
        Scope { bounds: Some(bounds), priority: self.priority, ..Scope::default() }
    }

    /// The same, but the members go first to where a plan put them.
    pub fn following(&self, plan: &[Placement]) -> Self {
        let wishes: HashMap<_, _> = plan.iter().map(|it| (it.pod.uid.clone(), it.node)).collect();
        let others = self.members.iter().filter(|member| !wishes.contains_key(&member.uid));
        Self {
            members: plan.iter().map(|it| &it.pod).chain(others).cloned().collect(),
            wishes,
            ..self.clone()
        }
    }

    /// The members that may evict, all at the highest priority that a quorum of them has. With any more, a
    /// victim's replacement could take the room of the lowest, and the eviction would have been in vain.
    pub fn of_preemptors(&self) -> Option<Self> {
        let mut members: Vec<_> = self.members.iter().filter(|it| it.shape.preempts).cloned().collect();
        let mut priorities: Vec<_> = members.iter().map(|member| member.shape.priority).collect();
        priorities.sort_unstable_by_key(|&priority| Reverse(priority));
        let priority =
            *priorities.get(self.lacking.checked_sub(1)?).filter(|_| !self.terms.never_preempts)?;
        members.retain(|member| member.shape.priority >= priority);
        Some(Self { members, priority: Some(priority), ..self.clone() })
    }
}

/// The claims that members had before a trial.
pub(super) type Claims = HashMap<Uid, Claim>;

impl Engine {
    /// Those that have no node reserved, in the order in which to try them.
    pub(super) fn pending_members(&self, key: &ObjectKey, lacking: usize) -> Vec<Arc<Pod>> {
        let unit = Unit::Group(key.clone());
        let mut members: Vec<_> =
            self.members_of(&unit).filter(|it| !self.flights.contains_key(&it.pod.uid)).collect();
        let has_spares = members.len() > lacking;
        members.sort_by_cached_key(|member| placing_order(member, has_spares));
        members.into_iter().map(|member| member.pod.clone()).collect()
    }

    /// The first result of `search`, without the nodes on which a member's Binding was denied. A denial may have
    /// been lifted, so it then readmits more and more of them, the least recently denied first.
    pub(super) fn search_avoiding_denials<T>(
        &mut self,
        roster: &Roster,
        mut search: impl FnMut(&mut Self, &Roster) -> Option<T>,
    ) -> Option<T> {
        let (denied, mut readmitted) = (self.find_denied_nodes(&Unit::Group(roster.key.clone())), 0);
        while readmitted < denied.len() {
            let excluded = denied[readmitted..].iter().copied().collect();
            if let Some(result) = search(self, &Roster { excluded, ..roster.clone() }) {
                return Some(result);
            }
            readmitted = (readmitted * 2).max(1);
        }
        search(self, roster)
    }

    /// Takes the members' claims out of the cache, so that none stands in a sibling's way.
    pub(super) fn lift_claims(&mut self, members: &[Arc<Pod>]) -> Claims {
        let mut claims = Claims::default();
        for uid in members.iter().map(|member| &member.uid) {
            if let Some(claim) = self.candidates.get_mut(uid).and_then(|it| it.claim.take()) {
                self.cache.nominate(uid, None);
                claims.insert(uid.clone(), claim);
            }
        }
        claims
    }

    /// Gives the members their new claims, and tells whoever must know of those that have ended.
    pub(super) fn settle_claims(&mut self, members: &[Arc<Pod>], old: &Claims, new: &Claims) {
        for pod in members {
            let (old, new) = (old.get(&pod.uid), new.get(&pod.uid));
            let Some(candidate) = self.candidates.get_mut(&pod.uid) else { continue };
            candidate.claim = new.cloned();
            if !self.flights.contains_key(&pod.uid) {
                self.cache.nominate(&pod.uid, new.map(|claim| (pod, claim.node())));
            }
            if old.and_then(Claim::nomination) != new.and_then(Claim::nomination) {
                self.call_off_evictions(&pod.uid);
                self.write_status(&pod.uid);
            }
        }
        for pod in members {
            let left = old.get(&pod.uid).filter(|&old| new.get(&pod.uid) != Some(old));
            let node = left.and_then(|claim| self.cache.node_id(claim.node()));
            self.announce_departure(node.map(|node| Placement { pod: pod.clone(), node }));
        }
    }

    pub(super) fn wishes(&self, claims: &Claims) -> HashMap<Uid, NodeId> {
        claims
            .iter()
            .filter_map(|(uid, claim)| Some((uid.clone(), self.cache.node_id(claim.node())?)))
            .collect()
    }
}

/// First those for which room has been made, and by priority if some may be left out. Then the hardest to place:
/// those whose Binding was denied, those tied to particular nodes, then by devices, CPU and memory.
fn placing_order(member: &Candidate, has_spares: bool) -> impl Ord + use<> {
    let shape = &member.pod.shape;
    let is_tied = shape.node_affinity.required.is_some() || !shape.node_selector.is_empty();
    let requests = &shape.requests.exact;
    let extended = requests.iter().filter(|(name, _)| name.contains('/')).map(|(_, amount)| amount);
    let size = (extended.fold(0, i64::saturating_add), requests.get("cpu"), requests.get("memory"));
    let difficulty = (member.was_denied, is_tied, size);
    (
        Reverse((member.nominated_node().is_some(), has_spares.then_some(shape.priority), difficulty)),
        member.arrival,
    )
}
