use std::{slice, sync::Arc};

use berth_framework::{Interned, Kind, List, Sym, Taint, Uid, Watched};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer};

use super::{
    Allocation, Amounts, Config, Readiness, Selector, Unknown, allocation::DeviceStatus, kind, nullable,
};

/// Keeps an allocated claim from being deleted. The claim controller removes it.
pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// Marks the claim that a scheduler made for a pod's extended resources.
pub const EXTENDED_RESOURCES: &str = "resource.kubernetes.io/extended-resource-claim";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Metadata,
    #[serde(deserialize_with = "spec")]
    pub spec: Interned<Spec>,
    #[serde(deserialize_with = "nullable")]
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(deserialize_with = "nullable")]
    pub uid: String,
    #[serde(deserialize_with = "version")]
    pub resource_version: u64,
    pub deletion_timestamp: Option<Time>,
    finalizers: List<Sym>,
    owner_references: List<Owner>,
    #[serde(deserialize_with = "nullable")]
    annotations: Annotations,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Owner {
    uid: Uid,
    controller: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    extended_resources: Option<Sym>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub allocation: Option<Arc<Allocation>>,
    pub reserved_for: List<Consumer>,
    devices: List<DeviceStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Consumer {
    uid: Uid,
}

impl Watched for Claim {
    const KIND: Kind = kind("v1", "ResourceClaim", "resourceclaims");
}

impl Claim {
    pub fn controller(&self) -> Option<&Uid> {
        let mut owners = self.metadata.owner_references.iter();
        owners.find(|owner| owner.controller == Some(true)).map(|owner| &owner.uid)
    }

    /// The pod whose extended resources this claim stands for.
    pub fn made_for(&self) -> Option<&Uid> {
        self.controller().filter(|_| self.metadata.annotations.extended_resources.as_deref() == Some("true"))
    }

    pub fn is_protected(&self) -> bool {
        self.metadata.finalizers.iter().any(|finalizer| &**finalizer == FINALIZER)
    }

    pub fn is_released_and_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() && self.status.allocation.is_none() && !self.is_protected()
    }

    pub fn is_reserved_for(&self, pod: &Uid) -> bool {
        self.status.reserved_for.iter().any(|consumer| consumer.uid == *pod)
    }

    pub fn is_reserved_for_others(&self, pod: &Uid) -> bool {
        self.status.reserved_for.iter().any(|consumer| consumer.uid != *pod)
    }

    pub fn has(&self, allocation: &Allocation) -> bool {
        self.status.allocation.as_ref().is_some_and(|own| own.is_same(allocation))
    }

    pub fn readiness(&self) -> Readiness {
        self.status.allocation.as_ref().map_or(Readiness::Ready, |it| it.readiness(&self.status.devices))
    }
}

/// A ResourceClaimTemplate.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Template {
    /// Of a claim's metadata and spec, as the template's own spec is.
    #[serde(deserialize_with = "nullable")]
    pub spec: Claim,
}

impl Watched for Template {
    const KIND: Kind = kind("v1", "ResourceClaimTemplate", "resourceclaimtemplates");
}

