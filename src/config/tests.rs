use berth_framework::{Sym, runtime::Hook};

use super::*;

mod refusals;

const HEAD: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

fn parse(body: &str) -> Result<Config, ConfigError> {
    Config::parse("c.yaml", &format!("{HEAD}{body}"))
}

fn resolve(config: &Config, host: &Host) -> Result<Vec<Profile>, ConfigError> {
    crate::Command::new()
        .with_plugin("CrossNodePreemption", berth_crossnode::CrossNodePreemption::new)
        .with_plugin("NodeResourcesAllocatable", berth_allocatable::NodeResourcesAllocatable::new)
        .with_plugin("PodState", berth_podstate::PodState::new)
        .with_plugin("QOSSort", berth_qos::QosSort::new)
        .profiles(config, host)
}

fn profiles(body: &str) -> Result<Vec<Profile>, ConfigError> {
    resolve(&parse(body)?, &Host::default())
}

fn plugin<T: ?Sized>(hook: &Option<Hook<T>>) -> Option<&str> {
    hook.as_ref().map(|hook| hook.plugin.as_str())
}

#[test]
fn no_file_and_a_bare_file_mean_the_same() {
    let unset = "clientConnection: {qps: -1, burst: 0, kubeconfig: ''}\nprofiles:\nextenders: []";
    for config in [Config::load(None), parse(""), parse("profiles: [{}]"), parse(unset)] {
        let config = config.unwrap();
        assert_eq!((&config.kubeconfig, config.qps, config.burst), (&None, None, 100));
        assert_eq!((config.initial_backoff.as_secs(), config.max_backoff.as_secs()), (1, 10));
        assert_eq!(config.election.as_ref().unwrap().name, "berth");
        let [profile] = &resolve(&config, &Host::default()).unwrap()[..] else { panic!("not one profile") };
        assert_eq!(profile.name, Sym::from("berth"));
        assert_eq!(
            (plugin(&profile.queue_sort), plugin(&profile.grouping)),
            (Some("Coscheduling"), Some("Coscheduling"))
        );
    }
}

#[test]
fn every_field_is_accepted() {
    let config = parse(
        "parallelism: 16
enableProfiling: true
enableContentionProfiling: false
delayCacheUntilActive: yes
podInitialBackoffSeconds: 2
podMaxBackoffSeconds: 1e2
percentageOfNodesToScore: 30
leaderElection: {leaderElect: true, leaseDuration: 1m30s, renewDeadline: 0s, retryPeriod: 1500ms,
  resourceLock: leases, resourceName: berth, resourceNamespace: berth}
clientConnection: {kubeconfig: /k, qps: 0.5, burst: 7, contentType: application/vnd.kubernetes.protobuf,
  acceptContentTypes: 'application/vnd.kubernetes.protobuf, application/json;q=0.9'}
profiles:
- schedulerName: a
  pluginConfig:
  - name: InterPodAffinity
    args: {apiVersion: kubescheduler.config.k8s.io/v1, kind: InterPodAffinityArgs, hardPodAffinityWeight: 2}
  - name: PodTopologySpread
    args: {defaultingType: }
  - name: NodePorts
- {schedulerName: b, percentageOfNodesToScore: 0}",
    )
    .unwrap();
    assert_eq!((&config.kubeconfig, config.qps, config.burst), (&Some("/k".into()), Some(0.5), 7));
    assert_eq!((config.initial_backoff.as_secs(), config.max_backoff.as_secs()), (2, 100));
    assert_eq!(config.election.as_ref().unwrap().lease_duration.as_secs(), 90);
    let profiles = resolve(&config, &Host::default()).unwrap();
    assert_eq!(Vec::from_iter(profiles.iter().map(|it| it.percentage_of_nodes_to_score)), [30, 0]);
}

#[test]
fn json_in_utf16_is_read() {
    let json = "\u{feff}{\r\n\t\"apiVersion\": \"kubescheduler.config.k8s.io/v1\",\r\n\
                \t\"kind\":\"KubeSchedulerConfiguration\",\r\n\t\"clientConnection\":{\"qps\":5}\r\n}";
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(Config::load(Some(file.path())).unwrap().qps, Some(5.0));
}

#[test]
fn the_ready_profiles_resolve() {
    for (file, sort) in
        [("gangs", "Coscheduling"), ("bin-packing", "Coscheduling"), ("all-plugins", "QOSSort")]
    {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("config/{file}.yaml"));
        let profile = &resolve(&Config::load(Some(&path)).unwrap(), &Host::default()).unwrap()[0];
        assert_eq!(profile.name.as_str(), "berth");
        assert_eq!(
            (plugin(&profile.queue_sort), plugin(&profile.grouping)),
            (Some(sort), Some("Coscheduling"))
        );
    }
}

#[test]
fn the_usual_ways_to_set_up_gangs_and_queue_order_work() {
    let gangs = "{enabled: [name: Coscheduling]}";
    let point_by_point = format!(
        "multiPoint: {{disabled: [name: Coscheduling]}}, queueSort: {gangs}, preFilter: {gangs}, \
         postFilter: {gangs}, reserve: {gangs}, permit: {gangs}"
    );
    for (plugins, sort, grouped) in [
        ("multiPoint: {enabled: [name: Coscheduling], disabled: [name: PrioritySort]}", "Coscheduling", true),
        ("multiPoint: {enabled: [name: Coscheduling, name: QOSSort], disabled: }", "QOSSort", true),
        ("queueSort: {enabled: [name: QOSSort], disabled: [name: '*']}", "QOSSort", true),
        ("queueSort: {enabled: [name: PrioritySort]}", "PrioritySort", true),
        (&point_by_point, "Coscheduling", true),
        ("permit: {disabled: [name: '*']}", "Coscheduling", false),
        ("multiPoint: {disabled: [name: Coscheduling, name: DefaultPreemption]}", "PrioritySort", false),
    ] {
        let profile = &profiles(&format!("profiles: [plugins: {{{plugins}}}]")).unwrap()[0];
        assert_eq!(
            (plugin(&profile.queue_sort), profile.grouping.is_some()),
            (Some(sort), grouped),
            "{plugins}"
        );
    }
}

#[test]
fn a_plugin_that_is_only_configured_watches_nothing() {
    let watches = |rest: &str| {
        let host = Host::default();
        resolve(&parse(&format!("profiles: [{{{rest}}}]")).unwrap(), &host).unwrap();
        host.needs().watches.len()
    };
    let disabled = "plugins: {multiPoint: {disabled: [name: Coscheduling]}}";
    assert_eq!(watches(&format!("{disabled}, pluginConfig: [name: Coscheduling]")), watches(disabled));
    assert!(watches(disabled) < watches(""));
}
