//! Decodes API objects into the model. Fields that scheduling does not read are skipped, never stored.

mod affinity;
mod devices;
mod node;
mod pod;
pub mod protobuf;
mod requests;
mod volume;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use self::volume::VolumeSource;
use crate::{
    IndexKind,
    model::{Json, Labels, List, Sym, Watch},
};

/// What the enabled plugins have declared that they read, beyond the model's own fields.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// From [`Handle::watch`](crate::Handle::watch), each view once.
    pub watches: Vec<Watch>,
    /// From [`Handle::index`](crate::Handle::index), each type once.
    pub indexes: Vec<IndexKind>,
    /// The keys from [`Handle::keep_annotation`](crate::Handle::keep_annotation).
    pub annotations: Vec<String>,
    /// From [`Handle::keep_whole`](crate::Handle::keep_whole).
    pub whole: Vec<Whole>,
}

/// Objects whose JSON can be kept, at many times the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whole {
    /// Pods without a node.
    PendingPods,
    /// Pods with one, which are usually far more.
    BoundPods,
    /// Every node.
    Nodes,
}

impl Needs {
    fn kept(&self, objects: Whole, json: &str) -> serde_json::Result<Option<Json>> {
        self.whole
            .contains(&objects)
            .then(|| Ok(Json(RawValue::from_string(json.into())?.into())))
            .transpose()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: String,
    namespace: Sym,
    uid: String,
    labels: Labels,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    owner_references: List<Owner>,
}

impl Metadata<'_> {
    fn created(&self) -> Timestamp {
        self.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    fn declared_annotations(&self, needs: &Needs) -> serde_json::Result<Labels> {
        let Some(json) = self.annotations.filter(|_| !needs.annotations.is_empty()) else {
            return Ok(Labels::default());
        };
        let all: Labels = serde_json::from_str(json.get())?;
        Ok(all.partition(|key| needs.annotations.iter().any(|wanted| wanted == key)).0)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owner {
    api_version: Sym,
    kind: Sym,
    name: Sym,
    uid: Sym,
    controller: Option<bool>,
}

/// For what a kubelet reports, which the API server barely checks. A value that makes no sense counts as absent,
/// because a pod that did not decode would take up no room.
fn lenient<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(input)?.get()).unwrap_or_default())
}

/// For serde's `deserialize_with`: reads `null` as an absent field, as the API server does.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
