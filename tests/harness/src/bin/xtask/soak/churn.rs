//! Workloads that ask for a little more than the cluster has, and are replaced under the same pod names.

use anyhow::Result;
use berth_harness::{
    Api, HOSTNAME_LABEL, Node, Object, eventually, node, path_of, pod, pod_group, priority_class,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

const NODES: usize = 200;
/// With 3.5 pods of 1.125 CPUs each on average, they ask for 108% of the nodes' 3,200 CPUs.
const WORKLOADS: usize = 880;
const CONCURRENT_WORKLOADS: usize = 24;
const SPARE: &str = "spare";

/// Any other pod or gang may evict the pods of this class, which are 3% of all.
pub fn spare_class() -> Object<()> {
    priority_class(SPARE, -1)
}

pub fn nodes() -> impl Iterator<Item = Object<Node>> {
    (0..NODES).map(|index| node(&format!("node-{index}")).allocatable("cpu", "16"))
}

pub struct Churn {
    dice: fastrand::Rng,
    /// The objects of each.
    workloads: Vec<Vec<Value>>,
    serial: usize,
    created: usize,
}

impl Churn {
    pub fn new(dice: fastrand::Rng) -> Self {
        Self { dice, workloads: vec![Vec::new(); WORKLOADS], serial: 0, created: 0 }
    }

    /// How many pods exist, besides the spare ones.
    pub fn pods(&self) -> usize {
        let objects = self.workloads.iter().flatten();
        objects.filter(|it| it["kind"] == "Pod" && it["spec"]["priorityClassName"] != SPARE).count()
    }

    /// How many pods there have been.
    pub fn created(&self) -> usize {
        self.created
    }

    /// Replaces about three quarters of the workloads.
    pub async fn turn_over(&mut self, api: &Api) -> Result<()> {
        let mut changes = Vec::new();
        for slot in 0..WORKLOADS {
            if self.workloads[slot].is_empty() || self.dice.u8(..4) > 0 {
                let new = self.workload(slot);
                changes.push((std::mem::replace(&mut self.workloads[slot], new.clone()), new));
            }
        }
        self.dice.shuffle(&mut changes);
        let replacements = stream::iter(changes).map(|(old, new)| replace(api, old, new));
        replacements.buffer_unordered(CONCURRENT_WORKLOADS).try_collect().await
    }

    /// Each has a label, a selector or a group that Berth has never seen, and must forget again.
    fn workload(&mut self, slot: usize) -> Vec<Value> {
        self.serial += 1;
        let (app, size, kind) = (format!("app-{}", self.serial), self.dice.usize(1..=6), self.dice.u8(..32));
        // Two containers each request half. Memory runs out before CPU on some nodes.
        let (cpu, memory) =
            (format!("{}m", 125 * self.dice.u32(1..=8)), format!("{}Mi", 100 * self.dice.u32(1..=8)));
        let mut second = json!({"name": "second", "image": "app:1", "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let second_path = if self.dice.bool() {
            second["restartPolicy"] = "Always".into();
            "spec.initContainers"
        } else {
            "spec.containers"
        };
        self.created += size;
        let pods = (0..size).map(|index| {
            let plain = pod(&format!("slot-{slot}-{index}")).request("cpu", &cpu).request("memory", &memory);
            let plain = plain.push(second_path, second.clone()).app(&app);
            // No kubelet is there to end a victim's grace period.
            let plain = plain.set("spec.terminationGracePeriodSeconds", 0);
            match kind {
                0..4 => plain.group(&app),
                4..8 => plain.anti_affinity(&app, HOSTNAME_LABEL),
                8 => plain.set("spec.priorityClassName", SPARE),
                _ => plain,
            }
        });
        (kind < 4).then(|| pod_group(&app, size).into()).into_iter().chain(pods.map(Value::from)).collect()
    }
}

/// Outlasts an API server that dies, and so may have done what it never confirmed.
pub async fn replace(api: &Api, old: Vec<Value>, new: Vec<Value>) -> Result<()> {
    for object in &old {
        let path = path_of(object)?;
        eventually("a deletion", || async { done_or(404, api.delete(&path).await) }).await?;
    }
    for object in &new {
        eventually("a creation", || async { done_or(409, api.create(object.clone()).await.map(drop)) })
            .await?;
    }
    Ok(())
}

fn done_or(code: u16, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.code == code => Ok(()),
        _ => Err(error),
    })
}
