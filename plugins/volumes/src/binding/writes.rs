//! The state of the write that records a claim's volume or node, and the backoff after a rejected one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_framework::ObjectKey;
use foldhash::HashMap;
use tokio::sync::OnceCell;

const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// The API server's answer to a write, shared by the pods of one claim so that only one of them sends it.
/// `Err` is a rejection. It stays unset after a transient error, and the next pod then sends the write.
pub type SharedWrite = Arc<OnceCell<Result<(), String>>>;

/// Whether a write that failed with this HTTP status fails again until a role or an admission policy changes.
pub fn is_rejection(code: u16) -> bool {
    (400..500).contains(&code) && !matches!(code, 401 | 404 | 408 | 409 | 429)
}

struct Rejection {
    count: u32,
    retry_at: Instant,
    message: String,
}

/// The claims whose latest write was rejected.
#[derive(Default)]
pub struct WriteBackoff(HashMap<ObjectKey, Rejection>);

impl WriteBackoff {
    pub fn record_rejection(&mut self, claim: &ObjectKey, message: &str, now: Instant) {
        let count = self.0.get(claim).map_or(1, |earlier| earlier.count.saturating_add(1));
        let retry_at = now + Duration::from_secs(2u64.saturating_pow(count)).min(MAX_BACKOFF);
        self.0.insert(claim.clone(), Rejection { count, retry_at, message: message.into() });
    }

    pub fn reset(&mut self, claim: &ObjectKey) {
        self.0.remove(claim);
    }

    /// The message of the rejection, until its backoff ends.
    pub fn get_rejection(&self, claim: &ObjectKey, get_time: impl FnOnce() -> Instant) -> Option<&str> {
        self.0.get(claim).filter(|it| get_time() < it.retry_at).map(|it| it.message.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_maximum_and_ends_on_reset() {
        let claim = ObjectKey { namespace: "default".into(), name: "data".into() };
        let (mut backoff, now) = (WriteBackoff::default(), Instant::now());
        for seconds in [2, 4, 8, 16, 32, 64, 128, 256].into_iter().chain([300; 100]) {
            backoff.record_rejection(&claim, "forbidden", now);
            let get_rejection =
                |seconds| backoff.get_rejection(&claim, || now + Duration::from_secs(seconds));
            assert_eq!([get_rejection(seconds - 1), get_rejection(seconds)], [Some("forbidden"), None]);
        }
        backoff.reset(&claim);
        assert_eq!(backoff.get_rejection(&claim, || now), None);
    }
}
