//! What the probes covered. Agreement proves little if every pod is refused, or every node ties.

use std::fmt;

use anyhow::{Result, ensure};

use crate::answer::Answer;
use crate::generate::profile::SCORERS;
use crate::scores::Scores;

/// A part of each reason that the plugins refuse a node for.
const REASONS: [&str; 12] = [
    "were unschedulable",
    "untolerated taint",
    "Pod's node affinity/selector",
    "scheduler-enforced node affinity",
    "free ports",
    "Too many pods",
    "Insufficient",
    "topology spread constraints",
    "missing required label",
    "match pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity rules",
];

#[derive(Default)]
pub struct Tally {
    pub probes: usize,
    pub changes: usize,
    /// One for each plugin on each feasible node.
    pub compared_scores: usize,
    /// Probes for which Berth rejected more nodes, to protect the domain of a nominated pod.
    pub restricted_by_nominees: usize,
    refused: usize,
    failed: usize,
    one_feasible: usize,
    one_best: usize,
    tied: usize,
    scored_nodes: usize,
    decided_by: [usize; SCORERS.len()],
    refused_for: [usize; REASONS.len()],
}

impl Tally {
    pub fn record(&mut self, answer: &Answer, scores: &Scores) {
        self.probes += 1;
        self.scored_nodes += scores.nodes();
        *match (answer, scores.best().len()) {
            (Answer::Refused(_), _) => &mut self.refused,
            (Answer::Failed, _) => &mut self.failed,
            (Answer::Bound(_), 0) => &mut self.one_feasible,
            (Answer::Bound(_), 1) => &mut self.one_best,
            (Answer::Bound(_), _) => &mut self.tied,
        } += 1;
        for (count, plugin) in self.decided_by.iter_mut().zip(SCORERS) {
            *count += usize::from(scores.depend_on(plugin));
        }
        for (count, reason) in self.refused_for.iter_mut().zip(REASONS) {
            *count += usize::from(matches!(answer, Answer::Refused(why) if why.contains(reason)));
        }
    }

    pub fn ensure_varied(&self) -> Result<()> {
        ensure!((10.0..45.0).contains(&self.share(self.refused)), "too few or too many probes were refused");
        ensure!(self.share(self.one_best) > 35.0, "too few probes had one best node among several");
        ensure!(self.compared_scores > 10 * self.probes, "too few scores were compared");
        ensure!(self.share(self.restricted_by_nominees) < 10.0, "nominees exempted too many probes");
        ensure!(!self.decided_by.contains(&0), "some plugin's scores never mattered");
        ensure!(!self.refused_for.contains(&0), "some reason never came up");
        Ok(())
    }

    fn share(&self, count: usize) -> f64 {
        100.0 * count as f64 / self.probes as f64
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.scored_nodes as f64 / (self.one_best + self.tied) as f64;
        writeln!(f, "{} probes, {} writes between them", self.probes, self.changes)?;
        writeln!(f, "{nodes:.1} feasible nodes on average, where there were several")?;
        writeln!(f, "{} scores compared, by plugin and node", self.compared_scores)?;
        let mut row = |count, what: &str| writeln!(f, "{count:>6} {:>5.1}%  {what}", self.share(count));
        row(self.one_best, "one best node among several")?;
        row(self.tied, "several best nodes")?;
        row(self.one_feasible, "one feasible node")?;
        row(self.refused, "refused")?;
        row(self.failed, "ended in an error")?;
        row(self.restricted_by_nominees, "restricted by the domain of a nominated pod")?;
        for (count, plugin) in self.decided_by.into_iter().zip(SCORERS) {
            row(count, &format!("decided by {plugin}"))?;
        }
        for (count, reason) in self.refused_for.into_iter().zip(REASONS) {
            row(count, &format!("refused with \"{reason}\""))?;
        }
        Ok(())
    }
}
