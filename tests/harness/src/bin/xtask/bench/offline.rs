//! The subcommands, on generated files and with no control plane.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use berth_harness::{Scratch, ZONE_LABEL, disruption_budget, pod_group};
use serde_json::{Value, json};

use super::clusters::{self, Contents, Size, ZONES, node_name, nodes, pod_name, small_pod, urgent};
use super::report::{Column, Figures, GANG, MEMORY, Results, Target};
use super::simulate::{Input, Pair};
use super::usage::{self, Cost};

const RUNS: usize = 3;
/// Enough for the median difference of two runs to resolve a few milliseconds.
const PAIRED_RUNS: usize = 21;
const PODS_PER_NODE: usize = 30;
const ATTEMPTS: usize = 10;
const BLOCKERS_PER_ZONE: u32 = 50;
const PREEMPTING_GANG: usize = 64;

pub fn commands(berth: &Path, large: Size) -> Vec<Results> {
    let mut all = Vec::new();
    let mut record = |name: &str, targets, figures| {
        all.push(recorded(Results::new(name, targets), figures));
    };
    for (name, size, profiles) in [("small", Size { nodes: 10, pods: 100 }, 1), ("large", large, 100)] {
        let contents = Contents { setting: clusters::running(size, PODS_PER_NODE), ..clusters::mixed(size) };
        match Input::new(objects(size, contents)) {
            Ok(input) => {
                record(&format!("simulate {name}"), &[], typical(|| input.simulate(berth, None, size.pods)));
                record(&format!("explain {name}"), &[], explain(berth, &input));
            }
            Err(error) => record(name, &[], Err(error)),
        }
        record(&format!("check {name}"), &[], check(berth, profiles));
    }
    record("topology gang", &[(GANG, Target::AtMost(50.0))], gang(berth, large, clusters::topology(large)));
    record("preempting gang", &[], gang(berth, large, preempting_gang(large)));
    record("cross-node", &[], cross_node(berth, large, false));
    record("cross-node hopeless", &[], cross_node(berth, large, true));
    all
}

/// Thirty plain pods a node, all pending, on so many nodes and on ten times as many.
pub fn scale(berth: &Path, base: usize) -> Vec<Results> {
    let measure = |count: usize| {
        let pods = count * PODS_PER_NODE;
        let pending = (0..pods).map(|index| small_pod(&pod_name(index), "app").into());
        let cost = Input::new(nodes(count).chain(pending))?.simulate(berth, None, pods)?;
        let per_pod = |total: f64| total / pods as f64;
        Ok(vec![
            ("µs/pod", per_pod(cost.millis * 1e3)),
            (MEMORY, cost.peak_mebibytes),
            ("peak KiB/pod", per_pod(cost.peak_mebibytes * 1024.0)),
        ])
    };
    [base, base * 10]
        .map(|count| recorded(Results::new(format!("scale {count}"), &[]), measure(count)))
        .into()
}

fn recorded(mut results: Results, figures: Result<Figures>) -> Results {
    results.record(Column::Berth, figures);
    results
}

fn objects(size: Size, contents: Contents) -> impl Iterator<Item = Value> {
    nodes(size.nodes).chain(contents.setting).chain(contents.pending.into_iter().map(Value::from))
}

fn typical(run: impl Fn() -> Result<Cost>) -> Result<Figures> {
    let costs = (0..RUNS).map(|_| run()).collect::<Result<Vec<_>>>()?;
    let median = |measure: fn(&Cost) -> f64| usage::median(costs.iter().map(measure).collect());
    Ok(vec![("ms", median(|cost| cost.millis)), (MEMORY, median(|cost| cost.peak_mebibytes))])
}

fn explain(berth: &Path, input: &Input) -> Result<Figures> {
    let mut command = Command::new(berth);
    // The third pod of the mixed apps has a spread constraint.
    command.args(["explain", &pod_name(2), "-f"]).arg(&input.path);
    typical(|| Ok(usage::of_command(&command)?.0))
}

fn check(berth: &Path, profiles: usize) -> Result<Figures> {
    let profiles = (0..profiles).map(|index| json!({"schedulerName": format!("profile-{index}")}));
    let (files, mut command) = (Scratch::new()?, Command::new(berth));
    command.args(["check", "--config"]).arg(files.write("config.json", config(profiles.collect()))?);
    typical(|| Ok(usage::of_command(&command)?.0))
}

fn config(profiles: Vec<Value>) -> String {
    let version = "kubescheduler.config.k8s.io/v1";
    json!({"apiVersion": version, "kind": "KubeSchedulerConfiguration", "profiles": profiles}).to_string()
}

fn gang(berth: &Path, size: Size, contents: Contents) -> Result<Figures> {
    let members = contents.pending.len();
    let pair = Pair::new(objects(size, contents).collect())?;
    let [whole, net] = pair.whole_and_net(berth, None, members, PAIRED_RUNS, |cost| cost.millis)?;
    Ok(vec![("ms", whole), (GANG, net)])
}

fn preempting_gang(size: Size) -> Contents {
    let mut contents = clusters::preemption(Size { pods: PREEMPTING_GANG, ..size });
    contents.pending = contents.pending.into_iter().map(|pod| pod.group("gang")).collect();
    let group = pod_group("gang", contents.pending.len()).into();
    Contents { setting: Box::new(contents.setting.chain([group])), ..contents }
}

/// Each pending pod shuns the zones of an app of its own, which has 50 pods in each and a disruption budget.
/// Where it is hopeless, the last of those in each zone is as urgent as the pod.
fn cross_node(berth: &Path, size: Size, hopeless: bool) -> Result<Figures> {
    let per_app = ZONES * BLOCKERS_PER_ZONE as usize;
    let app = |number: usize| format!("blocker-{number}");
    let blockers = (0..ATTEMPTS * per_app).map(|index| {
        let pod = small_pod(&format!("blocker-{index}"), &app(index / per_app));
        let pod = pod.on_node(&node_name(index % size.nodes));
        if hopeless && index % per_app >= per_app - ZONES { urgent(pod) } else { pod }
    });
    let pending =
        (0..ATTEMPTS).map(|it| urgent(small_pod(&pod_name(it), "app")).anti_affinity(&app(it), ZONE_LABEL));
    let budgets = (0..ATTEMPTS).map(|it| disruption_budget(&app(it), BLOCKERS_PER_ZONE).into());
    let setting = nodes(size.nodes).chain([clusters::urgent_class()]).chain(budgets);
    let pair = Pair::new(setting.chain(blockers.chain(pending).map(Value::from)).collect())?;

    let plugins = json!({"multiPoint": {"enabled": [{"name": "CrossNodePreemption"}]}});
    let files = Scratch::new()?;
    let config =
        files.write("config.json", config(vec![json!({"schedulerName": "berth", "plugins": plugins})]))?;
    let placements = if hopeless { 0 } else { ATTEMPTS };
    let [_, net] = pair.whole_and_net(berth, Some(&config), placements, RUNS, |cost| cost.millis)?;
    Ok(vec![("ms/attempt, net of loading", net / ATTEMPTS as f64)])
}
