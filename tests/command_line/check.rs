//! `check`, `plugins`, `schema` and `completions`.

use berth_harness::{Scratch, ZONE_LABEL, node, pod, pod_group};
use serde_json::{Value, json};

use crate::{answer, berth};

fn config(profile: &str) -> String {
    format!(
        "{{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{{{profile}}}]}}"
    )
}

#[test]
fn check_prints_a_profile_as_resolved() {
    let config = config(
        "schedulerName: lean, percentageOfNodesToScore: 30,
         plugins: {
           multiPoint: {disabled: [name: '*'], enabled: [name: PrioritySort, name: NodeResourcesFit, name: DefaultBinder]},
           filter: {enabled: [name: NodePorts]},
           score: {enabled: [{name: PodState, weight: 5}]}},
         pluginConfig: [
           {name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}},
           {name: InterPodAffinity, args: {hardPodAffinityWeight: 2}}]",
    );
    let expected = r#"/dev/stdin is valid, with 1 profile.

Profile lean, which scores 30% of the nodes
  preEnqueue  -
  queueSort   PrioritySort
  preFilter   NodeResourcesFit NodePorts
  filter      NodeResourcesFit NodePorts
  postFilter  -
  preScore    NodeResourcesFit PodState
  score       NodeResourcesFit=1 PodState=5
  reserve     -
  permit      -
  preBind     -
  bind        DefaultBinder
  postBind    -

Args in profile lean, defaults included
  InterPodAffinity (off)  hardPodAffinityWeight: 2
  NodeResourcesFit        ignoredResourceGroups: -
                          ignoredResources: -
                          scoringStrategy.resources: [{"name":"cpu","weight":1},{"name":"memory","weight":1}]
                          scoringStrategy.type: MostAllocated
"#;
    assert_eq!(answer(&["check", "/dev/stdin"], &config), expected);
}

#[test]
fn check_has_a_value_for_each_arg_that_has_a_default() {
    let config = config(
        "plugins: {score: {enabled: [name: NodeResourcesAllocatable]}},
         pluginConfig: [{name: Coscheduling, args: {permitWaitingTimeSeconds: 0}}]",
    );
    let text = answer(&["check", "/dev/stdin"], &config);
    let unset = text.lines().filter_map(|line| line.strip_suffix(": -")?.rsplit(' ').next());
    assert_eq!(
        unset.collect::<Vec<_>>().join(" "),
        "podGroupRejectPercentage addedAffinity ignoredResourceGroups ignoredResources defaultConstraints shape"
    );
    for expected in ["permitWaitingTimeSeconds: 60\n", "bindingTimeout: 600s\n", "mode: Least\n"] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_plausible_but_wrong_configuration_is_refused_with_its_path_and_the_remedy() {
    for (profile, expected) in [
        (
            "plugins: {postBind: {enabled: [name: Coscheduling]}}",
            "profiles[0].plugins.postBind.enabled[0].name: `Coscheduling` does not run at `postBind`: enable it under",
        ),
        (
            "plugins: {queueSort: {enabled: [name: Coscheduling, name: QOSSort]}}",
            "profiles[0].plugins.queueSort.enabled[1].name: only one plugin can order the queue: remove",
        ),
        (
            "plugins: {score: {enabled: [name: PodStat]}}",
            "profiles[0].plugins.score.enabled[0].name: unknown plugin `PodStat`: did you mean `PodState`?",
        ),
        (
            "pluginConfig: [{name: NodeResourcesAllocatable, args: {mod: Most}}]",
            "profiles[0].pluginConfig[0].args.mod: unknown field `mod`: did you mean `mode`?",
        ),
        (
            "plugins: {multiPoint: {enabled: [name: CapacityScheduling]}}",
            "enabled[0].name: `CapacityScheduling` is a plugin of scheduler-plugins that Berth does not have: remove it",
        ),
    ] {
        // The daemon says the same before it looks for a cluster.
        for command in [&["check"][..], &["--kubeconfig", "no-such-file"]] {
            let output = berth(&[command, &["--config", "/dev/stdin"]].concat(), &config(profile));
            let error = String::from_utf8(output.stderr).unwrap();
            assert!(
                !output.status.success() && output.stdout.is_empty() && error.contains(expected),
                "{error}"
            );
        }
    }
}

#[test]
fn a_plausible_configuration_that_passes_the_check_works() {
    let files = Scratch::new().unwrap();
    let placed = |plugins: &str, items: Vec<Value>| {
        let path = files.write("config.yaml", config(&format!("plugins: {{{plugins}}}"))).unwrap();
        let config = ["--config", path.to_str().unwrap()];
        answer(&[&["check"], &config[..]].concat(), "");
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        let report = answer(&[&["simulate", "-o", "json", "-"], &config[..]].concat(), &list);
        serde_json::from_str::<Value>(&report).unwrap()["placements"].as_array().unwrap().len()
    };

    // One zone is closed, so the constraint lets only one of the two pods into the other.
    let filter_only =
        "multiPoint: {disabled: [name: PodTopologySpread]}, filter: {enabled: [name: PodTopologySpread]}";
    let nodes = [node("a").zone("a"), node("b").zone("b").allocatable("pods", "0")].map(Value::from);
    let pods = ["p", "q"].map(|name| pod(name).app("web").spread("web", ZONE_LABEL).into());
    assert_eq!(placed(filter_only, [nodes, pods].concat()), 1);

    // One member would fit, but the gang holds together.
    let both = "multiPoint: {enabled: [name: Coscheduling, name: QOSSort]}";
    let gang = |cpu| ["p", "q"].map(|name| pod(name).group("g").request("cpu", cpu).into());
    let rest = || [node("a").into(), pod_group("g", 2).into()];
    assert_eq!(placed(both, [rest(), gang("3")].concat()), 0);
    assert_eq!(placed(both, [rest(), gang("2")].concat()), 2);
}

#[test]
fn plugins_lists_defaults_points_and_args() {
    let text = answer(&["plugins"], "").split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "TaintToleration on, weight 3 preFilter filter preScore score",
        "NodeResourcesAllocatable off preScore score args: mode resources",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn the_schema_reaches_into_each_plugins_args() {
    let schema: Value = serde_json::from_str(&answer(&["schema"], "")).unwrap();
    assert_eq!(schema["properties"]["clientConnection"]["properties"]["qps"]["type"][0], "number");
    assert!(schema["definitions"]["plugin"]["enum"].as_array().unwrap().contains(&"QOSSort".into()));
    let cases =
        schema["properties"]["profiles"]["items"]["properties"]["pluginConfig"]["items"]["allOf"].as_array();
    let fit = cases.unwrap().iter().find(|it| it["if"]["properties"]["name"]["const"] == "NodeResourcesFit");
    let strategy = &fit.unwrap()["then"]["properties"]["args"]["properties"]["scoringStrategy"];
    assert_eq!(strategy["additionalProperties"], false);
    assert_eq!(
        strategy["properties"]["type"]["enum"],
        json!(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio", null])
    );
}

#[test]
fn bash_completes_a_subcommands_flags() {
    let script = answer(&["completions", "bash"], "");
    let press_tab = "COMP_WORDS=(berth check --con); COMP_CWORD=2; _berth berth --con check; echo $COMPREPLY";
    let output = std::process::Command::new("bash").args(["-c", &format!("{script}\n{press_tab}")]).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "--config\n");
}
