//! What CSINodes say, in columns by node.

use std::rc::Rc;

use berth_framework::{Cache, Index, NodeId, NodeSet, Sym, Update};
use foldhash::HashMap;

use crate::objects::{CsiNode, named};

/// A number for each node, which a pod's state can share without copying it.
#[derive(Clone, Default)]
pub struct Column<T>(Rc<Vec<T>>);

impl<T: Copy + Default> Column<T> {
    #[inline]
    pub fn get(&self, node: NodeId) -> T {
        self.0.get(node.index()).copied().unwrap_or_default()
    }

    pub fn set(&mut self, node: NodeId, value: T) {
        let values = Rc::make_mut(&mut self.0);
        values.resize(values.len().max(node.index() + 1), T::default());
        values[node.index()] = value;
    }
}

#[derive(Default)]
pub struct NodeDrivers {
    drivers: HashMap<Sym, Installations>,
    /// The nodes on which each in-tree plugin has been replaced.
    migrated: HashMap<Sym, NodeSet>,
}

#[derive(Clone, Default)]
pub struct Installations {
    pub nodes: NodeSet,
    pub limits: Column<Option<i32>>,
}

impl NodeDrivers {
    /// `None` if no node has the driver.
    pub fn installations(&self, driver: &Sym) -> Option<&Installations> {
        self.drivers.get(driver)
    }

    pub fn migrated(&self, plugin: &str) -> Option<&NodeSet> {
        self.migrated.get(&plugin.into())
    }

    fn refresh(&mut self, node: NodeId, cache: &Cache) {
        self.drivers.retain(|_, installations| {
            installations.nodes.set(node, false);
            installations.limits.set(node, None);
            !installations.nodes.is_empty()
        });
        self.migrated.retain(|_, nodes| {
            nodes.set(node, false);
            !nodes.is_empty()
        });
        let csi_node = named::<CsiNode>(cache, &cache.view(node).node().name);
        let Some(csi_node) = csi_node.filter(|_| cache.nodes().contains(node)) else { return };
        for (driver, limit) in &csi_node.drivers {
            let installations = self.drivers.entry(driver.clone()).or_default();
            installations.nodes.insert(node);
            installations.limits.set(node, *limit);
        }
        for plugin in &csi_node.migrated_plugins {
            self.migrated.entry(plugin.clone()).or_default().insert(node);
        }
    }
}

impl Index for NodeDrivers {
    fn update(&mut self, update: &Update, cache: &Cache) {
        let node = match *update {
            Update::Node(node) => Some(node),
            _ => update.object::<CsiNode>().and_then(|(key, ..)| cache.node_id(&key.name)),
        };
        if let Some(node) = node {
            self.refresh(node, cache);
        }
    }
}
