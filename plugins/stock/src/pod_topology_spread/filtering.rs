use std::{collections::BTreeMap, rc::Rc};

use berth_framework::{
    Cache, Crowd, Cycle, DomainCounts, Failed, Filter, Labelled, Misfit, NodeId, NodeSet, NodeView, Obstacle,
    Outcome, Pod, PodQuery, PreFiltered, Shape, SpreadConstraint, Topology, WhenUnsatisfiable,
};

use super::{PodTopologySpread, Rule, fully_labelled};
use crate::nominated_domains::{IN_NOMINATED_DOMAIN, NomineeConflicts};

#[derive(Clone)]
pub struct FilterState {
    skews: Vec<Skew>,
    nominee_conflicts: Option<NomineeConflicts>,
}

/// One `DoNotSchedule` constraint, with its counts.
#[derive(Clone)]
pub struct Skew {
    query: Option<PodQuery>,
    included: NodeSet,
    counts: DomainCounts,
    /// How many more pods than the emptiest domain a domain may hold, and still take this one.
    slack: i64,
    /// The count of the emptiest domain.
    lowest: i64,
    /// With fewer domains than `minDomains`, the missing ones count as empty.
    lacks_domains: bool,
    /// How many domains have each count. Built only for what-if work, where it keeps `lowest` cheap.
    levels: BTreeMap<i64, usize>,
}

impl Skew {
    fn new(rule: Rule, labelled: &NodeSet, pod: &Pod, snapshot: &Cache) -> Self {
        let included = rule.included(labelled.clone(), pod, snapshot);
        let counts = rule.count_by_domain(&included, snapshot);
        let (domains, lowest) = domain_counts(&counts, &included)
            .fold((0, i64::MAX), |(domains, lowest), count| (domains + 1, lowest.min(count)));
        let lacks_domains = domains < rule.constraint.min_domains.unwrap_or(1).max(1);
        let counts_itself = rule.query.as_ref().is_some_and(|query| query.selector.matches(pod));
        Self {
            slack: i64::from(rule.constraint.max_skew) - i64::from(counts_itself),
            lowest: if lacks_domains { 0 } else { lowest },
            query: rule.query,
            levels: BTreeMap::new(),
            included,
            counts,
            lacks_domains,
        }
    }

    pub(super) fn selects(&self, pod: &Pod) -> bool {
        self.query.as_ref().is_some_and(|query| query.matches(pod))
    }

    pub(super) fn topology(&self) -> &Rc<Topology> {
        self.counts.topology()
    }

    /// The nodes whose pods count.
    pub(super) fn included(&self) -> &NodeSet {
        &self.included
    }

    /// Whether the constraint would fail on `node` with `pod_count` more pods there. False if pods on `node`
    /// do not count.
    pub(super) fn is_exceeded_with(&mut self, node: NodeId, pod_count: i64) -> bool {
        if !self.included.contains(node) {
            return false;
        }
        self.add_pods(node, pod_count);
        let is_exceeded = self.excess(node) > 0;
        self.add_pods(node, -pod_count);
        is_exceeded
    }

    /// How many pods a domain may hold, and still take this one.
    #[inline(always)]
    fn tolerated(&self) -> i64 {
        self.lowest + self.slack
    }

    /// By how much the pod would take the node's domain past `maxSkew`.
    #[inline(always)]
    fn excess(&self, node: NodeId) -> i64 {
        self.counts.around(node) - self.tolerated()
    }

    /// `None` if the node passes. The constraint is the one that this was made from.
    fn obstacle(&self, constraint: &SpreadConstraint, node: NodeView) -> Option<Obstacle> {
        let (key, max_skew, excess) = (&constraint.topology_key, constraint.max_skew, self.excess(node.id()));
        let obstacle = Obstacle::new(format!("spreads over {key} with maxSkew {max_skew}"));
        let Some(domain) = node.node().label(key) else {
            let advice = format!("make its spread over {key} ScheduleAnyway");
            let edit = replacing(constraint, |it| it.when_unsatisfiable = WhenUnsatisfiable::ScheduleAnyway);
            return Some(obstacle.found("node lacks the label").or_change_pod(advice, edit));
        };
        if excess <= 0 {
            return None;
        }
        let emptiest = if self.lacks_domains { "a domain that minDomains calls for" } else { "the emptiest" };
        let found = format!(
            "{domain} has {} such pod(s) and {emptiest} {}",
            self.counts.around(node.id()),
            self.lowest
        );
        let raised = max_skew.saturating_add(excess.try_into().unwrap_or(i32::MAX));
        let advice = format!("raise its maxSkew over {key} to {raised}");
        let obstacle = Obstacle { gap: excess as f64 / (excess + 1) as f64, ..obstacle.found(found) };
        Some(obstacle.or_change_pod(advice, replacing(constraint, move |it| it.max_skew = raised)))
    }

    fn shift(&mut self, other: &Pod, node: NodeId, by: i64) {
        if self.included.contains(node) && self.selects(other) {
            self.add_pods(node, by);
        }
    }

