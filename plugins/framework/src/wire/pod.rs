use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Metadata, Needs, VolumeSource, Whole, affinity::Affinity, devices, lenient, nullable, requests, volume,
};
use crate::model::{
    Controller, GROUP_EVICTION_CONDITION, HostPort, Inclusion, Interned, Labels, List, Operator, Pending,
    Phase, Pod, PodExtras, QosClass, ResourceList, Shape, SpreadConstraint, Sym, Tolerations,
    WhenUnsatisfiable,
};

/// Labels whose value differs for each replica. Kept in the shape, they would make every shape unique.
const PER_REPLICA_LABELS: [&str; 5] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WirePod<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(deserialize_with = "nullable")]
    spec: Spec,
    #[serde(deserialize_with = "nullable")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    node_name: Option<Sym>,
    scheduler_name: Option<Sym>,
    priority: Option<i32>,
    preemption_policy: Option<String>,
    scheduling_gates: List<Gate>,
    node_selector: Labels,
    affinity: Option<Affinity>,
    tolerations: Option<Tolerations>,
    topology_spread_constraints: List<SpreadConstraint>,
    host_network: Option<bool>,
    host_users: Option<bool>,
    pub containers: List<Container>,
    pub init_containers: List<Container>,
    #[serde(deserialize_with = "nullable")]
    pub resources: Requirements,
    pub overhead: ResourceList,
    volumes: List<VolumeSource>,
    pub resource_claims: List<devices::ClaimEntry>,
    scheduling_group: Option<SchedulingGroup>,
    /// Only Kubernetes 1.35 has it.
    workload_ref: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Option<Sym>,
}

#[derive(Deserialize)]
struct Gate {
    name: Sym,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    image: Option<Sym>,
    #[serde(deserialize_with = "nullable")]
    pub resources: Requirements,
    ports: List<Port>,
    restart_policy: Option<String>,
    restart_policy_rules: List<RestartRule>,
    volume_mounts: List<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    bind_mount_options: List<IgnoredAny>,
}

