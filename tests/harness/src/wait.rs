//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

/// How long [`eventually`] waits. Only a failing test pays for it, so it suits a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Repeats `check` until it succeeds. On timeout, the error has `what` and the last failure.
///
/// ```no_run
/// # async fn example(api: &berth_harness::Api) -> anyhow::Result<()> {
/// berth_harness::eventually("three pods to exist", || async {
///     let pods = api.list("/api/v1/pods").await?.len();
///     anyhow::ensure!(pods == 3, "there are {pods}");
///     Ok(())
/// })
/// .await
/// # }
/// ```
pub async fn eventually<T, F>(what: &str, check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`], with a time limit of the caller's choosing.
pub async fn eventually_within<T, F>(limit: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut last_failure = anyhow!("the first check never finished");
    let attempts = async {
        let mut pause = FIRST_PAUSE;
        loop {
            match check().await {
                Ok(value) => return value,
                Err(failure) => last_failure = failure,
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
    };
    let outcome = timeout(limit, attempts).await;
    outcome.map_err(|_| last_failure.context(format!("waited {limit:?} for {what}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timeout_names_the_wish_and_the_last_failure() {
        let never = || async { Err::<(), _>(anyhow!("still dry")) };
        let error = eventually_within(Duration::from_millis(20), "rain", never).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 20ms for rain: still dry");
    }
}
