//! Judges the placements of other schedulers, on an engine that never tries a pod.
//!
//! A scheduler decides in one order, and its binds land in another. So a placement that fails a filter is only a
//! suspect, until the binds that were under way with it have had time to land.

mod record;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_framework::{
    Feasible, Phase, Pod, Sym, Uid,
    runtime::{Failure, Inspection},
};
use foldhash::{HashMap, HashSet};

pub use self::record::Record;
use crate::engine::{Change, Engine, Source};

/// How far out of order binds, and the watches of different kinds, are allowed to be.
const GRACE: Duration = Duration::from_secs(5);

pub struct Shadow {
    engine: Engine,
    /// Counts changes, to order them more finely than a clock can.
    changes: u64,
    /// With the change that first showed each.
    pending: HashMap<Uid, (Arc<Pod>, u64)>,
    /// The oldest first, in both.
    recent: VecDeque<Bind>,
    suspects: VecDeque<(Bind, Vec<Objection>)>,
}

#[derive(Clone)]
pub struct Bind {
    /// As it was while pending.
    pub pod: Arc<Pod>,
    pub node: Sym,
    pub profile: Sym,
    /// The changes between which the pod was pending.
    waited: (u64, u64),
    seen: Instant,
}

/// A plugin, and what it holds against a placement.
pub type Objection = (Sym, String);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The node ranks so among the `feasible` ones, with this score against the best.
    Feasible {
        rank: usize,
        feasible: usize,
        score: i64,
        best_score: i64,
        best: Sym,
    },
    Infeasible(Vec<Objection>),
    /// It failed these rules when it was seen, but it may have passed them when it was decided.
    Unsure(Vec<Objection>),
    /// A plugin failed.
    Error(String),
}

impl Shadow {
    pub fn new(mut engine: Engine, now: Instant) -> Self {
        // From here on, a step only tidies up.
        engine.apply(Change::Stop, now);
        Self {
            engine,
            changes: 0,
            pending: HashMap::default(),
            recent: VecDeque::new(),
            suspects: VecDeque::new(),
        }
    }

    /// Runs until it is told to stop. It blocks its thread.
    pub fn follow(mut self, changes: &flume::Receiver<Change>, record: &Record) {
        let report = &mut |bind: &Bind, verdict: Verdict| record.note(bind, &verdict);
        loop {
            let change = match self.suspects.front() {
                Some((bind, _)) => changes.recv_deadline(bind.seen + GRACE).unwrap_or(Change::Nothing),
                None => changes.recv().unwrap_or(Change::Stop),
            };
            match change {
                Change::Stop => return,
                change => self.apply(change, Instant::now(), report),
            }
        }
    }

    fn apply(&mut self, change: Change, now: Instant, report: &mut dyn FnMut(&Bind, Verdict)) {
        self.changes += 1;
        if let Some(bind) = self.bind_in(&change, now).filter(|_| self.engine.is_current()) {
            match self.first_look(&bind) {
                Ok(Verdict::Infeasible(objections)) => self.suspects.push_back((bind.clone(), objections)),
                verdict => report(&bind, verdict.unwrap_or_else(|it| Verdict::Error(it.to_string()))),
            }
            self.recent.push_back(bind);
        }
        self.engine.apply(change, now);
        self.engine.step(now);
        self.engine.take_actions();
        while let Some((bind, objections)) = self.suspects.pop_front_if(|(bind, _)| bind.seen + GRACE <= now)
        {
            let verdict = self.second_look(&bind, objections);
            report(&bind, verdict.unwrap_or_else(|it| Verdict::Error(it.to_string())));
        }
        while self.recent.pop_front_if(|bind| bind.seen + 2 * GRACE < now).is_some() {}
    }

    /// Keeps track of the pending pods, and says if the change binds one.
    fn bind_in(&mut self, change: &Change, seen: Instant) -> Option<Bind> {
        match change {
            Change::Pod(pod) if pod.node_name.is_none() && pod.phase == Phase::Live => {
                let since = self.pending.get(&pod.uid).map_or(self.changes, |(_, since)| *since);
                self.pending.insert(pod.uid.clone(), (pod.clone(), since));
            }
            Change::Pod(bound) => {
                let ((pod, since), node) = (self.pending.remove(&bound.uid)?, bound.node_name.clone()?);
                let profile = self.engine.profile_for(&pod).name.clone();
                return Some(Bind { pod, node, profile, waited: (since, self.changes), seen });
            }
            Change::PodGone(uid) => drop(self.pending.remove(uid)),
            // A list does not say what the cluster was like when each pod was bound.
            Change::ListStarted(Source::Pods) => self.pending.clear(),
            _ => {}
        }
        None
    }

    /// On the cluster as it was just before the bind was seen.
    fn first_look(&self, bind: &Bind) -> Result<Verdict, Failure> {
        let (mut inquiry, snapshot) = (self.engine.inquire(&bind.pod)?, self.engine.snapshot());
        let feasible = Feasible::from(inquiry.filters.fitting(snapshot)?);
        let Some(at) = snapshot.node_id(&bind.node).and_then(|it| feasible.list().binary_search(&it).ok())
        else {
            return self.objections(bind, &inquiry.filters).map(Verdict::Infeasible);
        };
        let card = inquiry.scorecard(&feasible)?;
        let best =
            (0..card.totals.len()).max_by_key(|&other| (card.totals[other], other == at)).unwrap_or(at);
        Ok(Verdict::Feasible {
            rank: card.rank(at),
            feasible: card.totals.len(),
            score: card.totals[at],
            best_score: card.totals[best],
            best: snapshot.view(feasible.list()[best]).node().name.clone(),
        })
    }

    /// An objection stands if the plugin still has one, and counts none of the pods that were bound alongside.
    fn second_look(&self, bind: &Bind, first: Vec<Objection>) -> Result<Verdict, Failure> {
        let (inquiry, snapshot) = (self.engine.inquire(&bind.pod)?, self.engine.snapshot());
        let overlaps = |other: &&Bind| other.waited.0 < bind.waited.1 && bind.waited.0 < other.waited.1;
        let mut alongside: HashSet<_> =
            self.recent.iter().filter(overlaps).map(|other| &other.pod.uid).collect();
        alongside.remove(&bind.pod.uid);
        let still = self.objections(bind, &inquiry.filters)?;
        let mut standing = Vec::new();
        for objection @ (plugin, _) in &first {
            if still.iter().any(|(other, _)| other == plugin)
                && !inquiry.filters.counts(plugin, snapshot, |pod| alongside.contains(&pod.uid))?
            {
                standing.push(objection.clone());
            }
        }
        Ok(if standing.is_empty() { Verdict::Unsure(first) } else { Verdict::Infeasible(standing) })
    }

    fn objections(&self, bind: &Bind, filters: &Inspection) -> Result<Vec<Objection>, Failure> {
        let snapshot = self.engine.snapshot();
        let Some(node) = snapshot.node_id(&bind.node) else {
            return Ok(vec![("NodeName".into(), "the node does not exist".into())]);
        };
        let refusals = filters.refusals().map(|it| (it.plugin.clone(), it.refusal.message().into()));
        let findings = filters.findings(&[node], snapshot)?.into_iter().flatten();
        Ok(refusals.chain(findings.map(|it| (it.plugin.clone(), it.to_string()))).collect())
    }
}
