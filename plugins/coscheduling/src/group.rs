//! One view of a PodGroup, whichever API it comes from.

use std::{collections::BTreeMap, time::Duration};

use berth_framework::{Cache, Event, Kind, Labelled, ObjectKey, Pod, Resources, Sym, Watched};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Client, api::GetParams, core::Request};
use serde::{Deserialize, de::IgnoredAny};

use crate::{custom, native};

pub const GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";

/// Both APIs may have a group of the same name. No object's name can hold an `@`.
const NATIVE_SUFFIX: &str = "@scheduling.k8s.io";

const READ_PAUSE: Duration = Duration::from_millis(500);

/// What a PodGroup asks for.
#[derive(Clone, Default, PartialEq)]
pub struct Group {
    /// Tells a group from an earlier one of the same name.
    pub uid: Sym,
    pub created: Option<Timestamp>,
    pub quorum: usize,
    pub min_resources: Option<Resources>,
    pub timeout_seconds: Option<i32>,
    pub required_topology: Option<Sym>,
    pub preferred_topology: Vec<Sym>,
    pub never_preempts: bool,
    pub disrupted_whole: bool,
    /// Why Berth cannot honour it.
    pub problem: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    #[serde(default)]
    uid: Sym,
    creation_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, Option<String>>>,
    labels: Option<BTreeMap<String, IgnoredAny>>,
}

const PREFIX: &str = "berth.sched/";
const ANNOTATIONS: [&str; 3] =
    ["berth.sched/required-topology", "berth.sched/preferred-topology", "berth.sched/disruption"];

/// More would only multiply the work of each trial.
const MAX_PREFERRED_LEVELS: usize = 8;

impl Group {
    pub fn new(metadata: Metadata, quorum: Option<i32>) -> Self {
        let mut annotations = metadata.annotations.unwrap_or_default();
        let [required_topology, preferred_topology, disruption] =
            ANNOTATIONS.map(|key| annotations.remove(key).flatten().unwrap_or_default());
        let unknown = annotations.into_keys().find(|key| key.to_ascii_lowercase().starts_with(PREFIX));
        let misplaced = metadata.labels.into_iter().flatten().find(|(key, _)| ANNOTATIONS.contains(&&**key));
        let labels = |list: &str| -> Vec<Sym> {
            list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Sym::from).collect()
        };
        let (mut required, preferred) = (labels(&required_topology), labels(&preferred_topology));
        let problem = if let Some(key) = unknown {
            Some(format!("its annotation {key} is not one of {}", ANNOTATIONS.join(", ")))
        } else if let Some((key, _)) = misplaced {
            Some(format!("{key} must be an annotation, not a label"))
        } else if required.len() > 1 {
            Some("its annotation berth.sched/required-topology must name one label".into())
        } else if preferred.len() > MAX_PREFERRED_LEVELS {
            Some(format!(
                "its annotation berth.sched/preferred-topology names more than {MAX_PREFERRED_LEVELS} labels"
            ))
        } else if !matches!(disruption.trim(), "" | "single" | "all") {
            Some("its annotation berth.sched/disruption must be `single` or `all`".into())
        } else {
            None
        };
        Self {
            uid: metadata.uid,
            created: metadata.creation_timestamp.map(|time| time.0),
            quorum: quorum.unwrap_or(1).max(1) as usize,
            required_topology: required.pop(),
            preferred_topology: preferred,
            disrupted_whole: disruption.trim() == "all",
            problem,
            ..Self::default()
        }
    }
}

/// The status is kept beside the group. It takes no part in comparisons, so that writing it wakes no member.
pub struct Stored<S> {
    pub group: Group,
    pub status: S,
}

impl<S> PartialEq for Stored<S> {
    fn eq(&self, other: &Self) -> bool {
        self.group == other.group
    }
}

/// Where a group's object is.
#[derive(PartialEq)]
pub struct Address {
    pub is_native: bool,
    pub object: ObjectKey,
}

impl Address {
    /// A pod that joins both ways is in the native group.
    pub fn of_member(pod: &Pod, label: &Sym) -> Option<Self> {
        let native = pod.shape.native_group.as_ref();
        let name = native.or(pod.label(label))?.clone().non_empty()?;
        Some(Self {
            is_native: native.is_some(),
            object: ObjectKey { namespace: pod.namespace().clone(), name },
        })
    }

    pub fn of_group(key: &ObjectKey) -> Self {
        let native = key.name.strip_suffix(NATIVE_SUFFIX).map(Sym::from);
        let is_native = native.is_some();
        let name = native.unwrap_or_else(|| key.name.clone());
        Self { is_native, object: ObjectKey { namespace: key.namespace.clone(), name } }
    }

    pub fn of_event(event: &Event) -> Option<Self> {
        let native = event.object::<native::PodGroup>();
        let object = native.or(event.object::<custom::PodGroup>())?.clone();
        Some(Self { is_native: native.is_some(), object })
    }

    /// As the engine knows the group.
    pub fn key(self) -> ObjectKey {
        let ObjectKey { namespace, name } = self.object;
        ObjectKey {
            namespace,
            name: if self.is_native { format!("{name}{NATIVE_SUFFIX}").into() } else { name },
        }
    }

    pub fn kind(&self) -> Kind {
        if self.is_native { native::PodGroup::KIND } else { custom::PodGroup::KIND }
    }

    pub fn collection(&self) -> String {
        format!("/apis/{}/namespaces/{}/podgroups", self.kind().api_version(), self.object.namespace)
    }

    pub fn find<'a>(&self, snapshot: &'a Cache) -> Option<&'a Group> {
        let ObjectKey { namespace, name } = &self.object;
        match self.is_native {
            true => Some(&snapshot.object::<native::PodGroup>(namespace, name)?.0.group),
            false => Some(&snapshot.object::<custom::PodGroup>(namespace, name)?.0.group),
        }
    }

    /// Reads the group from the API server, not from a watch that may lag. It goes on through failures that may
    /// pass, since giving up would give away the gang's room. The gang's timeout ends that.
    pub async fn read(&self, client: &Client) -> kube::Result<Group> {
        loop {
            match self.read_once(client).await {
                Err(kube::Error::Api(status)) if status.code == 429 || status.code >= 500 => {}
                Err(kube::Error::HyperError(_) | kube::Error::Service(_)) => {}
                answer => return answer,
            }
            tokio::time::sleep(READ_PAUSE).await;
        }
    }

    async fn read_once(&self, client: &Client) -> kube::Result<Group> {
        let request = Request::new(self.collection()).get(&self.object.name, &GetParams::default());
        let request = request.map_err(kube::Error::BuildRequest)?;
        Ok(match self.is_native {
            true => client.request::<native::PodGroup>(request).await?.0.group,
            false => client.request::<custom::PodGroup>(request).await?.0.group,
        })
    }
}
