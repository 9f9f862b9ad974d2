//! The queue on a simulated clock.

use std::{iter, sync::Arc};

use berth_framework::{Needs, ObjectStatus, PatchType, Pod};
use serde_json::json;

use super::*;
use crate::engine::Status;

const HOUR: Duration = Duration::from_secs(3600);

fn build_pod_update(uid: &str, nominated_node: &str) -> Update {
    let pod = json!({"metadata": {"name": uid, "namespace": "default", "uid": uid}, "spec": {}});
    let pod = Pod::from_json(&pod.to_string(), &Needs::default()).unwrap().into();
    Update::Pod(Status { pod, pending: None, nominated_node: Some(nominated_node.into()) })
}

fn build_group_update(validity: &Arc<()>) -> Update {
    Update::Object(ObjectStatus {
        uid: "group".into(),
        path: String::new(),
        object: json!({}),
        patch_type: PatchType::Merge,
        validity: Arc::downgrade(validity),
    })
}

struct Fixture {
    queue: StatusQueue,
    now: Instant,
}

impl Fixture {
    fn new(updates: impl IntoIterator<Item = Update>) -> Self {
        let mut fixture = Self { queue: StatusQueue::default(), now: Instant::now() };
        updates.into_iter().for_each(|update| fixture.queue.push(update, fixture.now));
        fixture
    }

    fn start_writes(&mut self) -> Vec<Update> {
        iter::from_fn(|| self.queue.start_next(false, self.now)).collect()
    }

    /// Finishes every write with `result` for `duration`. Returns each write's nominated node.
    fn run_for(&mut self, duration: Duration, result: Written) -> Vec<String> {
        let (end, mut nodes) = (self.now + duration, Vec::new());
        loop {
            let updates = self.start_writes();
            if updates.is_empty() {
                let Some(time) = self.queue.next_retry_time().filter(|time| *time <= end) else {
                    self.now = end;
                    return nodes;
                };
                self.now = time;
            }
            for update in updates {
                nodes.push(match &update {
                    Update::Pod(status) => status.nominated_node.as_ref().unwrap().to_string(),
                    Update::Object(_) => String::new(),
                });
                self.queue.finish(update, result, self.now);
            }
        }
    }
}

#[test]
fn retries_of_10_000_statuses_are_rate_limited_until_they_succeed() {
    for failure in [Written::Refused, Written::TryAgain] {
        let mut fixture = Fixture::new((0..10_000).map(|index| build_pod_update(&index.to_string(), "n1")));
        assert_eq!(fixture.run_for(Duration::ZERO, failure).len(), 10_000);
        assert_eq!(fixture.run_for(HOUR, failure).len(), 4 * 3600);
        assert_eq!(fixture.run_for(Duration::from_secs(10), Written::Yes).len(), 10_000);
        assert_eq!(fixture.queue.next_retry_time(), None);
    }
}

#[test]
fn the_backoff_is_exponential_and_capped_and_only_the_latest_status_is_retried() {
    let mut fixture = Fixture::new([build_pod_update("web", "old")]);
    // At 0, 1, 3, 7, 15, 31 and 63 s.
    assert_eq!(fixture.run_for(Duration::from_secs(63), Written::Refused).len(), 7);
    fixture.queue.push(build_pod_update("web", "new"), fixture.now);
    assert_eq!(fixture.run_for(HOUR, Written::Refused), ["new"; 61]);
}

#[test]
fn a_backlog_of_rejected_statuses_delays_no_other_write() {
    let mut fixture = Fixture::new((0..1000).map(|index| build_pod_update(&index.to_string(), "rejected")));
    fixture.run_for(Duration::ZERO, Written::Refused);
    fixture.now += HOUR;
    assert_eq!(fixture.start_writes().len(), RETRIES_AT_ONCE);

    for index in 0..WRITES_AT_ONCE {
        fixture.queue.push(build_pod_update(&format!("new-{index}"), "new"), fixture.now);
    }
    let first_attempts = fixture.start_writes();
    assert_eq!(first_attempts.len(), WRITES_AT_ONCE);
    first_attempts.into_iter().for_each(|it| fixture.queue.finish(it, Written::TryAgain, fixture.now));
    assert_eq!(fixture.run_for(RETRY_BACKOFF.initial, Written::Yes), ["new"; WRITES_AT_ONCE]);
}

#[test]
fn an_invalid_pod_status_is_dropped_and_a_group_status_is_retried_until_the_group_is_deleted() {
    assert_eq!(Fixture::new([build_pod_update("web", "n1")]).run_for(HOUR, Written::Invalid).len(), 1);

    let validity = Arc::new(());
    let mut fixture = Fixture::new([build_group_update(&validity)]);
    fixture.run_for(HOUR, Written::Invalid);
    assert_eq!(fixture.run_for(HOUR, Written::Invalid).len(), 60);
    drop(validity);
    assert!(fixture.run_for(HOUR, Written::Invalid).is_empty());
    assert_eq!(fixture.queue.next_retry_time(), None);
}

#[test]
fn a_suspended_status_is_written_only_after_resume() {
    for (is_in_flight, is_bound) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut fixture, uid) = (Fixture::new([build_pod_update("web", "n1")]), Uid::from("web"));
        let in_flight = if is_in_flight { fixture.start_writes() } else { Vec::new() };
        assert!(fixture.queue.suspend(&uid));
        in_flight.into_iter().for_each(|it| fixture.queue.finish(it, Written::Refused, fixture.now));
        assert!(fixture.queue.suspend(&uid), "a second bind keeps the status");
        assert!(fixture.run_for(HOUR, Written::Yes).is_empty());

        if is_bound {
            fixture.queue.cancel(&uid);
        }
        fixture.queue.resume(&uid, fixture.now);
        assert_eq!(fixture.run_for(HOUR, Written::Yes).len(), usize::from(!is_bound));
        assert!(!fixture.queue.suspend(&uid));
    }
}
