use super::*;

#[track_caller]
fn assert_refused<T>(result: Result<T, ConfigError>, expected: &str) {
    let message = result.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(message.contains(expected), "expected: {expected}\n   found: {message}");
}

#[test]
fn a_message_has_the_file_the_place_the_word_and_a_suggestion() {
    let body = "profiles:
- pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAlocated";
    assert_refused(
        profiles(body),
        "c.yaml:8:9: profiles[0].pluginConfig[0].args.scoringStrategy.type: \
         unknown value `MostAlocated`: did you mean `MostAllocated`?",
    );
    assert_refused(
        parse("profles:"),
        "c.yaml:3:1: profles: unknown field `profles`: did you mean `profiles`?",
    );
    assert_refused(
        parse(r#""\e[2J": 1"#),
        r"c.yaml:3:1: \u{1b}[2J: unknown field `\u{1b}[2J`: use `parallelism`, ",
    );
}

#[test]
fn files_that_are_no_configuration() {
    for (text, expected) in [
        ("# nothing\n---\n", "c.yaml: the file is empty"),
        ("- a", "expected a map"),
        ("profiles: []", "`kind` is missing: add `kind: KubeSchedulerConfiguration`"),
        ("kind: KubeSchedulerConfiguration", "`apiVersion` is missing"),
        ("apiVersion: v1\nkind: ConfigMap", "c.yaml:2:1: kind: this is a ConfigMap"),
        (&HEAD.replace("v1", "v1beta3"), "v1beta3` is not supported: use `kubescheduler.config.k8s.io/v1`"),
        (&format!("{HEAD}---\n---\n{HEAD}"), "c.yaml:5:1: a second document"),
        (&format!("{HEAD}profiles:\nprofiles:"), "c.yaml:4:1: duplicate mapping key `profiles`"),
        (&format!("{HEAD}profiles: [\n"), "c.yaml:3:"),
    ] {
        assert_refused(Config::parse("c.yaml", text), expected);
    }
    assert_refused(Config::load(Some(Path::new("absent.yaml"))), "absent.yaml: cannot read the file");
}

#[test]
fn bad_settings() {
    for (body, expected) in [
        ("parallelism: 0", "parallelism: `0` is too small"),
        ("parallelism: many", "\"many\", expected a whole number"),
        ("percentageOfNodesToScore: 101", "use 0 to 100"),
        ("podInitialBackoffSeconds: 20", "podMaxBackoffSeconds: `10` is less than"),
        ("podMaxBackoffSeconds: 9223372036854775807", "out of range"),
        ("clientConnection: {burst: -1}", "clientConnection.burst: `-1`"),
        ("clientConnection: {QPS: 1}", "did you mean `qps`?"),
        ("clientConnection: {contentType: application/jsn}", "did you mean `application/json`?"),
        ("leaderElection: {leaseDuration: '15'}", "`15` is not a duration"),
        ("leaderElection: {leaseDuration: 5s}", "leaseDuration: `5s` is too short"),
        ("leaderElection: {retryPeriod: -1s}", "retryPeriod: `-1s` is negative"),
        ("leaderElection: {resourceLock: endpoints}", "use `leases`"),
        ("extenders: [urlPrefix: x]", "extenders[0].urlPrefix: with each verb, it must make an http"),
        ("extenders: [{urlPrefix: 'http://x', prioritizeVerb: p}]", "extenders[0].weight: `0` is too small"),
        ("extenders: [{urlPrefix: 'http://x', httpTimeout: -1s}]", "httpTimeout: it must not be negative"),
        ("extenders: [&e {urlPrefix: 'http://x', bindVerb: b}, *e]", "extenders[1].bindVerb: only one"),
        ("extenders: [{urlPrefix: 'http://x', managedResources: [name: cpu]}]", "`cpu` is not an extended"),
        ("profiles: [schedulerName: a, {}]", "profiles[1].schedulerName: a name is needed"),
        ("profiles: [schedulerName: a, schedulerName: a]", "already the name of profiles[0]"),
        (r#"profiles: [schedulerName: "a\n"]"#, r"`a\n` holds a control character"),
    ] {
        assert_refused(parse(body), expected);
    }
}

#[test]
fn bad_plugin_lists() {
    for (plugins, expected) in [
        ("score: [name: PodState]", "profiles[0].plugins.score: expected a map, not a list"),
        ("score: {disabled: [name: *]}", "starts with `*` or `&` in quotes"),
        ("scoring: {}", "unknown field `scoring`"),
        ("score: {enabled: [PodState]}", "expected an entry like `- name: "),
        (
            "score: {enabled: [name: Podstate]}",
            "enabled[0].name: unknown plugin `Podstate`: did you mean `PodState`?",
        ),
        ("score: {disabled: [name: Balanced]}", "did you mean `NodeResourcesBalancedAllocation`?"),
        ("score: {enabled: [name: Trimaran]}", "unknown plugin `Trimaran`: use `Coscheduling`, "),
        ("score: {enabled: [name: '*']}", "works only under `disabled`"),
        ("score: {enabled: [{name: PodState, weight: -1}]}", "enabled[0].weight: `-1` is too small"),
        (
            "multiPoint: {enabled: [name: PodState, name: PodState]}",
            "enabled[1].name: `PodState` is in this list twice",
        ),
        ("filter: {enabled: [name: PodState]}", "enable it under `preScore`, `score` or `multiPoint`"),
        ("postBind: {enabled: [name: Coscheduling]}", "`Coscheduling` does not run at `postBind`"),
        ("queueSort: {enabled: [name: QOSSort, name: Coscheduling]}", "only one plugin can order the queue"),
        ("queueSort: {disabled: [name: '*']}", "plugins.queueSort: no plugin orders the queue"),
        ("multiPoint: {disabled: [name: DefaultBinder]}", "plugins.bind: no plugin binds pods"),
    ] {
        assert_refused(profiles(&format!("profiles: [plugins: {{{plugins}}}]")), expected);
    }
}

#[test]
fn bad_args() {
    for (entries, expected) in [
        ("{name: Coscheduling, args: {permitWaitingTime: 1}}", "did you mean `permitWaitingTimeSeconds`?"),
        ("{name: Coscheduling, args: {permitWaitingTimeSeconds: -1}}", "args.permitWaitingTimeSeconds: `-1`"),
        (
            "{name: Coscheduling, args: {kind: Other}}",
            "args.kind: `Other` is not supported: use `CoschedulingArgs`",
        ),
        ("{name: NodeResourcesAllocatable, args: {mode: Small}}", "`Small`: use `Least` or `Most`"),
        ("{name: NodePorts, args: {x: 1}}", "unknown field `x`: nothing can be set here"),
        ("name: NodePorts, name: NodePorts", "pluginConfig[1].name: `NodePorts` is configured twice"),
        ("{name: DefaultPreemption, args: {minCandidateNodesPercentage: 101}}", "use 0 to 100"),
        (
            "{name: DefaultPreemption, args: {minCandidateNodesPercentage: 0, minCandidateNodesAbsolute: 0}}",
            "cannot be 0",
        ),
        ("name: CoScheduling", "did you mean `Coscheduling`?"),
    ] {
        assert_refused(profiles(&format!("profiles: [pluginConfig: [{entries}]]")), expected);
    }
}

#[test]
fn profiles_that_disagree_on_the_queue() {
    let second = |rest| profiles(&format!("profiles: [schedulerName: a, {{schedulerName: b, {rest}}}]"));
    assert_refused(
        second("plugins: {multiPoint: {enabled: [name: QOSSort]}}"),
        "profiles[1].plugins.queueSort: `QOSSort` orders the queue here, but `Coscheduling` does in profile `a`",
    );
    assert_refused(
        second("pluginConfig: [{name: Coscheduling, args: {permitWaitingTimeSeconds: 5}}]"),
        "profiles[1].pluginConfig[0].args: `Coscheduling` orders the queue that all profiles share",
    );
}
