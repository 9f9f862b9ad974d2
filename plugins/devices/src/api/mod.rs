//! Slim views of the `resource.k8s.io` objects.

mod allocation;
mod amount;
mod capacity;
mod claim;
mod class;
mod device;
mod slice;
mod taint_rule;
mod traits;

use std::collections::BTreeMap;

use berth_framework::{Kind, Sym, nullable};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;

pub use self::{
    allocation::{Allocation, Assignment, Readiness},
    amount::{Amount, Amounts},
    capacity::Capacity,
    claim::{Ask, Claim, EXTENDED_RESOURCES, FINALIZER, Mode, Request, Spec, Template, Toleration},
    class::Class,
    device::{Device, Reach, selects},
    slice::{Counters, PoolId, Slice, SliceSpec},
    taint_rule::{Rule, TaintRule},
    traits::{Attribute, Traits},
};

const fn kind(version: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind { group: "resource.k8s.io", version, kind, plural }
}

/// Flattened into a struct, it names a field that the struct lacks. Such a field may be a rule that Berth
/// would break by ignoring it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Sym, Option<IgnoredAny>>")]
pub struct Unknown(Option<Sym>);

impl Unknown {
    /// The field's path, given its parent's.
    fn under(&self, parent: &str) -> Option<String> {
        self.0.as_ref().map(|field| format!("{parent}.{field}"))
    }
}

impl From<BTreeMap<Sym, Option<IgnoredAny>>> for Unknown {
    fn from(fields: BTreeMap<Sym, Option<IgnoredAny>>) -> Self {
        Self(fields.into_iter().find_map(|(name, value)| value.map(|_| name)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Selector {
    cel: Cel,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Cel {
    expression: Sym,
}

impl Selector {
    pub fn expression(&self) -> &Sym {
        &self.cel.expression
    }
}

/// Settings for a driver, which the scheduler only copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Config {
    /// Empty means every request.
    pub requests: berth_framework::List<Sym>,
    /// JSON text.
    #[serde(deserialize_with = "json_text")]
    pub opaque: Sym,
    #[serde(flatten)]
    unknown: Unknown,
}

fn json_text<'de, D: Deserializer<'de>>(input: D) -> Result<Sym, D::Error> {
    Ok(Box::<RawValue>::deserialize(input)?.get().into())
}
