//! Leader election's settings: the file's block, kube-scheduler's flags over it, and the lease's name.

use std::time::Duration;

use serde::Deserialize;

use super::{error::Invalid, profile::ProfileSpec, settings::duration};

const STOCK_PROFILE: &str = "default-scheduler";
const STOCK_LEASE: &str = "kube-scheduler";
const STOCK_NAMESPACE: &str = "kube-system";
/// What a Lease can hold.
const MAX_SECONDS: f64 = i32::MAX as f64;

/// The settings as they are written, in the file or as flags.
#[derive(Clone, Debug, Default, Deserialize, clap::Args)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct LeaderElection {
    /// Schedule only while holding a Lease, so that replicas can stand by [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: Option<bool>,

    /// How long standbys wait after the last renewal that they saw [default: 15s]
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION")]
    lease_duration: Option<String>,

    /// How long the leader goes on without a renewal before it stops writing and exits [default: 10s]
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION")]
    renew_deadline: Option<String>,

    /// Pause between attempts to take or renew the lease [default: 2s]
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION")]
    retry_period: Option<String>,

    /// The kind of lock, which must be `leases`
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND")]
    resource_lock: Option<String>,

    /// Name of the Lease [default: that of the first profile]
    #[arg(long = "leader-elect-resource-name", value_name = "NAME")]
    resource_name: Option<String>,

    /// Namespace of the Lease [default: Berth's own, or kube-system outside a cluster]
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAMESPACE")]
    resource_namespace: Option<String>,
}

/// An election that can work.
#[derive(Clone, Debug, PartialEq)]
pub struct Election {
    pub name: String,
    namespace: Option<String>,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    /// `None` if it is turned off. Its other settings have to make sense only if it is not.
    pub(super) fn new(
        file: LeaderElection,
        flags: &LeaderElection,
        profiles: &[ProfileSpec],
    ) -> Result<Option<Self>, Invalid> {
        let setting = |field, flag, pick: fn(&LeaderElection) -> &Option<String>| match pick(flags) {
            Some(value) => Setting { path: format!("--leader-elect-{flag}"), value: Some(value.clone()) },
            None => Setting { path: format!("leaderElection.{field}"), value: pick(&file).clone() },
        };
        let lease = setting("leaseDuration", "lease-duration", |it| &it.lease_duration);
        let renew = setting("renewDeadline", "renew-deadline", |it| &it.renew_deadline);
        let retry = setting("retryPeriod", "retry-period", |it| &it.retry_period);
        let lock = setting("resourceLock", "resource-lock", |it| &it.resource_lock);
        let name = setting("resourceName", "resource-name", |it| &it.resource_name);
        let namespace = setting("resourceNamespace", "resource-namespace", |it| &it.resource_namespace);

        let seconds = [lease.seconds(15.0)?, renew.seconds(10.0)?, retry.seconds(2.0)?];
        if flags.leader_elect.or(file.leader_elect) == Some(false) {
            return Ok(None);
        }
        if let Some(kind) = lock.text().filter(|kind| *kind != "leases") {
            return Err(lock.invalid(format!("`{kind}` is not supported: use `leases`")));
        }
        let [lease_duration, renew_deadline, retry_period] = check_timing([lease, renew, retry], seconds)?;
        if let Some(text) = namespace.text().filter(|text| text.len() > 63 || !is_label(text)) {
            return Err(namespace.invalid(format!("`{text}` is not the name of a namespace")));
        }
        Ok(Some(Self {
            name: lease_name(&name, profiles)?.into(),
            namespace: namespace.text().map(str::to_owned),
            lease_duration,
            renew_deadline,
            retry_period,
        }))
    }

    /// `own` is the namespace that Berth runs in, if it runs in the cluster.
    pub fn namespace<'a>(&'a self, own: Option<&'a str>) -> &'a str {
        // The stock lease keeps the stock scheduler out only where that one looks for it.
        self.namespace.as_deref().or(own.filter(|_| self.name != STOCK_LEASE)).unwrap_or(STOCK_NAMESPACE)
    }
}

/// A value, with the field or flag to blame for it.
struct Setting {
    path: String,
    value: Option<String>,
}

impl Setting {
    fn text(&self) -> Option<&str> {
        self.value.as_deref().filter(|text| !text.is_empty())
    }

    fn seconds(&self, default: f64) -> Result<f64, Invalid> {
        duration(&self.path, self.value.as_deref(), default)
    }

    fn invalid(&self, problem: String) -> Invalid {
        Invalid::new(&self.path, problem)
    }
}

