//! A random cluster and what happens to it, as writes for the API server. There is no I/O here.

use std::collections::BTreeMap;

use berth_harness::namespace;
use serde_json::{Value, json};

use crate::generate::pod::{self, Template};
use crate::generate::{Dice, NAMESPACES, namespace_labels, node, owner, resources, without_nulls};

pub struct Write {
    pub object: Value,
    pub verb: Verb,
}

#[derive(Debug)]
pub enum Verb {
    Create,
    /// Applies a merge patch.
    Patch(Value),
    PatchStatus(Value),
    Delete,
    /// Deletes a pod gracefully, so that it stays, terminating.
    Terminate,
    /// Creates a pod for the oracle and waits for its refusal, which could overwrite a later nomination.
    Strand,
}

pub struct World {
    dice: Dice,
    templates: Vec<Template>,
    nodes: BTreeMap<String, Value>,
    /// Pods that are bound, perhaps to a node that is gone.
    pods: Vec<Value>,
    nominees: Vec<Value>,
    owners: Vec<Value>,
    serial: u32,
    writes: Vec<Write>,
}

impl World {
    pub fn new(mut dice: Dice) -> Self {
        let templates = dice.list(10..=16, Template::new);
        let (nodes, pods, nominees, owners, writes) = Default::default();
        let mut world = Self { dice, templates, nodes, pods, nominees, owners, serial: 0, writes };
        for namespace in NAMESPACES {
            world.relabel_namespace(namespace);
        }
        let size = world.dice.number(10..=node::NAMES - 4);
        (0..size).for_each(|index| world.add_node(node::name(index)));
        (0..12).for_each(|_| world.replace_owner());
        (0..size * world.dice.number(1..=3)).for_each(|_| world.add_pod());
        world
    }

    /// The writes that the API server has not had yet.
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// A pod to schedule, and which of `profiles` to use. Most are replicas of a template seen before.
    pub fn probe(&mut self, profiles: usize) -> (Value, usize) {
        let index = self.dice.index(self.templates.len());
        if self.dice.chance(35) {
            self.templates[index] = Template::new(&mut self.dice);
        }
        let profile = if self.dice.chance(80) { index % profiles } else { self.dice.index(profiles) };
        let name = self.name("probe");
        (self.templates[index].replica(&mut self.dice, &name), profile)
    }

    /// Decides whether a probe that was bound stays in the cluster.
    pub fn adopt(&mut self, probe: &Value, node: &str) -> bool {
        let mut pod = probe.clone();
        pod["spec"]["nodeName"] = node.into();
        let stays = self.dice.chance(20) && !self.ports_clash(&pod);
        self.pods.extend(stays.then_some(pod));
        stays
    }

    pub fn change(&mut self) {
        for _ in 0..self.dice.pick(&[0, 0, 1, 1, 1, 2, 4]) {
            match self.dice.number(0..=19) {
                0..=3 => self.add_pod(),
                4..=10 => self.change_pod(),
                11..=14 => self.change_node(),
                15..=16 => self.replace_owner(),
                17..=18 => self.change_nominees(),
                _ => {
                    let namespace = self.dice.pick(&NAMESPACES);
                    self.relabel_namespace(namespace);
                }
            }
        }
    }

