use std::{fmt, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    AffinityTerm, DeviceClaim, Disk, ExtendedRequest, Interned, Json, Labelled, Labels, List, Node,
    NodeAffinity, Requests, Selector, SpreadConstraint, Sym, Tolerations, VolumeClaim, Volumes,
};

/// What identifies a pod. Names are reused; UIDs are not.
pub type Uid = Arc<str>;

/// One pod. What it has in common with its replicas is in its [`Shape`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// For a manifest in a simulation, `namespace/name`.
    pub uid: Uid,
    /// Without its namespace, which is in the shape.
    pub name: Box<str>,
    /// Equal shapes are one value, so comparing or hashing them is free.
    pub shape: Interned<Shape>,
    /// The labels that controllers make different for each replica.
    pub own_labels: Labels,
    /// `None` if no volume needs anything of the node.
    pub volumes: Option<Box<Volumes>>,
    /// Without the entries for which the claim controller found that no claim is needed.
    pub device_claims: List<DeviceClaim>,
    /// Set once the API server has bound the pod.
    pub node_name: Option<Sym>,
    /// As its status says. [`Cache::nomination`](crate::Cache::nomination) is more recent.
    pub nominated_node: Option<Sym>,
    /// To the second. A simulation dates a pending manifest as late as any pod.
    pub created: Timestamp,
    /// When its kubelet took it on.
    pub started: Option<Timestamp>,
    /// Whether it is being deleted. It takes up room until it is gone.
    pub terminating: bool,
    /// Whether its `DisruptionTarget` condition says that a scheduler preempted it.
    pub preempted: bool,
    /// Only a live pod takes up room.
    pub phase: Phase,
    /// Whether its `status.phase` is `Running`.
    pub running: bool,
    /// The `PodScheduled` condition, while it is false.
    pub pending: Option<Box<Pending>>,
    /// Read through [`annotation`](Self::annotation) and [`json`](Self::json).
    pub extras: Option<Box<PodExtras>>,
}

impl Pod {
    /// `default` if a manifest names none.
    pub fn namespace(&self) -> &Sym {
        &self.shape.namespace
    }

    /// Those that its replicas share, and then its own.
    pub fn labels(&self) -> impl Iterator<Item = (&Sym, &Sym)> {
        self.shape.labels.iter().chain(self.own_labels.iter())
    }

    /// Each once, those of ephemeral volumes included.
    pub fn volume_claims(&self) -> &[VolumeClaim] {
        self.volumes.as_ref().map_or(&[], |volumes| &volumes.claims)
    }

    /// Those that it names in place, and not through a claim.
    pub fn disks(&self) -> &[Disk] {
        self.volumes.as_ref().map_or(&[], |volumes| &volumes.disks)
    }

    /// An annotation that a plugin asked for with [`Handle::keep_annotation`](crate::Handle::keep_annotation).
    pub fn annotation(&self, key: &Sym) -> Option<&Sym> {
        self.extras.as_ref()?.annotations.label(key)
    }

    /// The whole object, if a plugin asked for it with [`Handle::keep_whole`](crate::Handle::keep_whole).
    pub fn json(&self) -> Option<&RawValue> {
        Some(&self.extras.as_ref()?.json.as_ref()?.0)
    }

    /// The pod with the requests that the node's kubelet counts for it. `None` if it has those already.
    pub fn adjust_requests(&self, node: &Node) -> Option<Self> {
        let [older, newer] = &**self.extras.as_ref()?.requests_by_kubelet.as_ref()?;
        let requests = if node.kubelet_minor.is_some_and(|minor| minor < 37) { older } else { newer };
        (*requests != self.shape.requests).then(|| {
            let shape = Shape { requests: requests.clone(), ..(*self.shape).clone() }.into();
            Self { shape, ..self.clone() }
        })
    }

    /// Whether a plugin could tell the two versions apart, leaving aside what the scheduler itself writes.
    pub fn schedules_like(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.own_labels == other.own_labels
            && self.volumes == other.volumes
            && self.device_claims == other.device_claims
            && self.terminating == other.terminating
            && self.annotations().eq(other.annotations())
    }

    fn annotations(&self) -> impl Iterator<Item = (&Sym, &Sym)> {
        self.extras.iter().flat_map(|extras| extras.annotations.iter())
    }
}

impl Labelled for Pod {
    fn label(&self, key: &Sym) -> Option<&Sym> {
        self.shape.labels.label(key).or_else(|| self.own_labels.label(key))
    }
}

