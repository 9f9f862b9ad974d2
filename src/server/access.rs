//! Asks the API server who a caller is, and whether they may read a path.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::{Mutex, Semaphore};

use super::cache::{Cache, Key};

/// For both reviews together, and the wait for a turn.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_REVIEWS: usize = 4;
/// Anyone who can reach the port can cause reviews, so strangers share this many a second.
pub const REVIEWS_PER_SECOND: NonZeroU32 = NonZeroU32::new(10).unwrap();
/// Also how long a revoked permission lingers.
const DECISION_LIFETIME: Duration = Duration::from_secs(10);
/// For this long after it was last allowed, a token is no stranger, so a flood does not lock scrapers out.
const ACQUAINTANCE_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub enum Decision {
    Allowed,
    /// The token is not valid.
    Unauthenticated,
    Forbidden {
        user: Arc<str>,
        /// The authorizer's own words; often empty.
        reason: Arc<str>,
    },
    /// The API server was not asked.
    TooManyReviews,
}

pub struct Reviewer {
    token_reviews: Api<TokenReview>,
    access_reviews: Api<SubjectAccessReview>,
    turns: Semaphore,
    strangers: DefaultDirectRateLimiter,
    acquaintances: Mutex<Cache<()>>,
    decisions: Mutex<Cache<Decision>>,
}

impl Reviewer {
    pub fn new(authentication: Client, authorization: Client) -> Self {
        Self {
            token_reviews: Api::all(authentication),
            access_reviews: Api::all(authorization),
            turns: Semaphore::new(CONCURRENT_REVIEWS),
            strangers: RateLimiter::direct(Quota::per_second(REVIEWS_PER_SECOND)),
            acquaintances: Mutex::new(Cache::new(ACQUAINTANCE_LIFETIME)),
            decisions: Mutex::new(Cache::new(DECISION_LIFETIME)),
        }
    }

    /// Decides whether the bearer of `token`, or else the anonymous user, may get `path`.
    pub async fn decide(&self, token: Option<&str>, path: &str) -> anyhow::Result<Decision> {
        let key = Key::new(token, path);
        if let Some(decision) = self.decisions.lock().await.get(&key, Instant::now()) {
            return Ok(decision);
        }
        let is_known = self.acquaintances.lock().await.get(&key, Instant::now()).is_some();
        if !is_known && self.strangers.check().is_err() {
            return Ok(Decision::TooManyReviews);
        }
        let review = tokio::time::timeout(REVIEW_TIMEOUT, self.review(token, path));
        let decision = review.await.context("the API server did not answer in time")??;
        if matches!(decision, Decision::Allowed) {
            self.acquaintances.lock().await.insert(key.clone(), (), Instant::now());
        }
        self.decisions.lock().await.insert(key, decision.clone(), Instant::now());
        Ok(decision)
    }

    async fn review(&self, token: Option<&str>, path: &str) -> anyhow::Result<Decision> {
        let _turn = self.turns.acquire().await?;
        let user = match token {
            Some(token) => self.authenticate(token).await.context("cannot create a TokenReview")?,
            None => Some(anonymous()),
        };
        match user {
            Some(user) => self.authorize(user, path).await.context("cannot create a SubjectAccessReview"),
            None => Ok(Decision::Unauthenticated),
        }
    }

    async fn authenticate(&self, token: &str) -> kube::Result<Option<UserInfo>> {
        let spec = TokenReviewSpec { token: token.into(), audiences: None };
        let review = TokenReview { spec, ..Default::default() };
        let status = self.token_reviews.create(&PostParams::default(), &review).await?.status;
        Ok(status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user))
    }

    async fn authorize(&self, user: UserInfo, path: &str) -> kube::Result<Decision> {
        let attributes = NonResourceAttributes { path: Some(path.into()), verb: Some("get".into()) };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(attributes),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let status =
            self.access_reviews.create(&PostParams::default(), &review).await?.status.unwrap_or_default();
        if status.allowed {
            return Ok(Decision::Allowed);
        }
        Ok(Decision::Forbidden {
            user: review.spec.user.unwrap_or_default().into(),
            reason: status.reason.unwrap_or_default().into(),
        })
    }
}

fn anonymous() -> UserInfo {
    UserInfo {
        username: Some("system:anonymous".into()),
        groups: Some(vec!["system:unauthenticated".into()]),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use kube::client::Body;

    use super::*;

    #[tokio::test]
    async fn a_token_that_was_allowed_lately_is_reviewed_however_many_strangers_call() {
        let approve = |request: http::Request<Body>| async {
            let mut review: serde_json::Value =
                serde_json::from_slice(&request.into_body().collect_bytes().await?)?;
            review["status"] = serde_json::json!({"authenticated": true, "user": {}, "allowed": true});
            anyhow::Ok(http::Response::new(Body::from(serde_json::to_vec(&review)?)))
        };
        let client = Client::new(tower::service_fn(approve), "default");
        let reviewer = Reviewer {
            strangers: RateLimiter::direct(Quota::per_hour(NonZeroU32::MIN)),
            decisions: Mutex::new(Cache::new(Duration::ZERO)),
            ..Reviewer::new(client.clone(), client)
        };
        for (token, is_allowed) in [("scraper", true), ("stranger", false), ("scraper", true)] {
            let decision = reviewer.decide(Some(token), "/metrics").await.unwrap();
            assert_eq!(matches!(decision, Decision::Allowed), is_allowed, "{token}: {decision:?}");
        }
    }
}
