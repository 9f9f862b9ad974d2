//! A cluster at rest. It is read once, and can be edited and replayed into any number of engines.

use std::{collections::BTreeMap, sync::Arc};

use berth_framework::{Node, Object, ObjectKey, Phase, Pod, Sym, Uid, Watch};
use foldhash::{HashMap, HashSet};

use crate::{config::text::printable, engine::Change, page::some_of};

/// An object, as one plugin's view has it.
pub type Watching = (Watch, ObjectKey, Arc<dyn Object>);

/// A clone shares its pods and objects with the original.
#[derive(Clone, Default)]
pub struct World {
    pub nodes: Vec<Node>,
    /// Bound and pending. Pending pods of equal rank are tried in this order.
    pub pods: Vec<Arc<Pod>>,
    /// What plugins watch. Of two with the same view and key, the later counts.
    pub objects: Vec<Watching>,
    /// The nodes that are copies of others.
    pub added_nodes: HashSet<Sym>,
    /// Where each pod ran that an edit has made pending again.
    pub former_nodes: HashMap<Uid, Sym>,
    /// How many pods of a cluster gave way to those of manifests.
    pub replaced: usize,
    /// How many objects of each kind played no part.
    pub skipped: BTreeMap<String, usize>,
    /// What was left out while it was read.
    pub warnings: Vec<String>,
}

impl World {
    /// Says on standard error what may make the result differ from what the user expects.
    pub fn warn(&self) {
        let warn = |text: &str| eprintln!("warning: {}", printable(text));
        self.warnings.iter().for_each(|warning| warn(warning));
        if self.nodes.is_empty() {
            return warn("the input has no node: add `kubectl get nodes -o json` to it, or pass --cluster");
        }
        let podless = self.nodes.iter().filter(|node| node.allocatable.get("pods") == 0);
        let podless: Vec<_> = podless.map(|node| &node.name).collect();
        if !podless.is_empty() {
            let nodes = some_of(podless.iter(), 1);
            warn(&format!("no pod fits on node {nodes}: set status.allocatable.pods"));
        }
        let names: HashSet<_> = self.nodes.iter().map(|node| &node.name).collect();
        let strays = self.pods.iter().filter(|pod| pod.phase == Phase::Live).filter_map(|pod| {
            let node = pod.node_name.as_ref().filter(|node| !names.contains(node))?;
            Some(format!("{pod} (on {node})"))
        });
        let strays: Vec<_> = strays.collect();
        if !strays.is_empty() {
            warn(&format!(
                "a pod whose node is not in the input takes up no room: {}",
                some_of(strays.iter(), 3)
            ));
        }
    }

    /// What a cluster in this state would send.
    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let nodes = self.nodes.iter().map(|node| Change::Node(node.clone().into()));
        let objects = (self.objects.iter())
            .map(|(watch, key, object)| Change::Object(watch.view, key.clone(), Some(object.clone())));
        nodes.chain(objects).chain(self.pods.iter().cloned().map(Change::Pod))
    }
}
