//! Gang scheduling of PodGroups, for Berth.
//!
//! This plugin says who is in a gang and what the gang needs. The engine does the rest: see [`Grouping`].

#![warn(missing_docs)]

mod custom;
mod group;
mod min_resources;
mod native;
mod status;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use berth_framework::{
    Cache, Event, GroupTerms, Grouping, Handle, Hold, Hooks, InvalidArgs, ObjectKey, ObjectStatus, Plugin,
    Pod, Progress, QueueSort, Queued, Rank, Supplier, Sym, Task, WakeUp,
};
use serde::Deserialize;

use crate::group::{Address, GROUP_LABEL, Group};

/// Starts the pods of a PodGroup together, or not at all.
pub struct Coscheduling {
    label: Sym,
    default_timeout: Duration,
    backoff: Duration,
    hold: Option<Hold>,
    supplier: Arc<OnceLock<Supplier>>,
    handle: Handle,
}

/// How long gangs wait, rest after failing, and hold room.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    permit_waiting_time_seconds: Option<i64>,
    pod_group_backoff_seconds: Option<i64>,
    /// Checked, but never needed: a gang that falls short gives all its room back at once.
    pod_group_reject_percentage: Option<i64>,
    /// How long a gang waits before it holds room. Unset or 0 means that it never does.
    hold_room_after_seconds: Option<i64>,
    /// How long one hold lasts at most.
    hold_room_for_seconds: Option<i64>,
}

impl Coscheduling {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "Coscheduling";

    /// The factory. It has both kinds of PodGroup watched.
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let seconds = |path, value: Option<i64>, default| {
            let value = value.filter(|&it| it != 0).unwrap_or(default);
            handle.show_arg(path, InvalidArgs::check_range(path, value, 0..=i32::MAX.into())?);
            Ok(Duration::from_secs(value as u64))
        };
        let default_timeout = seconds("permitWaitingTimeSeconds", args.permit_waiting_time_seconds, 60)?;
        let backoff = seconds("podGroupBackoffSeconds", args.pod_group_backoff_seconds, 0)?;
        InvalidArgs::check_range(
            "podGroupRejectPercentage",
            args.pod_group_reject_percentage.unwrap_or(0),
            0..=100,
        )?;
        let after = seconds("holdRoomAfterSeconds", args.hold_room_after_seconds, 0)?;
        let lasts = seconds("holdRoomForSeconds", args.hold_room_for_seconds, 1800)?;
        handle.watch::<custom::PodGroup>();
        handle.watch::<native::PodGroup>();
        handle.index::<status::Sent>();
        handle.index::<min_resources::GroupUsage>();
        Ok(Self {
            label: GROUP_LABEL.into(),
            default_timeout,
            backoff,
            hold: (!after.is_zero()).then_some(Hold { after, lasts }),
            supplier: handle.supplier(),
            handle: handle.clone(),
        })
    }

    fn pod_group_of<'a>(&self, pod: &Pod, snapshot: &'a Cache) -> Option<&'a Group> {
        Address::of_member(pod, &self.label)?.find(snapshot)
    }
}

fn find<'a>(key: &ObjectKey, snapshot: &'a Cache) -> Result<&'a Group, String> {
    Address::of_group(key).find(snapshot).ok_or_else(|| format!("PodGroup {key} does not exist"))
}

impl Plugin for Coscheduling {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.grouping().queue_sort().wake_up()
    }
}

impl Grouping for Coscheduling {
    fn group_of(&self, pod: &Pod) -> Option<Sym> {
        Some(Address::of_member(pod, &self.label)?.key().name)
    }

    fn terms(&self, key: &ObjectKey, snapshot: &Cache) -> Result<GroupTerms, String> {
        let group = find(key, snapshot)?;
        if let Some(problem) = &group.problem {
            return Err(format!("PodGroup {key} cannot be honoured: {problem}"));
        }
        let seconds = group.timeout_seconds.filter(|&seconds| seconds > 0);
        Ok(GroupTerms {
            quorum: group.quorum,
            timeout: seconds.map_or(self.default_timeout, |seconds| Duration::from_secs(seconds as u64)),
            backoff: self.backoff,
            required_topology: group.required_topology.clone(),
            preferred_topology: group.preferred_topology.clone(),
            never_preempts: group.never_preempts,
            disrupted_whole: group.disrupted_whole,
            hold: self.hold,
        })
    }

    fn admit(
        &self,
        key: &ObjectKey,
        gives_way: &dyn Fn(&Pod) -> bool,
        snapshot: &Cache,
    ) -> Result<(), String> {
        min_resources::check(key, find(key, snapshot)?, gives_way, self.supplier.get(), snapshot)
    }

    /// Pods can be seen before an edit of their group is, so the group is read afresh.
    fn confirm(&self, key: &ObjectKey, snapshot: &Cache) -> Option<Task<Result<(), String>>> {
        let (client, key, known) = (self.handle.client()?.clone(), key.clone(), find(key, snapshot).cloned());
        Some(Box::pin(async move {
            match Address::of_group(&key).read(&client).await {
                Ok(stored) if stored == known? => Ok(()),
                Ok(_) => Err(format!("PodGroup {key} changed while its members were being placed")),
                Err(error) => Err(format!("PodGroup {key} could not be read: {error}")),
            }
        }))
    }

    fn group_in(&self, event: &Event) -> Option<ObjectKey> {
        Address::of_event(event).map(Address::key)
    }

    fn status(&self, key: &ObjectKey, progress: &Progress, snapshot: &Cache) -> Option<ObjectStatus> {
        status::next(key, progress, snapshot)
    }
}

impl QueueSort for Coscheduling {
    /// Higher priority first; then the older, where a member is as old as its group.
    fn rank(&self, Queued { pod, .. }: &Queued, snapshot: &Cache) -> Rank {
        let created = self.pod_group_of(pod, snapshot).and_then(|group| group.created).unwrap_or(pod.created);
        [-i64::from(pod.shape.priority), created.as_second(), 0, 0]
    }
}

impl WakeUp for Coscheduling {
    fn notices(&self, event: &Event) -> bool {
        matches!(event, Event::Object { .. })
            || event.frees_resources().is_some()
            || event.changes_node(|node| &node.taints)
            || event.changes_node(|node| &node.unschedulable)
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        let changed = Address::of_event(event);
        if changed.is_some() && changed == Address::of_member(pod, &self.label) {
            return true;
        }
        let group = self.pod_group_of(pod, snapshot);
        let Some(required) = group.and_then(|group| group.min_resources.as_ref()) else { return false };
        match (event, changed) {
            // A started group may now ask for less.
            (_, Some(other)) => snapshot.groups().count_live(&other.key()) > 0,
            (Event::Object { .. }, None) => self.supplier.get().is_some_and(|supplier| {
                required.iter().any(|(resource, _)| (supplier.supplies)(resource, snapshot))
            }),
            _ => true,
        }
    }
}
