use berth_framework::{Cache, Kind, ObjectKey, Pod, Selector, Sym, Watched};
use serde::Deserialize;

use super::{Class, CommonSpec, Owner, Size, Terms, Wire, named};

/// The annotation that asks a claim's provisioner for a volume that this node can use.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A PersistentVolumeClaim.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Wire<Spec>")]
pub struct Claim {
    /// `None` in a manifest that no API server has seen.
    pub uid: Option<Box<str>>,
    pub version: Box<str>,
    pub terms: Terms,
    pub selector: Option<Selector>,
    /// Its owner may have asked for this volume, so the claim need not be bound yet.
    pub volume_name: Option<Sym>,
    pub selected_node: Option<Sym>,
    pub terminating: bool,
    pub lost: bool,
    class: Option<Sym>,
    bind_completed: bool,
    controller: Option<Owner>,
}

impl Watched for Claim {
    const KIND: Kind = Kind::core("PersistentVolumeClaim", "persistentvolumeclaims");
}

impl Claim {
    pub fn is_manifest(&self) -> bool {
        self.uid.is_none()
    }

    /// A manifest is taken at its word, since no controller will come to bind it.
    pub fn bound_volume(&self) -> Option<&Sym> {
        self.volume_name.as_ref().filter(|_| self.bind_completed || self.is_manifest())
    }

    /// A manifest that names no class gets the default one, as it would on admission.
    pub fn class<'a>(&'a self, cache: &'a Cache) -> Option<(&'a Sym, &'a Class)> {
        match (&self.class, &self.uid) {
            (Some(name), _) => Some((name, named(cache, name)?)),
            (None, Some(_)) => None,
            (None, None) => {
                let defaults =
                    cache.objects_in::<Class>(&Sym::default()).filter(|(_, class)| class.is_default);
                defaults.min_by_key(|(name, _)| *name)
            }
        }
    }

    pub fn class_name(&self) -> Option<&Sym> {
        self.class.as_ref().filter(|name| !name.is_empty())
    }

    pub fn is_for_one_pod(&self) -> bool {
        self.terms.access_modes.iter().any(|mode| mode.as_str() == "ReadWriteOncePod")
    }

    /// Whether pods on several nodes may mount it at the same time.
    pub fn is_multi_node(&self) -> bool {
        self.terms.access_modes.iter().any(|mode| matches!(mode.as_str(), "ReadWriteMany" | "ReadOnlyMany"))
    }

    /// A pod from a manifest has no real UID, so its name has to do.
    pub fn is_owned_by(&self, pod: &Pod) -> bool {
        self.controller.as_ref().is_some_and(|owner| {
            owner.uid.as_deref() == Some(&pod.uid)
                || (owner.name.as_ref() == Some(&pod.name) && *pod.uid == pod.to_string())
        })
    }
}

pub fn claim_key(pod: &Pod, name: &Sym) -> ObjectKey {
    ObjectKey { namespace: pod.namespace().clone(), name: name.clone() }
}

pub fn uses_claim(pod: &Pod, key: &ObjectKey) -> bool {
    *pod.namespace() == key.namespace && pod.volume_claims().iter().any(|used| used.name == key.name)
}

/// Those of the pod's claims that exist.
pub fn claims_of<'a>(pod: &'a Pod, cache: &'a Cache) -> impl Iterator<Item = &'a Claim> {
    pod.volume_claims().iter().filter_map(|used| cache.object(pod.namespace(), &used.name))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(flatten)]
    common: CommonSpec,
    resources: Option<Resources>,
    selector: Option<Selector>,
    volume_name: Sym,
}

#[derive(Deserialize)]
struct Resources {
    requests: Option<Size>,
}

impl From<Wire<Spec>> for Claim {
    fn from(Wire { metadata, spec, status }: Wire<Spec>) -> Self {
        let (spec, annotations) = (spec.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        Self {
            uid: metadata.uid,
            version: metadata.resource_version.unwrap_or_default(),
            class: annotations.class.or_else(|| spec.common.storage_class_name.clone()),
            terms: spec.common.terms(spec.resources.and_then(|resources| resources.requests)),
            selector: spec.selector,
            volume_name: spec.volume_name.non_empty(),
            selected_node: annotations.selected_node,
            terminating: metadata.deletion_timestamp.is_some(),
            lost: status.is_some_and(|status| status.phase.as_deref() == Some("Lost")),
            bind_completed: annotations.bind_completed.is_some(),
            controller: metadata.owner_references.into_iter().find(|owner| owner.controller == Some(true)),
        }
    }
}
