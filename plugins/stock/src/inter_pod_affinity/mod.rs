//! Draws pods to, or keeps them from, the domains in which other pods run.

mod filtering;
mod namespaces;
mod nominees;
mod scoring;

use berth_framework::{
    AffinityKind, AffinityTerm, Cache, DomainCounts, Event, Handle, Hooks, InvalidArgs, Plugin, Pod, Sym,
    WakeUp,
};
use serde::Deserialize;

use self::namespaces::Namespace;

pub struct InterPodAffinity {
    /// How strongly a running pod's required affinity draws the pods that it selects.
    hard_weight: i64,
    ignores_existing_preferences: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    hard_pod_affinity_weight: Option<i64>,
    ignore_preferred_terms_of_existing_pods: Option<bool>,
}

impl InterPodAffinity {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        handle.watch::<Namespace>();
        let hard_weight = args.hard_pod_affinity_weight.unwrap_or(1);
        let ignores_existing_preferences = args.ignore_preferred_terms_of_existing_pods.unwrap_or_default();
        handle.show_arg("hardPodAffinityWeight", hard_weight);
        handle.show_arg("ignorePreferredTermsOfExistingPods", ignores_existing_preferences);
        Ok(Self {
            hard_weight: InvalidArgs::check_range("hardPodAffinityWeight", hard_weight, 0..=100)?,
            ignores_existing_preferences,
        })
    }
}

impl Plugin for InterPodAffinity {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.rechecked_filter().score().wake_up()
    }
}

fn terms(pod: &Pod, kind: AffinityKind) -> impl Iterator<Item = &AffinityTerm> {
    pod.shape.affinity.iter().map(|term| &**term).filter(move |term| term.kind == kind)
}

/// Whether an affinity term selects a pod, by its labels and its namespace.
fn selects(term: &AffinityTerm, pod: &Pod, snapshot: &Cache) -> bool {
    term.selector.as_ref().is_some_and(|selector| selector.matches(pod))
        && namespaces::cover(term, pod, snapshot)
}

/// Counts by domain, with the terms that share a topology key merged.
#[derive(Clone, Default)]
pub struct CountsByKey(Vec<(Sym, DomainCounts)>);

impl CountsByKey {
    fn of(&mut self, key: &Sym, snapshot: &Cache) -> &mut DomainCounts {
        let at = self.0.iter().position(|(other, _)| other == key).unwrap_or_else(|| {
            self.0.push((key.clone(), DomainCounts::new(snapshot.topology(key))));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &DomainCounts> {
        self.0.iter().map(|(_, counts)| counts)
    }
}

impl WakeUp for InterPodAffinity {
    fn notices(&self, event: &Event) -> bool {
        matches!(event, Event::Pod { .. } | Event::NodeRemoved)
            || event.changes_node(|node| &node.labels)
            || event.object::<Namespace>().is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        let Event::Pod { old, new, .. } = *event else { return true };
        let any_selects =
            |holder, kind, other| terms(holder, kind).any(|term| selects(term, other, snapshot));
        // A partner's departure counts too: it may leave the pod the first of its kind.
        let changes_affinity = |other| {
            any_selects(pod, AffinityKind::Requires, other)
                || nominees::has_shared_affinity(other, pod, snapshot)
        };
        // Placing a nominee ends its nomination, which the pod's message may name as the cause.
        let ended = old.or(new.filter(|new| new.nominated_node.is_some()));
        event.pods().any(changes_affinity)
            || ended.is_some_and(|other| {
                any_selects(pod, AffinityKind::Forbids, other)
                    || any_selects(other, AffinityKind::Forbids, pod)
            })
    }
}
