//! What slows requests down: the optional limit per second, and the server's own pleas.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use futures::future::BoxFuture;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode, Uri};
use tokio::sync::Mutex;
use tower::{Layer, Service};

/// governor counts nanoseconds in 64 bits, which a bucket that fills over centuries would overflow.
const LONGEST_REFILL: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const LONGEST_PLEA_SECONDS: u64 = 30;

/// A token bucket. Watches do not draw from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// Requests per second, in the long run.
    pub qps: f32,
    /// Requests that may go at once after a quiet spell.
    pub burst: u32,
}

impl Rate {
    fn quota(self) -> Option<Quota> {
        let period = Duration::try_from_secs_f64(1.0 / f64::from(self.qps)).ok()?;
        let period = period.max(Duration::from_nanos(1));
        period.checked_mul(self.burst).filter(|refill| *refill <= LONGEST_REFILL)?;
        Some(Quota::with_period(period)?.allow_burst(NonZeroU32::new(self.burst)?))
    }
}

/// The lock makes waiters queue in order; without it they would all race for every token.
type Bucket = Arc<Mutex<DefaultDirectRateLimiter>>;

pub struct ThrottleLayer(Bucket);

impl ThrottleLayer {
    pub fn new(rate: Rate) -> anyhow::Result<Self> {
        let quota = rate.quota().with_context(|| {
            format!("cannot limit the client to qps {} with burst {}: out of range", rate.qps, rate.burst)
        })?;
        Ok(Self(Arc::new(Mutex::new(RateLimiter::direct(quota)))))
    }
}

impl<S> Layer<S> for ThrottleLayer {
    type Service = Throttle<S>;

    fn layer(&self, inner: S) -> Throttle<S> {
        Throttle { inner, bucket: self.0.clone() }
    }
}

/// Holds back the futures of a service that, like hyper's client, sends nothing until they are polled.
pub struct Throttle<S> {
    inner: S,
    bucket: Bucket,
}

impl<S, B> Service<Request<B>> for Throttle<S>
where
    S: Service<Request<B>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let bucket = (!is_watch(request.uri())).then(|| self.bucket.clone());
        let response = self.inner.call(request);
        Box::pin(async move {
            if let Some(bucket) = bucket {
                bucket.lock().await.until_ready().await;
            }
            response.await
        })
    }
}

/// Withholds a 429 for as long as the server asks, so that no caller, in a plugin or not, retries too early.
pub async fn obey_retry_after<B, E>(response: Response<B>) -> Result<Response<B>, E> {
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        let asked = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1).clamp(1, LONGEST_PLEA_SECONDS))).await;
    }
    Ok(response)
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1")))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_watches_pass_once_the_burst_is_spent() {
        let server = tower::service_fn(|_: Request<()>| async { Ok::<(), ()>(()) });
        let mut service = ThrottleLayer::new(Rate { qps: 0.001, burst: 2 }).unwrap().layer(server);
        let mut passes = |uri| service.call(Request::get(uri).body(()).unwrap()).now_or_never().is_some();
        assert!(passes("/api/v1/pods?&watch=true"));
        assert!(passes("/api/v1/pods"));
        assert!(passes("/api/v1/pods"));
        assert!(!passes("/api/v1/pods"));
        assert!(!passes("/api/v1/pods?labelSelector=watch=true"));
        assert!(passes("/api/v1/pods?watch=true&resourceVersion=1"));
    }

    #[test]
    fn refuses_rates_that_would_never_let_a_request_through() {
        for (qps, burst) in [(0.0, 1), (-1.0, 1), (f32::NAN, 1), (1e-30, 1), (1e-3, u32::MAX), (50.0, 0)] {
            assert!(Rate { qps, burst }.quota().is_none(), "{qps} {burst}");
        }
        assert!(Rate { qps: f32::MAX, burst: u32::MAX }.quota().is_some());
    }
}
