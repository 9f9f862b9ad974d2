//! KubeSchedulerConfiguration: parsed, defaulted, validated and resolved into profiles.

mod election;
mod error;
mod extender;
mod file;
mod locate;
mod merge;
mod profile;
mod resolve;
mod schema;
mod settings;
mod suggest;
#[cfg(test)]
mod tests;
pub(crate) mod text;
pub(crate) mod yaml;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_framework::{Host, Registry, runtime::Profile};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

pub use self::{
    election::{Election, LeaderElection},
    error::ConfigError,
    extender::{ExtenderSpec, Tls, Verb},
    file::point_key,
    resolve::Resolved,
    schema::json_schema,
};
use self::{error::Invalid, file::File, profile::ProfileSpec, resolve::Resolver, yaml::Json};

/// As much as a ConfigMap can hold.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A plugin that every profile has under `multiPoint` unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct DefaultPlugin {
    pub name: &'static str,
    /// Used at Score alone. 0 counts as 1.
    pub weight: i32,
}

/// A configuration that is valid as far as can be told without the plugins.
#[derive(Debug)]
pub struct Config {
    pub kubeconfig: Option<PathBuf>,
    /// Above 0. `None` is no fixed rate.
    pub qps: Option<f32>,
    /// At least 1.
    pub burst: u32,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    /// `None` if it is turned off.
    pub election: Option<Election>,
    profiles: Vec<ProfileSpec>,
    extenders: Vec<ExtenderSpec>,
    /// Kept, with the text, to say where a mistake is that only the plugins can find.
    file_name: String,
    text: String,
}

impl Config {
    /// Without a path: the defaults, with the one profile `berth`.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        Self::load_under(path, &LeaderElection::default())
    }

    /// With flags that override the file.
    pub fn load_under(path: Option<&Path>, flags: &LeaderElection) -> Result<Self, ConfigError> {
        let Some(path) = path else {
            let name = "the default configuration";
            return Self::new(name, "", File::default(), flags)
                .map_err(|it| ConfigError::in_field(name, "", it));
        };
        let name = path.display().to_string();
        let unreadable = |error| ConfigError::new(&name, None, format!("cannot read the file: {error}"));
        let bytes = fs::File::open(path).and_then(|file| text::read_bytes(file, MAX_FILE_BYTES));
        Self::parse_under(&name, &text::decode(&bytes.map_err(unreadable)?).map_err(unreadable)?, flags)
    }

    #[cfg(test)]
    pub fn parse(file_name: &str, text: &str) -> Result<Self, ConfigError> {
        Self::parse_under(file_name, text, &LeaderElection::default())
    }

    /// From YAML or JSON. The name is for messages.
    fn parse_under(file_name: &str, text: &str, flags: &LeaderElection) -> Result<Self, ConfigError> {
        File::from_json(sole_document(file_name, text)?)
            .and_then(|file| Self::new(file_name, text, file, flags))
            .map_err(|invalid| ConfigError::in_field(file_name, text, invalid))
    }

    /// Builds the plugins. There is at least one profile, and all have the same QueueSort.
    pub fn profiles(
        &self,
        registry: &Registry,
        defaults: &[DefaultPlugin],
        host: &Host,
    ) -> Result<Vec<Profile>, ConfigError> {
        Resolver { registry, defaults, host }
            .profiles(&self.profiles)
            .map_err(|invalid| self.located(invalid))
    }

    /// What each profile comes to, for a person to read.
    pub fn resolved(
        &self,
        registry: &Registry,
        defaults: &[DefaultPlugin],
    ) -> Result<Vec<Resolved>, ConfigError> {
        let resolver = Resolver { registry, defaults, host: &Host::default() };
        let resolved: Result<_, _> = self.profiles.iter().map(|spec| resolver.resolve(spec)).collect();
        resolved.map_err(|invalid| self.located(invalid))
    }

    /// Builds something of each extender, in order.
    pub fn extenders<T>(
        &self,
        build: impl Fn(&ExtenderSpec) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, ConfigError> {
        let built = self
            .extenders
            .iter()
            .enumerate()
            .map(|(index, it)| build(it).map_err(|it| extender::blame(index, it)));
        built.collect::<Result<_, _>>().map_err(|invalid| self.located(invalid))
    }

    fn located(&self, invalid: Invalid) -> ConfigError {
        ConfigError::in_field(&self.file_name, &self.text, invalid)
    }

    fn new(file_name: &str, text: &str, file: File, flags: &LeaderElection) -> Result<Self, Invalid> {
        settings::in_range("parallelism", file.parallelism, 1..=i64::MAX)?;
        let (initial_backoff, max_backoff) = file.backoff()?;
        let client = file.client_connection.unwrap_or_default();
        client.check()?;
        let extenders = file.extenders.unwrap_or_default();
        extender::check(&extenders)?;
        let mut profiles =
            ProfileSpec::all(file.profiles.unwrap_or_default(), file.percentage_of_nodes_to_score)?;
        for resource in extender::ignored_resources(&extenders) {
            profiles.iter_mut().for_each(|profile| profile.ignore_resource(resource));
        }
        Ok(Self {
            qps: client.qps.filter(|qps| *qps > 0.0),
            burst: client.burst(),
            kubeconfig: client.kubeconfig.filter(|path| !path.is_empty()).map(PathBuf::from),
            initial_backoff,
            max_backoff,
            election: Election::new(file.leader_election.unwrap_or_default(), flags, &profiles)?,
            profiles,
            extenders,
            file_name: file_name.into(),
            text: text.into(),
        })
    }
}

fn sole_document(file_name: &str, text: &str) -> Result<Value, ConfigError> {
    let error = |location, problem: &str| ConfigError::new(file_name, location, problem);
    // Nulls stay, so that a misspelt key is caught even if it has no value.
    let mut documents = yaml::documents::<Spanned<Json<true>>>(text, DuplicateKeyPolicy::Error);
    let mut next = || documents.next().transpose().map_err(|it| error(it.location, &it.problem));
    match (next()?, next()?) {
        (Some(sole), None) => serde_json::to_value(sole.value).map_err(|it| error(None, &it.to_string())),
        (None, _) => {
            Err(error(None, "the file is empty: write a KubeSchedulerConfiguration, or omit --config"))
        }
        (_, Some(second)) => {
            let problem = "a second document starts here: keep one, with every profile under its `profiles`";
            Err(error(Some(second.referenced), problem))
        }
    }
}
