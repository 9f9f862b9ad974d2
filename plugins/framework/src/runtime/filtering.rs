use std::{cell::RefCell, sync::Arc};

use super::{
    AnyFilter, Diagnosis, Failure, Gangs, Hook, Profile, WhatIf, filter_hook::PreparedFilter, profile::guard,
};
use crate::{Cache, Cycle, NodeId, NodeSet, ObjectKey, Pod, PreFiltered, Sym};

/// A profile's filters, ready for one pod.
pub struct Filters {
    pub(super) pod: Arc<Pod>,
    pub(super) prepared: Vec<(Sym, Box<dyn PreparedFilter>)>,
    /// The nodes that no PreFilter ruled out.
    pub(super) candidates: NodeSet,
    pub(super) narrowed_by: Vec<Sym>,
    /// How many nodes [`confine`](Self::confine) ruled out, and the phrase for them.
    pub(super) confined: Option<(usize, Sym)>,
    /// A PreFilter's refusal of the pod on every node.
    pub(super) refused: Option<Failure>,
    /// The positions of the filters that stood in the way of what-if work.
    pub(super) objectors: RefCell<Vec<usize>>,
}

impl Profile {
    /// Runs every PreFilter. `Err` is an error; a refusal leaves filters that no node passes.
    pub fn pre_filter(&self, cycle: &mut Cycle) -> Result<Filters, Failure> {
        prepare(&self.filters, cycle)
    }
}

pub(super) fn prepare(hooks: &[(Hook<dyn AnyFilter>, bool)], cycle: &mut Cycle) -> Result<Filters, Failure> {
    let mut filters = Filters {
        pod: cycle.pod.clone(),
        prepared: Vec::new(),
        candidates: cycle.snapshot.nodes().clone(),
        narrowed_by: Vec::new(),
        confined: None,
        refused: None,
        objectors: RefCell::default(),
    };
    for (hook, filter_runs) in hooks {
        let prepared = match hook.ask(|it| it.clone().pre_filter(cycle)) {
            Ok(PreFiltered::Skip) => continue,
            Ok(PreFiltered::AllNodes(prepared)) => prepared,
            Ok(PreFiltered::Only(prepared, nodes)) => {
                filters.candidates.intersect_with(&nodes);
                filters.narrowed_by.push(hook.plugin.clone());
                prepared
            }
            Err(failure) if failure.is_error() => return Err(failure),
            Err(failure) => {
                filters.candidates = NodeSet::default();
                filters.refused = Some(failure);
                break;
            }
        };
        if *filter_runs {
            filters.prepared.push((hook.plugin.clone(), prepared));
        }
    }
    Ok(filters)
}

impl Filters {
    /// The refusal of a PreFilter, if one refused.
    pub fn refused(&self) -> Option<&Failure> {
        self.refused.as_ref()
    }

    /// The pod that they were prepared for.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// Rules out every other node. `phrase` reads on from their count.
    pub fn confine(&mut self, nodes: &NodeSet, phrase: &Sym) {
        let before = self.candidates.len();
        self.candidates.intersect_with(nodes);
        self.confined = Some((before - self.candidates.len(), phrase.clone())).filter(|(out, _)| *out > 0);
    }

    /// A group that holds room which the pod could otherwise have.
    pub fn held_by<'a>(&self, snapshot: &'a Cache) -> Result<Option<&'a ObjectKey>, Failure> {
        let holder = |node| self.rivals(node, snapshot).find_map(|rival| snapshot.groups().holder(rival));
        let mut held = self.contested(&self.candidates, snapshot);
        held.retain(|node| holder(node).is_some());
        if held.is_empty() {
            return Ok(None);
        }
        Ok(self.fitting_without_nominees(held, snapshot)?.iter().find_map(holder))
    }

    fn fitting_without_nominees(&self, mut nodes: NodeSet, snapshot: &Cache) -> Result<NodeSet, Failure> {
        for (plugin, filter) in &self.prepared {
            guard(plugin, || filter.retain_fitting(&mut nodes, snapshot))?;
        }
        Ok(nodes)
    }

    /// The nodes on which the pod fits.
    pub fn fitting(&self, snapshot: &Cache) -> Result<NodeSet, Failure> {
        let mut nodes = self.fitting_without_nominees(self.candidates.clone(), snapshot)?;
        let contested = self.contested(&nodes, snapshot);
        if !contested.is_empty() {
            let mut what_if = WhatIf::new(self, snapshot)?;
            for node in contested.iter() {
                nodes.set(node, what_if.fits(node)?);
            }
        }
        Ok(nodes)
    }

    /// Those of the nodes that keep room for a pod which this one must not displace.
    pub(super) fn contested(&self, nodes: &NodeSet, snapshot: &Cache) -> NodeSet {
        let nominated = snapshot.nodes_with_nominees().iter().filter(|&node| nodes.contains(node));
        nominated.filter(|&node| self.rivals(node, snapshot).next().is_some()).collect()
    }

    pub(super) fn rivals<'a>(
        &'a self,
        node: NodeId,
        snapshot: &'a Cache,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        snapshot.view(node).rivals(&self.pod)
    }
}

/// An attempt in which no node fitted, as a PostFilter sees it.
pub struct Attempt<'a> {
    /// Give them to a [`WhatIf`] to try out evictions.
    pub filters: &'a Filters,
    /// It says on which nodes evictions could help.
    pub diagnosis: &'a Diagnosis,
    /// The node that the pod is nominated to, if that node exists.
    pub nominated: Option<NodeId>,
    /// How many nominations to offer at most. It is more than one if an extender or a group picks among them,
    /// and 0 if only a plugin that helps without evicting has anything to do.
    pub choices: usize,
    /// The running groups. A nomination that splits one which goes whole is ignored.
    pub gangs: &'a Gangs<'a>,
}
