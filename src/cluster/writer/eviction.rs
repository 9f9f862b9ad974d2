//! Evictions: a few at a time, and called off while that still spares the victim.
//!
//! A victim is marked with conditions and then deleted. All members of a gang that is evicted whole are marked
//! before the first is deleted, so that after a crash those that remain show that they must go.

use std::{
    collections::{VecDeque, hash_map::Entry},
    time::Duration,
};

use berth_framework::{GROUP_EVICTION_CONDITION, Pod, PodEvent, Task, Uid};
use foldhash::HashMap;
use http::Method;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::Client;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    Done,
    request::{Written, pod_path, send_persistently, send_while},
};
use crate::engine::{Backoff, Eviction, GroupEviction};

const EVICTIONS_AT_ONCE: usize = 32;
/// For a member of a gang that is evicted whole: about five minutes.
const MEMBER_ATTEMPTS: u32 = 30;
const MEMBER_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(10) };

#[derive(Default)]
pub struct Evictions {
    queue: VecDeque<(Eviction, Step)>,
    under_way: usize,
    /// By victim, those under way that may be called off, each with its preemptor.
    revocable: HashMap<Uid, (Uid, CancellationToken)>,
    /// How often each of those that are being repeated has failed.
    failures: HashMap<Uid, u32>,
    barriers: HashMap<GroupEviction, Barrier>,
}

enum Step {
    Mark,
    Delete,
}

/// Holds back a gang's deletions until each member's marking has ended.
#[derive(Default)]
struct Barrier {
    unmarked: usize,
    marked: Vec<Eviction>,
}

impl Evictions {
    pub fn push(&mut self, eviction: Eviction) {
        if let Some(group) = &eviction.group {
            self.barriers.entry(group.clone()).or_default().unmarked += 1;
        }
        self.queue.push_back((eviction, Step::Mark));
    }

    pub fn start(&mut self, client: &Client) -> Option<Task<Done>> {
        let (eviction, step) = self.queue.pop_front_if(|_| self.under_way < EVICTIONS_AT_ONCE)?;
        self.under_way += 1;
        let (client, victim) = (client.clone(), eviction.victim.uid.clone());
        Some(match (step, &eviction.group) {
            (Step::Mark, None) => {
                let call_off = CancellationToken::new();
                self.revocable.insert(victim, (eviction.preemptor.uid.clone(), call_off.clone()));
                Box::pin(async move {
                    let mut written = mark_victim(&client, &eviction, || !call_off.is_cancelled()).await;
                    if written == Written::Yes {
                        written = delete_victim(&client, &eviction).await;
                    }
                    Done::Eviction(eviction, written)
                })
            }
            (Step::Mark, Some(_)) => Box::pin(async move {
                let written = mark_victim(&client, &eviction, || true).await;
                Done::Marked(eviction, written)
            }),
            (Step::Delete, _) => {
                let is_last_attempt = self.failures.get(&victim) == Some(&(MEMBER_ATTEMPTS - 1));
                Box::pin(async move {
                    let written = delete_victim(&client, &eviction).await;
                    if is_last_attempt && has_failed(written) {
                        unmark_member(&client, &eviction.victim).await;
                    }
                    Done::Eviction(eviction, written)
                })
            }
        })
    }

    pub fn under_way(&self) -> usize {
        self.under_way
    }

    /// Victims that have not been marked yet may stay. Those still queued end at once, as refused.
    pub fn call_off(&mut self, preemptor: &Uid) -> Vec<Task<Done>> {
        self.revocable.values().filter(|(other, _)| other == preemptor).for_each(|(_, token)| token.cancel());
        let is_revoked = |it: &Eviction| it.preemptor.uid == *preemptor && it.group.is_none();
        let mut spared: Vec<Task<Done>> = Vec::new();
        while let Some(at) = self.queue.iter().position(|(eviction, _)| is_revoked(eviction))
            && let Some((eviction, _)) = self.queue.remove(at)
        {
            self.under_way += 1;
            spared.push(Box::pin(async { Done::Eviction(eviction, Written::Refused) }));
        }
        spared
    }