/// What a claim asks for. The claims of one template share it.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub requests: List<Request>,
    pub constraints: List<Constraint>,
    pub config: List<Config>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub name: Sym,
    exactly: Option<Ask>,
    pub first_available: List<Ask>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// One way to meet a request.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ask {
    /// Only an alternative has one.
    pub name: Option<Sym>,
    pub device_class_name: Sym,
    pub selectors: List<Selector>,
    #[serde(deserialize_with = "nullable")]
    pub allocation_mode: Mode,
    count: Option<i64>,
    #[serde(deserialize_with = "nullable")]
    pub admin_access: bool,
    pub tolerations: List<Toleration>,
    #[serde(deserialize_with = "nullable")]
    pub capacity: CapacityAsk,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum Mode {
    #[default]
    #[serde(alias = "")]
    ExactCount,
    All,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct CapacityAsk {
    #[serde(deserialize_with = "nullable")]
    pub requests: Amounts,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(flatten)]
    pub rule: berth_framework::Toleration,
    pub toleration_seconds: Option<i64>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Constraint {
    /// Empty means every request.
    pub requests: List<Sym>,
    pub match_attribute: Option<Sym>,
    pub distinct_attribute: Option<Sym>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// The `matchAttribute` or the `distinctAttribute` of a constraint.
pub struct ConstraintRule<'a> {
    pub requests: &'a [Sym],
    pub attribute: &'a Sym,
    pub requires_match: bool,
}

impl Spec {
    pub fn constraint_rules(&self) -> impl Iterator<Item = ConstraintRule<'_>> {
        self.constraints.iter().flat_map(|it| {
            let attributes = [(&it.match_attribute, true), (&it.distinct_attribute, false)];
            attributes.into_iter().filter_map(|(attribute, requires_match)| {
                Some(ConstraintRule {
                    requests: &it.requests,
                    attribute: attribute.as_ref()?,
                    requires_match,
                })
            })
        })
    }

    pub fn unsupported_field(&self) -> Option<String> {
        let constraint = |it: &Constraint| {
            let is_empty = it.match_attribute.is_none() && it.distinct_attribute.is_none();
            let path = "spec.devices.constraints[]";
            it.unknown.under(path).or_else(|| is_empty.then(|| format!("{path} without an attribute")))
        };
        (self.unknown.under("spec.devices"))
            .or_else(|| self.requests.iter().find_map(Request::unsupported_field))
            .or_else(|| self.constraints.iter().find_map(constraint))
            .or_else(|| self.config.iter().find_map(|it| it.unknown.under("spec.devices.config[]")))
    }
}

impl Request {
    /// A request for some devices of a class, with no further conditions.
    pub fn plain(name: Sym, class: Sym, count: i64) -> Self {
        let ask = Ask { device_class_name: class, count: Some(count), ..Ask::default() };
        Self { name, exactly: Some(ask), ..Self::default() }
    }

    /// The most wanted first.
    pub fn alternatives(&self) -> &[Ask] {
        self.exactly.as_ref().map_or(&self.first_available, slice::from_ref)
    }

    /// As an allocation names one of its alternatives.
    pub fn name_of(&self, ask: &Ask) -> Sym {
        ask.name.as_ref().map_or_else(|| self.name.clone(), |name| format!("{}/{name}", self.name).into())
    }

    /// Whether the list of a constraint or a configuration takes in this alternative.
    pub fn is_among(&self, ask: &Ask, names: &[Sym]) -> bool {
        let is_own = |name: &Sym| match name.split_once('/') {
            Some((request, alternative)) => {
                request == &*self.name && Some(alternative) == ask.name.as_deref()
            }
            None => *name == self.name,
        };
        names.is_empty() || names.iter().any(is_own)
    }

    fn unsupported_field(&self) -> Option<String> {
        let path = match self.exactly {
            Some(_) => "spec.devices.requests[].exactly",
            None => "spec.devices.requests[].firstAvailable[]",
        };
        let is_empty = self.alternatives().is_empty();
        (self.unknown.under("spec.devices.requests[]"))
            .or_else(|| is_empty.then(|| "spec.devices.requests[] without exactly or firstAvailable".into()))
            .or_else(|| self.alternatives().iter().find_map(|ask| ask.unsupported_field(path)))
    }
}

impl Ask {
    pub fn count(&self) -> usize {
        self.count.map_or(1, |count| usize::try_from(count.max(1)).unwrap_or(usize::MAX))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        use berth_framework::Effect::{NoExecute, NoSchedule};
        !matches!(taint.effect, NoSchedule | NoExecute)
            || self.tolerations.iter().any(|toleration| toleration.rule.tolerates(taint))
    }

    fn unsupported_field(&self, path: &str) -> Option<String> {
        let nested = (self.selectors.iter().find_map(|it| it.unknown.under("selectors[]")))
            .or_else(|| self.capacity.unknown.under("capacity"))
            .or_else(|| (self.allocation_mode == Mode::Unknown).then(|| "allocationMode's value".into()));
        self.unknown.under(path).or_else(|| nested.map(|field| format!("{path}.{field}")))
    }
}

fn spec<'de, D: Deserializer<'de>>(input: D) -> Result<Interned<Spec>, D::Error> {
    #[derive(Default, Deserialize)]
    struct Outer {
        devices: Option<Spec>,
    }
    Ok(Interned::new(nullable::<D, Outer>(input)?.devices.unwrap_or_default()))
}

/// The versions of one object are numbers that only grow.
fn version<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(nullable::<D, String>(input)?.parse().unwrap_or(0))
}
