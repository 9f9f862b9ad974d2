use std::sync::Arc;

use berth_framework::{
    AffinityKind::{Forbids, Requires},
    AffinityTerm, Cache, Crowd, Cycle, DomainCounts, Failed, Filter, Labelled, Misfit, NodeCounts, NodeId,
    NodeSet, NodeView, Obstacle, Outcome, Pod, PodQuery, PreFiltered,
    runtime::Recheck,
};

use super::{CountsByKey, InterPodAffinity, namespaces, nominees, selects, terms};
use crate::nominated_domains::NomineeConflicts;

/// Where the pods are that this pod must be near, must avoid, or is avoided by.
#[derive(Clone)]
pub struct Neighbours {
    pod: Arc<Pod>,
    /// A partner is a pod that every required term selects. `None` if no pod can be one.
    partner: Option<PodQuery>,
    /// One for each required term.
    partners: Vec<DomainCounts>,
    /// How many partners are in any domain at all.
    partners_anywhere: i64,
    /// A pod that is its own partner may start anywhere, or its kind could never begin.
    is_own_partner: bool,
    avoided: Vec<(PodQuery, DomainCounts)>,
    avoiders: CountsByKey,
    nominee_conflicts: Vec<NomineeConflicts>,
}

impl Neighbours {
    fn count(cycle: &Cycle) -> Self {
        let Cycle { pod, snapshot, .. } = *cycle;
        let partner = namespaces::build_affinity_query(pod, snapshot);
        let avoided = terms(pod, Forbids).filter_map(|term| {
            let query = namespaces::query(term, snapshot)?;
            let mut counts = DomainCounts::new(snapshot.topology(&term.topology_key));
            counts.add_all(&snapshot.pods_matching(&query), 1);
            Some((query, counts))
        });
        let mut avoiders = CountsByKey::default();
        for (term, holders) in terms_against(pod, snapshot) {
            avoiders.of(&term.topology_key, snapshot).add_all(holders, 1);
        }
        let mut partners: Vec<_> = terms(pod, Requires)
            .map(|term| DomainCounts::new(snapshot.topology(&term.topology_key)))
            .collect();
        if let Some(query) = &partner {
            let placed = snapshot.pods_matching(query);
            partners.iter_mut().for_each(|counts| counts.add_all(&placed, 1));
        }
        Self {
            pod: pod.clone(),
            is_own_partner: partner.as_ref().is_some_and(|query| query.matches(pod)),
            partners_anywhere: partners.iter().flat_map(DomainCounts::by_domain).sum(),
            avoided: avoided.collect(),
            nominee_conflicts: nominees::find_conflicts(cycle),
            partner,
            partners,
            avoiders,
        }
    }

    /// Whether the node meets the required term that these are the counts of.
    #[inline(always)]
    fn has_partner(&self, counts: &DomainCounts, node: NodeId) -> bool {
        let is_first = self.is_own_partner && self.partners_anywhere == 0;
        counts.around(node) > 0 || (is_first && counts.topology().domain(node).is_some())
    }

    fn shift(&mut self, other: &Pod, node: NodeId, by: i64, snapshot: &Cache) {
        if self.partner.as_ref().is_some_and(|query| query.matches(other)) {
            for counts in self.partners.iter_mut().filter(|counts| counts.topology().domain(node).is_some()) {
                counts.add(node, by);
                self.partners_anywhere += by;
            }
        }
        for (_, counts) in self.avoided.iter_mut().filter(|(query, _)| query.matches(other)) {
            counts.add(node, by);
        }
        for term in terms(other, Forbids).filter(|term| selects(term, &self.pod, snapshot)) {
            self.avoiders.of(&term.topology_key, snapshot).add(node, by);
        }
    }
}

impl Filter for InterPodAffinity {
    type State = Neighbours;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Neighbours>> {
        let mut neighbours = Neighbours::count(cycle);
        // The first of its kind needed no partner, and must not be taken back once later ones exist elsewhere.
        if cycle.state.get::<Recheck>().is_some() {
            neighbours.partners.clear();
        }
        let has_rules = cycle.pod.shape.affinity.iter().any(|term| matches!(term.kind, Requires | Forbids));
        let is_avoided =
            || neighbours.avoiders.iter().flat_map(DomainCounts::by_domain).any(|&count| count > 0);
        let has_conflicts = !neighbours.nominee_conflicts.is_empty();
        Ok((has_rules || has_conflicts || is_avoided()).then_some(neighbours).into())
    }

    #[inline(always)]
    fn filter(&self, neighbours: &Neighbours, node: NodeView) -> Result<(), Misfit> {
        let node = node.id();
        Misfit::unresolvable("node(s) didn't match pod affinity rules")
            .unless(neighbours.partners.iter().all(|counts| neighbours.has_partner(counts, node)))?;
        Misfit::unschedulable("node(s) didn't match pod anti-affinity rules")
            .unless(neighbours.avoided.iter().all(|(_, counts)| counts.around(node) <= 0))?;
        Misfit::unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")
            .unless(neighbours.avoiders.iter().all(|counts| counts.around(node) <= 0))?;
        neighbours.nominee_conflicts.iter().try_for_each(|conflicts| conflicts.check_node(node))
    }

