use serde::Deserialize;

use super::{Metadata, Needs, Whole, nullable};
use crate::model::{Image, Interned, List, Node, Resources, Sym, Taint};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireNode<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(deserialize_with = "nullable")]
    spec: Spec,
    #[serde(deserialize_with = "nullable")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: List<Taint>,
    unschedulable: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    declared_features: List<Sym>,
    allocatable: Option<Resources>,
    capacity: Resources,
    images: List<WireImage>,
    node_info: Option<NodeInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireImage {
    names: List<Sym>,
    size_bytes: i64,
}

impl Node {
    /// Decodes an API object or a manifest, and keeps of the rest only what `needs` names.
    pub fn from_json(json: &str, needs: &Needs) -> serde_json::Result<Self> {
        let WireNode { metadata, spec, status } = serde_json::from_str(json)?;
        let named = |image: WireImage| {
            image.names.into_iter().map(move |name| Image { name, bytes: image.size_bytes })
        };
        let mut images: Vec<_> = status.images.into_iter().flat_map(named).collect();
        images.sort_by(|a, b| a.name.cmp(&b.name));
        images.dedup_by(|a, b| a.name == b.name);
        Ok(Self {
            annotations: metadata.declared_annotations(needs)?,
            json: needs.kept(Whole::Nodes, json)?,
            name: metadata.name.into(),
            labels: metadata.labels,
            taints: spec.taints,
            kubelet_minor: status
                .node_info
                .and_then(|it| it.kubelet_version?.split('.').nth(1)?.parse().ok()),
            features: Interned::new(status.declared_features),
            unschedulable: spec.unschedulable.unwrap_or_default(),
            allocatable: Interned::new(status.allocatable.unwrap_or(status.capacity)),
            images: Interned::new(images.into()),
        })
    }
}
