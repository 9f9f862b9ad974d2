//! Leader election on a Lease, by the rules of client-go, so that either can follow the other.
//!
//! Every write names the version that was last seen. No other machine's clock is trusted: a lease has expired
//! once it has gone unchanged, by our own, for its duration.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{sleep, sleep_until, timeout, timeout_at};

use super::{
    Right,
    client::ApiServer,
    fence::{Fence, Term},
};
use crate::{config::Election, health::Health};

const LEASES: &str = "leases.coordination.k8s.io";
/// A renewal that was given up on may still land between the read and the write.
const RELEASE_TRIES: usize = 3;

pub struct Elector {
    settings: Election,
    namespace: String,
    identity: String,
    server: ApiServer,
    /// On a connection of its own, so that no renewal waits behind binds.
    api: Api<Lease>,
    fence: Fence,
    health: Health,
    seen: Option<Sighting>,
    /// What the last write returned, if it succeeded. A renewal starts from that, and needs no read.
    written: Option<Lease>,
}

struct Sighting {
    /// `None` if there was no lease.
    spec: Option<LeaseSpec>,
    /// Until when another replica may be leading.
    taken_until: Option<Instant>,
}

enum Failure {
    /// With the verb, as RBAC names it.
    Error(&'static str, kube::Error),
    Silence,
}

impl Failure {
    fn code(&self) -> Option<u16> {
        if let Self::Error(_, kube::Error::Api(status)) = self { Some(status.code) } else { None }
    }
}

impl Elector {
    pub fn new(settings: Election, server: &ApiServer, fence: Fence, health: Health) -> anyhow::Result<Self> {
        let namespace = settings.namespace(server.own_namespace()).to_owned();
        let identity = format!("{}_{:016x}", super::host_name(), fastrand::u64(..));
        tracing::info!(namespace, name = settings.name, identity, "contending for the lease");
        health.set_unready(LEASES, "not read yet");
        let api = Api::namespaced(server.unfenced_client()?, &namespace);
        Ok(Self {
            settings,
            namespace,
            identity,
            server: server.clone(),
            api,
            fence,
            health,
            seen: None,
            written: None,
        })
    }

    /// A standby would otherwise find out only when it is needed.
    pub fn right_to_renew(&self) -> Right {
        Right {
            verb: "update",
            resource: LEASES,
            object: Some((self.namespace.clone(), self.settings.name.clone())),
        }
    }

    /// Takes the lease when it can and then keeps it. Returns when the term has lapsed.
    pub async fn campaign(&mut self, on_elected: impl FnOnce()) {
        while self.fence.term().is_none() {
            let pause = self.settings.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0);
            let left = self.taken_until().and_then(|until| until.checked_duration_since(Instant::now()));
            sleep(left.map_or(pause, |left| left.min(pause))).await;
            self.attempt().await;
        }
        on_elected();
        // From start to start, so that a slow answer does not put off the next renewal.
        let mut due = Instant::now();
        while let Some(term) = self.fence.term().filter(|_| !self.fence.has_lapsed()) {
            let renewal = async {
                sleep_until(due.into()).await;
                due = Instant::now() + self.settings.retry_period;
                self.attempt().await;
            };
            timeout_at(term.renew_by.into(), renewal).await.ok();
        }
    }

    /// One try to take or renew the lease.
    pub async fn attempt(&mut self) {
        // A replica whose engine hangs must leave the work to another.
        if self.fence.has_lapsed() || self.health.hang(Instant::now()).is_some() {
            return;
        }
        let (verb, error) = match self.claim().await {
            Ok(()) => return self.health.set_ready(LEASES),
            // Another write came first, and the next read tells whose.
            Err(failure) if failure.code() == Some(409) => return,
            Err(Failure::Error(verb, error)) => (verb, error.to_string()),
            Err(Failure::Silence) => {
                self.redial();
                ("reach", "no answer in time".into())
            }
        };
        let missing = format!("cannot {verb} {LEASES} {}/{}", self.namespace, self.settings.name);
        tracing::warn!(error, "{missing}");
        self.health.set_unready(LEASES, missing);
    }

    /// Ends the term, and lets a standby take over at once.
    pub async fn release(self) {
        self.fence.end_term();
        let release = async {
            let mut outcome = self.vacate().await;
            for _ in 1..RELEASE_TRIES {
                if outcome.is_err() {
                    outcome = self.vacate().await;
                }
            }
            outcome.map_err(|error| error.to_string())
        };
        if let Err(error) = timeout(self.patience(), release).await.unwrap_or(Err("no answer in time".into()))
        {
            tracing::warn!(error, "cannot release the lease");
        }
    }

