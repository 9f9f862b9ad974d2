//! Everything that a profile's filters and scorers have to say about a pod. It is for people, and not fast.

use std::{fmt, slice};

use super::{Failure, Filters, Profile, WhatIf, filtering::prepare, profile::guard};
use crate::{Cache, Cycle, Failed, Feasible, NodeId, NodeSet, Obstacle, Placement, Pod, Sym};

/// A profile's filters, each ready on its own, so that none hides what another would say.
pub struct Inspection(Vec<(Sym, Filters)>);

/// What one filter holds against one node.
#[derive(Clone)]
pub struct Finding {
    /// The filter's name.
    pub plugin: Sym,
    /// One of the rules that the node fails.
    pub obstacle: Obstacle,
    /// Whether the filter would pass the node if pods left.
    pub evictions_could_help: bool,
}

/// Every scorer's say on the feasible nodes. Each list is in the order of [`Feasible::list`].
pub struct Scorecard {
    /// The sums by which the engine chooses.
    pub totals: Vec<i64>,
    /// The scorers that rated the nodes.
    pub scores: Vec<Scores>,
    /// The scorers that had nothing to say about this pod.
    pub skipped: Vec<Sym>,
}

/// One scorer's say.
pub struct Scores {
    /// The scorer's name.
    pub plugin: Sym,
    /// What each normalised score is multiplied by.
    pub weight: u32,
    /// As `score` returned them.
    pub raw: Vec<i64>,
    /// After `normalize`.
    pub normalised: Vec<i64>,
}

impl Profile {
    /// Runs every PreFilter, even after one has refused the pod.
    pub fn inspect(&self, cycle: &mut Cycle) -> Result<Inspection, Failure> {
        let each = self
            .filters
            .iter()
            .map(|hook| Ok((hook.0.plugin.clone(), prepare(slice::from_ref(hook), cycle)?)));
        each.collect::<Result<_, _>>().map(Inspection)
    }

    /// Scores the nodes as the cycle does, and keeps each step.
    pub fn scorecard(&self, cycle: &mut Cycle, feasible: &Feasible) -> Result<Scorecard, Failure> {
        let (scorers, nodes) = (self.pre_score(cycle, feasible)?, feasible.list());
        let mut scores = Vec::new();
        for (plugin, weight, scorer) in &scorers.prepared {
            let (raw, normalised) = guard(plugin, || {
                (scorer.raw(nodes, cycle.snapshot), scorer.normalised(nodes, cycle.snapshot))
            })?;
            let normalised = normalised.into_iter().map(i64::from).collect();
            scores.push(Scores { plugin: plugin.clone(), weight: *weight, raw, normalised });
        }
        let enabled = self.scorers.iter().filter(|(_, weight)| *weight != 0).map(|(hook, _)| &hook.plugin);
        let skipped = enabled.filter(|name| scores.iter().all(|it| it.plugin != **name)).cloned().collect();
        Ok(Scorecard { totals: scorers.totals(feasible, cycle.snapshot)?, scores, skipped })
    }
}

impl Inspection {
    /// The PreFilters that refuse the pod on every node.
    pub fn refusals(&self) -> impl Iterator<Item = &Failure> {
        self.0.iter().filter_map(|(_, filters)| filters.refused())
    }

    /// The nodes that pass every filter.
    pub fn fitting(&self, snapshot: &Cache) -> Result<NodeSet, Failure> {
        self.0.iter().try_fold(snapshot.nodes().clone(), |mut nodes, (_, filters)| {
            nodes.intersect_with(&filters.fitting(snapshot)?);
            Ok(nodes)
        })
    }

