//! What an object from a file needs, and one from a cluster does not.

use anyhow::{Context, bail};
use berth_framework::{Kind, Node, Pod};
use serde_json::Value;

use super::{Loader, check_name};
use crate::simulate::{
    files::{Object, Sink},
    kinds::WORKLOADS,
};

/// A larger pod is decoded only after [`check_name`].
const MAX_UNCHECKED_POD_BYTES: usize = 64 << 10;

impl Sink for Loader {
    fn take(&mut self, object: Object) -> anyhow::Result<()> {
        self.count_object();
        self.add_from_file(object)
    }

    fn take_if_sound(&mut self, kind: Kind, json: &str) -> bool {
        let is_taken = self.needs.watches.iter().all(|watch| watch.kind != kind)
            && match kind {
                Kind::POD if json.len() > MAX_UNCHECKED_POD_BYTES => false,
                Kind::POD => Pod::from_json(json, &self.needs).is_ok_and(|pod| {
                    !pod.name.is_empty()
                        && check_name(&pod.name).is_ok()
                        && self.add_pod(pod.into(), json, 1).is_ok()
                }),
                _ => (Node::from_json(json, &self.needs).ok())
                    .filter(|node| !node.name.is_empty() && self.copies.count(&node.name) == 0)
                    .map(|node| self.add_node(node))
                    .is_some(),
            };
        if is_taken {
            self.count_object();
        }
        is_taken
    }
}

impl Loader {
    fn add_from_file(&mut self, object: Object) -> anyhow::Result<()> {
        let mut essential = [Kind::POD, Kind::NODE].into_iter().chain(WORKLOADS);
        if let Some(kind) = essential.find(|kind| kind.kind == object.kind) {
            // Skipping one would give a wrong answer. But custom resources share these names.
            let is_custom = object.api_version.split_once('/').is_some_and(|(group, _)| group.contains('.'));
            if !object.is(kind) && !is_custom {
                bail!("its apiVersion is {:?}; write {:?}", object.api_version, kind.api_version());
            }
            if object.name.is_empty() && !is_custom {
                return self.add_unnamed(object);
            }
        }
        let is_workload = self.workloads.add(object)?;
        if !self.add(object)? && !is_workload {
            // Another version or group of a kind that is read would otherwise look like a fault of ours.
            let mut known = self.kinds().into_iter().chain(WORKLOADS);
            let kind = match known.any(|kind| kind.kind == object.kind) {
                true => format!("{} ({})", object.kind, object.api_version),
                false => object.kind.into(),
            };
            *self.world.skipped.entry(kind).or_default() += 1;
        }
        Ok(())
    }

    fn add_unnamed(&mut self, object: Object) -> anyhow::Result<()> {
        let mut whole: Value = serde_json::from_str(object.json)?;
        let prefix = whole["metadata"]["generateName"].as_str().context("it has no `metadata.name`")?;
        self.generated_names += 1;
        let name = format!("{prefix}{}", self.generated_names);
        whole["metadata"]["name"] = name.as_str().into();
        self.add_from_file(Object { name: &name, json: &whole.to_string(), ..object })
    }
}