    /// `node` must be in `included`. A negative `by` removes pods.
    fn add_pods(&mut self, node: NodeId, by: i64) {
        if self.levels.is_empty() {
            domain_counts(&self.counts, &self.included)
                .for_each(|count| *self.levels.entry(count).or_default() += 1);
        }
        let before = self.counts.around(node);
        self.counts.add(node, by);
        *self.levels.entry(before + by).or_default() += 1;
        if let Some(domains) = self.levels.remove(&before).filter(|&domains| domains > 1) {
            self.levels.insert(before, domains - 1);
        }
        if let Some((&lowest, _)) = self.levels.first_key_value().filter(|_| !self.lacks_domains) {
            self.lowest = lowest;
        }
    }
}

/// An edit that changes one of a pod's constraints.
fn replacing<F: FnOnce(&mut SpreadConstraint)>(
    old: &SpreadConstraint,
    change: F,
) -> impl Fn(&mut Shape) + use<F> {
    let (old, mut new) = (old.clone(), old.clone());
    change(&mut new);
    move |pod| pod.spread = pod.spread.iter().map(|it| if *it == old { &new } else { it }).cloned().collect()
}

fn domain_counts(counts: &DomainCounts, included: &NodeSet) -> impl Iterator<Item = i64> {
    counts.topology().domains_of(included).map(|domain| counts.by_domain()[domain])
}

impl PodTopologySpread {
    /// One for each `DoNotSchedule` constraint of `pod`.
    pub(super) fn build_skews(&self, pod: &Pod, snapshot: &Cache) -> Vec<Skew> {
        let rules = self.rules(pod, WhenUnsatisfiable::DoNotSchedule, snapshot);
        if rules.is_empty() {
            return Vec::new();
        }
        let labelled = fully_labelled(&rules, snapshot);
        rules.into_iter().map(|rule| Skew::new(rule, &labelled, pod, snapshot)).collect()
    }
}

impl Filter for PodTopologySpread {
    type State = FilterState;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<FilterState>> {
        let Cycle { pod, snapshot, .. } = *cycle;
        let skews = self.build_skews(pod, snapshot);
        let nominee_conflicts = NomineeConflicts::find(cycle, IN_NOMINATED_DOMAIN, |nominees| {
            self.find_nominee_conflicts(pod, &skews, nominees, snapshot)
        });
        let has_checks = !skews.is_empty() || nominee_conflicts.is_some();
        Ok(has_checks.then_some(FilterState { skews, nominee_conflicts }).into())
    }

    #[inline(always)]
    fn filter(&self, state: &FilterState, node: NodeView) -> Result<(), Misfit> {
        for skew in &state.skews {
            Misfit::unresolvable(
                "node(s) didn't match pod topology spread constraints (missing required label)",
            )
            .unless(skew.counts.topology().domain(node.id()).is_some())?;
            Misfit::unschedulable("node(s) didn't match pod topology spread constraints")
                .unless(skew.excess(node.id()) <= 0)?;
        }
        state.nominee_conflicts.as_ref().map_or(Ok(()), |conflicts| conflicts.check_node(node.id()))
    }

    fn divisions(&self, state: &FilterState) -> Option<Vec<NodeSet>> {
        let sets =
            |it: &Skew| [it.counts.topology().labelled().clone(), it.counts.nodes_above(it.tolerated())];
        let conflicts = state.nominee_conflicts.iter().map(|conflicts| conflicts.nodes().clone());
        Some(state.skews.iter().flat_map(sets).chain(conflicts).collect())
    }

    fn explain(&self, state: &FilterState, node: NodeView, failed: Failed) -> Vec<Obstacle> {
        let rules = self.rules(failed.pod, WhenUnsatisfiable::DoNotSchedule, failed.snapshot);
        let own =
            state.skews.iter().zip(rules).filter_map(|(skew, rule)| skew.obstacle(rule.constraint, node));
        own.chain(state.nominee_conflicts.as_ref().and_then(|it| it.explain_node(node.id()))).collect()
    }

    fn add_pod(&self, state: &mut FilterState, other: &Pod, node: NodeId, _: &Cache) {
        state.skews.iter_mut().for_each(|skew| skew.shift(other, node, 1));
    }

    fn remove_pod(&self, state: &mut FilterState, other: &Pod, node: NodeId, _: &Cache) {
        state.skews.iter_mut().for_each(|skew| skew.shift(other, node, -1));
    }

    fn crowds<'a>(&self, state: &FilterState, snapshot: &'a Cache) -> Vec<Crowd<'a>> {
        let crowd = |skew: &Skew| {
            let query = skew.query.as_ref()?;
            let tolerated = usize::try_from(skew.tolerated()).unwrap_or(0);
            let counted = |other: &Pod, node| skew.included.contains(node) && query.matches(other);
            Some(Crowd::gather(
                skew.counts.topology(),
                tolerated,
                &snapshot.pods_matching(query),
                snapshot,
                counted,
            ))
        };
        state.skews.iter().filter_map(crowd).collect()
    }
}
