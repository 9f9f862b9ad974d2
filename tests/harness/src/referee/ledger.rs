//! Which pods are on which nodes, and the rules that this must keep.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::resources::{PodRequests, Resources};
use crate::objects::POD_GROUP_LABEL;

#[derive(Clone, Deserialize)]
pub(super) struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Clone, Deserialize)]
struct Metadata {
    uid: String,
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    #[serde(default)]
    priority: i64,
    affinity: Option<Value>,
    #[serde(flatten)]
    requests: PodRequests,
}

impl Pod {
    fn get_requests(&self) -> &Resources {
        &self.spec.requests.0
    }

    /// The app of which this pod wants to be the only one on its node.
    fn lone_app(&self) -> Option<&String> {
        self.spec.affinity.as_ref().and(self.metadata.labels.get("app"))
    }
}

#[derive(Default)]
struct Node {
    free: Resources,
    lone_apps: Vec<String>,
}

impl Node {
    /// Why the pod does not fit, if it does not.
    fn find_conflict(&self, pod: &Pod) -> Option<String> {
        let missing = pod.get_requests().iter().find(|(name, amount)| *amount > self.free.get(name));
        match missing {
            Some((name, amount)) => {
                Some(format!("had {}m of {name} free for {amount}m", self.free.get(name)))
            }
            None => pod
                .lone_app()
                .filter(|app| self.lone_apps.contains(app))
                .map(|app| format!("had the app {app}")),
        }
    }

    fn count_fitting_replicas(&self, pod: &Pod) -> i128 {
        pod.get_requests().iter().map(|(name, amount)| self.free.get(name).max(0) / amount).min().unwrap_or(0)
    }
}

pub(super) struct Ledger {
    nodes: BTreeMap<String, Node>,
    pods: BTreeMap<String, Pod>,
    /// The first bind that broke a rule.
    pub(super) violation: Option<String>,
}

impl Ledger {
    pub(super) fn of(nodes: &[Value]) -> Result<Self> {
        let read = |node: &Value| {
            let free = Resources::deserialize(&node["status"]["allocatable"]).ok()?;
            Some((node["metadata"]["name"].as_str()?.to_owned(), Node { free, lone_apps: Vec::new() }))
        };
        let nodes = nodes
            .iter()
            .map(read)
            .collect::<Option<_>>()
            .context("a node's allocatable resources are unreadable")?;
        Ok(Self { nodes, pods: BTreeMap::new(), violation: None })
    }

    pub(super) fn enter(&mut self, pod: Pod) {
        self.remove(&pod);
        if let Some(name) = &pod.spec.node_name {
            let node = self.nodes.entry(name.clone()).or_default();
            if let Some(conflict) = node.find_conflict(&pod) {
                self.violation
                    .get_or_insert(format!("{} was bound to {name}, which {conflict}", pod.metadata.name));
            }
            node.free.add(pod.get_requests(), -1);
            node.lone_apps.extend(pod.lone_app().cloned());
        }
        self.pods.insert(pod.metadata.uid.clone(), pod);
    }

    pub(super) fn remove(&mut self, pod: &Pod) {
        if let Some(old) = self.pods.remove(&pod.metadata.uid)
            && let Some(node) = old.spec.node_name.as_ref().and_then(|name| self.nodes.get_mut(name))
        {
            node.free.add(old.get_requests(), 1);
            node.lone_apps.retain(|app| Some(app) != old.lone_app());
        }
    }

    pub(super) fn clear(&mut self) {
        self.pods.clone().values().for_each(|pod| self.remove(pod));
    }

    /// In the order of their UIDs, the pods that nobody may evict.
    fn lasting(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| pod.spec.priority >= 0)
    }

    pub(super) fn uids(&self) -> impl Iterator<Item = &str> {
        self.lasting().map(|pod| pod.metadata.uid.as_str())
    }

    pub(super) fn bound(&self) -> usize {
        self.lasting().filter(|pod| pod.spec.node_name.is_some()).count()
    }

    pub(super) fn check_nothing_more_fits(&self) -> Result<()> {
        let mut gangs = BTreeMap::<_, Vec<_>>::new();
        for pod in self.pods.values() {
            match pod.metadata.labels.get(POD_GROUP_LABEL) {
                Some(gang) => gangs.entry(gang).or_default().push(pod),
                None if pod.spec.node_name.is_some() => {}
                None => {
                    let room = self.nodes.iter().find(|(_, node)| node.find_conflict(pod).is_none());
                    let room = room.map(|(name, _)| name);
                    ensure!(room.is_none(), "{} waits, and fits {room:?}", pod.metadata.name);
                }
            }
        }
        for (gang, members) in gangs {
            let waiting = members.iter().filter(|pod| pod.spec.node_name.is_none()).count();
            if waiting > 0 {
                ensure!(waiting == members.len(), "{waiting} of the {} pods of {gang} wait", members.len());
                let slots: i128 =
                    self.nodes.values().map(|node| node.count_fitting_replicas(members[0])).sum();
                ensure!(slots < waiting as i128, "{gang} waits, and there is room for {slots} of its pods");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{HOSTNAME_LABEL, Object, node, pod};

    /// What is wrong with these pods on one node of 4 CPUs.
    fn complaint(pods: &[Object<crate::Pod>]) -> Option<String> {
        let mut ledger = Ledger::of(&[node("n1").into()]).unwrap();
        for (uid, pod) in pods.iter().enumerate() {
            let pod = pod.clone().set("metadata.uid", uid.to_string());
            ledger.enter(serde_json::from_value(pod.into()).unwrap());
        }
        ledger.violation.clone().or(ledger.check_nothing_more_fits().err().map(|error| error.to_string()))
    }

    #[test]
    fn each_rule_is_enforced() {
        let waiting = |cpu| pod("p").request("cpu", cpu);
        let bound = |cpu| waiting(cpu).on_node("n1");
        let lone = |pod: Object<crate::Pod>| pod.app("a").anti_affinity("a", HOSTNAME_LABEL);
        let container = json!({"resources": {"requests": {"cpu": "2"}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "2"}}});
        for (pods, expected) in [
            ([bound("1").push("spec.containers", container.clone()), bound("2")], "had 1000m of cpu free"),
            ([bound("1").push("spec.initContainers", container), bound("3")], "had 2000m of cpu free"),
            ([bound("1").push("spec.initContainers", sidecar), bound("2")], "had 1000m of cpu free"),
            ([bound("1").set("spec.overhead.cpu", "2"), bound("2")], "had 1000m of cpu free"),
            ([bound("1").set("spec.resources.requests.cpu", "3"), bound("2")], "had 1000m of cpu free"),
            (
                [bound("1").request("memory", "16Gi"), bound("1").request("memory", "1")],
                "had 0m of memory free",
            ),
            ([bound("1"), bound("1").request("example.com/gpu", "1")], "had 0m of example.com/gpu free"),
            ([bound("3"), bound("1001m")], "had 1000m of cpu free"),
            ([lone(bound("1")), lone(bound("1"))], "had the app a"),
            ([bound("3"), waiting("1")], "p waits, and fits"),
            ([bound("3").group("g"), waiting("3").group("g")], "1 of the 2 pods of g wait"),
            ([waiting("2").group("g"), waiting("2").group("g")], "room for 2"),
        ] {
            let found = complaint(&pods).unwrap_or_default();
            assert!(found.contains(expected), "{found:?} lacks {expected:?}");
        }
        let gang = waiting("2").group("g");
        let fair = [lone(bound("1")), lone(waiting("1")), waiting("3001m"), gang.clone(), gang];
        assert_eq!(complaint(&fair), None);
    }
}
