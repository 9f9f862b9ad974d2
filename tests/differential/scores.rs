//! Each plugin's weighted scores, as kube-scheduler logs them and as `berth explain` prints them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

/// Makes kube-scheduler log every score.
pub const LOG_FLAG: &str = "--vmodule=schedule_one=10";

#[derive(Default)]
struct NodeScores {
    total: i64,
    by_plugin: BTreeMap<String, i64>,
}

/// One pod's scores on each feasible node. kube-scheduler logs none if fewer than two nodes were feasible.
#[derive(Default)]
pub struct Scores(BTreeMap<String, NodeScores>);

impl Scores {
    /// Reads the rest of the log. kube-scheduler writes a pod's scores before it binds the pod.
    pub fn read(log: &mut impl Read, pod: &str) -> Result<Self> {
        let mut text = String::new();
        log.read_to_string(&mut text)?;
        let (mut scores, suffix) = (Self::default(), format!("/{pod}"));
        for line in text.lines().filter(|line| field(line, "pod").is_some_and(|name| name.ends_with(&suffix)))
        {
            let (Some(node), Some(score)) = (field(line, "node"), field(line, "score")) else { continue };
            let score = score.parse().with_context(|| format!("reading the score in {line}"))?;
            let node = scores.0.entry(node.into()).or_default();
            match field(line, "plugin") {
                Some(plugin) => _ = node.by_plugin.insert(plugin.into(), score),
                None => node.total = score,
            }
        }
        Ok(scores)
    }

    /// Parses the tables "Best nodes" and "Scores", in which a letter stands for each node.
    pub fn parse_explanation(text: &str) -> Result<Self> {
        let read_rows = |heading: &'static str| {
            let lines = text.lines().skip_while(move |line| !line.starts_with(heading)).skip(2);
            let rows = lines.take_while(|line| !line.is_empty() && !line.contains("No say:"));
            rows.map(|line| line.split_whitespace().collect::<Vec<_>>())
        };
        let mut nodes = Vec::new();
        for row in read_rows("Best nodes") {
            let [_letter, _rank, total, name, ..] = row[..] else { bail!("short row {row:?}") };
            nodes.push((name.to_owned(), NodeScores { total: total.parse()?, ..Default::default() }));
        }
        for row in read_rows("Scores") {
            // After the plugin and its weight, each node has the five words `raw > normalised > weighted`.
            ensure!(row.len() == 2 + 5 * nodes.len(), "row {row:?} does not have {} nodes", nodes.len());
            for ((_, node), words) in nodes.iter_mut().zip(row[2..].chunks(5)) {
                node.by_plugin.insert(row[0].into(), words[4].parse()?);
            }
        }
        Ok(Self(nodes.into_iter().collect()))
    }

    /// Fails unless each plugin gives each node the score that it has in `expected`, which must have the same
    /// nodes. A plugin may instead skip a pod if all its expected scores are equal. Returns how many scores it
    /// compared.
    pub fn compare_plugins(&self, expected: &Self) -> Result<usize> {
        let nodes = || self.0.values().chain(expected.0.values());
        let plugins: BTreeSet<_> = nodes().flat_map(|node| node.by_plugin.keys()).collect();
        let mut compared_count = 0;
        for plugin in plugins {
            let [actual, expected] = [self, expected].map(|scores| {
                Vec::from_iter(scores.0.values().filter_map(|node| node.by_plugin.get(plugin).copied()))
            });
            let is_valid_skip = (actual.is_empty() && expected.iter().min() == expected.iter().max())
                || (expected.is_empty() && actual.iter().all(|&score| score == 0));
            ensure!(actual == expected || is_valid_skip, "{plugin} scores {actual:?}, expected {expected:?}");
            compared_count += actual.len().min(expected.len());
        }
        Ok(compared_count)
    }

    pub fn list_node_names(&self) -> BTreeSet<String> {
        self.0.keys().cloned().collect()
    }

    pub fn nodes(&self) -> usize {
        self.0.len()
    }

    /// The nodes with the highest total.
    pub fn best(&self) -> Vec<&str> {
        self.best_by(|node| node.total)
    }

    /// Whether some node would be among the best if `plugin` gave no scores, and is not now.
    pub fn depend_on(&self, plugin: &str) -> bool {
        let best = self.best();
        let without = self.best_by(|node| node.total - node.by_plugin.get(plugin).unwrap_or(&0));
        without.iter().any(|node| !best.contains(node))
    }

    fn best_by(&self, score: impl Fn(&NodeScores) -> i64) -> Vec<&str> {
        let top = self.0.values().map(&score).max();
        self.0.iter().filter(|(_, node)| Some(score(node)) == top).map(|(name, _)| name.as_str()).collect()
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(name, node)| writeln!(f, "  {name} {:>5} {:?}", node.total, node.by_plugin))
    }
}

/// The value of `key=value` or `key="value"` in a log line.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| Some(word.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"')))
}
