use serde::Deserialize;

use super::nullable;
use crate::model::{
    AffinityKind, AffinityTerm, Interned, Labels, List, NodeAffinity, Operator, Selector, Sym,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    #[serde(deserialize_with = "nullable")]
    pub node_affinity: NodeAffinity,
    #[serde(deserialize_with = "nullable")]
    pod_affinity: Terms,
    #[serde(deserialize_with = "nullable")]
    pod_anti_affinity: Terms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: List<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: List<Weighted>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Weighted {
    weight: i32,
    pod_affinity_term: Term,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    topology_key: Sym,
    label_selector: Option<Selector>,
    namespaces: List<Sym>,
    namespace_selector: Option<Selector>,
    match_label_keys: List<Sym>,
    mismatch_label_keys: List<Sym>,
}

impl Affinity {
    /// The API server folds label keys into the selector when it creates a pod. For a manifest that it
    /// has not seen, pass the pod's labels as `unfolded`.
    pub fn pod_terms(&self, namespace: &Sym, unfolded: Option<&Labels>) -> List<Interned<AffinityTerm>> {
        let attracting = self.pod_affinity.with_kinds(AffinityKind::Requires, 1);
        let repelling = self.pod_anti_affinity.with_kinds(AffinityKind::Forbids, -1);
        attracting.chain(repelling).map(|(kind, term)| term.to_model(kind, namespace, unfolded)).collect()
    }
}

impl Terms {
    fn with_kinds(&self, required: AffinityKind, sign: i64) -> impl Iterator<Item = (AffinityKind, &Term)> {
        let preferred = self.preferred.iter().map(move |weighted| {
            (AffinityKind::Prefers(sign * i64::from(weighted.weight)), &weighted.pod_affinity_term)
        });
        self.required.iter().map(move |term| (required, term)).chain(preferred)
    }
}

impl Term {
    fn to_model(&self, kind: AffinityKind, own: &Sym, unfolded: Option<&Labels>) -> Interned<AffinityTerm> {
        let mut namespaces = self.namespaces.to_vec();
        if namespaces.is_empty() && self.namespace_selector.is_none() {
            namespaces.push(own.clone());
        }
        namespaces.sort();
        let selector = self.label_selector.as_ref().map(|selector| match unfolded {
            Some(labels) => selector
                .and_own_values(&self.match_label_keys, Operator::In, labels)
                .and_own_values(&self.mismatch_label_keys, Operator::NotIn, labels),
            None => selector.clone(),
        });
        Interned::new(AffinityTerm {
            kind,
            topology_key: self.topology_key.clone(),
            selector,
            namespaces: namespaces.into(),
            namespace_selector: self.namespace_selector.clone(),
        })
    }
}
