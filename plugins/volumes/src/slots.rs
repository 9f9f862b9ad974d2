//! The attach slots that volumes take on each node.

use std::time::Instant;

use berth_framework::{NodeId, ObjectKey, Sym};
use foldhash::HashMap;

use crate::node_drivers::Column;

/// What takes one of a driver's slots on a node, however many pods share it there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Attachable {
    pub driver: Sym,
    /// The volume's handle, or the claim while it has no volume.
    pub identity: ObjectKey,
}

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Pod,
    PreemptedPod,
    Attachment,
}

/// The users of one volume on one node.
#[derive(Clone, Copy)]
pub struct Holder {
    pub node: NodeId,
    pub pod_count: i32,
    pub attachment_count: i32,
}

/// A VolumeAttachment whose volume no pod on its node uses.
struct IdleAttachment {
    detach: Detach,
    /// When pods stop waiting for the detach. The first pod that waits sets it.
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detach {
    /// The last pod was preempted. The slot counts as free, and a pod that takes it waits in PreBind.
    Expected,
    /// The cause is unknown. The slot counts as free only for the node's nominees, whose victims may have
    /// terminated before a restart.
    Possible,
    /// The deadline has passed. The slot counts as taken for every pod.
    Overdue,
}

#[derive(Default)]
pub struct Slots {
    holders: HashMap<Attachable, Vec<Holder>>,
    idle: HashMap<NodeId, HashMap<Attachable, IdleAttachment>>,
    /// By driver. It excludes attachments in [`Detach::Expected`].
    taken: HashMap<Sym, Column<i32>>,
    /// How the latest update changed each driver's slots, over all nodes.
    latest: HashMap<Sym, i32>,
}

impl Slots {
    pub fn get_holders(&self, attachable: &Attachable) -> &[Holder] {
        self.holders.get(attachable).map_or(&[], Vec::as_slice)
    }

    pub fn get_holder(&self, attachable: &Attachable, node: NodeId) -> Option<&Holder> {
        self.get_holders(attachable).iter().find(|holder| holder.node == node)
    }

    pub fn get_taken(&self, driver: &Sym) -> Column<i32> {
        self.taken.get(driver).cloned().unwrap_or_default()
    }

    /// `None` unless the volume has an idle attachment on the node.
    pub fn get_detach(&self, attachable: &Attachable, node: NodeId) -> Option<Detach> {
        Some(self.idle.get(&node)?.get(attachable)?.detach)
    }

    pub fn has_idle(&self, node: NodeId) -> bool {
        self.idle.contains_key(&node)
    }

    /// Counts the driver's idle attachments on the node that are in one of `states`.
    pub fn count_idle(&self, driver: &Sym, node: NodeId, states: &[Detach]) -> i32 {
        let idle = self.idle.get(&node).into_iter().flatten();
        idle.filter(|(volume, it)| volume.driver == *driver && states.contains(&it.detach)).count() as i32
    }

    pub fn last_update_freed_a_slot(&self) -> bool {
        self.latest.values().any(|&change| change < 0)
    }

    pub fn begin_update(&mut self) {
        self.latest.clear();
    }

    /// Adds a user with a `change` of 1, or removes one with -1.
    pub fn count_user(&mut self, attachable: &Attachable, node: NodeId, user: User, change: i32) {
        let holders = self.holders.entry(attachable.clone()).or_default();
        let index = holders.iter().position(|holder| holder.node == node).unwrap_or_else(|| {
            holders.push(Holder { node, pod_count: 0, attachment_count: 0 });
            holders.len() - 1
        });
        let old = holders[index];
        match user {
            User::Pod | User::PreemptedPod => holders[index].pod_count += change,
            User::Attachment => holders[index].attachment_count += change,
        }
        let new = holders[index];
        if new.pod_count <= 0 && new.attachment_count <= 0 {
            holders.swap_remove(index);
            if holders.is_empty() {
                self.holders.remove(attachable);
            }
        }
        let was_taken = self.is_taken(attachable, old);
        match (old.is_idle(), new.is_idle()) {
            (false, true) => {
                let detach = if user == User::PreemptedPod { Detach::Expected } else { Detach::Possible };
                let idle = self.idle.entry(node).or_default();
                idle.insert(attachable.clone(), IdleAttachment { detach, deadline: None });
            }
            (true, false) => self.remove_idle(attachable, node),
            _ => {}
        }
        let slot_change = i32::from(self.is_taken(attachable, new)) - i32::from(was_taken);
        self.add_taken(&attachable.driver, node, slot_change);
    }

    /// Gives `deadline` to each of the driver's idle attachments on the node that has none. Returns the
    /// latest of their deadlines.
    pub fn set_deadlines(&mut self, driver: &Sym, node: NodeId, deadline: Instant) -> Option<Instant> {
        let idle = self.idle.get_mut(&node)?.iter_mut().filter(|(volume, _)| volume.driver == *driver);
        idle.map(|(_, it)| *it.deadline.get_or_insert(deadline)).max()
    }

    /// Moves the node's idle attachments whose deadline has passed to [`Detach::Overdue`].
    pub fn expire_deadlines(&mut self, node: NodeId) {
        let mut drivers = Vec::new();
        for (volume, idle) in self.idle.get_mut(&node).into_iter().flatten() {
            if idle.deadline.is_some_and(|deadline| deadline <= Instant::now())
                && std::mem::replace(&mut idle.detach, Detach::Overdue) == Detach::Expected
            {
                drivers.push(volume.driver.clone());
            }
        }
        drivers.iter().for_each(|driver| self.add_taken(driver, node, 1));
    }

    fn is_taken(&self, attachable: &Attachable, holder: Holder) -> bool {
        holder.pod_count > 0
            || (holder.is_idle() && self.get_detach(attachable, holder.node) != Some(Detach::Expected))
    }

    fn remove_idle(&mut self, attachable: &Attachable, node: NodeId) {
        let Some(idle) = self.idle.get_mut(&node) else { return };
        idle.remove(attachable);
        if idle.is_empty() {
            self.idle.remove(&node);
        }
    }

    fn add_taken(&mut self, driver: &Sym, node: NodeId, change: i32) {
        let taken = self.taken.entry(driver.clone()).or_default();
        taken.set(node, taken.get(node) + change);
        *self.latest.entry(driver.clone()).or_default() += change;
    }
}

impl Holder {
    fn is_idle(self) -> bool {
        self.pod_count <= 0 && self.attachment_count > 0
    }
}
