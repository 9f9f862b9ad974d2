//! Who is in which group.

use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;

use super::{Cache, Placement};
use crate::model::{Interned, ObjectKey, Pod, Shape, Sym, Uid};

/// Terminating, preempted and gated pods have no role: they never count towards a quorum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It has no node yet.
    Pending,
    /// It has a node, and has not started.
    Bound,
    /// Its kubelet has started it.
    Running,
    /// It ended well.
    Succeeded,
    /// It ended badly.
    Failed,
}

/// The members of every group, whichever scheduler places them.
#[derive(Default)]
pub struct Groups {
    members: HashMap<ObjectKey, Members>,
    roles: HashMap<Uid, (ObjectKey, Role, Interned<Shape>)>,
    /// The groups whose members' nominations are a hold, each with the age of its newest member.
    holds: HashMap<ObjectKey, Timestamp>,
}

/// Tells one Job from an earlier one in the same group. `None` for a pod without a controller.
type ControllerId = Option<Sym>;

/// A manifest's owner reference may lack the UID.
fn get_controller_id(shape: &Shape) -> ControllerId {
    shape.controller.as_ref().map(|it| if it.uid.is_empty() { it.name.clone() } else { it.uid.clone() })
}

#[derive(Default)]
struct Members {
    by_role: [HashSet<Uid>; 5],
    by_controller: HashMap<ControllerId, RoleCounts>,
    /// The Succeeded members whose controller still has an unfinished member.
    succeeded_of_active_controllers: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct RoleCounts([usize; 5]);

impl RoleCounts {
    fn sum(self, roles: &[Role]) -> usize {
        roles.iter().map(|&role| self.0[role as usize]).sum()
    }

    fn is_active(self) -> bool {
        self.sum(&[Role::Pending, Role::Bound, Role::Running]) > 0
    }

    fn count_succeeded_if_active(self) -> usize {
        if self.is_active() { self.sum(&[Role::Succeeded]) } else { 0 }
    }
}

impl Members {
    fn update_counts(&mut self, controller: &ControllerId, role: Role, change: isize) {
        let counts = self.by_controller.entry(controller.clone()).or_default();
        let old = *counts;
        counts.0[role as usize] = old.0[role as usize].saturating_add_signed(change);
        if controller.is_some() {
            self.succeeded_of_active_controllers += counts.count_succeeded_if_active();
            self.succeeded_of_active_controllers -= old.count_succeeded_if_active();
        }
        if *counts == RoleCounts::default() {
            self.by_controller.remove(controller);
        }
    }
}

impl Groups {
    /// Gives a pod a role in a group. Returns the groups that this changes.
    pub fn set(&mut self, pod: &Pod, key: ObjectKey, role: Role) -> Vec<ObjectKey> {
        let entry = (key.clone(), role, pod.shape.clone());
        if let Some(old) = self.roles.get_mut(&pod.uid)
            && (&old.0, old.1, &old.2.controller) == (&key, role, &pod.shape.controller)
        {
            *old = entry;
            return Vec::new();
        }
        let previous = self.remove(&pod.uid).filter(|previous| *previous != key);
        let members = self.members.entry(key.clone()).or_default();
        members.by_role[role as usize].insert(pod.uid.clone());
        members.update_counts(&get_controller_id(&pod.shape), role, 1);
        self.roles.insert(pod.uid.clone(), entry);
        previous.into_iter().chain([key]).collect()
    }

    /// Takes a pod out of its group, and returns that group.
    pub fn remove(&mut self, uid: &Uid) -> Option<ObjectKey> {
        let (key, role, shape) = self.roles.remove(uid)?;
        let members = self.members.get_mut(&key)?;
        members.by_role[role as usize].remove(uid);
        members.update_counts(&get_controller_id(&shape), role, -1);
        if members.by_controller.is_empty() {
            self.members.remove(&key);
        }
        Some(key)
    }

    /// The group in which the pod has a role.
    pub fn of(&self, uid: &str) -> Option<&ObjectKey> {
        self.roles.get(uid).map(|(key, ..)| key)
    }

