//! Makes a workload's pods from its template, with the labels, volumes and rules that its controller adds.

use std::fmt;

use berth_framework::{Cache, Kind, Needs, Pod, Sym};
use foldhash::HashSet;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::{TEMPLATE_HASH, Workload};
use crate::simulate::kinds::{CLAIM, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET};

/// The conditions of a node that never keep a DaemonSet's pod off it.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

/// The pods that one workload lacks.
pub struct Order<'a> {
    pub(super) workload: &'a Workload,
    pub(super) template: &'a RawValue,
    pub(super) replicas: Replicas,
}

pub(super) enum Replicas {
    Numbered(Vec<usize>),
    OnNodes(Vec<Sym>),
}

impl Replicas {
    pub fn len(&self) -> usize {
        match self {
            Self::Numbered(numbers) => numbers.len(),
            Self::OnNodes(nodes) => nodes.len(),
        }
    }
}

/// Takes an object's kind, namespace, name and JSON.
type Each<'e> = dyn FnMut(Kind, &str, &str, &str) -> anyhow::Result<()> + 'e;
type Fields = Map<String, Value>;

#[derive(Deserialize, Serialize)]
pub(super) struct ClaimTemplate {
    metadata: ClaimMetadata,
    spec: Option<Fields>,
}

#[derive(Deserialize, Serialize)]
struct ClaimMetadata {
    name: String,
    annotations: Option<Fields>,
}

/// A pod in the making. What gets edited has a type, so that no template can make an edit fail.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct Template {
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Metadata>,
    spec: Option<Spec>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    #[serde(skip_deserializing)]
    name: String,
    #[serde(skip_deserializing)]
    namespace: String,
    #[serde(skip_deserializing)]
    owner_references: Value,
    labels: Option<Fields>,
    annotations: Option<Fields>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Spec {
    volumes: Option<Vec<Value>>,
    tolerations: Option<Vec<Value>>,
    affinity: Option<Affinity>,
    #[serde(flatten)]
    rest: Fields,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<Fields>,
    #[serde(flatten)]
    rest: Fields,
}

impl Template {
    fn metadata(&mut self) -> &mut Metadata {
        self.metadata.get_or_insert_default()
    }

    fn spec(&mut self) -> &mut Spec {
        self.spec.get_or_insert_default()
    }

    fn label(&mut self, key: &str, value: impl ToString) {
        self.metadata().labels.get_or_insert_default().insert(key.into(), value.to_string().into());
    }

    fn own(&mut self, kind: Kind, name: &str, uid: &str) {
        self.metadata().owner_references = json!([{"apiVersion": kind.api_version(), "kind": kind.kind, "name": name, "uid": uid, "controller": true}]);
    }

    fn tolerate_as_daemon(&mut self) {
        let spec = self.spec();
        let has_host_network = spec.rest.get("hostNetwork") == Some(&true.into());
        let network = has_host_network.then_some(("network-unavailable", "NoSchedule"));
        let tolerations = DAEMON_TOLERATIONS.into_iter().chain(network).map(|(condition, effect)| {
            json!({"key": format!("node.kubernetes.io/{condition}"), "operator": "Exists", "effect": effect})
        });
        spec.tolerations.get_or_insert_default().extend(tolerations);
    }

    fn pin(&mut self, node: &str) {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let affinity = self.spec().affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        affinity.insert(
            "requiredDuringSchedulingIgnoredDuringExecution".into(),
            json!({"nodeSelectorTerms": [term]}),
        );
    }

    /// Removes the volumes that `claim_templates` replace.
    fn remove_volumes(&mut self, claim_templates: &[ClaimTemplate]) {
        let names: HashSet<_> = claim_templates.iter().map(|it| it.metadata.name.as_str()).collect();
        let volumes = self.spec().volumes.get_or_insert_default();
        volumes.retain(|volume| volume["name"].as_str().is_none_or(|name| !names.contains(name)));
    }

    fn mount(&mut self, volume: &str, claim: &str) {
        let volumes = self.spec().volumes.get_or_insert_default();
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
    }

    fn hand_over(&mut self, name: String, each: &mut Each) -> anyhow::Result<()> {
        self.metadata().name = name;
        let json = serde_json::to_string(self)?;
        let Metadata { namespace, name, .. } = self.metadata();
        each(Kind::POD, namespace, name, &json)
    }
}

