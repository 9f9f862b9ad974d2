use std::mem;

use super::{Cache, NodeId, NodeSet, NodeView, ResourceId, Update};
use crate::model::{Effect, Image, Node, Sym};

/// How large an image is and how many nodes hold it.
#[derive(Clone, Copy, Debug)]
pub struct ImageSpread {
    /// As the first node that held it reported.
    pub bytes: i64,
    /// How many nodes list it under this name.
    pub nodes: usize,
}

impl Cache {
    /// Every node that exists.
    pub fn nodes(&self) -> &NodeSet {
        &self.live
    }

    /// `None` unless the node exists, even if pods still name it.
    pub fn node_id(&self, name: &Sym) -> Option<NodeId> {
        self.slot_by_name.get(name).copied().filter(|&id| self.live.contains(id))
    }

    /// The node with its pods. It panics on an id from another cache.
    #[inline]
    pub fn view(&self, id: NodeId) -> NodeView<'_> {
        NodeView { cache: self, id, overlay: None }
    }

    /// [`ResourceId::ABSENT`] if no node has ever offered the resource.
    pub fn resource(&self, name: &Sym) -> ResourceId {
        self.columns.id(name)
    }

    /// `None` if no node lists an image of exactly this name.
    pub fn image(&self, name: &Sym) -> Option<ImageSpread> {
        self.images.get(name).copied()
    }

    /// The nodes with a `PreferNoSchedule` taint.
    pub fn softly_tainted(&self) -> &NodeSet {
        &self.softly_tainted
    }

    /// Adds or updates a node, and returns the version that it replaces.
    pub fn set_node(&mut self, node: Node) -> (NodeId, Option<Node>) {
        let id = self.slot_for(&node.name);
        let existed = self.live.contains(id);
        let old = self.replace_node(id, node, true);
        (id, existed.then_some(old))
    }

    /// Pods that are bound to the node stay, and count again if it comes back.
    pub fn remove_node(&mut self, name: &Sym) -> Option<Node> {
        let id = self.node_id(name)?;
        let old = self.replace_node(id, Node::blank(name), false);
        self.vacate_if_unused(id);
        Some(old)
    }

    fn replace_node(&mut self, id: NodeId, node: Node, exists: bool) -> Node {
        let slot_count = self.slots.len();
        let slot = &mut self.slots[id.index()];
        let old = mem::replace(&mut slot.node, node);
        let new = &slot.node;
        let came_or_went = self.live.contains(id) != exists;
        if !came_or_went && old == *new {
            return old;
        }
        if came_or_went || old.labels != new.labels {
            self.topologies.get_mut().clear();
            self.label_epoch += 1;
        }
        self.live.set(id, exists);
        self.softly_tainted.set(id, new.taints.iter().any(|taint| taint.effect == Effect::PreferNoSchedule));
        self.columns.set_node(id, &new.allocatable, &slot.pods);
        self.node_changes.record(id, slot_count);
        self.node_and_pod_changes.record(id, slot_count);
        if old.images != new.images {
            let new_images = new.images.clone();
            self.recount_images(&old.images, &new_images);
        }
        self.update_indexes(&Update::Node(id));
        old
    }

    fn recount_images(&mut self, old: &[Image], new: &[Image]) {
        for image in old {
            if let Some(spread) = self.images.get_mut(&image.name) {
                spread.nodes -= 1;
                if spread.nodes == 0 {
                    self.images.remove(&image.name);
                }
            }
        }
        for image in new {
            self.images
                .entry(image.name.clone())
                .or_insert(ImageSpread { bytes: image.bytes, nodes: 0 })
                .nodes += 1;
        }
    }
}