fn check_timing(settings: [Setting; 3], seconds: [f64; 3]) -> Result<[Duration; 3], Invalid> {
    let [lease, renew, retry] = seconds;
    let (at, problem) = match () {
        () if retry < 0.0 => (2, format!("`{retry}s` is negative: use a duration like `2s`")),
        // A retry can come a fifth late, and one has to fit.
        () if renew <= 1.2 * retry => {
            (1, format!("`{renew}s` is too short: use more than 1.2 times retryPeriod ({retry}s)"))
        }
        () if lease <= renew => {
            (0, format!("`{lease}s` is too short: use more than renewDeadline ({renew}s)"))
        }
        () if lease > MAX_SECONDS => (0, format!("`{lease}s` is too long: use a duration like `15s`")),
        () => return Ok(seconds.map(Duration::from_secs_f64)),
    };
    Err(settings[at].invalid(problem))
}

/// Winning the stock scheduler's lease would stop it, and with it every pod that names no scheduler.
fn lease_name<'a>(setting: &'a Setting, profiles: &'a [ProfileSpec]) -> Result<&'a str, Invalid> {
    let name = setting.text().unwrap_or(match profiles.first().map_or("", |profile| &profile.name) {
        STOCK_PROFILE => STOCK_LEASE,
        profile => profile,
    });
    if name == STOCK_LEASE && profiles.iter().all(|profile| *profile.name != *STOCK_PROFILE) {
        return Err(setting.invalid(format!(
            "`{name}` is the default scheduler's lease, and no profile is `{STOCK_PROFILE}`: set another name"
        )));
    }
    if name.len() > 253 || !name.split('.').all(is_label) {
        return Err(setting.invalid(format!(
            "`{name}` cannot name a Lease: set a name of lower-case letters, digits, `-` and `.`"
        )));
    }
    Ok(name)
}

fn is_label(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::config::Config;

    fn election(body: &str, flags: &str) -> Result<Option<Election>, String> {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            election: LeaderElection,
        }
        let flags = Flags::parse_from(["berth"].into_iter().chain(flags.split_whitespace()));
        let file = tempfile::NamedTempFile::new().unwrap();
        let head = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration";
        std::fs::write(&file, format!("{head}\n{body}")).unwrap();
        let config = Config::load_under(Some(file.path()), &flags.election);
        config.map(|config| config.election).map_err(|error| error.to_string())
    }

    #[test]
    fn the_lease_is_the_stock_one_only_for_the_stock_profile() {
        for (body, in_a_pod, outside) in [
            ("", "ours/berth", "kube-system/berth"),
            ("profiles: [schedulerName: a, schedulerName: b]", "ours/a", "kube-system/a"),
            ("leaderElection: {resourceName: x.y, resourceNamespace: z}", "z/x.y", "z/x.y"),
            (
                "profiles: [schedulerName: default-scheduler]",
                "kube-system/kube-scheduler",
                "kube-system/kube-scheduler",
            ),
        ] {
            let it = election(body, "").unwrap().unwrap();
            let lease = |own| format!("{}/{}", it.namespace(own), it.name);
            assert_eq!([lease(Some("ours")), lease(None)], [in_a_pod, outside]);
        }
    }

    #[test]
    fn flags_override_the_file_before_it_is_judged() {
        let short = "leaderElection: {leaderElect: false, leaseDuration: 5s}";
        assert_eq!(election(short, ""), Ok(None));
        assert_eq!(election("", "--leader-elect=false"), Ok(None));
        let it = election(short, "--leader-elect --leader-elect-renew-deadline=3s").unwrap().unwrap();
        assert_eq!([it.lease_duration, it.renew_deadline, it.retry_period].map(|it| it.as_secs()), [5, 3, 2]);
    }

    #[test]
    fn a_refusal_blames_the_field_or_the_flag() {
        for (body, flags, expected) in [
            ("leaderElection: {resourceName: kube-scheduler}", "", "resourceName: `kube-scheduler` is the"),
            ("profiles: [schedulerName: kube-scheduler]", "", "resourceName: `kube-scheduler` is the"),
            ("profiles: [schedulerName: My_Own]", "", "resourceName: `My_Own` cannot name a Lease"),
            ("", "--leader-elect-resource-name=../x", "--leader-elect-resource-name: `../x` cannot"),
            ("", "--leader-elect-resource-namespace=a.b", "`a.b` is not the name of a namespace"),
            ("", "--leader-elect-renew-deadline=2s", "--leader-elect-renew-deadline: `2s` is too short"),
            ("leaderElection: {leaseDuration: 999999h}", "", "is too long"),
        ] {
            let error = election(body, flags).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