/// The nodes on which a DaemonSet with this template runs a pod.
pub(super) fn daemon_nodes(template: &RawValue, cluster: &Cache) -> anyhow::Result<Vec<Sym>> {
    let mut template: Template = serde_json::from_str(template.get())?;
    template.tolerate_as_daemon();
    let pod = Pod::from_json(&serde_json::to_string(&template)?, &Needs::default())?;
    let selected = cluster.nodes_required_by(&pod.shape).unwrap_or_else(|| cluster.nodes().clone());
    let nodes = selected.iter().map(|id| cluster.view(id).node()).filter(|node| {
        pod.shape.tolerations.allow_entry(&node.taints) && pod.node_name.iter().all(|it| *it == node.name)
    });
    Ok(nodes.map(|node| node.name.clone()).collect())
}

impl Order<'_> {
    pub fn get_replica_count(&self) -> usize {
        self.replicas.len()
    }

    /// Hands over the pods, and the other objects that come with them.
    pub fn make(&self, each: &mut Each) -> anyhow::Result<()> {
        let Workload { kind, namespace, name, .. } = self.workload;
        let mut pod: Template = serde_json::from_str(self.template.get())?;
        pod.metadata().namespace = namespace.to_string();
        pod.own(*kind, name, &self.workload.uid);
        // It stands in for the controllers' hashes and random names, and is the same in every run.
        let hash = digest(&SHA256, format!("{self} {}", self.template).as_bytes());
        let hash: String = hash.as_ref().iter().take(3).map(|byte| format!("{byte:02x}")).collect();
        match &self.replicas {
            Replicas::OnNodes(nodes) => {
                pod.label("controller-revision-hash", hash);
                pod.label("pod-template-generation", 1);
                pod.tolerate_as_daemon();
                nodes.iter().try_for_each(|node| {
                    pod.pin(node);
                    pod.hand_over(format!("{name}-{node}"), each)
                })
            }
            Replicas::Numbered(ordinals) if *kind == STATEFUL_SET => {
                pod.label("controller-revision-hash", format!("{name}-{hash}"));
                ordinals.iter().try_for_each(|&ordinal| self.make_stateful(&mut pod, ordinal, each))
            }
            Replicas::Numbered(numbers) => self.make_alike(pod, numbers, &hash, each),
        }
    }

    fn make_stateful(&self, pod: &mut Template, ordinal: usize, each: &mut Each) -> anyhow::Result<()> {
        let Workload { namespace, name, spec, .. } = self.workload;
        let name = format!("{name}-{ordinal}");
        pod.label("statefulset.kubernetes.io/pod-name", &name);
        pod.label("apps.kubernetes.io/pod-index", ordinal);
        pod.remove_volumes(&spec.volume_claim_templates);
        for template in &spec.volume_claim_templates {
            let claim = format!("{}-{name}", template.metadata.name);
            pod.mount(&template.metadata.name, &claim);
            each(CLAIM, namespace, &claim, &serde_json::to_string(template)?)?;
        }
        pod.hand_over(name, each)
    }

    fn make_alike(
        &self,
        mut pod: Template,
        numbers: &[usize],
        hash: &str,
        each: &mut Each,
    ) -> anyhow::Result<()> {
        let Workload { kind, namespace, name, spec, .. } = self.workload;
        let prefix = format!("{name}-{hash}");
        if *kind == DEPLOYMENT {
            pod.label(TEMPLATE_HASH, hash);
            pod.own(REPLICA_SET, &prefix, "");
            // Pods are spread by their ReplicaSet's selector.
            let replica_set = json!({"spec": {"selector": {"matchLabels": pod.metadata().labels}}});
            each(REPLICA_SET, namespace, &prefix, &replica_set.to_string())?;
        } else if *kind == JOB {
            for domain in ["", "batch.kubernetes.io/"] {
                pod.label(&format!("{domain}job-name"), name);
                pod.label(&format!("{domain}controller-uid"), hash);
            }
        }
        numbers.iter().try_for_each(|number| {
            if spec.completion_mode.as_deref() == Some("Indexed") {
                pod.label("batch.kubernetes.io/job-completion-index", number);
            }
            pod.hand_over(format!("{prefix}-{number}"), each)
        })
    }
}

impl fmt::Display for Order<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.workload.fmt(f)
    }
}
