//! Applies each edit of the configuration file to the running engine: all of it, or none.

use std::{path::PathBuf, time::Instant};

use berth_framework::{Host, Needs, runtime::Profile};

use super::{Command, backoff};
use crate::{
    cluster::{Fence, resource_name},
    config::{Config, ConfigError, LeaderElection},
    engine::{Engine, Feed},
    metrics::{Reload, Vitals},
};

pub struct Reloader<'a> {
    pub command: &'a Command,
    pub path: Option<PathBuf>,
    pub flags: LeaderElection,
    /// What the process started with.
    pub config: Config,
    pub host: Host,
    pub fence: Fence,
    pub vitals: Vitals,
}

enum Refusal {
    Invalid(ConfigError),
    NeedsRestart(Vec<String>),
}

impl Reloader<'_> {
    pub fn reload(&self, engine: &mut Engine) {
        let outcome = match self.load() {
            Ok((config, profiles)) => {
                let names: Vec<_> = profiles.iter().map(|profile| profile.name.clone()).collect();
                engine.reload(profiles, backoff(&config), Instant::now());
                tracing::info!(profiles = ?names, "applied the new configuration");
                Reload::Applied
            }
            Err(Refusal::Invalid(error)) => {
                tracing::error!(%error, "the new configuration is invalid, so nothing has changed");
                Reload::Invalid
            }
            Err(Refusal::NeedsRestart(causes)) => {
                let because = causes.join("; ");
                tracing::error!(because, "the new configuration needs a restart, so nothing has changed");
                Reload::NeedsRestart
            }
        };
        self.vitals.note_reload(outcome);
    }

    fn load(&self) -> Result<(Config, Vec<Profile>), Refusal> {
        let config = Config::load_under(self.path.as_deref(), &self.flags).map_err(Refusal::Invalid)?;
        let host = self.host.successor();
        let profiles = self.command.fenced_profiles(&config, &host, &self.fence).map_err(Refusal::Invalid)?;
        let mut causes = fixed_settings_changed(&self.config, &config);
        causes.extend(unmet(&host.needs(), &self.host.needs()));
        if causes.is_empty() { Ok((config, profiles)) } else { Err(Refusal::NeedsRestart(causes)) }
    }
}

fn fixed_settings_changed(old: &Config, new: &Config) -> Vec<String> {
    let connection = |it: &Config| (it.kubeconfig.clone(), it.qps.map(|qps| (qps, it.burst)));
    let changes = [
        (connection(old) != connection(new), "clientConnection has changed"),
        (old.election != new.election, "leaderElection, or the profile that names the lease, has changed"),
    ];
    changes.into_iter().filter(|(changed, _)| *changed).map(|(_, cause)| cause.into()).collect()
}

/// What plugins would read that has not been kept since the start.
fn unmet(new: &Needs, kept: &Needs) -> Vec<String> {
    let watches = new.watches.iter().filter(|it| kept.watches.iter().all(|kept| kept.view != it.view));
    let annotations = new.annotations.iter().filter(|key| !kept.annotations.contains(key));
    let mut causes: Vec<_> = watches
        .map(|watch| format!("a plugin needs to watch {}", resource_name(Feed::Objects(*watch))))
        .chain(annotations.map(|key| format!("a plugin needs the annotation {key}")))
        .collect();
    if new.indexes.iter().any(|it| kept.indexes.iter().all(|kept| kept.id != it.id)) {
        causes.push("a plugin needs an index of its own".into());
    }
    if new.whole.iter().any(|objects| !kept.whole.contains(objects)) {
        causes.push("an extender or a plugin needs whole pods or nodes".into());
    }
    causes.dedup();
    causes
}