    async fn claim(&mut self) -> Result<(), Failure> {
        if let Some(lease) = self.written.take() {
            match self.write(Some(lease)).await {
                Err(failure) if matches!(failure.code(), Some(404 | 409)) => {}
                outcome => return outcome,
            }
        }
        let stored = self.request("get", self.api.get_opt(&self.settings.name)).await?;
        self.observe(stored.as_ref().map(spec_of));
        if self.taken_until().is_some_and(|until| Instant::now() < until) || self.fence.has_lapsed() {
            if self.fence.term().is_some() {
                self.fence.end_term();
            }
            return Ok(());
        }
        self.write(stored).await
    }

    async fn write(&mut self, stored: Option<Lease>) -> Result<(), Failure> {
        let (now, is_leading) = (Instant::now(), self.fence.term().is_some());
        let (spec, params) = (Some(self.renewed(stored.as_ref().map(spec_of))), PostParams::default());
        let written = match stored {
            Some(lease) => {
                let lease = Lease { spec, ..lease };
                self.request("update", self.api.replace(&self.settings.name, &params, &lease)).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.settings.name.clone()), ..ObjectMeta::default() };
                self.request("create", self.api.create(&params, &Lease { metadata, spec })).await?
            }
        };
        self.observe(Some(spec_of(&written)));
        self.written = Some(written);
        // Counted from before the write, since the others count from when they see it.
        let Election { renew_deadline, lease_duration, .. } = self.settings;
        self.fence.extend(Term { renew_by: now + renew_deadline, expires: now + lease_duration });
        if !is_leading {
            tracing::info!("became the leader");
        }
        Ok(())
    }

    async fn request<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let answer = timeout(self.patience(), request).await.map_err(|_| Failure::Silence)?;
        answer.map_err(|error| Failure::Error(verb, error))
    }

    fn observe(&mut self, spec: Option<LeaseSpec>) {
        let last = self.seen.as_ref().map(|seen| &seen.spec);
        if last == Some(&spec) {
            return;
        }
        let last = last.and_then(Option::as_ref);
        if let Some(leader) = self.rival(spec.as_ref()).filter(|it| Some(*it) != self.rival(last)) {
            tracing::info!(leader, "another replica holds the lease");
        }
        // Deleting a lease does not stop its holder.
        let held = spec.as_ref().or(last).filter(|spec| self.rival(Some(spec)).is_some());
        let taken_until = held.map(|spec| {
            let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            Instant::now() + seconds.map_or(self.settings.lease_duration, Duration::from_secs)
        });
        self.seen = Some(Sighting { spec, taken_until });
    }

    fn renewed(&self, old: Option<LeaseSpec>) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        let taken = |lease_transitions| LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            acquire_time: now.clone(),
            lease_transitions: Some(lease_transitions),
            ..LeaseSpec::default()
        };
        let spec = match old {
            Some(old) if self.holds(&old) => old,
            Some(old) => taken(old.lease_transitions.unwrap_or(0).saturating_add(1)),
            None => taken(0),
        };
        let seconds = self.settings.lease_duration.as_secs_f64().ceil() as i32;
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(seconds), ..spec }
    }

    async fn vacate(&self) -> kube::Result<()> {
        if let Some(mut lease) = self.api.get_opt(&self.settings.name).await?
            && let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec))
        {
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            self.api.replace(&self.settings.name, &PostParams::default(), &lease).await?;
            tracing::info!("released the lease");
        }
        Ok(())
    }

    /// A connection that has died in silence would otherwise be noticed only after the renew deadline.
    fn redial(&mut self) {
        let api = |client: Client| Api::namespaced(client, &self.namespace);
        match self.server.unfenced_client().map(api) {
            Ok(api) => self.api = api,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot connect afresh"),
        }
    }

    /// Leaves time for a second try within the renew deadline.
    fn patience(&self) -> Duration {
        self.settings.renew_deadline / 2
    }

    fn taken_until(&self) -> Option<Instant> {
        self.seen.as_ref()?.taken_until
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    fn rival<'a>(&self, spec: Option<&'a LeaseSpec>) -> Option<&'a str> {
        spec?.holder_identity.as_deref().filter(|holder| !holder.is_empty() && *holder != self.identity)
    }
}

fn spec_of(lease: &Lease) -> LeaseSpec {
    lease.spec.clone().unwrap_or_default()
}
