//! New nodes like existing ones, as if their pool had grown.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, ensure};
use berth_framework::{Kind, Node, Phase, Sym};
use foldhash::HashSet;
use serde_json::Value;

use super::{
    admission::Draft,
    budget::Budget,
    files::Object,
    kinds::{CSI_NODE, SLICE},
};

const MAX_COPIES: usize = 50_000;
/// How the keys of taints begin that tell of one node's condition.
const PASSING_TAINTS: [&str; 4] = [
    "node.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupted",
];

/// How many copies of each node are wanted.
#[derive(Default)]
pub struct Copies(BTreeMap<String, usize>);

impl Copies {
    pub fn order(&mut self, node: &str, count: usize) -> anyhow::Result<()> {
        let room = MAX_COPIES - self.0.values().sum::<usize>();
        ensure!(count <= room, "at most {MAX_COPIES} nodes can be added");
        *self.0.entry(node.into()).or_default() += count;
        Ok(())
    }

    pub fn count(&self, node: &str) -> usize {
        self.0.get(node).copied().unwrap_or(0)
    }

    /// The name and JSON of each copy, if the object is a node to copy or describes one.
    pub fn of(
        &self,
        object: Object,
        budget: &mut Budget,
    ) -> anyhow::Result<impl Iterator<Item = (String, String)> + use<>> {
        let is_relevant = !self.0.is_empty() && [Kind::NODE, CSI_NODE, SLICE].iter().any(|it| object.is(*it));
        let mut model = if is_relevant { object.parse()? } else { Value::Null };
        let node = if object.is(SLICE) { model["spec"]["nodeName"].as_str() } else { Some(object.name) };
        let count = node.filter(|_| is_relevant).map_or(0, |node| self.count(node));
        let names = if count > 0 { make_anonymous(&mut model) } else { Vec::new() };
        if count > 0 {
            budget.add_objects(model.to_string().len(), count).context("--add-nodes")?;
        }
        let name = if count > 0 { object.name.to_owned() } else { String::new() };
        Ok((1..=count).map(move |number| {
            let mut copy = model.clone();
            for pointer in &names {
                if let Some(Value::String(name)) = copy.pointer_mut(pointer) {
                    *name = numbered(name, number);
                }
            }
            (numbered(&name, number), copy.to_string())
        }))
    }

    /// Gives each copy the daemons of its model, and returns the copies' names.
    pub fn finish(
        &self,
        nodes: &[Node],
        drafts: &mut Vec<Draft>,
        budget: &mut Budget,
    ) -> anyhow::Result<HashSet<Sym>> {
        let mut names = HashSet::default();
        for (model, &count) in &self.0 {
            ensure!(nodes.iter().any(|it| *it.name == **model), "--add-nodes: there is no node {model:?}");
            let runs_there = |Draft { pod, .. }: &&Draft| {
                pod.node_name.as_deref() == Some(model) && pod.phase == Phase::Live && !pod.terminating
            };
            let daemons: Vec<_> =
                drafts.iter().filter(runs_there).filter(|it| it.pod.is_daemon()).cloned().collect();
            budget.add_pods(daemons.len().saturating_mul(count)).context("--add-nodes")?;
            daemons.iter().try_for_each(|it| budget.add_replicas(&it.pod, count)).context("--add-nodes")?;
            for number in 1..=count {
                let node = Sym::from(numbered(model, number));
                drafts.extend(daemons.iter().cloned().map(|mut draft| {
                    let pod = Arc::make_mut(&mut draft.pod);
                    pod.uid = numbered(&pod.uid, number).into();
                    pod.name = numbered(&pod.name, number).into();
                    pod.node_name = Some(node.clone());
                    draft
                }));
                names.insert(node);
            }
        }
        Ok(names)
    }
}

fn numbered(name: &str, number: usize) -> String {
    format!("{name}-new-{number}")
}

/// Removes what a new node would not have, and returns pointers to the names that must differ in each copy.
fn make_anonymous(model: &mut Value) -> Vec<String> {
    for pointer in ["/spec/unschedulable", "/status/images"] {
        model.pointer_mut(pointer).map(Value::take);
    }
    if let Some(Value::Array(taints)) = model.pointer_mut("/spec/taints") {
        let passes = |key: &str| PASSING_TAINTS.iter().any(|prefix| key.starts_with(prefix));
        taints.retain(|taint| !taint["key"].as_str().is_some_and(passes));
    }
    let metadata = &model["metadata"];
    // Storage drivers have labels of their own for a node's name.
    let own_names = [&metadata["name"], &metadata["labels"]["kubernetes.io/hostname"]];
    let labels = metadata["labels"].as_object().into_iter().flatten();
    let naming = labels.filter(|(key, value)| own_names.contains(value) && names_a_node(key));
    let labels = naming.map(|(key, _)| format!("/metadata/labels/{}", key.replace('/', "~1")));
    labels.chain(["/metadata/name", "/spec/nodeName", "/spec/pool/name"].map(String::from)).collect()
}

/// Tells a node's own name from that of a pool which happens to be the same.
fn names_a_node(label: &str) -> bool {
    matches!(label.rsplit('/').next(), Some("hostname" | "node" | "nodename" | "nodeid"))
}