impl Container {
    /// For an init container: whether it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: i32,
    host_port: Option<i32>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
    protocol: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: Option<WirePhase>,
    qos_class: Option<QosClass>,
    nominated_node_name: Option<Sym>,
    #[serde(deserialize_with = "lenient")]
    start_time: Option<Time>,
    conditions: List<Condition>,
    /// With `allocated_resources`, the whole pod's size as a kubelet of 1.36 or later reports it.
    #[serde(deserialize_with = "lenient")]
    pub resources: Option<Requirements>,
    #[serde(deserialize_with = "lenient")]
    pub allocated_resources: ResourceList,
    pub container_statuses: List<ContainerStatus>,
    pub init_container_statuses: List<ContainerStatus>,
    pub resource_claim_statuses: List<devices::ClaimEntry>,
    extended_resource_claim_status: Option<IgnoredAny>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum WirePhase {
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Other,
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn get_group_eviction_cutoff(&self) -> Option<Timestamp> {
        let condition = self.condition(GROUP_EVICTION_CONDITION).filter(|it| it.status == "True")?;
        condition.message.rsplit(' ').next()?.parse().ok()
    }

    pub fn resize_is_infeasible(&self) -> bool {
        self.condition("PodResizePending").is_some_and(|condition| condition.reason == "Infeasible")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    #[serde(deserialize_with = "lenient")]
    pub resources: Option<Requirements>,
    #[serde(deserialize_with = "lenient")]
    pub allocated_resources: ResourceList,
}

impl Pod {
    /// A manifest that no API server has seen gets the namespace `default`, and its name for a UID.
    pub fn from_json(json: &str, needs: &Needs) -> serde_json::Result<Self> {
        let WirePod { metadata, mut spec, status } = serde_json::from_str(json)?;
        let annotations = metadata.declared_annotations(needs)?;
        let node_name = spec.node_name.take().and_then(Sym::non_empty);
        let json =
            needs.kept(if node_name.is_some() { Whole::BoundPods } else { Whole::PendingPods }, json)?;
        let (requests, older_requests) = requests::of(&spec, &status);
        let extras = PodExtras {
            requests_by_kubelet: older_requests.map(|older| Box::new([older, requests.clone()])),
            annotations,
            json,
            grace_period_end: metadata.deletion_timestamp.as_ref().map(|time| time.0),
            group_eviction_cutoff: status.get_group_eviction_cutoff(),
            names_extended_claim: node_name.is_none() && status.extended_resource_claim_status.is_some(),
        };
        let extras = (extras != PodExtras::default()).then(|| Box::new(extras));
        let created = metadata.created();
        let namespace = metadata.namespace.non_empty().unwrap_or_else(|| "default".into());
        let is_manifest = metadata.uid.is_empty();
        let affinity = spec.affinity.take().unwrap_or_default();
        let terms = affinity.pod_terms(&namespace, is_manifest.then_some(&metadata.labels));
        let (own_labels, labels) = metadata.labels.partition(|key| PER_REPLICA_LABELS.contains(&key));
        let controller = metadata.owner_references.into_iter().find(|owner| owner.controller == Some(true));
        let unscheduled = status.condition("PodScheduled").filter(|condition| condition.status == "False");

        let device_claims = devices::claims(&spec, &status);
        let mut shape = Shape {
            extended_requests: devices::extended_requests(&spec),
            requests,
            qos: status.qos_class.unwrap_or_else(|| requests::qos_class(&spec)),
            host_ports: spec.host_ports(),
            node_features: spec.node_features(),
            preempts: spec.preemption_policy.as_deref() != Some("Never"),
            images: spec
                .init_containers
                .iter()
                .chain(&spec.containers)
                .flat_map(|c| c.image.clone())
                .collect(),
            unsupported: spec.unsupported_field(),
            namespace,
            labels,
            controller: controller.map(|owner| Controller {
                api_version: owner.api_version,
                kind: owner.kind,
                name: owner.name,
                uid: owner.uid,
            }),
            scheduler_name: spec.scheduler_name.unwrap_or_else(|| "default-scheduler".into()),
            native_group: spec.scheduling_group.and_then(|group| group.pod_group_name),
            priority: spec.priority.unwrap_or_default(),
            gates: spec.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
            node_selector: spec.node_selector.into(),
            node_affinity: affinity.node_affinity,
            tolerations: spec.tolerations.unwrap_or_default(),
            spread: spec.topology_spread_constraints,
            affinity: terms,
        };
        shape.unsupported = shape.unsupported.or_else(|| unknown_value(&shape));
        let uid = if is_manifest { format!("{}/{}", shape.namespace, metadata.name) } else { metadata.uid };
        Ok(Self {
            uid: uid.into(),
            volumes: volume::volumes(&spec.volumes, &metadata.name),
            name: metadata.name.into(),
            shape: Interned::new(shape),
            own_labels,
            device_claims,
            node_name,
            created,
            started: status.start_time.as_ref().map(|time| time.0),
            preempted: status
                .condition("DisruptionTarget")
                .is_some_and(|it| it.status == "True" && it.reason == "PreemptionByScheduler"),
            terminating: metadata.deletion_timestamp.is_some(),
            phase: match status.phase {
                Some(WirePhase::Succeeded) => Phase::Succeeded,
                Some(WirePhase::Failed) => Phase::Failed,
                _ => Phase::Live,
            },
            running: status.phase == Some(WirePhase::Running),
            pending: unscheduled.map(|Condition { reason, message, .. }| {
                Box::new(Pending { reason: reason.as_str().into(), message: message.as_str().into() })
            }),
            nominated_node: status.nominated_node_name.and_then(Sym::non_empty),
            extras,
        })
    }
}

impl Spec {
    fn host_ports(&self) -> List<HostPort> {
        let running = self.init_containers.iter().filter(|init| init.is_sidecar()).chain(&self.containers);
        let claimed = |port: &Port| {
            let implied = (self.host_network == Some(true)).then_some(port.container_port);
            Some(HostPort {
                port: port.host_port.filter(|&number| number > 0).or(implied)?,
                protocol: port.protocol.as_deref().filter(|name| !name.is_empty()).unwrap_or("TCP").into(),
                ip: port.host_ip.as_deref().filter(|ip| !matches!(*ip, "" | "0.0.0.0")).map(Sym::from),
            })
        };
        running.flat_map(|container| &container.ports).filter_map(claimed).collect()
    }

    fn node_features(&self) -> List<&'static str> {
        let containers = || self.containers.iter().chain(&self.init_containers);
        let restarts_all = containers()
            .flat_map(|it| &it.restart_policy_rules)
            .any(|it| it.action == "RestartAllContainers");
        let has_mount_options =
            containers().flat_map(|it| &it.volume_mounts).any(|it| !it.bind_mount_options.is_empty());
        let features = [
            ("RestartAllContainersOnContainerExits", restarts_all),
            (
                "UserNamespacesHostNetworkSupport",
                self.host_network == Some(true) && self.host_users == Some(false),
            ),
            ("VolumeBindMountOptions", has_mount_options),
        ];
        features.into_iter().filter_map(|(feature, needed)| needed.then_some(feature)).collect()
    }

    fn unsupported_field(&self) -> Option<&'static str> {
        let unnamed = self.scheduling_group.as_ref().filter(|group| group.pod_group_name.is_none());
        let workload = self.workload_ref.map(|_| "a group of the alpha Workload API (spec.workloadRef)");
        workload.or(unnamed.map(|_| "a group that is not a PodGroup (spec.schedulingGroup)"))
    }
}

/// Values from a newer API must not stop a pod from decoding, or the room that it takes would be lost.
fn unknown_value(shape: &Shape) -> Option<&'static str> {
    let required = shape.node_affinity.required.iter().flat_map(|selector| &selector.terms);
    let preferred = shape.node_affinity.preferred.iter().map(|preferred| &preferred.preference);
    let on_nodes =
        required.chain(preferred).flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
    let on_pods = shape.affinity.iter().flat_map(|term| term.selector.iter().chain(&term.namespace_selector));
    let mut requirements = on_nodes.chain(on_pods.flat_map(|selector| selector.requirements()));
    let unknown_in_spread = |constraint: &SpreadConstraint| {
        let mut requirements = constraint.label_selector.iter().flat_map(|selector| selector.requirements());
        constraint.when_unsatisfiable == WhenUnsatisfiable::Unknown
            || [constraint.node_affinity_policy, constraint.node_taints_policy]
                .contains(&Some(Inclusion::Unknown))
            || requirements.any(|requirement| requirement.operator == Operator::Unknown)
    };
    if requirements.any(|requirement| requirement.operator == Operator::Unknown) {
        Some("an unknown operator (spec.affinity)")
    } else {
        shape
            .spread
            .iter()
            .any(unknown_in_spread)
            .then_some("an unknown value (spec.topologySpreadConstraints)")
    }
}
