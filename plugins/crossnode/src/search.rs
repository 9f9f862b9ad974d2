//! A bounded search for victims. Each step asks what stands in the pod's way, and evicts one pod that does.

use std::sync::Arc;

use berth_framework::{
    Cache, NodeId, Nomination, Pod,
    runtime::{Attempt, Failure, WhatIf},
};
use berth_preemption::{Budgets, Choice, Cost, Floors, cheapest};
use foldhash::HashSet;

use crate::blockers::{Blockers, Domain, Tenant, line_up};

/// One pod is not worth more evictions than this.
const MAX_VICTIMS: usize = 128;
/// A step is one pod considered for eviction.
const STEPS_PER_ATTEMPT: usize = 10_000;
const STEPS_PER_NODE: usize = 1_000;

pub fn nominations(attempt: &Attempt, snapshot: &Cache) -> Result<Vec<Nomination>, Failure> {
    let filters = attempt.filters;
    let mut budgets = Budgets::new(snapshot);
    let crowds = filters.crowds(snapshot)?.into_iter();
    let blockers: Vec<_> =
        crowds.map(|crowd| Blockers::new(crowd, attempt, &mut budgets, snapshot)).collect();
    let floors = Floors::new(filters, snapshot)?.of_room(attempt.diagnosis.resolvable.iter());
    let floors = floors.into_iter().filter_map(|(room, node)| {
        let mut domains = blockers.iter().filter_map(|it| it.around(node));
        let floor = domains.try_fold(room, |floor, domain| {
            domain.floor.filter(|_| domain.excess <= MAX_VICTIMS).map(|it| it.max(floor))
        });
        Some((floor?, node))
    });

    let mut what_if = WhatIf::new(filters, snapshot)?;
    let mut steps_left = STEPS_PER_ATTEMPT;
    cheapest(floors, attempt, |node| {
        let steps = steps_left.min(STEPS_PER_NODE);
        if steps == 0 {
            return Ok(None);
        }
        let mut search = Search {
            attempt,
            snapshot,
            node,
            domains: blockers.iter().filter_map(|it| Some((it.filter, it.around(node)?))).collect(),
            what_if: &mut what_if,
            budgets: &mut budgets,
            victims: Vec::new(),
            decided: HashSet::default(),
            steps_left: steps,
        };
        let choice = search.run();
        steps_left -= steps - search.steps_left;
        choice
    })
}

/// The search for one node's victims.
struct Search<'a, 'b> {
    attempt: &'a Attempt<'a>,
    snapshot: &'a Cache,
    node: NodeId,
    /// Those that the node is in, each with the position of its filter.
    domains: Vec<(usize, &'b Domain<'a>)>,
    what_if: &'b mut WhatIf<'a>,
    budgets: &'b mut Budgets<'a>,
    victims: Vec<Tenant<'a>>,
    /// The victims, and the pods whose eviction has been tried already, so that no set is tried twice.
    decided: HashSet<*const Pod>,
    steps_left: usize,
}

impl<'a> Search<'a, '_> {
    /// Leaves the what-if and the budgets as it found them.
    fn run(&mut self) -> Result<Option<Choice>, Failure> {
        if !self.extend(None)? {
            return Ok(None);
        }
        self.reprieve()?;
        let victims: Vec<_> = self.victims.iter().map(|&(pod, _)| pod.clone()).collect();
        while let Some(victim) = self.victims.pop() {
            self.spare(victim)?;
        }
        let cost = Cost::of(&victims, 0, self.snapshot).breaking(self.attempt.gangs.broken_by(&victims));
        // An extender can refuse a node that the filters accept as it is.
        Ok((!victims.is_empty()).then_some(Choice { cost, victims }))
    }

    /// Adds victims until the pod fits. If it cannot, it adds none. `previous` objected a step ago.
    fn extend(&mut self, previous: Option<usize>) -> Result<bool, Failure> {
        let Some(objection) = self.what_if.objection(self.node)? else { return Ok(true) };
        if !objection.misfit.evictions_could_help || self.victims.len() == MAX_VICTIMS {
            return Ok(false);
        }
        let filter = objection.filter;
        let domains: Vec<_> = self.domains.iter().filter(|it| it.0 == filter).map(|it| it.1).collect();
        if domains.is_empty() {
            let mut here: Vec<_> = self.snapshot.view(self.node).pods().map(|pod| (pod, self.node)).collect();
            here.retain(|(pod, _)| !self.decided.contains(&Arc::as_ptr(pod)));
            line_up(&mut here, self.attempt, self.snapshot);
            let is_hopeless = previous != Some(filter) && self.objects_without(&here, filter)?;
            return if is_hopeless { Ok(false) } else { self.try_each(here.iter(), filter) };
        }
        // With no excess left, the cause is a nominee, or a spread that evictions elsewhere made more uneven.
        let crowded = domains.iter().find(|domain| self.victims_among(domain) < domain.excess);
        let suspects = crowded.map_or(&domains[..], std::slice::from_ref);
        self.try_each(suspects.iter().flat_map(|domain| &domain.candidates), filter)
    }

    fn try_each<'t>(
        &mut self,
        tenants: impl Iterator<Item = &'t Tenant<'a>>,
        filter: usize,
    ) -> Result<bool, Failure>
    where
        'a: 't,
    {
        let mut tried = Vec::new();
        for &(pod, host) in tenants {
            if self.steps_left == 0 {
                break;
            }
            if !self.decided.insert(Arc::as_ptr(pod)) {
                continue;
            }
            self.steps_left -= 1;
            tried.push(Arc::as_ptr(pod));
            if self.budgets.try_spend(pod) {
                self.what_if.remove_pod(pod, host)?;
                self.victims.push((pod, host));
                if self.extend(Some(filter))? {
                    return Ok(true);
                }
                self.victims.pop();
                self.spare((pod, host))?;
            }
        }
        tried.iter().for_each(|pod| _ = self.decided.remove(pod));
        Ok(false)
    }

    fn victims_among(&self, domain: &Domain) -> usize {
        self.victims.iter().filter(|(pod, _)| domain.includes(pod)).count()
    }

    /// Whether the filter would still object with all these pods gone.
    fn objects_without(&mut self, tenants: &[Tenant], filter: usize) -> Result<bool, Failure> {
        self.steps_left = self.steps_left.saturating_sub(tenants.len());
        tenants.iter().try_for_each(|&(pod, host)| self.what_if.remove_pod(pod, host))?;
        let objection = self.what_if.objection(self.node)?;
        tenants.iter().try_for_each(|&(pod, host)| self.what_if.add_pod(pod, host))?;
        Ok(objection.is_some_and(|it| it.filter == filter))
    }

    /// Spares every victim that can be, the most important first. Sparing one can even out a spread, and so
    /// make another one spare.
    fn reprieve(&mut self) -> Result<(), Failure> {
        line_up(&mut self.victims, self.attempt, self.snapshot);
        self.victims.reverse();
        let mut next = 0;
        while let Some(&(pod, host)) = self.victims.get(next) {
            self.what_if.add_pod(pod, host)?;
            if self.what_if.fits(self.node)? {
                self.budgets.refund(pod);
                self.victims.remove(next);
                next = 0;
            } else {
                self.what_if.remove_pod(pod, host)?;
                next += 1;
            }
        }
        Ok(())
    }

    fn spare(&mut self, (pod, host): Tenant<'a>) -> Result<(), Failure> {
        self.budgets.refund(pod);
        self.what_if.add_pod(pod, host)
    }
}