    /// Returns the eviction of a member that was not marked, for [`Self::finished`].
    pub fn finish_marking(&mut self, eviction: Eviction, written: Written) -> Option<Eviction> {
        let Some(Entry::Occupied(mut barrier)) = eviction.group.clone().map(|it| self.barriers.entry(it))
        else {
            return Some(eviction);
        };
        barrier.get_mut().unmarked -= 1;
        let unmarked = if written == Written::Yes {
            self.under_way -= 1;
            barrier.get_mut().marked.push(eviction);
            None
        } else {
            Some(eviction)
        };
        if barrier.get().unmarked == 0 {
            self.queue.extend(barrier.remove().marked.into_iter().map(|it| (it, Step::Delete)));
        }
        unmarked
    }

    /// The pause after which to try again, for a victim whose siblings are gone: nothing else would ask for it.
    pub fn finished(
        &mut self,
        Eviction { victim, group, .. }: &Eviction,
        written: Written,
    ) -> Option<Duration> {
        self.under_way -= 1;
        self.revocable.remove(&victim.uid);
        let failures = self.failures.remove(&victim.uid).unwrap_or(0) + 1;
        (has_failed(written) && group.is_some() && failures < MEMBER_ATTEMPTS).then(|| {
            self.failures.insert(victim.uid.clone(), failures);
            MEMBER_BACKOFF.after(failures)
        })
    }
}

fn has_failed(written: Written) -> bool {
    !matches!(written, Written::Yes | Written::Moot)
}

/// `DisruptionTarget` keeps the victim's controller from counting a failure. It cannot record a gang's eviction,
/// since kube-controller-manager resets it after two minutes.
async fn mark_victim(client: &Client, eviction: &Eviction, is_required: impl Fn() -> bool) -> Written {
    let Eviction { victim, profile, group, .. } = eviction;
    let message = format!("{profile}: preempting to accommodate a higher priority pod");
    let disruption = create_condition("DisruptionTarget", "True", message);
    let record = group.as_ref().map(|GroupEviction { key, cutoff }| {
        let message = format!("evicting every member of group {key} created up to {cutoff}");
        create_condition(GROUP_EVICTION_CONDITION, "True", message)
    });
    patch_conditions(client, victim, [disruption].into_iter().chain(record).collect(), is_required).await
}

/// For an eviction that is given up, which a later leader must not resume.
async fn unmark_member(client: &Client, member: &Pod) {
    let condition =
        create_condition(GROUP_EVICTION_CONDITION, "False", "the pod could not be deleted".into());
    patch_conditions(client, member, vec![condition], || true).await;
}

fn create_condition(kind: &str, status: &str, message: String) -> Value {
    json!({
        "type": kind,
        "status": status,
        "reason": "PreemptionByScheduler",
        "message": message,
        "lastTransitionTime": Time(Timestamp::now()),
    })
}

async fn patch_conditions(
    client: &Client,
    pod: &Pod,
    conditions: Vec<Value>,
    is_required: impl Fn() -> bool,
) -> Written {
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}});
    send_while(is_required, client, Method::PATCH, &format!("{}/status", pod_path(pod)), &patch).await
}

async fn delete_victim(client: &Client, Eviction { victim, node, preemptor, .. }: &Eviction) -> Written {
    let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": victim.uid}});
    let written = send_persistently(client, Method::DELETE, &pod_path(victim), &options).await;
    if written == Written::Yes {
        tracing::info!(%victim, %node, %preemptor, "evicted");
    }
    written
}

/// It names the preemptor by UID, since the victim's owner may have no right to know its name.
pub fn event(Eviction { victim, preemptor, node, .. }: &Eviction) -> PodEvent {
    let note = match victim.uid == preemptor.uid {
        true => format!("Preempted with the rest of its group on node {node}"),
        false => format!("Preempted by pod {} on node {node}", preemptor.uid),
    };
    PodEvent { warning: false, reason: "Preempted", action: "Preempting", note }
}
