//! Works out which pods the workload controllers would make.

mod order;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use berth_framework::{Cache, Kind, Labelled, List, Needs, Node, Phase, Pod, Sym};
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::value::RawValue;

pub use self::order::Order;
use self::order::Replicas;
use super::{
    budget::{Budget, MAX_PODS},
    files::{Object, in_field},
    kinds::{DAEMON_SET, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, WORKLOADS},
};

const TEMPLATE_HASH: &str = "pod-template-hash";

/// The kind and name of what the pod's user knows it by: its Deployment, else its controller.
pub fn owner(pod: &Pod) -> Option<(&str, &str)> {
    let controller = pod.shape.controller.as_ref()?;
    let deployment = || controller.name.strip_suffix(&**pod.label(&TEMPLATE_HASH.into())?)?.strip_suffix('-');
    match (*controller.kind == *REPLICA_SET.kind).then(deployment).flatten() {
        Some(name) => Some((DEPLOYMENT.kind, name)),
        None => Some((&controller.kind, &controller.name)),
    }
}

#[derive(Default)]
pub struct Workloads {
    /// In the order of the input.
    all: Vec<Workload>,
    /// By namespace, kind and name.
    positions: HashMap<(Sym, Sym, Sym), usize>,
}

struct Workload {
    kind: Kind,
    namespace: Sym,
    name: Sym,
    /// Empty for a manifest.
    uid: Sym,
    stored: bool,
    /// For a ReplicaSet.
    deployment: Option<Sym>,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
struct Manifest {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: Sym,
    owner_references: List<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    name: Sym,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Option<Box<RawValue>>,
    replicas: Option<u32>,
    ordinals: Option<Ordinals>,
    volume_claim_templates: List<order::ClaimTemplate>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    completion_mode: Option<String>,
    suspend: Option<bool>,
}

#[derive(Deserialize)]
struct Ordinals {
    start: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    succeeded: Option<u32>,
    conditions: List<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl Workloads {
    /// Says whether the object is a workload.
    pub fn add(&mut self, object: Object) -> anyhow::Result<bool> {
        let Some(kind) = WORKLOADS.into_iter().find(|kind| object.is(*kind)) else { return Ok(false) };
        let Manifest { metadata, spec, status } = object.parse()?;
        let mut owners = metadata.owner_references.into_iter();
        let mut workload = Workload {
            kind,
            namespace: object.namespace_or_default().into(),
            name: object.name.into(),
            uid: metadata.uid,
            stored: object.stored,
            deployment: owners.find(|owner| owner.kind == DEPLOYMENT.kind).map(|owner| owner.name),
            spec: spec.unwrap_or_default(),
            status: status.unwrap_or_default(),
        };
        if workload.wanted() == 0 {
            // Most ReplicaSets of a cluster are old revisions.
            workload.spec.template = None;
        } else if let Some(json) = workload.spec.template.as_deref().map(RawValue::get) {
            // Now, while it is known which file this is.
            Pod::from_json(json, &Needs::default()).map_err(|it| in_field("spec.template", json, &it))?;
        }
        let key = (workload.namespace.clone(), kind.kind.into(), workload.name.clone());
        let position = *self.positions.entry(key).or_insert(self.all.len());
        match self.all.get_mut(position) {
            Some(earlier) => *earlier = workload,
            None => self.all.push(workload),
        }
        Ok(true)
    }

    /// Whether the pod's workload has a manifest, whose rollout is taken to be complete.
    pub fn replaces(&self, pod: &Pod) -> bool {
        self.position_of(pod).is_some_and(|position| !self.all[position].stored)
    }

    /// What each workload lacks, given the pods that exist.
    pub fn orders<'w, 'p>(
        &'w self,
        pods: impl Iterator<Item = &'p Pod>,
        nodes: &[Node],
        budget: &mut Budget,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Vec<Order<'w>>> {
        let mut owned = BTreeMap::<_, Vec<_>>::new();
        for (position, pod) in pods.filter_map(|pod| Some((self.position_of(pod)?, pod))) {
            owned.entry(position).or_default().push(pod);
        }
        let mut cluster = Cache::default();
        if self.all.iter().any(|workload| workload.kind == DAEMON_SET) {
            nodes.iter().for_each(|node| drop(cluster.set_node(node.clone())));
        }
        let mut orders = Vec::new();
        for (position, workload) in self.all.iter().enumerate() {
            let parent = |name: &Sym| (workload.namespace.clone(), DEPLOYMENT.kind.into(), name.clone());
            let is_managed =
                workload.deployment.as_ref().is_some_and(|it| self.positions.contains_key(&parent(it)));
            if is_managed || workload.wanted() == 0 {
                continue;
            }
            let Some(template) = &workload.spec.template else {
                warnings.push(format!("{workload} has no spec.template, so it gets no pods"));
                continue;
            };
            ensure!(workload.wanted() <= MAX_PODS, "{workload}: at most {MAX_PODS} pods can be made");
            let replicas =
                workload.missing(owned.get(&position).map_or(&[], Vec::as_slice), template, &cluster)?;
            budget.add_pods(replicas.len()).with_context(|| workload.to_string())?;
            orders.extend((replicas.len() > 0).then_some(Order { workload, template, replicas }));
        }
        Ok(orders)
    }

    fn position_of(&self, pod: &Pod) -> Option<usize> {
        let controller = pod.shape.controller.as_ref().filter(|_| !self.all.is_empty())?;
        let find = |(kind, name): (&str, &str)| {
            self.positions.get(&(pod.namespace().clone(), kind.into(), name.into())).copied()
        };
        let position = owner(pod).and_then(find).or_else(|| find((&controller.kind, &controller.name)))?;
        controller
            .api_version
            .strip_prefix(self.all[position].kind.group)?
            .starts_with('/')
            .then_some(position)
    }
}

impl Workload {
    /// How many pods it keeps at one time. For a DaemonSet, that is for each node.
    fn wanted(&self) -> usize {
        let Self { spec, status, .. } = self;
        let ended = |it: &Condition| matches!(&*it.r#type, "Complete" | "Failed") && it.status == "True";
        let wanted = match self.kind {
            DAEMON_SET => 1,
            JOB if spec.suspend == Some(true) || status.conditions.iter().any(ended) => 0,
            JOB => {
                let left = match (spec.completions, status.succeeded.unwrap_or(0)) {
                    (Some(completions), succeeded) => completions.saturating_sub(succeeded),
                    (None, 0) => u32::MAX,
                    (None, _) => 0,
                };
                spec.parallelism.unwrap_or(1).min(left)
            }
            _ => spec.replicas.unwrap_or(1),
        };
        wanted as usize
    }

    fn missing(&self, owned: &[&Pod], template: &RawValue, cluster: &Cache) -> anyhow::Result<Replicas> {
        let active = owned.iter().filter(|pod| pod.phase == Phase::Live && !pod.terminating);
        Ok(match self.kind {
            DAEMON_SET => {
                let served: HashSet<_> = active.filter_map(|pod| node_of_daemon(pod)).collect();
                let nodes = order::daemon_nodes(template, cluster)?;
                Replicas::OnNodes(nodes.into_iter().filter(|node| !served.contains(node)).collect())
            }
            STATEFUL_SET => {
                let names: HashSet<_> = owned.iter().map(|pod| &*pod.name).collect();
                let first = self.spec.ordinals.as_ref().and_then(|it| it.start).unwrap_or(0) as usize;
                let is_missing = |ordinal: &usize| !names.contains(&*format!("{}-{ordinal}", self.name));
                Replicas::Numbered((first..first + self.wanted()).filter(is_missing).collect())
            }
            _ => Replicas::Numbered((active.count()..self.wanted()).collect()),
        })
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind.kind, self.namespace, self.name)
    }
}

/// The node that a DaemonSet's pod runs on, or waits for.
fn node_of_daemon(pod: &Pod) -> Option<&Sym> {
    let pinned =
        || pod.shape.node_affinity.required.as_ref()?.terms.first()?.match_fields.first()?.values.first();
    pod.node_name.as_ref().or_else(pinned)
}