    /// Every rule that each of the nodes fails, [`refusals`](Self::refusals) aside. A pod that has room
    /// already is judged as if it had none.
    pub fn findings(&self, nodes: &[NodeId], snapshot: &Cache) -> Result<Vec<Vec<Finding>>, Failure> {
        let mut findings = vec![Vec::new(); nodes.len()];
        for (plugin, filters) in self.0.iter().filter(|(_, filters)| filters.refused().is_none()) {
            let mut what_if = WhatIf::new(filters, snapshot)?;
            if let Some(Placement { pod, node }) = snapshot.placement(&filters.pod.uid) {
                what_if.remove_pod(pod, *node)?;
            }
            for (&node, findings) in nodes.iter().zip(&mut findings) {
                let (obstacles, evictions_could_help) = match what_if.explain(node)? {
                    Some(failed) => failed,
                    None if filters.candidates.contains(node) => continue,
                    None => (vec![Obstacle::new("node ruled out at PreFilter")], false),
                };
                let finding = |obstacle| Finding { plugin: plugin.clone(), obstacle, evictions_could_help };
                findings.extend(obstacles.into_iter().map(finding));
            }
        }
        Ok(findings)
    }

    /// Whether the plugin counts, across nodes, any pod that passes the test.
    pub fn counts(
        &self,
        plugin: &Sym,
        snapshot: &Cache,
        test: impl Fn(&Pod) -> bool,
    ) -> Result<bool, Failure> {
        let Some((_, filters)) = self.0.iter().find(|(name, _)| name == plugin) else { return Ok(false) };
        Ok(filters.crowds(snapshot)?.iter().any(|(_, crowd)| crowd.members.iter().any(|(pod, _)| test(pod))))
    }
}

impl WhatIf<'_> {
    /// What the first filter to fail the node says, and whether evictions could help. As in
    /// [`objection`](Self::objection), the node must pass both with its nominees and without.
    fn explain(&mut self, node: NodeId) -> Result<Option<(Vec<Obstacle>, bool)>, Failure> {
        if self.objection(node)?.is_none() {
            return Ok(None);
        }
        if let Some(failed) = self.explain_as_it_is(node)? {
            return Ok(Some(failed));
        }
        let rivals: Vec<_> = self.filters.rivals(node, self.snapshot).cloned().collect();
        rivals.iter().try_for_each(|rival| self.add_pod(rival, node))?;
        let mut failed = self.explain_as_it_is(node)?;
        rivals.iter().try_for_each(|rival| self.remove_pod(rival, node))?;
        let names = rivals.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        for obstacle in failed.iter_mut().flat_map(|(obstacles, _)| obstacles) {
            obstacle.found = format!("{} with room kept for {names}", obstacle.found).trim_start().into();
        }
        Ok(failed)
    }

    fn explain_as_it_is(&self, node: NodeId) -> Result<Option<(Vec<Obstacle>, bool)>, Failure> {
        let overlay = self.overlays.get(&node);
        let Some(objection) = self.check(node, overlay)? else { return Ok(None) };
        let failed = Failed { pod: &self.filters.pod, snapshot: self.snapshot, misfit: objection.misfit };
        let (state, view) = (&self.states[objection.filter], self.snapshot.view(node).with(overlay));
        let obstacles = guard(&self.filters.prepared[objection.filter].0, || {
            let obstacles = state.explain(view, failed);
            let phrases = obstacles.is_empty().then(|| state.describe(failed.misfit)).into_iter().flatten();
            obstacles.into_iter().chain(phrases.map(Obstacle::new)).collect()
        })?;
        Ok(Some((obstacles, failed.misfit.evictions_could_help)))
    }
}

impl Scorecard {
    /// The place, from 1, of the node at this position. Equal totals share a place.
    pub fn rank(&self, position: usize) -> usize {
        1 + self.totals.iter().filter(|&&total| total > self.totals[position]).count()
    }
}

/// Like "needs 3 cpu: 2 free of 4".
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Obstacle { rule, found, .. } = &self.obstacle;
        if found.is_empty() { f.write_str(rule) } else { write!(f, "{rule}: {found}") }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "plugin {}: {}", self.plugin, self.refusal.message())
    }
}
