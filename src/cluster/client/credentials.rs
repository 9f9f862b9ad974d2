//! The token and the client certificate in use, and the tasks that keep them current.
//!
//! All clients of one server share them. kube would instead run an exec plugin twice for each client, on the
//! calling thread, and would neither react to a 401 nor replace a certificate.

mod exec;
mod files;
mod identity;
mod oidc;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig};
use secrecy::ExposeSecret;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

pub use self::identity::Identity;
use self::oidc::OidcProvider;
use crate::engine::Backoff;

/// A credential is renewed this long before it expires, or halfway there if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// The least time between renewals. It grows while they fail, or while their results are rejected.
const RENEWAL_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(30) };

#[derive(Clone, Default)]
pub struct Credential {
    /// The `Authorization` header.
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Arc<Identity>>,
    expiration: Option<Timestamp>,
}

struct State {
    credential: Arc<Credential>,
    renewal: Renewal,
}

#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    /// A 401 or the expiration makes it `Required`.
    Available,
    /// Requests wait for it.
    Required,
    /// Nothing can renew the credential, or the backoff is running.
    Unavailable,
}

pub struct Credentials {
    state: watch::Sender<State>,
    /// Aborted on drop.
    tasks: JoinSet<()>,
}

enum Issuer {
    Exec(Box<ExecConfig>),
    Oidc(OidcProvider),
}

impl Credentials {
    /// Removes from `auth` the credentials that can change, and loads them. kube sends those that remain.
    pub async fn load(auth: &mut AuthInfo) -> anyhow::Result<Self> {
        let state = State { credential: Arc::default(), renewal: Renewal::Unavailable };
        let mut credentials = Self { state: watch::Sender::new(state), tasks: JoinSet::new() };
        // As in client-go, an empty field is unset, and any other credential overrides an exec plugin.
        auth.token.take_if(|token| token.expose_secret().is_empty());
        let AuthInfo { token_file, username, client_certificate, client_certificate_data, .. } = auth;
        for field in [token_file, username, client_certificate, client_certificate_data] {
            field.take_if(|value| value.is_empty());
        }
        let others =
            [&auth.token_file, &auth.username, &auth.client_certificate, &auth.client_certificate_data];
        let has_other =
            auth.token.is_some() || auth.auth_provider.is_some() || others.iter().any(|it| it.is_some());
        let token_file =
            auth.token_file.take().filter(|_| auth.token.is_none() && auth.auth_provider.is_none());

        if let Some(path) = token_file {
            credentials.follow_files([path.into()], files::load_token)?;
        }
        if auth.client_certificate_data.is_none()
            && auth.client_key_data.is_none()
            && let Some((certificate, key)) = auth.client_certificate.clone().zip(auth.client_key.clone())
        {
            credentials.follow_files([certificate.into(), key.into()], files::load_identity)?;
        }
        if let Some(exec) = auth.exec.take().filter(|_| !has_other) {
            credentials.start_renewals(Issuer::Exec(exec.into()), None).await?;
        }
        if let Some(provider) = auth.auth_provider.take_if(|provider| provider.name == "oidc") {
            let provider = OidcProvider::new(provider.config);
            let stored = provider.load_unexpired_token()?;
            credentials.start_renewals(Issuer::Oidc(provider), stored).await?;
        }
        Ok(credentials)
    }

    /// The latest credential, usable or not.
    pub fn get_latest(&self) -> Arc<Credential> {
        self.state.borrow().credential.clone()
    }

    /// The credential for a request. If it has expired or was rejected, this waits for one attempt to renew it.
    pub async fn get_usable(&self) -> Arc<Credential> {
        let credential = self.get_latest();
        if credential.is_expired() {
            self.require_renewal(&credential);
        }
        if self.state.borrow().renewal != Renewal::Required {
            return credential;
        }
        self.state.subscribe().wait_for(|state| state.renewal != Renewal::Required).await.ok();
        self.get_latest()
    }

    /// Does nothing if `unusable` has been replaced already, so a burst of 401s causes one renewal.
    pub fn require_renewal(&self, unusable: &Arc<Credential>) {
        self.state.send_if_modified(|state| {
            let is_due = state.renewal == Renewal::Available && Arc::ptr_eq(&state.credential, unusable);
            if is_due {
                state.renewal = Renewal::Required;
            }
            is_due
        });
    }

    async fn start_renewals(&mut self, mut issuer: Issuer, stored: Option<Credential>) -> anyhow::Result<()> {
        let credential = match stored {
            Some(credential) => credential,
            None => issuer.issue().await?,
        };
        self.state.send_modify(|state| {
            state.replace_credential(credential);
            state.renewal = Renewal::Available;
        });
        self.tasks.spawn(renew_continuously(issuer, self.state.clone()));
        Ok(())
    }
}

async fn renew_continuously(mut issuer: Issuer, state: watch::Sender<State>) {
    let (mut changes, mut failure_count) = (state.subscribe(), 0_u32);
    loop {
        let (delay, available_since) = (state.borrow().credential.compute_renewal_delay(), Instant::now());
        let is_required =
            timeout(delay, changes.wait_for(|it| it.renewal == Renewal::Required)).await.is_ok();
        let was_short_lived = is_required && available_since.elapsed() < RENEWAL_BACKOFF.max;
        let issued = issuer.issue().await.inspect_err(|error| {
            tracing::warn!(
                error = format!("{error:#}"),
                "cannot renew the credential; keeping the previous one"
            );
        });
        let has_failed = was_short_lived || issued.as_ref().map_or(true, Credential::is_expired);
        failure_count = if has_failed { failure_count.saturating_add(1) } else { 0 };
        state.send_modify(|state| {
            issued.into_iter().for_each(|credential| state.replace_credential(credential));
            state.renewal = Renewal::Unavailable;
        });
        sleep(RENEWAL_BACKOFF.after(failure_count)).await;
        state.send_modify(|state| state.renewal = Renewal::Available);
    }
}

fn build_bearer_header(token: &str) -> anyhow::Result<HeaderValue> {
    ensure!(!token.trim().is_empty(), "the token is empty");
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut header = header.context("the token contains control characters")?;
    header.set_sensitive(true);
    Ok(header)
}

impl Issuer {
    async fn issue(&mut self) -> anyhow::Result<Credential> {
        match self {
            Self::Exec(config) => exec::run_plugin(config).await,
            Self::Oidc(provider) => provider.refresh_token().await.context("cannot refresh the OIDC token"),
        }
    }
}

impl State {
    /// An OIDC token can accompany a certificate from files, which stays.
    fn replace_credential(&mut self, issued: Credential) {
        let identity = issued.identity.or_else(|| self.credential.identity.clone());
        self.credential = Arc::new(Credential { identity, ..issued });
    }
}

impl Credential {
    fn is_expired(&self) -> bool {
        self.expiration.is_some_and(|expiration| expiration <= Timestamp::now())
    }

    fn compute_renewal_delay(&self) -> Duration {
        let Some(expiration) = self.expiration else { return Duration::MAX };
        let remaining = Duration::try_from(expiration.duration_since(Timestamp::now())).unwrap_or_default();
        remaining - RENEWAL_MARGIN.min(remaining / 2)
    }
}