    /// In no particular order.
    pub fn members(&self, key: &ObjectKey, role: Role) -> impl Iterator<Item = &Uid> + use<'_> {
        self.members.get(key).into_iter().flat_map(move |members| &members.by_role[role as usize])
    }

    /// One for each member with the role, in no particular order.
    pub fn get_shapes(
        &self,
        key: &ObjectKey,
        role: Role,
    ) -> impl Iterator<Item = &Interned<Shape>> + use<'_> {
        self.members(key, role).filter_map(|uid| Some(&self.roles.get(uid)?.2))
    }

    /// Whether any pod has a role in the group.
    pub fn has_members(&self, key: &ObjectKey) -> bool {
        self.members.contains_key(key)
    }

    /// How many members have the role.
    pub fn count(&self, key: &ObjectKey, role: Role) -> usize {
        self.members.get(key).map_or(0, |members| members.by_role[role as usize].len())
    }

    /// How many members are bound and have not finished.
    pub fn count_live(&self, key: &ObjectKey) -> usize {
        self.count(key, Role::Bound) + self.count(key, Role::Running)
    }

    /// How many Succeeded members belong to the current run: those whose controller still has an unfinished
    /// member, and those without a controller while any member is live.
    pub fn count_current_succeeded(&self, key: &ObjectKey) -> usize {
        let Some(members) = self.members.get(key) else { return 0 };
        let unowned = members.by_controller.get(&None).filter(|_| self.count_live(key) > 0);
        members.succeeded_of_active_controllers + unowned.map_or(0, |it| it.sum(&[Role::Succeeded]))
    }

    /// How many members count towards the quorum without being placed.
    pub fn standing(&self, key: &ObjectKey) -> usize {
        self.count_live(key) + self.count_current_succeeded(key)
    }

    /// Whether a controller has both finished and unfinished members, and so has started before.
    pub fn has_replacements(&self, key: &ObjectKey) -> bool {
        let mut controllers = self.members.get(key).into_iter().flat_map(|members| &members.by_controller);
        controllers.any(|(controller, counts)| {
            controller.is_some() && counts.is_active() && counts.sum(&[Role::Succeeded, Role::Failed]) > 0
        })
    }

    /// Every pod that has a role, in no particular order.
    pub fn all_members(&self) -> impl Iterator<Item = &Uid> {
        self.roles.keys()
    }

    /// Makes the group's nominations yield to pods that were created before this time, or stops doing so.
    pub fn set_hold(&mut self, key: &ObjectKey, against_pods_from: Option<Timestamp>) {
        match against_pods_from {
            Some(time) => self.holds.insert(key.clone(), time),
            None => self.holds.remove(key),
        };
    }

    /// Whether the nominations of the group's members are a hold.
    pub fn holds_room(&self, key: &ObjectKey) -> bool {
        self.holds.contains_key(key)
    }

    /// The nominee's group, if its nomination is a hold: room that a long-waiting group keeps as it comes free.
    #[inline]
    pub fn holder(&self, nominee: &Pod) -> Option<&ObjectKey> {
        if self.holds.is_empty() {
            return None;
        }
        self.of(&nominee.uid).filter(|key| self.holds_room(key))
    }

    /// A hold yields to older pods, and to the members of a group that has started.
    #[inline]
    pub(super) fn yields(&self, nominee: &Pod, pod: &Pod) -> bool {
        self.holder(nominee).is_some_and(|key| {
            pod.created < self.holds[key] || self.of(&pod.uid).is_some_and(|own| self.standing(own) > 0)
        })
    }
}

impl Cache {
    /// Who is in which group.
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// For the engine.
    pub fn groups_mut(&mut self) -> &mut Groups {
        &mut self.groups
    }

    /// The group's members that take up room and are not leaving, bound or not, in no particular order.
    pub fn placed_members(&self, key: &ObjectKey) -> impl Iterator<Item = &Placement> + use<'_> {
        let live = [Role::Pending, Role::Bound, Role::Running].map(|role| self.groups.members(key, role));
        live.into_iter()
            .flatten()
            .filter_map(|uid| self.placement(uid))
            .filter(|it| !self.is_preempted(&it.pod))
    }
}
