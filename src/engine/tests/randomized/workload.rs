//! Random changes to the cluster, as users and controllers make them, and the watch that shows them.

use berth_framework::GROUP_EVICTION_CONDITION;
use berth_harness::{ZONE_LABEL, node, pod, pod_group};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    GROUP_TIMEOUT_SECONDS, Run,
    model::{GroupModel, NodeModel, Phase, PodModel},
    plugin::WAIT_LABEL,
};

impl Run {
    fn create_name(&mut self, prefix: &str) -> String {
        self.name_count += 1;
        format!("{prefix}{}", self.name_count)
    }

    pub fn add_node(&mut self) {
        let (name, cpu, zone) = (self.create_name("n"), self.rng.u32(3..=8), self.rng.u32(..2));
        self.model.nodes.insert(name.clone(), NodeModel { cpu, zone, cordoned: false });
        self.publish_node(&name);
    }

    pub fn change_node(&mut self) {
        let Some(name) = self.rng.choice(self.model.nodes.keys()).cloned() else { return };
        if self.rng.u32(..4) > 0 {
            let model = self.model.nodes.get_mut(&name).unwrap();
            model.cordoned = !model.cordoned && self.rng.bool();
            return self.publish_node(&name);
        }
        self.delete_pods(|it| it.get_host() == Some(&name) && (it.node.is_some() || it.sent_to.is_some()));
        self.model.nodes.remove(&name);
        self.rig.delete(node(&name));
    }

    pub fn add_group(&mut self) {
        let (name, min_member) = (self.create_name("job"), self.rng.usize(1..=5));
        let (one_zone, evicted_whole) = (self.rng.u32(..3) == 0, self.rng.u32(..4) == 0);
        self.model.groups.insert(name.clone(), GroupModel { min_member, one_zone, evicted_whole });
        self.publish_group(&name);
        let (mut template, is_mixed) = (self.create_template(Some(name.clone())), self.rng.u32(..3) == 0);
        for _ in 0..min_member + self.rng.usize(..3) / 2 {
            self.add_pod(template.clone());
            if is_mixed {
                template = self.create_template(Some(name.clone()));
            }
        }
    }

    /// A pod without a group, or a further member of one, usually like a sibling.
    pub fn add_single_pod(&mut self) {
        let group = self.rng.choice(self.model.groups.keys()).cloned().filter(|_| self.rng.bool());
        let mut template = self.create_template(group);
        let mut siblings =
            self.model.pods.values().filter(|it| it.group.is_some() && it.group == template.group);
        if let Some(sibling) = siblings.next().filter(|_| self.rng.u32(..4) > 0) {
            (template.cpu, template.priority, template.controller) =
                (sibling.cpu, sibling.priority, sibling.controller);
        }
        self.add_pod(template);
    }

    fn create_template(&mut self, group: Option<String>) -> PodModel {
        let controller = self.rng.u32(..3).checked_sub(1);
        PodModel {
            group,
            controller,
            cpu: self.rng.u32(1..=4),
            priority: self.rng.i32(0..3),
            ..PodModel::default()
        }
    }

    fn add_pod(&mut self, template: PodModel) {
        let (name, waits_at) = (self.create_name("p"), ["Permit", "PreBind"].get(self.rng.usize(..10)));
        let pod = PodModel { name: name.clone(), waits_at: waits_at.unwrap_or(&""), ..template };
        self.model.pods.insert(name.clone(), pod);
        self.publish_pod(&name);
        self.flush_watch();
    }

    pub fn end_pod(&mut self) {
        let Some(name) = self.rng.choice(self.model.pods.keys()).cloned() else { return };
        let model = self.model.pods.get_mut(&name).unwrap();
        if model.phase == Phase::Running {
            model.phase = [Phase::Succeeded, Phase::Succeeded, Phase::Failed][self.rng.usize(..3)];
            self.publish_pod(&name);
            return self.flush_watch();
        }
        let Some(group) = model.group.clone().filter(|_| self.rng.bool()) else {
            return self.delete_pods(|it| it.name == name);
        };
        self.delete_pods(|it| it.group.as_ref() == Some(&group));
        self.model.groups.remove(&group);
        self.rig.delete(pod_group(&group, 1));
    }

    pub fn delete_pods(&mut self, mut is_deleted: impl FnMut(&PodModel) -> bool) {
        self.flush_watch();
        for (name, _) in self.model.pods.extract_if(.., |_, pod| is_deleted(pod)) {
            self.rig.delete(pod(&name));
        }
    }

    pub fn publish_node(&mut self, name: &str) {
        let NodeModel { cpu, zone, cordoned } = self.model.nodes[name];
        let object = node(name).allocatable("cpu", &cpu.to_string()).zone(&zone.to_string());
        self.rig.put(object.set("spec.unschedulable", cordoned));
    }

    pub fn publish_group(&mut self, name: &str) {
        let GroupModel { min_member, one_zone, evicted_whole } = self.model.groups[name];
        let group = pod_group(name, min_member).within(if one_zone { ZONE_LABEL } else { "" });
        let group = group.timeout_seconds(GROUP_TIMEOUT_SECONDS);
        self.rig.put(if evicted_whole { group.disrupted_whole() } else { group });
    }

    /// Queues the pod's present state in the watch.
    pub fn publish_pod(&mut self, name: &str) {
        let model = self.model.pods[name].clone();
        let created = Timestamp::from_second(name[1..].parse::<i64>().unwrap() / 3).unwrap();
        let mut object =
            (pod(name).request("cpu", &model.cpu.to_string()).group(&model.group.unwrap_or_default()))
                .label(WAIT_LABEL, model.waits_at)
                .set("metadata.creationTimestamp", created.to_string())
                .set("spec.priority", model.priority)
                .set("spec.nodeName", model.node)
                .set("status.nominatedNodeName", model.nominated)
                .set("status.phase", format!("{:?}", model.phase));
        if let Some(uid) = model.controller {
            object = object.of_job(&uid.to_string());
        }
        if let Some(cutoff) = model.eviction_cutoff {
            let condition = json!({"type": GROUP_EVICTION_CONDITION, "status": "True", "message": cutoff});
            object = object.push("status.conditions", condition);
        }
        if model.phase == Phase::Terminating {
            let condition =
                json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
            object = object
                .set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z")
                .push("status.conditions", condition);
        }
        self.watch.push_back(object.into());
    }

    pub fn deliver_watch_events(&mut self, count: usize) {
        for object in self.watch.drain(..count.min(self.watch.len())) {
            self.rig.put(object);
        }
    }

    /// Only the results of the engine's own writes lag, so that the model knows no more than the engine can.
    pub fn flush_watch(&mut self) {
        self.deliver_watch_events(usize::MAX);
    }
}
