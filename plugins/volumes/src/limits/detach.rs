//! Delays the bind of a pod whose attach slot is still held by a victim's VolumeAttachment.

use std::time::Instant;

use berth_framework::{
    Cache, Cycle, Index, NodeId, Outcome, PreBind, Refusal, Reserve, Sym, Task, Uid, Update,
};
use foldhash::{HashMap, HashSet};
use tokio::{sync::oneshot, time::timeout_at};

use super::NodeVolumeLimits;
use crate::{
    node_drivers::NodeDrivers,
    objects::{Attachment, CsiNode},
    slots::Detach,
    usage::{Source, Usage},
};

struct Waiter {
    drivers: HashSet<Sym>,
    reply: oneshot::Sender<()>,
}

/// The PreBind tasks that wait for a detach, by node name and pod.
#[derive(Default)]
pub struct DetachWaiters(HashMap<Sym, HashMap<Uid, Waiter>>);

/// Whether the driver is over its limit on the node, and has an idle attachment there in one of `states`.
fn is_blocked_by_detach(driver: &Sym, node: NodeId, states: &[Detach], cache: &Cache) -> bool {
    let (Some(drivers), Some(usage)) = (cache.index::<NodeDrivers>(), cache.index::<Usage>()) else {
        return false;
    };
    let slots = &usage.slots;
    let slot_count = slots.get_taken(driver).get(node) + slots.count_idle(driver, node, &[Detach::Expected]);
    let limit = drivers.installations(driver).and_then(|it| it.limits.get(node));
    limit.is_some_and(|limit| slot_count > limit) && slots.count_idle(driver, node, states) > 0
}

impl Index for DetachWaiters {
    /// It ignores pod updates, since a gang's preemption removes pods from the cache and adds them back.
    fn update(&mut self, update: &Update, cache: &Cache) {
        if self.0.is_empty() {
            return;
        }
        let detached = update.object::<Attachment>().and_then(|(_, old, _)| Some(&old?.spec.node_name));
        let Some(name) = detached.or_else(|| Some(&update.object::<CsiNode>()?.0.name)) else { return };
        let Some((node, waiters)) = cache.node_id(name).zip(self.0.get_mut(name)) else { return };
        let states = [Detach::Expected, Detach::Possible, Detach::Overdue];
        let is_blocked = |driver| is_blocked_by_detach(driver, node, &states, cache);
        let finished: Vec<_> = (waiters.iter())
            .filter(|(_, waiter)| !waiter.drivers.iter().any(is_blocked))
            .map(|(pod, _)| pod.clone())
            .collect();
        for waiter in finished.iter().filter_map(|pod| self.remove(name, pod)) {
            // The receiver is gone if the task has timed out.
            waiter.reply.send(()).ok();
        }
    }
}

impl DetachWaiters {
    fn remove(&mut self, node: &Sym, pod: &Uid) -> Option<Waiter> {
        let waiters = self.0.get_mut(node)?;
        let waiter = waiters.remove(pod);
        if waiters.is_empty() {
            self.0.remove(node);
        }
        waiter
    }
}

impl Reserve for NodeVolumeLimits {
    /// The cache's placement of the pod has taken its slots already.
    fn reserve(&self, _: &mut Cycle, _: &Sym) -> Outcome {
        Ok(())
    }

    fn unreserve(&self, cycle: &mut Cycle, node: &Sym) {
        let cache = cycle.snapshot;
        if cycle.pod.volumes.is_some()
            && cache.index_mut::<DetachWaiters>().and_then(|mut it| it.remove(node, &cycle.pod.uid)).is_some()
            && let Some((node, mut usage)) = cache.node_id(node).zip(cache.index_mut::<Usage>())
        {
            usage.slots.expire_deadlines(node);
        }
    }
}

impl PreBind for NodeVolumeLimits {
    fn pre_bind(&self, cycle: &mut Cycle, name: &Sym) -> Option<Task<Outcome>> {
        let (pod, cache) = (cycle.pod, cycle.snapshot);
        let timeout = self.detach_timeout.filter(|_| pod.volumes.is_some())?;
        let node = cache.node_id(name)?;
        let mut drivers: HashSet<_> = {
            let usage = cache.index::<Usage>().filter(|usage| usage.slots.has_idle(node))?;
            let volumes = Source::all_of(pod).filter_map(|source| source.attachable(cache));
            let unattached = volumes
                .filter(|it| usage.slots.get_holder(it, node).is_none_or(|it| it.attachment_count == 0));
            unattached.map(|volume| volume.driver).collect()
        };
        drivers.retain(|it| is_blocked_by_detach(it, node, &[Detach::Expected, Detach::Possible], cache));

        // The deadline belongs to the attachment, so the retries of a gang with a shorter timeout reach it too.
        let (mut usage, deadline) = (cache.index_mut::<Usage>()?, Instant::now() + timeout);
        let deadline = drivers.iter().filter_map(|it| usage.slots.set_deadlines(it, node, deadline)).max()?;
        let (reply, detached) = oneshot::channel();
        let mut waiters = cache.index_mut::<DetachWaiters>()?;
        waiters.0.entry(name.clone()).or_default().insert(pod.uid.clone(), Waiter { drivers, reply });
        let message =
            format!("node {name} is at its attach limit, and a volume was not detached within {timeout:?}");
        Some(Box::pin(async move {
            timeout_at(deadline.into(), detached)
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or(Refusal::Error(message))
        }))
    }
}
