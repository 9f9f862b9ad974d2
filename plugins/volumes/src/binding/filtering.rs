//! Sorts the nodes by what would keep a pod's claims from being served there.

use std::{collections::BTreeMap, time::Instant};

use berth_framework::{
    Cache, Cycle, Failed, Filter, Misfit, NodeSet, NodeView, Obstacle, Outcome, PreFiltered, Refusal, Sym,
};

use super::{
    VolumeBinding,
    capacity::Demand,
    claims::Claims,
    ledger::{Choice, Ledger},
};
use crate::{
    index,
    node_drivers::NodeDrivers,
    objects::{Claim, Volume, named},
};

#[derive(Clone, Copy)]
enum Hindrance {
    OutOfReach,
    NoVolume,
    NoSpace,
    VolumeMissing,
}

/// In the order of [`Hindrance`].
const REASONS: [&str; 4] = [
    "node(s) didn't match PersistentVolume's node affinity",
    "node(s) didn't find available persistent volumes to bind",
    "node(s) did not have enough free storage",
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
];

/// A node can have two hindrances: the first that bound claims meet, and the first that unbound ones do.
#[derive(Clone, Default)]
pub struct Verdict {
    fitting: NodeSet,
    stopped_by: [NodeSet; 4],
    /// For people: each claim that stopped some nodes, by the name of its volume if it has one.
    culprits: Vec<(Hindrance, Sym, NodeSet)>,
}

impl Verdict {
    /// Takes the nodes that are not `passing` out of `remaining`, and notes why.
    fn narrow(&mut self, remaining: &mut NodeSet, passing: &NodeSet, hindrance: Hindrance, culprit: &Sym) {
        let mut stopped = remaining.clone();
        stopped.difference_with(passing);
        self.stopped_by[hindrance as usize].union_with(&stopped);
        remaining.intersect_with(passing);
        if !stopped.is_empty() {
            self.culprits.push((hindrance, culprit.clone(), stopped));
        }
    }

    fn judge_bound(&mut self, claims: &Claims, cache: &Cache) -> NodeSet {
        let mut remaining = cache.nodes().clone();
        for name in &claims.bound {
            match named(cache, name) {
                Some(volume) => {
                    self.narrow(&mut remaining, &nodes_reaching(volume, cache), Hindrance::OutOfReach, name)
                }
                None => self.narrow(&mut remaining, &NodeSet::default(), Hindrance::VolumeMissing, name),
            }
        }
        remaining
    }

    fn judge_unbound(&mut self, claims: &Claims, ledger: &mut Ledger, cache: &Cache) -> NodeSet {
        let mut remaining = cache.nodes().clone();
        for unbound in &claims.unbound {
            if let Some(Choice::ProvisionOn(node)) = &unbound.commitment
                && !unbound.claim.is_multi_node()
            {
                let chosen = cache.node_id(node).into_iter().collect();
                self.narrow(&mut remaining, &chosen, Hindrance::NoVolume, &unbound.key.name);
            }
        }
        let served = served_by_free_volumes(claims);
        for (unbound, served) in claims.unbound.iter().zip(&served) {
            let mut require = |mut nodes: NodeSet, hindrance| {
                nodes.union_with(served);
                self.narrow(&mut remaining, &nodes, hindrance, &unbound.key.name);
            };
            if let Some(Choice::Volume(name)) = &unbound.commitment {
                let nodes = named(cache, name).map(|volume| nodes_reaching(volume, cache));
                require(nodes.unwrap_or_default(), Hindrance::NoVolume);
                continue;
            }
            let provisionable = unbound.class.provisioner.as_ref().map(|_| unbound.class.reach.nodes(cache));
            require(provisionable.unwrap_or_default(), Hindrance::NoVolume);
            // The pods of a multi-node claim need no capacity of their own. PreBind checks each pod's node
            // against the provisioned volume.
            let is_shared = unbound.commitment.is_some() && unbound.claim.is_multi_node();
            if !is_shared && let Some(pools) = unbound.pools(ledger, cache) {
                require(pools.nodes().clone(), Hindrance::NoSpace);
            }
        }
        if claims.unbound.len() > 1 {
            self.check_total_capacity(claims, &served, &mut remaining, ledger, cache);
        }
        remaining
    }

    /// Removes from `remaining` the nodes whose pools cannot hold all of the pod's new volumes of a class.
    fn check_total_capacity(
        &mut self,
        claims: &Claims,
        served: &[NodeSet],
        remaining: &mut NodeSet,
        ledger: &mut Ledger,
        cache: &Cache,
    ) {
        // The largest claim of each class comes first.
        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        for (unbound, served) in claims.unbound.iter().zip(served).rev() {
            if unbound.commitment.is_none() && unbound.needs_capacity(cache) {
                by_class.entry(unbound.class_name).or_default().push((unbound, served));
            }
        }
        for (class, claims) in by_class {
            let [(largest, _), _, ..] = claims[..] else { continue };
            let demand = Demand {
                class: class.clone(),
                largest_bytes: largest.claim.terms.bytes,
                total_bytes: claims.iter().map(|(it, _)| i128::from(it.claim.terms.bytes)).sum(),
            };
            let mut passing = ledger.capacity.find_pools(demand, cache).nodes().clone();
            // Elsewhere, free volumes may serve some of the claims, or several pools may share them.
            let mut undecided = remaining.clone();
            undecided.difference_with(&passing);
            let pools = ledger.capacity.find_pools(Demand::for_any_pool(class), cache);
            for node in undecided.iter() {
                let provisioned = claims.iter().filter(|(_, served)| !served.contains(node));
                let sizes = provisioned.map(|(it, _)| it.claim.terms.bytes);
                passing.set(node, ledger.capacity.can_provision(&pools, node, sizes));
            }
            self.narrow(remaining, &passing, Hindrance::NoSpace, &largest.key.name);
        }
    }
}