    fn name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{}", self.serial)
    }

    fn replica(&mut self, prefix: &str) -> Value {
        let name = self.name(prefix);
        self.dice.pick(&self.templates).replica(&mut self.dice, &name)
    }

    fn some_node(&mut self) -> String {
        self.dice.pick(&self.nodes.keys().collect::<Vec<_>>()).clone()
    }

    fn write(&mut self, object: &Value, verb: Verb) {
        self.writes.push(Write { object: object.clone(), verb });
    }

    fn relabel_namespace(&mut self, name: &str) {
        let patch = json!({"metadata": {"labels": namespace_labels(&mut self.dice)}});
        self.write(&namespace(name).into(), Verb::Patch(patch));
    }

    fn add_node(&mut self, name: String) {
        let node = without_nulls(node::node(&mut self.dice, &name));
        self.write(&node, Verb::Create);
        self.nodes.insert(name, node);
    }

    fn change_node(&mut self) {
        let name = node::any_name(&mut self.dice);
        let Some(node) = self.nodes.get(&name).cloned() else {
            self.add_node(name);
            return self.recount_images();
        };
        let dice = &mut self.dice;
        let (verb, moves_images) = match dice.number(0..=11) {
            0..=2 => (Verb::Patch(json!({"metadata": {"labels": node::labels(dice, &name)}})), false),
            3..=4 => (Verb::Patch(json!({"spec": node::spec(dice)})), false),
            5..=6 => (Verb::PatchStatus(json!({"allocatable": node::allocatable(dice)})), false),
            7..=10 if self.nodes.len() > 6 => {
                self.nodes.remove(&name);
                (Verb::Delete, true)
            }
            _ => (Verb::PatchStatus(json!({"images": node::images(dice)})), true),
        };
        self.write(&node, verb);
        if moves_images {
            self.recount_images();
        }
    }

    /// kube-scheduler recounts the holders of a node's images only when that node changes, so touch them all.
    fn recount_images(&mut self) {
        let patch = json!({"metadata": {"annotations": {"touched": self.name("at")}}});
        let touch = |node: &Value| Write { object: node.clone(), verb: Verb::Patch(patch.clone()) };
        self.writes.extend(self.nodes.values().map(touch));
    }

    fn add_pod(&mut self) {
        let mut pod = self.replica("pod");
        let node = if self.dice.chance(95) { self.some_node() } else { node::any_name(&mut self.dice) };
        pod["spec"]["nodeName"] = node.into();
        pod["spec"]["schedulerName"] = self.dice.pick(&["default-scheduler", "berth-0", "oracle-0"]).into();
        if self.ports_clash(&pod) {
            return;
        }
        self.write(&pod, Verb::Create);
        if self.dice.chance(15) {
            let status = resources::resize_status(&mut self.dice, &pod["spec"]);
            self.write(&pod, Verb::PatchStatus(status));
        }
        self.pods.push(pod);
    }

    /// No kubelet runs two pods on one host port, and kube-scheduler forgets the port when either goes.
    fn ports_clash(&self, pod: &Value) -> bool {
        let ports = pod::host_ports(pod);
        let neighbours =
            self.pods.iter().filter(|other| other["spec"]["nodeName"] == pod["spec"]["nodeName"]);
        neighbours.flat_map(pod::host_ports).any(|port| ports.contains(&port))
    }

    fn change_pod(&mut self) {
        if self.pods.is_empty() {
            return;
        }
        let dice = &mut self.dice;
        let pod = self.pods.swap_remove(dice.index(self.pods.len()));
        let (verb, stays) = match dice.number(0..=13) {
            0..=2 => (Verb::Patch(json!({"metadata": {"labels": pod::relabel(dice)}})), true),
            3..=4 => (Verb::PatchStatus(resources::resize_status(dice, &pod["spec"])), true),
            5..=6 => (Verb::Terminate, true),
            7..=8 => (Verb::PatchStatus(json!({"phase": dice.pick(&["Succeeded", "Failed"])})), false),
            _ => (Verb::Delete, false),
        };
        self.write(&pod, verb);
        self.pods.extend(stays.then_some(pod));
    }

    /// Adds, moves, clears or deletes a nomination. Its pod fits nowhere, so only this test changes it.
    fn change_nominees(&mut self) {
        let index = self.dice.index(5);
        let pod = if index >= self.nominees.len() {
            let mut pod = self.replica("nominee");
            pod["spec"]["priorityClassName"] = json!(self.dice.maybe(70, pod::priority_class));
            // With only this selector against it, no change wakes the pod for another attempt.
            pod["spec"]["nodeSelector"] = json!({"nowhere": ""});
            pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
            self.write(&pod, Verb::Strand);
            pod
        } else {
            let pod = self.nominees.swap_remove(index);
            if self.dice.chance(35) {
                return self.write(&pod, Verb::Delete);
            }
            pod
        };
        let node = self.dice.chance(88).then(|| self.some_node());
        self.write(&pod, Verb::PatchStatus(json!({"nominatedNodeName": node})));
        self.nominees.push(pod);
    }

    fn replace_owner(&mut self) {
        let new = owner::owner(&mut self.dice);
        let same = |old: &Value| old["kind"] == new["kind"] && old["metadata"] == new["metadata"];
        let Some(index) = self.owners.iter().position(same) else {
            self.write(&new, Verb::Create);
            return self.owners.push(new);
        };
        // The selectors of ReplicaSets and StatefulSets cannot change.
        if new["apiVersion"] == "v1" && self.dice.chance(60) {
            self.write(&new, Verb::Patch(json!({"spec": new["spec"]})));
        } else {
            self.write(&new, Verb::Delete);
            self.owners.swap_remove(index);
        }
    }
}