    fn divisions(&self, neighbours: &Neighbours) -> Option<Vec<NodeSet>> {
        let Neighbours { partners, avoided, avoiders, nominee_conflicts, .. } = neighbours;
        let conflicts = nominee_conflicts.iter().map(|conflicts| conflicts.nodes().clone());
        let counts = partners.iter().chain(avoided.iter().map(|(_, counts)| counts)).chain(avoiders.iter());
        let labelled = partners.iter().map(|counts| counts.topology().labelled().clone());
        Some(counts.map(|counts| counts.nodes_above(0)).chain(labelled).chain(conflicts).collect())
    }

    fn explain(&self, neighbours: &Neighbours, node: NodeView, failed: Failed) -> Vec<Obstacle> {
        let Failed { pod, snapshot, .. } = failed;
        let mut obstacles = Vec::new();
        for (term, counts) in terms(pod, Requires).zip(&neighbours.partners) {
            if !neighbours.has_partner(counts, node.id()) {
                let found = match node.node().label(&term.topology_key) {
                    Some(domain) => format!("none in {domain}"),
                    None => "node lacks the label".into(),
                };
                obstacles.push(own_term("needs a pod", term).found(found));
            }
        }
        let selecting = terms(pod, Forbids).filter(|term| term.selector.is_some());
        for (term, (query, counts)) in selecting.zip(&neighbours.avoided) {
            if counts.around(node.id()) > 0 {
                let hosts = snapshot.pods_matching(query);
                let rivals = pods_around(node, term, &hosts, snapshot).filter(|other| query.matches(other));
                obstacles.push(own_term("avoids pods", term).held_by(rivals));
            }
        }
        for (term, hosts) in terms_against(pod, snapshot) {
            let holds =
                |other: &&Arc<Pod>| other.uid != pod.uid && terms(other, Forbids).any(|it| it == term);
            let mut holders = pods_around(node, term, hosts, snapshot).filter(holds).peekable();
            if holders.peek().is_some() {
                obstacles
                    .push(Obstacle::new(format!("is avoided as a pod {}", scope(term))).held_by(holders));
            }
        }
        obstacles.extend(neighbours.nominee_conflicts.iter().filter_map(|it| it.explain_node(node.id())));
        obstacles
    }

    fn add_pod(&self, neighbours: &mut Neighbours, other: &Pod, node: NodeId, snapshot: &Cache) {
        neighbours.shift(other, node, 1, snapshot);
    }

    fn remove_pod(&self, neighbours: &mut Neighbours, other: &Pod, node: NodeId, snapshot: &Cache) {
        neighbours.shift(other, node, -1, snapshot);
    }

    fn crowds<'a>(
        &self,
        Neighbours { pod, avoided, .. }: &Neighbours,
        snapshot: &'a Cache,
    ) -> Vec<Crowd<'a>> {
        let avoided = avoided.iter().map(|(query, counts)| {
            let hosts = snapshot.pods_matching(query);
            Crowd::gather(counts.topology(), 0, &hosts, snapshot, |other, _| query.matches(other))
        });
        let avoiders = terms_against(pod, snapshot).map(|(term, hosts)| {
            let holds = |other: &Pod, _| terms(other, Forbids).any(|held| held == term);
            Crowd::gather(&snapshot.topology(&term.topology_key), 0, hosts, snapshot, holds)
        });
        avoided.chain(avoiders).collect()
    }
}

/// The anti-affinity terms of placed pods that select this pod, each with where its holders are.
fn terms_against<'a>(
    pod: &'a Pod,
    snapshot: &'a Cache,
) -> impl Iterator<Item = (&'a AffinityTerm, &'a NodeCounts)> {
    let selecting = snapshot.terms_selecting(pod);
    selecting.filter(move |(term, _)| term.kind == Forbids && namespaces::cover(term, pod, snapshot))
}

/// The pods on the node, and on those of the `hosts` that share its domain under the term.
fn pods_around<'a>(
    node: NodeView<'a>,
    term: &AffinityTerm,
    hosts: &'a NodeCounts,
    snapshot: &'a Cache,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    let topology = snapshot.topology(&term.topology_key);
    let domain = topology.domain(node.id());
    let others = hosts.iter().filter(move |&(host, _)| host != node.id() && topology.domain(host) == domain);
    let pods = node.pods().chain(others.flat_map(|(host, _)| snapshot.view(host).pods()));
    pods.take_while(move |_| domain.is_some())
}

fn scope(term: &AffinityTerm) -> String {
    let labels = term.selector.as_ref().map_or("no labelSelector".into(), ToString::to_string);
    format!("with {labels} in the same {}", term.topology_key)
}

fn own_term(verb: &str, term: &AffinityTerm) -> Obstacle {
    let (kind, dropped) = (if term.kind == Requires { "affinity" } else { "anti-affinity" }, term.clone());
    let advice = format!("drop its {kind} to pods {}", scope(term));
    Obstacle::new(format!("{verb} {}", scope(term))).or_change_pod(advice, move |pod| {
        pod.affinity = pod.affinity.iter().filter(|term| ***term != dropped).cloned().collect();
    })
}