/// `namespace/name`.
impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.shape.namespace, self.name)
    }
}

/// The part of a pod that its replicas share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Never empty.
    pub namespace: Sym,
    /// Without [`Pod::own_labels`]. Match selectors against the pod, which has both.
    pub labels: Labels,
    /// The owner that is marked as its controller.
    pub controller: Option<Controller>,
    /// Chooses the profile. It is `default-scheduler` if unset.
    pub scheduler_name: Sym,
    /// `spec.schedulingGroup.podGroupName`.
    pub native_group: Option<Sym>,
    /// Higher goes first, and may evict lower. It is 0 if unset.
    pub priority: i32,
    /// False for `preemptionPolicy: Never`.
    pub preempts: bool,
    /// From its status, or for a manifest from its requests and limits.
    pub qos: QosClass,
    /// With init containers, sidecars, overhead and any resize under way.
    pub requests: Requests,
    /// What `requests` sums up of extended resources, by container.
    pub extended_requests: List<ExtendedRequest>,
    /// The names in `spec.schedulingGates`.
    pub gates: List<Sym>,
    /// `spec.nodeSelector`. A node must meet both this and the required affinity.
    pub node_selector: Selector,
    /// [`Cache::nodes_required_by`](crate::Cache::nodes_required_by) applies the required part.
    pub node_affinity: NodeAffinity,
    /// Which taints do not keep it off a node.
    pub tolerations: Tolerations,
    /// Of its containers and sidecars.
    pub host_ports: List<HostPort>,
    /// What the node must list in `status.declaredFeatures`.
    pub node_features: List<&'static str>,
    /// One for each container, init containers included.
    pub images: List<Sym>,
    /// Its own constraints, without a profile's defaults.
    pub spread: List<SpreadConstraint>,
    /// Pod affinity and anti-affinity, required and preferred.
    pub affinity: List<Interned<AffinityTerm>>,
    /// Something that the pod relies on and Berth cannot honour. Such a pod is never placed.
    pub unsupported: Option<&'static str>,
}

/// The object that manages a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    /// Like `apps/v1`.
    pub api_version: Sym,
    /// For a Deployment's pod, `ReplicaSet`.
    pub kind: Sym,
    /// In the pod's namespace.
    pub name: Sym,
    /// Empty if a manifest gives none.
    pub uid: Sym,
}

/// A port that a pod takes on its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// The node's number for it, not the container's.
    pub port: i32,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: Sym,
    /// `None` is every address of the node.
    pub ip: Option<Sym>,
}

/// In the order in which they deserve room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub enum QosClass {
    /// Every container has limits for CPU and memory that equal its requests.
    Guaranteed,
    /// Some container asks for CPU or memory.
    Burstable,
    /// None does.
    #[serde(other)]
    BestEffort,
}

/// A pod's `status.phase`, as far as scheduling cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has ended well, and takes up no room.
    Succeeded,
    /// It has ended badly, and takes up no room.
    Failed,
    /// Pending, running or unknown.
    Live,
}

/// Why a pod has no node, as its `PodScheduled` condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    /// Like `Unschedulable` or `SchedulerError`.
    pub reason: Sym,
    /// The sentence for people.
    pub message: Sym,
}

/// What few pods have, or what is kept only because a plugin declared that it needs it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodExtras {
    /// Those named to [`Handle::keep_annotation`](crate::Handle::keep_annotation).
    pub annotations: Labels,
    /// Set after [`Handle::keep_whole`](crate::Handle::keep_whole).
    pub json: Option<Json>,
    /// `metadata.deletionTimestamp`: when the grace period of a terminating pod ends.
    pub grace_period_end: Option<Timestamp>,
    /// From the condition [`GROUP_EVICTION_CONDITION`]: the members of the pod's group that were created up to
    /// this time are being evicted together.
    pub group_eviction_cutoff: Option<Timestamp>,
    /// What a kubelet before 1.37 and a later one count for the pod, if its overhead makes them differ.
    pub requests_by_kubelet: Option<Box<[Requests; 2]>>,
    /// Whether the pod is pending, and an earlier attempt has set its `status.extendedResourceClaimStatus`.
    pub names_extended_claim: bool,
}

/// The type of the pod condition that records the eviction of a whole gang before its first member is deleted.
/// Its message ends with the creation time of the newest victim.
pub const GROUP_EVICTION_CONDITION: &str = "berth.sched/GroupEviction";
