use std::any::TypeId;

use crate::{Cache, Node, NodeId, ObjectKey, Pod, Watched};

/// Holds a pod out of the queue until it changes, or a [`WakeUp`] lets it in.
pub trait PreEnqueue {
    /// `Err` says why the pod is held.
    fn pre_enqueue(&self, pod: &Pod, snapshot: &Cache) -> Result<(), String>;
}

/// Orders the queue. One is in force, the same in all profiles.
pub trait QueueSort {
    /// Asked each time that the pod joins the queue. A group has the best rank of its members.
    fn rank(&self, queued: &Queued, snapshot: &Cache) -> Rank;
}

/// Compared from left to right; the lowest goes first. Equal ranks go in order of arrival.
///
/// The first number should stand for priority: a partly bound group goes ahead of all that share it.
pub type Rank = [i64; 4];

/// A pod that is joining the queue.
pub struct Queued<'a> {
    /// For a group, each member is ranked in turn.
    pub pod: &'a Pod,
    /// Counts up each time that any pod arrives or fails an attempt.
    pub turn: i64,
}

/// Says which changes could cure this plugin's rejections. A plugin without one is woken by every change.
///
/// A new node, or a change to the pod itself, always wakes the pod.
pub trait WakeUp {
    /// Whether the event could matter to any pod. Asked once, to spare the question for each waiting pod.
    fn notices(&self, event: &Event) -> bool;

    /// Whether an event that it noticed could help this pod. The snapshot already shows the event.
    fn could_cure(&self, _event: &Event, _pod: &Pod, _snapshot: &Cache) -> bool {
        true
    }
}

/// A change in the cluster.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// It wakes every refused pod, whatever the rules say.
    NodeAdded,
    /// Something that scheduling reads of a node changed. Heartbeats do not count.
    NodeUpdated {
        /// For looking at the node's pods in the snapshot.
        id: NodeId,
        /// The version that it replaces.
        old: &'a Node,
        /// The version that the snapshot has.
        new: &'a Node,
    },
    /// It may take a topology domain with it.
    NodeRemoved,
    /// A pod took, changed or gave up room on a node. A nomination counts as room.
    Pod {
        /// A pod that moves causes two events, one for each node.
        node: NodeId,
        /// `None` if the pod has just come.
        old: Option<&'a Pod>,
        /// `None` if the pod has left.
        new: Option<&'a Pod>,
    },
    /// A watched object was added, changed or removed.
    Object {
        /// The [`Watched`] type. [`Event::object`] checks it.
        view: TypeId,
        /// The snapshot has the object, unless it was removed.
        key: &'a ObjectKey,
    },
}

impl<'a> Event<'a> {
    /// The object's key, if the event is about an object of this kind.
    pub fn object<T: Watched>(&self) -> Option<&'a ObjectKey> {
        match *self {
            Self::Object { view, key } if view == TypeId::of::<T>() => Some(key),
            _ => None,
        }
    }

    /// Whether an existing node changed in the given part.
    pub fn changes_node<T: PartialEq + ?Sized>(&self, part: impl Fn(&Node) -> &T) -> bool {
        matches!(self, Self::NodeUpdated { old, new, .. } if part(old) != part(new))
    }

    /// The node on which more resources may be free than before.
    pub fn frees_resources(&self) -> Option<NodeId> {
        match *self {
            Self::NodeUpdated { id, old, new } if old.allocatable != new.allocatable => Some(id),
            Self::Pod { node, old: Some(old), new } => {
                new.is_none_or(|new| new.shape.requests != old.shape.requests).then_some(node)
            }
            _ => None,
        }
    }

    /// The old and the new version of the pod that the event is about.
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let versions = if let Self::Pod { old, new, .. } = *self { [old, new] } else { [None, None] };
        versions.into_iter().flatten()
    }
}
