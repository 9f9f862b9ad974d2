//! Changes to try out on a world.

use std::sync::Arc;

use anyhow::{Context, ensure};
use berth_framework::{Effect, Node, ObjectKey, Phase, Pod, Taint};
use foldhash::HashSet;

use super::{World, kinds::DEVICE_CLAIM, selector};

impl World {
    /// Cordons the node of this name, or else the nodes with these labels, and makes their pods pending.
    /// Added nodes are spared, so that they can replace their pool.
    pub fn drain(&mut self, target: &str) -> anyhow::Result<()> {
        let is_name = self.nodes.iter().any(|node| *node.name == *target);
        let selector = (!is_name).then(|| selector::parse(target)).transpose();
        let selector = selector.with_context(|| format!("--drain: {target:?} is no node and no selector"))?;
        let is_meant = |node: &&mut Node| match &selector {
            None => *node.name == *target,
            Some(selector) => selector.matches(&**node) && !self.added_nodes.contains(&node.name),
        };
        let mut drained = HashSet::default();
        for node in self.nodes.iter_mut().filter(is_meant) {
            let key = "node.kubernetes.io/unschedulable".into();
            let cordon = Taint { key, effect: Effect::NoSchedule, ..Taint::default() };
            node.taints = node.taints.iter().cloned().chain([cordon]).collect();
            node.unschedulable = true;
            drained.insert(node.name.clone());
        }
        ensure!(!drained.is_empty(), "--drain: no node has the name or the labels {target:?}");
        self.release(|pod| !pod.is_daemon() && pod.node_name.as_ref().is_some_and(|it| drained.contains(it)));
        Ok(())
    }

    /// Makes every running pod pending, except those that belong to their node.
    pub fn replan(&mut self) {
        self.release(|pod| !pod.is_daemon());
    }

    /// Takes the running pods that pass the test off their nodes. Those that are being deleted are gone, and
    /// the others pending again, with new claims for any devices that came from a template.
    pub fn release(&mut self, test: impl Fn(&Pod) -> bool) {
        let mut left = Vec::new();
        self.pods.retain_mut(|pod| {
            if pod.node_name.is_none() || pod.phase != Phase::Live || !test(pod) {
                return true;
            }
            left.extend((!pod.device_claims.is_empty()).then(|| pod.clone()));
            let pod = Arc::make_mut(pod);
            let mut claims = pod.device_claims.to_vec();
            claims.iter_mut().filter(|it| it.template.is_some()).for_each(|it| it.claim = None);
            pod.device_claims = claims.into();
            self.former_nodes.extend(pod.node_name.take().map(|node| (pod.uid.clone(), node)));
            (pod.nominated_node, pod.started) = (None, None);
            !pod.terminating
        });
        self.remove_claims_made_for(&left);
    }

    /// Frees the devices that these pods had through templates.
    pub(super) fn remove_claims_made_for(&mut self, pods: &[Arc<Pod>]) {
        let made = pods.iter().flat_map(|pod| {
            let names = pod.device_claims.iter().filter(|it| it.template.is_some()).flat_map(|it| &it.claim);
            names.map(|name| ObjectKey { namespace: pod.namespace().clone(), name: name.clone() })
        });
        let made: HashSet<_> = made.collect();
        self.objects.retain(|(watch, key, _)| watch.kind != DEVICE_CLAIM || !made.contains(key));
    }
}
