//! The pods that keep a pod out of each domain, and what getting rid of enough of them must cost.

use std::{rc::Rc, sync::Arc};

use berth_framework::{Cache, Crowd, NodeId, Pod, Topology, runtime::Attempt};
use berth_preemption::{Budgets, Cost, may_evict, victim_order};

pub type Tenant<'a> = (&'a Arc<Pod>, NodeId);

/// Keeps the pods that may be evicted one by one, and puts first those that should go first.
pub fn line_up(tenants: &mut Vec<Tenant>, Attempt { filters, gangs, .. }: &Attempt, snapshot: &Cache) {
    tenants.retain(|(pod, _)| {
        may_evict(filters.pod(), pod, snapshot) && !gangs.of(pod).is_some_and(|gang| gang.goes_whole)
    });
    tenants.sort_by_cached_key(|(pod, _)| {
        (!snapshot.is_preempted(pod), pod.shape.priority, gangs.needs(pod), victim_order(pod))
    });
}

/// A [`Crowd`], divided by domain.
pub struct Blockers<'a> {
    /// The position of the filter that minds them.
    pub filter: usize,
    topology: Rc<Topology>,
    domains: Vec<Domain<'a>>,
}

#[derive(Clone, Default)]
pub struct Domain<'a> {
    /// How many must go at least.
    pub excess: usize,
    /// See [`line_up`].
    pub candidates: Vec<Tenant<'a>>,
    /// `None` if priorities or budgets keep too many from going.
    pub floor: Option<Cost>,
    /// The candidates' addresses, sorted.
    addresses: Vec<*const Pod>,
}

impl<'a> Blockers<'a> {
    pub fn new(
        (filter, crowd): (usize, Crowd<'a>),
        attempt: &Attempt,
        budgets: &mut Budgets<'a>,
        snapshot: &Cache,
    ) -> Self {
        let Crowd { topology, tolerated, members } = crowd;
        let mut domains = vec![Domain::default(); topology.domain_count()];
        for (pod, node) in members {
            if let Some(domain) = topology.domain(node) {
                domains[domain].candidates.push((pod, node));
            }
        }
        for domain in &mut domains {
            domain.excess = domain.candidates.len().saturating_sub(tolerated);
            line_up(&mut domain.candidates, attempt, snapshot);
            domain.addresses = domain.candidates.iter().map(|(pod, _)| Arc::as_ptr(pod)).collect();
            domain.addresses.sort_unstable();
            domain.floor = domain.cheapest_excess(budgets, snapshot);
        }
        Self { filter, topology, domains }
    }

    pub fn around(&self, node: NodeId) -> Option<&Domain<'a>> {
        self.domains.get(self.topology.domain(node)?)
    }
}

impl<'a> Domain<'a> {
    pub fn includes(&self, pod: &Arc<Pod>) -> bool {
        self.addresses.binary_search(&Arc::as_ptr(pod)).is_ok()
    }

    fn cheapest_excess(&self, budgets: &mut Budgets<'a>, snapshot: &Cache) -> Option<Cost> {
        let pods = self.candidates.iter().map(|&(pod, _)| pod);
        let victims: Vec<_> = pods.filter(|&pod| budgets.try_spend(pod)).take(self.excess).collect();
        victims.iter().for_each(|&pod| budgets.refund(pod));
        (victims.len() == self.excess).then(|| Cost::of(victims, 0, snapshot))
    }
}
