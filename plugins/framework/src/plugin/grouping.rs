use std::{sync::Weak, time::Duration};

use crate::{Cache, Event, ObjectKey, Pending, Pod, Sym, Task, Uid};

/// Makes the engine queue, place and bind a group of pods as one.
///
/// The members go through the cycle back to back. Each then waits, as at Permit, for the quorum; if that
/// cannot be reached, all are unreserved before any other pod is tried.
pub trait Grouping {
    /// The name of the pod's group, within the pod's namespace. It may depend on the pod alone.
    fn group_of(&self, pod: &Pod) -> Option<Sym>;

    /// `Err` says why the members cannot be tried yet, as when the group does not exist.
    fn terms(&self, group: &ObjectKey, snapshot: &Cache) -> Result<GroupTerms, String>;

    /// A check of the whole cluster before a group is started. One with a bound member is past that.
    /// The room of the pods that `gives_way` accepts counts as free.
    fn admit(
        &self,
        _group: &ObjectKey,
        _gives_way: &dyn Fn(&Pod) -> bool,
        _snapshot: &Cache,
    ) -> Result<(), String> {
        Ok(())
    }

    /// A last check, after every member's PreBind and before the first Bind. `Err` unreserves them all.
    fn confirm(&self, _group: &ObjectKey, _snapshot: &Cache) -> Option<Task<Result<(), String>>> {
        None
    }

    /// The group whose own object the event is about.
    fn group_in(&self, _event: &Event) -> Option<ObjectKey> {
        None
    }

    /// Called soon after the group or its members have changed. `None` if there is nothing new to write.
    fn status(&self, _group: &ObjectKey, _progress: &Progress, _snapshot: &Cache) -> Option<ObjectStatus> {
        None
    }
}

/// What a group asks of the scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupTerms {
    /// How many members must have room before any is bound.
    pub quorum: usize,
    /// How long members may hold room before their binds are sent.
    pub timeout: Duration,
    /// How long the group rests after it has failed to fit, whatever changes meanwhile.
    pub backoff: Duration,
    /// A node label whose value must be the same for all members.
    pub required_topology: Option<Sym>,
    /// Node labels, the narrowest first, over whose values the members should be spread as little as possible.
    pub preferred_topology: Vec<Sym>,
    /// Whether the group waits for room, whatever its members' `preemptionPolicy` allows.
    pub never_preempts: bool,
    /// Whether preemption must take all its members or none.
    pub disrupted_whole: bool,
    /// What keeps the group from starving, if anything does.
    pub hold: Option<Hold>,
}

/// When a waiting group keeps room, as it comes free, from younger work of no higher priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// How long it waits before a hold, and between one hold and the next.
    pub after: Duration,
    /// How long one hold lasts at most.
    pub lasts: Duration,
}

/// How far a group has come. Its members are counted by [`Cache::groups`].
pub struct Progress<'a> {
    /// Whether enough members are bound.
    pub has_quorum: bool,
    /// Why the group waits, if it does and has been tried.
    pub pending: Option<&'a Pending>,
}

/// An object's status. It replaces any earlier one that has not been written, and is retried if its write fails.
pub struct ObjectStatus {
    /// The object's.
    pub uid: Uid,
    /// Of the `status` subresource.
    pub path: String,
    /// The object, with only its identity and the fields that Berth keeps.
    pub object: serde_json::Value,
    /// How the API server combines `object` with the stored one.
    pub patch_type: PatchType,
    /// The status is written only while this has a strong reference. Drop that when the object is deleted: the
    /// API server does not check the UID in a custom resource's status.
    pub validity: Weak<()>,
}

/// How an [`ObjectStatus`] is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    /// Server-side apply. It merges lists by their keys, and fails on a field that the schema lacks.
    Apply,
    /// JSON merge patch. It replaces lists, removes a field that is `null`, and prunes one that the schema lacks.
    Merge,
}
