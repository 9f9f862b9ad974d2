//! Which group each pod is in, and what follows for the group's place in the queue.

use std::time::Duration;

use berth_framework::{ObjectKey, Pod, Role, Uid, runtime::Failure};

use super::{Engine, Unit, refusal::QUIET_PER_MEMBER};

/// A group's members tend to arrive in a burst. They are told who is missing once it has had time to pass.
const GATHERING_TIME: Duration = Duration::from_millis(500);
pub(super) const MEMBER_UPDATE: &str = "PodGroupMemberUpdate";

impl Engine {
    /// Another scheduler's pod is judged by any profile that groups, since its siblings may be ours.
    pub(in crate::engine) fn group_of(&self, pod: &Pod) -> Result<Option<ObjectKey>, Failure> {
        let grouping = match self.profile_of(pod) {
            Some(profile) => self.profiles[profile].grouping.as_ref(),
            None => self.any_grouping(),
        };
        let name = grouping.map(|hook| hook.call(|it| it.group_of(pod))).transpose()?.flatten();
        Ok(name.map(|name| ObjectKey { namespace: pod.namespace().clone(), name }))
    }

    pub(in crate::engine) fn set_role(&mut self, pod: &Pod, role: Option<Role>) {
        let Some((key, role)) = role.and_then(|role| Some((self.group_of(pod).ok()??, role))) else {
            return self.leave_group(&pod.uid);
        };
        if self.profile_of(pod).is_some() {
            self.records.entry(key.clone()).or_default();
        }
        self.join_group(pod, key, role);
    }

    /// A member that is leaving no longer counts.
    pub(in crate::engine) fn update_bound_role(&mut self, pod: &Pod) {
        if !self.candidates.contains_key(&pod.uid) {
            let stays = !pod.terminating && !self.cache.is_preempted(pod);
            self.set_role(pod, stays.then_some(if pod.running { Role::Running } else { Role::Bound }));
        }
    }

    pub(in crate::engine) fn join_group(&mut self, pod: &Pod, joined: ObjectKey, role: Role) {
        for key in self.cache.groups_mut().set(pod, joined.clone(), role) {
            self.group_changed(&key);
            // `admit` follows up on a group that a pending pod joins.
            if role != Role::Pending || key != joined {
                self.regroup(&key, None, MEMBER_UPDATE);
            }
        }
    }

    pub(in crate::engine) fn leave_group(&mut self, uid: &Uid) {
        if let Some(key) = self.cache.groups_mut().remove(uid) {
            self.group_changed(&key);
            self.regroup(&key, None, MEMBER_UPDATE);
        }
    }

    /// Brings a group's place in the queue in line with its members.
    pub(in crate::engine) fn regroup(
        &mut self,
        key: &ObjectKey,
        newcomer: Option<&Pod>,
        cause: &'static str,
    ) {
        // Each bind changes a member's role, which helps no other member.
        if self.notify_launch(key, cause != MEMBER_UPDATE) {
            return;
        }
        let unit = Unit::Group(key.clone());
        let pending = self.cache.groups().count(key, Role::Pending);
        if pending == 0 {
            self.end_wait(key);
            self.cancel_waiver(key);
            self.denied_nodes.remove(&unit);
            return self.queue.remove(&unit);
        }
        self.queue.track(&unit, pending);
        if let Some(rank) = self.queue.rank_of(&unit) {
            // Ranking every member again for each arrival would take quadratic time.
            let rank = newcomer.map_or(rank, |pod| self.rank(pod, &unit).min(rank));
            self.queue.activate(&unit, rank, self.now);
        } else if self.quorum_terms(key).is_ok() {
            self.activate(&unit, cause);
        } else {
            // Whatever group it becomes has nothing to do with the one that failed.
            self.queue.pardon(&unit);
            // One that was complete may have claims to give up, which must not wait.
            let quiet = if self.end_wait(key) { 0 } else { pending as u32 };
            let soon = self.now + GATHERING_TIME.max(QUIET_PER_MEMBER.saturating_mul(quiet));
            let report_at = self.queue.due_at(&unit).map_or(soon, |due| due.min(soon));
            let queue = self.queue.park(&unit, self.grouping_wakers(), true, report_at);
            self.note_enqueued(&unit, queue, cause);
        }
    }
}