/// For each unbound claim, the nodes on which it gets a free volume.
fn served_by_free_volumes(claims: &Claims) -> Vec<NodeSet> {
    let mut served: Vec<_> = claims.unbound.iter().map(|unbound| unbound.volumes.nodes().clone()).collect();
    // Only claims of one class can take each other's volumes, and only where both reach some.
    let mut contested = NodeSet::default();
    let mut reached_by_class = BTreeMap::<_, NodeSet>::new();
    for unbound in
        claims.unbound.iter().filter(|it| claims.unbound.len() > 1 && !it.volumes.nodes().is_empty())
    {
        let reached = reached_by_class.entry(unbound.class_name).or_default();
        let mut both = reached.clone();
        both.intersect_with(unbound.volumes.nodes());
        contested.union_with(&both);
        reached.union_with(unbound.volumes.nodes());
    }
    let mut picks = Vec::new();
    for node in contested.iter() {
        claims.pick(node, &mut picks);
        served.iter_mut().zip(&picks).for_each(|(nodes, pick)| nodes.set(node, pick.is_some()));
    }
    served
}

/// The nodes that can use a volume, whether through an in-tree plugin or the driver that has replaced it.
pub fn nodes_reaching(volume: &Volume, cache: &Cache) -> NodeSet {
    let mut nodes = volume.reach.nodes(cache);
    if let Some((plugin, reach)) = &volume.migrated_reach
        && let Some(drivers) = cache.index::<NodeDrivers>()
        && let Some(migrated) = drivers.migrated(plugin)
    {
        let mut through_driver = reach.nodes(cache);
        through_driver.intersect_with(migrated);
        nodes.difference_with(migrated);
        nodes.union_with(&through_driver);
    }
    nodes
}

impl Filter for VolumeBinding {
    type State = Verdict;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Verdict>> {
        if cycle.pod.volume_claims().is_empty() {
            return Ok(PreFiltered::Skip);
        }
        let cache = cycle.snapshot;
        let mut ledger = index::<Ledger>(cache)?;
        let claims = Claims::of(cycle.pod, &mut ledger, cache)?;
        let mut uncommitted = claims.unbound.iter().filter(|it| it.commitment.is_none());
        if let Some(message) =
            uncommitted.find_map(|it| ledger.write_backoff.get_rejection(&it.key, Instant::now))
        {
            return Err(Refusal::Error(format!("{message}; the write is retried after a backoff")));
        }
        let mut verdict = Verdict::default();
        let mut fitting = verdict.judge_bound(&claims, cache);
        fitting.intersect_with(&verdict.judge_unbound(&claims, &mut ledger, cache));
        Ok((!cache.nodes().is_subset(&fitting)).then_some(Verdict { fitting, ..verdict }).into())
    }

    #[inline]
    fn filter(&self, verdict: &Verdict, node: NodeView) -> Result<(), Misfit> {
        if verdict.fitting.contains(node.id()) {
            return Ok(());
        }
        let hindrances = verdict.stopped_by.iter().enumerate();
        let detail = hindrances.map(|(bit, nodes)| u64::from(nodes.contains(node.id())) << bit).sum();
        Err(Misfit { detail, ..Misfit::unresolvable("node(s) could not serve the pod's claims") })
    }

    fn describe(&self, _: &Verdict, misfit: Misfit) -> Vec<String> {
        let met = REASONS.iter().enumerate().filter(|(bit, _)| misfit.detail >> bit & 1 == 1);
        met.map(|(_, &reason)| reason.into()).collect()
    }

    fn explain(&self, verdict: &Verdict, node: NodeView, failed: Failed) -> Vec<Obstacle> {
        let wish = |name: &Sym| {
            let claim = failed.snapshot.object::<Claim>(failed.pod.namespace(), name);
            let class = claim.and_then(Claim::class_name).map_or("", Sym::as_str);
            let mebibytes = claim.map_or(0, |claim| claim.terms.bytes) as f64 / f64::from(1 << 20);
            format!("claim {name} needs {}Mi of class {class}", mebibytes.ceil())
        };
        let met = verdict.culprits.iter().filter(|(.., nodes)| nodes.contains(node.id()));
        let words = met.map(|(hindrance, name, _)| match hindrance {
            Hindrance::OutOfReach => (format!("its volume {name} has a node affinity"), "node is outside it"),
            Hindrance::VolumeMissing => (format!("its volume {name} does not exist"), ""),
            Hindrance::NoVolume => (wish(name), "no volume is free or can be provisioned here"),
            Hindrance::NoSpace => (wish(name), "too little capacity here for it and the other new volumes"),
        });
        words.map(|(rule, found)| Obstacle::new(rule).found(found)).collect()
    }
}
