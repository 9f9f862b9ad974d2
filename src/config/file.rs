//! The file as it is written: `kubescheduler.config.k8s.io/v1`, before defaults.
//!
//! Every field is an `Option`, because a template often leaves a key without a value.

use berth_framework::Point;
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_path_to_error::{Path, Segment};

use super::{election::LeaderElection, error::Invalid, extender::ExtenderSpec};

pub const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
pub const KIND: &str = "KubeSchedulerConfiguration";

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    pub parallelism: Option<i32>,
    pub leader_election: Option<LeaderElection>,
    pub client_connection: Option<ClientConnection>,
    pub percentage_of_nodes_to_score: Option<i32>,
    pub pod_initial_backoff_seconds: Option<i64>,
    pub pod_max_backoff_seconds: Option<i64>,
    pub profiles: Option<Vec<Profile>>,
    pub extenders: Option<Vec<ExtenderSpec>>,
    #[serde(rename = "enableProfiling")]
    _enable_profiling: Option<bool>,
    #[serde(rename = "enableContentionProfiling")]
    _enable_contention_profiling: Option<bool>,
    #[serde(rename = "delayCacheUntilActive")]
    _delay_cache_until_active: Option<bool>,
}

impl File {
    pub fn from_json(document: Value) -> Result<Self, Invalid> {
        let Value::Object(mut fields) = document else {
            return Err(Invalid::new(
                "",
                format!("expected a map that starts with `apiVersion: {API_VERSION}`"),
            ));
        };
        if fields.get("kind").is_some_and(|kind| kind == "ConfigMap") {
            let problem =
                format!("this is a ConfigMap: pass the {KIND} under its `data` as a file of its own");
            return Err(Invalid::new("kind", problem));
        }
        // These come first, since another kind or version would explain every other complaint.
        for (field, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if !take_constant(&mut fields, field, expected)? {
                return Err(Invalid::new("", format!("`{field}` is missing: add `{field}: {expected}`")));
            }
        }
        serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
            match misplaced_list(error.path()) {
                Some(path) => {
                    Invalid::new(path, "expected a map, not a list: write `key: value` without `-`")
                }
                None => Invalid::new(error.path(), error.inner()),
            }
        })
    }
}

/// serde takes a list for a struct's fields in order, and then blames some element of it.
fn misplaced_list(path: &Path) -> Option<String> {
    const LISTS: [&str; 6] =
        ["extenders", "managedResources", "profiles", "pluginConfig", "enabled", "disabled"];
    let mut walked = String::new();
    for segment in path {
        match segment {
            Segment::Seq { .. } if !LISTS.iter().any(|list| walked.ends_with(list)) => return Some(walked),
            Segment::Map { .. } if !walked.is_empty() => walked.push('.'),
            _ => {}
        }
        walked += &segment.to_string();
    }
    None
}

/// Removes a field that has only one right value, and tells whether it was there.
pub fn take_constant(fields: &mut Map<String, Value>, field: &str, expected: &str) -> Result<bool, Invalid> {
    match fields.remove(field) {
        None | Some(Value::Null) => Ok(false),
        Some(found) if found == expected => Ok(true),
        Some(found) => {
            let found = found.as_str().map_or_else(|| found.to_string(), str::to_owned);
            Err(Invalid::new(field, format!("`{found}` is not supported: use `{expected}`")))
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClientConnection {
    pub kubeconfig: Option<String>,
    pub accept_content_types: Option<String>,
    pub content_type: Option<String>,
    pub qps: Option<f32>,
    pub burst: Option<i32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    pub scheduler_name: Option<String>,
    pub percentage_of_nodes_to_score: Option<i32>,
    pub plugins: Option<Plugins>,
    pub plugin_config: Option<Vec<PluginConfig>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an entry with `name` and `args`")]
pub struct PluginConfig {
    pub name: String,
    pub args: Option<Map<String, Value>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Plugins {
    multi_point: Option<PluginSet>,
    pre_enqueue: Option<PluginSet>,
    queue_sort: Option<PluginSet>,
    pre_filter: Option<PluginSet>,
    filter: Option<PluginSet>,
    post_filter: Option<PluginSet>,
    pre_score: Option<PluginSet>,
    score: Option<PluginSet>,
    reserve: Option<PluginSet>,
    permit: Option<PluginSet>,
    pre_bind: Option<PluginSet>,
    bind: Option<PluginSet>,
    post_bind: Option<PluginSet>,
}

impl Plugins {
    pub fn multi_point(&self) -> &PluginSet {
        self.multi_point.as_ref().unwrap_or(&PluginSet::EMPTY)
    }

    pub fn at(&self, point: Point) -> &PluginSet {
        let set = match point {
            Point::PreEnqueue => &self.pre_enqueue,
            Point::QueueSort => &self.queue_sort,
            Point::PreFilter => &self.pre_filter,
            Point::Filter => &self.filter,
            Point::PostFilter => &self.post_filter,
            Point::PreScore => &self.pre_score,
            Point::Score => &self.score,
            Point::Reserve => &self.reserve,
            Point::Permit => &self.permit,
            Point::PreBind => &self.pre_bind,
            Point::Bind => &self.bind,
            Point::PostBind => &self.post_bind,
        };
        set.as_ref().unwrap_or(&PluginSet::EMPTY)
    }

    /// Every set, with its key.
    pub fn sets(&self) -> impl Iterator<Item = (String, &PluginSet)> {
        let points = Point::ALL.map(|point| (point_key(point), self.at(point)));
        [("multiPoint".into(), self.multi_point())].into_iter().chain(points)
    }
}

/// The point as the file spells it.
pub fn point_key(point: Point) -> String {
    let (initial, rest) = point.name().split_at(1);
    initial.to_lowercase() + rest
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with the lists `enabled` and `disabled`")]
pub struct PluginSet {
    enabled: Option<Vec<Plugin>>,
    disabled: Option<Vec<Plugin>>,
}

impl PluginSet {
    const EMPTY: Self = Self { enabled: None, disabled: None };

    pub fn enabled(&self) -> &[Plugin] {
        self.enabled.as_deref().unwrap_or_default()
    }

    pub fn disabled(&self) -> &[Plugin] {
        self.disabled.as_deref().unwrap_or_default()
    }

    pub fn disables(&self, name: &str) -> bool {
        self.disabled().iter().any(|plugin| plugin.name == name || plugin.name == Plugin::EVERY)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an entry like `- name: NodeAffinity`")]
pub struct Plugin {
    pub name: String,
    pub weight: Option<i32>,
}

impl Plugin {
    /// The name that stands for all plugins in a `disabled` list.
    pub const EVERY: &str = "*";

    pub fn score_weight(&self) -> i32 {
        self.weight.unwrap_or_default().max(1)
    }
}
