use std::{collections::BTreeMap, fmt};

use super::{Failure, Filters, Objection, WhatIf, profile::guard};
use crate::{Cache, Misfit, NodeId, NodeSet, Refusal, Sym};

/// Why no node fits a pod. It prints as kube-scheduler's sentence, "0/N nodes are available: …".
pub struct Diagnosis {
    node_count: usize,
    /// How many nodes each phrase holds for. `None` if it is about the pod, and so holds for all.
    causes: BTreeMap<String, Option<usize>>,
    /// The plugins that were the first to refuse some node. Only their wake-ups matter.
    pub plugins: Vec<Sym>,
    /// The nodes where evictions could help.
    pub resolvable: NodeSet,
}

impl Diagnosis {
    /// A refusal that holds for every node alike.
    pub fn everywhere(cause: String, snapshot: &Cache) -> Self {
        let node_count = snapshot.nodes().len();
        Self {
            node_count,
            causes: [(cause, None)].into(),
            plugins: Vec::new(),
            resolvable: NodeSet::default(),
        }
    }

    /// Adds nodes that failed for a cause.
    pub fn count(&mut self, cause: &str, nodes: usize) {
        *self.causes.entry(cause.into()).or_default().get_or_insert(0) += nodes;
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.node_count == 0 {
            return f.write_str("no nodes available to schedule pods");
        }
        let counted = |(cause, nodes): (&String, &Option<usize>)| {
            nodes.map_or(cause.clone(), |it| format!("{it} {cause}"))
        };
        let mut causes: Vec<_> = self.causes.iter().map(counted).collect();
        causes.sort();
        write!(f, "0/{} nodes are available: {}.", self.node_count, causes.join(", "))
    }
}

/// How many nodes each misfit of each filter stopped.
struct Census {
    by_filter: Vec<Vec<(Misfit, usize)>>,
    resolvable: NodeSet,
}

impl Census {
    fn count(&mut self, filter: usize, misfit: Misfit, nodes: usize) {
        let counts = &mut self.by_filter[filter];
        match counts.iter_mut().find(|(other, _)| other.is(&misfit)) {
            Some((_, count)) => *count += nodes,
            None => counts.push((misfit, nodes)),
        }
    }

    fn count_node(&mut self, filter: usize, misfit: Misfit, node: NodeId) {
        self.count(filter, misfit, 1);
        self.resolvable.set(node, misfit.evictions_could_help);
    }

    fn count_group(&mut self, filter: usize, misfit: Misfit, group: &NodeSet) {
        self.count(filter, misfit, group.len());
        if misfit.evictions_could_help {
            self.resolvable.union_with(group);
        }
    }
}

impl Filters {
    /// Finds the first filter that fails each node.
    pub fn diagnose(&self, snapshot: &Cache) -> Result<Diagnosis, Failure> {
        if let Some(Failure { plugin, refusal }) = &self.refused {
            let mut diagnosis = Diagnosis::everywhere(refusal.message().into(), snapshot);
            diagnosis.plugins.push(plugin.clone());
            if matches!(refusal, Refusal::Unschedulable(_)) {
                diagnosis.resolvable = snapshot.nodes().clone();
            }
            return Ok(diagnosis);
        }
        let Census { by_filter, resolvable } = self.census(snapshot)?;
        let node_count = snapshot.nodes().len();
        let mut diagnosis =
            Diagnosis { node_count, causes: BTreeMap::new(), plugins: Vec::new(), resolvable };
        let mut narrowed = node_count - self.candidates.len();
        if let Some((outside, phrase)) = &self.confined {
            diagnosis.count(phrase, *outside);
            narrowed -= outside;
        }
        if narrowed > 0 {
            diagnosis.plugins.clone_from(&self.narrowed_by);
            diagnosis.plugins.sort();
            let names = diagnosis.plugins.iter().map(Sym::as_str).collect::<Vec<_>>().join(" ");
            diagnosis.count(&format!("node(s) didn't satisfy plugin(s) [{names}]"), narrowed);
        }
        for ((plugin, filter), misfits) in self.prepared.iter().zip(by_filter) {
            if !misfits.is_empty() && !diagnosis.plugins.contains(plugin) {
                diagnosis.plugins.push(plugin.clone());
            }
            for (misfit, nodes) in misfits {
                guard(plugin, || filter.describe(misfit))?
                    .iter()
                    .for_each(|phrase| diagnosis.count(phrase, nodes));
            }
        }
        Ok(diagnosis)
    }

    fn census(&self, snapshot: &Cache) -> Result<Census, Failure> {
        let mut census =
            Census { by_filter: vec![Vec::new(); self.prepared.len()], resolvable: NodeSet::default() };
        let mut remaining = self.candidates.clone();
        let contested = self.contested(&remaining, snapshot);
        if !contested.is_empty() {
            remaining.difference_with(&contested);
            let mut what_if = WhatIf::new(self, snapshot)?;
            for node in contested.iter() {
                if let Some(Objection { filter, misfit }) = what_if.objection(node)? {
                    census.count_node(filter, misfit, node);
                }
            }
        }
        for (position, (plugin, filter)) in self.prepared.iter().enumerate() {
            guard(plugin, || {
                let mut failed = remaining.clone();
                filter.retain_fitting(&mut remaining, snapshot);
                failed.difference_with(&remaining);
                let misfit = |node| filter.check(snapshot.view(node)).err();
                for group in filter.alike(&failed, snapshot) {
                    failed.difference_with(&group);
                    if let Some(misfit) = group.iter().next().and_then(misfit) {
                        census.count_group(position, misfit, &group);
                    }
                }
                for (node, misfit) in failed.iter().filter_map(|node| Some((node, misfit(node)?))) {
                    census.count_node(position, misfit, node);
                }
            })?;
        }
        Ok(census)
    }
}
