//! kube-scheduler's search: the victims all come from the node that the pod is to run on.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_framework::{
    Cache, NodeId, NodeSet, Nomination, ObjectKey, Pod,
    runtime::{Attempt, Failure, Objection, WhatIf},
};
use foldhash::{HashMap, HashSet};

use crate::{Budgets, Choice, Cost, Floors, cheapest, may_evict, nodes_with_victims, victim_order};

/// Floors know nothing of gangs, so they cannot end a search in which every node breaks one. After this many
/// such nodes, only those that may break none are tried.
const GANG_BREAKING_TRIALS: usize = 100;

/// Pods that are evicted or spared together, the most important first: one, or a gang that goes whole.
type Lot<'a> = Vec<(&'a Arc<Pod>, NodeId)>;

pub(crate) struct Search<'a> {
    attempt: &'a Attempt<'a>,
    snapshot: &'a Cache,
    /// The nodes on which there is someone to evict, and on which that might help.
    hopeful: NodeSet,
    floors: Floors<'a>,
    budgets: Budgets<'a>,
    what_if: WhatIf<'a>,
    /// For the nodes that were tried in vain: what still stood in the way with every possible victim gone.
    objections: HashMap<NodeId, Objection>,
}

impl<'a> Search<'a> {
    pub fn new(attempt: &'a Attempt, snapshot: &'a Cache) -> Result<Self, Failure> {
        let Attempt { filters, diagnosis, .. } = *attempt;
        Ok(Self {
            attempt,
            snapshot,
            hopeful: match filters.refused() {
                Some(_) => NodeSet::default(),
                None => nodes_with_victims(filters.pod(), &diagnosis.resolvable, snapshot),
            },
            floors: Floors::new(filters, snapshot)?,
            budgets: Budgets::new(snapshot),
            what_if: WhatIf::new(filters, snapshot)?,
            objections: HashMap::default(),
        })
    }

    pub fn nominations(&mut self) -> Result<Vec<Nomination>, Failure> {
        let floors = self.floors.of_eviction(self.hopeful.iter());
        let (mut best, mut breaking) = (None::<Cost>, 0);
        cheapest(floors.into_iter(), self.attempt, |node| {
            if let Some(highest) = best.and_then(Cost::priority_if_only_gangs_suffer) {
                breaking += 1;
                let is_harmless = |pod: &Pod| pod.shape.priority <= highest && !self.attempt.gangs.needs(pod);
                if breaking > GANG_BREAKING_TRIALS && !self.floors.could_free(node, is_harmless) {
                    return Ok(None);
                }
            }
            let choice = self.victims_on(node)?;
            best = best.into_iter().chain(choice.as_ref().map(|it| it.cost)).min();
            Ok(choice)
        })
    }

    /// Takes away every pod that could be a victim, and then spares as many as still leave room.
    fn victims_on(&mut self, node: NodeId) -> Result<Option<Choice>, Failure> {
        let lots = self.lots_on(node);
        lots.iter().try_for_each(|lot| self.remove(lot))?;
        if let Some(objection) = self.what_if.objection(node)? {
            self.objections.insert(node, objection);
            return lots.iter().try_for_each(|lot| self.add(lot)).map(|()| None);
        }
        let (mut doomed, mut violations) = (Vec::new(), 0);
        for (forbidden, lot) in self.order_of_reprieve(lots) {
            self.add(&lot)?;
            if !self.what_if.fits(node)? {
                self.remove(&lot)?;
                doomed.extend(lot);
                violations += forbidden;
            }
        }
        self.add(&doomed)?;
        let victims: Vec<_> = doomed.into_iter().map(|(pod, _)| pod.clone()).collect();
        let cost =
            Cost::of(&victims, violations, self.snapshot).breaking(self.attempt.gangs.broken_by(&victims));
        // An extender can refuse a node that the filters accept as it is.
        Ok((!victims.is_empty()).then_some(Choice { cost, victims }))
    }

