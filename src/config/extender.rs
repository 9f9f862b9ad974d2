//! The `extenders` list.

use std::{path::PathBuf, time::Duration};

use berth_framework::{List, Sym};
use http::Uri;
use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{error::Invalid, settings};

/// Each has a bit in a lane's number.
const MAX_EXTENDERS: usize = u64::BITS as usize;
const DEFAULT_TIMEOUT_SECONDS: f64 = 5.0;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ExtenderSpec {
    pub url_prefix: String,
    filter_verb: Option<String>,
    prioritize_verb: Option<String>,
    preempt_verb: Option<String>,
    bind_verb: Option<String>,
    weight: Option<i32>,
    /// The URL's scheme decides.
    #[serde(rename = "enableHTTPS")]
    _enable_https: Option<bool>,
    pub tls_config: Option<Tls>,
    http_timeout: Option<String>,
    node_cache_capable: Option<bool>,
    #[serde(default)]
    pub managed_resources: List<ManagedResource>,
    ignorable: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tls {
    pub insecure: Option<bool>,
    pub server_name: Option<String>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_data: Option<ByteString>,
    pub key_data: Option<ByteString>,
    pub ca_data: Option<ByteString>,
}

/// Leaves out the key.
impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ManagedResource {
    pub name: Sym,
    pub ignored_by_scheduler: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Filter,
    Prioritize,
    Preempt,
    Bind,
}

impl Verb {
    pub const ALL: [Self; 4] = [Self::Filter, Self::Prioritize, Self::Preempt, Self::Bind];
}

impl ExtenderSpec {
    /// `None` if the extender lacks the verb.
    pub fn url(&self, verb: Verb) -> Option<String> {
        let verbs = [&self.filter_verb, &self.prioritize_verb, &self.preempt_verb, &self.bind_verb];
        let word = verbs[verb as usize].as_deref().filter(|word| !word.is_empty())?;
        Some(format!("{}/{word}", self.url_prefix.trim_end_matches('/')))
    }

    pub fn weight(&self) -> i64 {
        self.weight.unwrap_or_default().into()
    }

    pub fn caches_nodes(&self) -> bool {
        self.node_cache_capable == Some(true)
    }

    pub fn is_ignorable(&self) -> bool {
        self.ignorable == Some(true)
    }

    pub fn timeout(&self) -> Result<Duration, Invalid> {
        let seconds =
            settings::duration("httpTimeout", self.http_timeout.as_deref(), DEFAULT_TIMEOUT_SECONDS)?;
        Duration::try_from_secs_f64(seconds)
            .map_err(|_| Invalid::new("httpTimeout", "it must not be negative"))
    }

    fn check(&self, earlier: &[Self]) -> Result<(), Invalid> {
        let usable = |url: &str| {
            let plain = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && !url.contains('@');
            url.parse().is_ok_and(plain)
        };
        let urls = Verb::ALL.map(|verb| self.url(verb));
        if !usable(&self.url_prefix) || !urls.iter().flatten().all(|url| usable(url)) {
            let problem = "with each verb, it must make an http:// or https:// URL that holds no credentials";
            return Err(Invalid::new("urlPrefix", problem));
        }
        if self.url(Verb::Prioritize).is_some() {
            Invalid::check_range("weight", self.weight(), 1..=i64::MAX)?;
        }
        if self.url(Verb::Bind).is_some() && earlier.iter().any(|other| other.url(Verb::Bind).is_some()) {
            return Err(Invalid::new("bindVerb", "only one extender can bind"));
        }
        for (index, ManagedResource { name, .. }) in self.managed_resources.iter().enumerate() {
            if !name.contains('/') || name.contains("kubernetes.io/") {
                let problem = format!("`{name}` is not an extended resource, like `example.com/gpu`");
                return Err(Invalid::new(format!("managedResources[{index}].name"), problem));
            }
        }
        self.timeout().map(drop)
    }
}

pub(super) fn check(extenders: &[ExtenderSpec]) -> Result<(), Invalid> {
    if extenders.len() > MAX_EXTENDERS {
        return Err(Invalid::new("extenders", format!("there can be at most {MAX_EXTENDERS}")));
    }
    let check = |(index, extender): (usize, &ExtenderSpec)| {
        extender.check(&extenders[..index]).map_err(|it| blame(index, it))
    };
    extenders.iter().enumerate().try_for_each(check)
}

/// Makes a path within an extender into a path within the file.
pub(super) fn blame(index: usize, Invalid { path, problem }: Invalid) -> Invalid {
    Invalid::new(format!("extenders[{index}].{path}"), problem)
}

/// The resources that NodeResourcesFit must leave to the extenders.
pub(super) fn ignored_resources(extenders: &[ExtenderSpec]) -> impl Iterator<Item = &str> {
    let managed = extenders.iter().flat_map(|extender| &extender.managed_resources);
    managed
        .filter(|resource| resource.ignored_by_scheduler == Some(true))
        .map(|resource| resource.name.as_str())
}
