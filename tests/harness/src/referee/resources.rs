//! What a pod requests of its node, computed from its spec without any of Berth's code.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

const SUFFIXES: [(&str, i128); 11] = [
    ("m", 1),
    ("", 1000),
    ("k", 1000 * 1000),
    ("M", 1000 * 1000i128.pow(2)),
    ("G", 1000 * 1000i128.pow(3)),
    ("T", 1000 * 1000i128.pow(4)),
    ("Ki", 1000 << 10),
    ("Mi", 1000 << 20),
    ("Gi", 1000 << 30),
    ("Ti", 1000 << 40),
    ("Pi", 1000 << 50),
];

/// Thousandths of each resource.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub(super) struct Resources(BTreeMap<String, i128>);

impl TryFrom<BTreeMap<String, String>> for Resources {
    type Error = anyhow::Error;

    /// The API server stores a quantity as an integer with a suffix.
    fn try_from(quantities: BTreeMap<String, String>) -> Result<Self> {
        let parse = |text: &str| {
            SUFFIXES
                .iter()
                .find_map(|(suffix, unit)| Some(text.strip_suffix(suffix)?.parse::<i128>().ok()? * unit))
        };
        let amounts = quantities.into_iter().map(|(name, text)| {
            Ok((name, parse(&text).with_context(|| format!("cannot parse the quantity {text:?}"))?))
        });
        amounts.collect::<Result<_>>().map(Self)
    }
}

impl Resources {
    pub(super) fn get(&self, name: &str) -> i128 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The resources whose amount is positive.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, i128)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount)).filter(|(_, amount)| *amount > 0)
    }

    pub(super) fn add(&mut self, other: &Self, factor: i128) {
        other.iter().for_each(|(name, amount)| *self.0.entry(name.into()).or_default() += amount * factor);
    }

    fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.0.insert(name.into(), amount.max(self.get(name)));
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Requirements,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Resources,
}

/// The total for a pod's spec, with one of the node's `pods`.
#[derive(Clone, Deserialize)]
#[serde(from = "Spec")]
pub(super) struct PodRequests(pub Resources);

impl From<Spec> for PodRequests {
    fn from(spec: Spec) -> Self {
        let (mut total, mut init_peak) = (Resources::default(), Resources::default());
        for container in &spec.init_containers {
            total.add(&container.resources.requests, 1);
            init_peak.raise_to(&total);
            if container.restart_policy != "Always" {
                total.add(&container.resources.requests, -1);
            }
        }
        spec.containers.iter().for_each(|container| total.add(&container.resources.requests, 1));
        total.raise_to(&init_peak);
        total.0.extend(spec.resources.requests.0);
        total.add(&spec.overhead, 1);
        total.0.insert("pods".into(), 1000);
        Self(total)
    }
}