    /// What could be evicted from the node, the most important first.
    fn lots_on(&self, node: NodeId) -> Vec<Lot<'a>> {
        let mut seen = HashSet::default();
        let lot_of = |pod: &'a Arc<Pod>| match self.attempt.gangs.of(pod).filter(|gang| gang.goes_whole) {
            None => Some(vec![(pod, node)]),
            Some(gang) => seen.insert(gang.key.clone()).then(|| {
                let members = gang.members.iter().filter_map(|uid| self.snapshot.placement(uid));
                members.map(|it| (&it.pod, it.node)).collect()
            }),
        };
        let may_go = |pod: &Pod| may_evict(self.attempt.filters.pod(), pod, self.snapshot);
        let lots = self.snapshot.view(node).pods().filter(|pod| may_go(pod)).filter_map(lot_of);
        let mut lots: Vec<Lot> = lots.filter(|lot| lot.iter().all(|(pod, _)| may_go(pod))).collect();
        lots.iter_mut().for_each(|lot| lot.sort_by_key(|(pod, _)| Reverse(victim_order(pod))));
        lots.sort_by_key(|lot| lot.first().map(|(pod, _)| Reverse(victim_order(pod))));
        lots
    }

    /// First the lots that a budget protects, each with how many of its pods, and last those that are leaving.
    /// Within a priority, first those that a gang cannot do without.
    fn order_of_reprieve(&mut self, lots: Vec<Lot<'a>>) -> Vec<(u32, Lot<'a>)> {
        let mut forbidden =
            |lot: &Lot<'a>| lot.iter().filter(|(pod, _)| !self.budgets.spend(pod)).count() as u32;
        let order: Vec<_> = lots.into_iter().map(|lot| (forbidden(&lot), lot)).collect();
        order.iter().flat_map(|(_, lot)| lot).for_each(|(pod, _)| self.budgets.refund(pod));

        // A gang's surplus is its least important members.
        let mut losses = HashMap::<ObjectKey, usize>::default();
        let mut keyed = Vec::new();
        for (forbidden, lot) in order.into_iter().rev() {
            let Some(&(pod, _)) = lot.first() else { continue };
            let is_needed = self.attempt.gangs.of(pod).is_some_and(|gang| {
                let lost = losses.entry(gang.key.clone()).or_default();
                *lost += 1;
                gang.surplus.is_some_and(|surplus| *lost > surplus)
            });
            let key = (forbidden > 0, !self.snapshot.is_preempted(pod), pod.shape.priority, is_needed);
            keyed.push((key, (forbidden, lot)));
        }
        keyed.sort_by_key(|(key, _)| *key);
        keyed.into_iter().rev().map(|(_, lot)| lot).collect()
    }

    fn add(&mut self, lot: &Lot) -> Result<(), Failure> {
        lot.iter().try_for_each(|&(pod, node)| self.what_if.add_pod(pod, node))
    }

    fn remove(&mut self, lot: &Lot) -> Result<(), Failure> {
        lot.iter().try_for_each(|&(pod, node)| self.what_if.remove_pod(pod, node))
    }

    /// kube-scheduler's sentence for a search that found nothing.
    pub fn explain_failure(mut self) -> Result<String, Failure> {
        let mut nodes_by_objection = HashMap::<Objection, usize>::default();
        for node in self.hopeful.clone().iter() {
            if let Some(objection) = self.objection_on(node)? {
                *nodes_by_objection.entry(objection).or_default() += 1;
            }
        }
        let (all, resolvable) = (self.snapshot.nodes().len(), self.attempt.diagnosis.resolvable.len());
        let objected: usize = nodes_by_objection.values().sum();
        let mut phrases = BTreeMap::from([
            ("Preemption is not helpful for scheduling".to_owned(), all.saturating_sub(resolvable)),
            ("No preemption victims found for incoming pod".to_owned(), resolvable - objected),
        ]);
        for (objection, nodes) in nodes_by_objection {
            for phrase in self.attempt.filters.describe(objection)? {
                *phrases.entry(phrase).or_default() += nodes;
            }
        }
        let counted = phrases.iter().filter(|(_, nodes)| **nodes > 0);
        let mut causes: Vec<_> = counted.map(|(phrase, nodes)| format!("{nodes} {phrase}")).collect();
        causes.sort();
        Ok(format!("0/{all} nodes are available: {}.", causes.join(", ")))
    }

    fn objection_on(&mut self, node: NodeId) -> Result<Option<Objection>, Failure> {
        if !self.objections.contains_key(&node) {
            if let Some(objection) = self.floors.lack_of_room(node, &mut self.what_if)? {
                return Ok(Some(objection));
            }
            self.victims_on(node)?;
        }
        Ok(self.objections.get(&node).copied())
    }
}
