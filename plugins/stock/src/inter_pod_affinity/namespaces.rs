//! Which namespaces a term reaches into.

use berth_framework::{
    AffinityKind, AffinityTerm, Cache, Kind, Labels, Pod, PodQuery, Selector, Sym, Watched,
};
use serde::Deserialize;

#[derive(PartialEq, Deserialize)]
pub struct Namespace {
    metadata: Metadata,
}

#[derive(PartialEq, Deserialize)]
struct Metadata {
    #[serde(default)]
    labels: Labels,
}

impl Watched for Namespace {
    const KIND: Kind = Kind::core("Namespace", "namespaces");
    const NAMESPACED: bool = false;
}

/// Whether the term reaches into the pod's namespace.
pub fn cover(term: &AffinityTerm, pod: &Pod, snapshot: &Cache) -> bool {
    let selected = |selector: &Selector| match snapshot.object::<Namespace>(&Sym::default(), pod.namespace())
    {
        Some(namespace) => selector.matches(&namespace.metadata.labels),
        None => selector.matches(&Labels::default()),
    };
    term.namespaces.contains(pod.namespace()) || term.namespace_selector.as_ref().is_some_and(selected)
}

/// The pods that the term selects, or `None` if it can select none.
pub fn query(term: &AffinityTerm, snapshot: &Cache) -> Option<PodQuery> {
    let namespaces = match &term.namespace_selector {
        None => Some(term.namespaces.clone()),
        Some(selector) if selector.is_empty() => None,
        Some(selector) => {
            let all = snapshot.objects_in::<Namespace>(&Sym::default());
            let selected = all.filter(|(_, it)| selector.matches(&it.metadata.labels)).map(|(name, _)| name);
            let mut names: Vec<_> = selected.chain(&term.namespaces).cloned().collect();
            names.sort();
            Some(names.into())
        }
    };
    Some(PodQuery { namespaces, selector: term.selector.clone()?, counts_terminating: true })
}

/// The pods that every required affinity term of `pod` selects. `None` if it has no term, or one selects no pod.
pub fn build_affinity_query(pod: &Pod, snapshot: &Cache) -> Option<PodQuery> {
    let queries: Option<Vec<_>> =
        super::terms(pod, AffinityKind::Requires).map(|term| query(term, snapshot)).collect();
    queries?.into_iter().reduce(both)
}

/// The pods that both queries select.
fn both(first: PodQuery, second: PodQuery) -> PodQuery {
    let namespaces = match (first.namespaces, second.namespaces) {
        (Some(first), Some(second)) => Some(first.into_iter().filter(|name| second.contains(name)).collect()),
        (first, second) => first.or(second),
    };
    PodQuery { namespaces, selector: first.selector.and(&second.selector), counts_terminating: true }
}
