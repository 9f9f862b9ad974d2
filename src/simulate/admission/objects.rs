//! The fields that admission reads.

use std::collections::BTreeMap;

use berth_framework::{Labels, List, Quantity, Toleration};
use serde::{Deserialize, Serialize, Serializer};

/// What admission reads of a pod and the model does not keep.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub priority: Option<i32>,
    pub priority_class_name: Option<String>,
    pub runtime_class_name: Option<String>,
    pub containers: Option<Vec<Container>>,
    pub init_containers: Option<Vec<Container>>,
    pub resources: Option<Requirements>,
    pub overhead: Amounts,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_policy: Option<String>,
    pub resources: Option<Requirements>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Amounts(Option<BTreeMap<String, Quantity>>);

impl Amounts {
    /// Takes from `other` the resources that it does not name.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, amount) in other.0.iter().flatten() {
            self.0.get_or_insert_default().entry(name.clone()).or_insert(*amount);
        }
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().flatten().map(|(name, it)| (name, format!("{}m", it.exact_milli()))))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    pub value: i32,
    pub global_default: Option<bool>,
    pub preemption_policy: Option<String>,
}

#[derive(Deserialize)]
pub struct RuntimeClass {
    pub overhead: Option<Overhead>,
    pub scheduling: Option<Scheduling>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overhead {
    pub pod_fixed: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scheduling {
    pub node_selector: Labels,
    pub tolerations: List<Toleration>,
}

#[derive(Deserialize)]
pub struct LimitRange {
    pub spec: Option<Limits>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub limits: List<Limit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Limit {
    pub r#type: String,
    pub default: Amounts,
    pub default_request: Amounts,
    pub max: Amounts,
    pub min: Amounts,
}

impl LimitRange {
    /// What a container gets that names neither a request nor a limit.
    pub fn defaults(self) -> Requirements {
        let mut defaults = Requirements::default();
        for limit in self.spec.unwrap_or_default().limits.iter().filter(|it| it.r#type == "Container") {
            [&limit.default, &limit.max].into_iter().for_each(|it| defaults.limits.fill_from(it));
            let requests = [&limit.default_request, &limit.default, &limit.max, &limit.min];
            requests.into_iter().for_each(|it| defaults.requests.fill_from(it));
        }
        defaults
    }
}
