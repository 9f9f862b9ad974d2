//! The nodes that do not fit a pod, with every rule that each of them fails.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_framework::{
    Cache, NodeId, Sym,
    runtime::{Failure, Finding, Inspection},
};
use foldhash::HashMap;

use super::topology::Confinement;
use crate::page::Page;

/// So that a cluster's many taints do not crowd out a rarer reason.
const MAX_RULES_PER_PLUGIN: usize = 4;

pub struct Misses {
    /// The causes that no choice of node could help, each once.
    refusals: Vec<Failure>,
    /// The nearest first: by how many rules they fail, and then by how far.
    pub nodes: Vec<Miss>,
}

pub struct Miss {
    pub node: Sym,
    pub findings: Vec<Finding>,
}

impl Misses {
    pub fn among(
        nodes: &[NodeId],
        filters: &Inspection,
        confinement: Option<&Confinement>,
        snapshot: &Cache,
    ) -> Result<Self, Failure> {
        let mut refusals = Vec::<Failure>::new();
        for failure in filters.refusals() {
            if refusals.iter().all(|other| other.refusal != failure.refusal) {
                refusals.push(failure.clone());
            }
        }
        let mut misses = Vec::new();
        for (&node, findings) in nodes.iter().zip(filters.findings(nodes, snapshot)?) {
            let mut miss = Miss { node: snapshot.view(node).node().name.clone(), findings: Vec::new() };
            // Two plugins may report one fact, as when a node is both cordoned and tainted for that.
            for finding in findings.into_iter().chain(confinement.and_then(|it| it.finding(node, snapshot))) {
                let said = miss.findings.iter().map(|it| it.obstacle.rule.as_str());
                if said
                    .chain(refusals.iter().map(|it| it.refusal.message()))
                    .all(|it| it != finding.obstacle.rule)
                {
                    miss.findings.push(finding);
                }
            }
            misses.extend((!miss.findings.is_empty()).then_some(miss));
        }
        let gap = |miss: &Miss| miss.findings.iter().map(|it| it.obstacle.gap).sum::<f64>();
        misses.sort_by(|a, b| {
            (a.findings.len().cmp(&b.findings.len()))
                .then(gap(a).total_cmp(&gap(b)))
                .then(a.node.cmp(&b.node))
        });
        Ok(Self { refusals, nodes: misses })
    }

    pub fn write_reasons(&self, page: &mut Page) {
        let mut counts = HashMap::<_, usize>::default();
        for Finding { plugin, obstacle, .. } in self.nodes.iter().flat_map(|miss| &miss.findings) {
            *counts.entry((plugin, &obstacle.rule)).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|&(reason, nodes)| (Reverse(nodes), reason));
        let everywhere = |it: &Failure| ["all".into(), it.plugin.to_string(), it.refusal.message().into()];
        let mut rows: Vec<_> = self.refusals.iter().map(everywhere).collect();
        let mut rules_of = BTreeMap::<_, usize>::new();
        for ((plugin, rule), nodes) in counts {
            let rules = rules_of.entry(plugin).or_default();
            *rules += 1;
            if *rules <= MAX_RULES_PER_PLUGIN {
                rows.push([nodes.to_string(), plugin.to_string(), rule.clone()]);
            }
        }
        for (plugin, rules) in rules_of.into_iter().filter(|(_, rules)| *rules > MAX_RULES_PER_PLUGIN) {
            rows.push([
                String::new(),
                plugin.to_string(),
                format!("and {} more", rules - MAX_RULES_PER_PLUGIN),
            ]);
        }
        if !rows.is_empty() {
            page.heading("Reasons (a node can fail for several)");
            page.table([["NODES", "PLUGIN", "REASON"].map(String::from)].into_iter().chain(rows));
        }
    }

    pub fn write_nearest(&self, page: &mut Page, top: usize) {
        // With a refusal, the nodes that are missing from the list are nearer than any in it.
        if self.refusals.is_empty() && !self.nodes.is_empty() {
            page.heading("Nearest misses");
            page.table(self.nodes.iter().take(top).flat_map(|miss| {
                let names = [miss.node.as_str()].into_iter().chain(std::iter::repeat(""));
                names.zip(&miss.findings).map(|(name, finding)| [name.into(), finding.to_string()])
            }));
        }
    }

    /// Every cause in full, for a single node.
    pub fn write_all(&self, page: &mut Page) {
        let refusals = self.refusals.iter().map(|it| [it.plugin.to_string(), it.refusal.message().into()]);
        let findings = self.nodes.iter().flat_map(|miss| &miss.findings);
        page.table(refusals.chain(findings.map(|it| [it.plugin.to_string(), it.to_string()])));
    }
}
