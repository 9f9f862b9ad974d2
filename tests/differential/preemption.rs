//! Compares the choice of node and victims, on clusters so small that kube-scheduler tries every node.
//!
//! kube-scheduler really evicts. `berth simulate` is given the cluster as it was before. No two pods share a
//! start time, so there are no ties.
//!
//! Within a priority Berth reprieves DaemonSet pods first, as kube-scheduler does the oldest pods. So they are the
//! oldest for kube-scheduler and the newest for Berth, and both must find the same victims on any one node.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Api, ControlPlane, Scheduler, SchedulerCommand, configuration, eventually, list, output_of, path_of,
    priority_class, refusal_of,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::answer::ask;
use crate::barrier::{self, Barrier};
use crate::generate::{Dice, NAMESPACES, crowded};
use crate::{cluster, equivalents, setting};

const DEFAULT_PROBES: u64 = 75;
const PROBES_PER_CLUSTER: u64 = 25;
const PODS_PER_NODE: usize = 5;
/// Longer than the range of the random start times.
const START_TIME_SHIFT: SignedDuration = SignedDuration::from_secs(200_000_000);
const ORACLE: &str = "oracle";
const WITNESS: &str = "witness";

#[derive(Debug, PartialEq)]
enum Decision {
    Fits,
    /// The whole message.
    Refused(String),
    Preempts {
        node: String,
        victims: BTreeSet<String>,
    },
}

#[tokio::test]
async fn berth_evicts_the_same_victims_or_refuses_in_the_same_words() -> Result<()> {
    let probes = setting("BERTH_DIFFERENTIAL_PROBES", DEFAULT_PROBES)?;
    let first_seed = setting("BERTH_DIFFERENTIAL_SEED", 1)?;
    let plane = ControlPlane::start().await?;
    plane.api().create(priority_class(crowded::POLITE, 1000).set("preemptionPolicy", "Never")).await?;
    cluster::prepare(plane.api()).await?;

    let mut kinds = BTreeMap::<_, u64>::new();
    for index in 0..probes.div_ceil(PROBES_PER_CLUSTER) {
        let seed = first_seed.wrapping_add(index);
        let mut arena = Arena::start(&plane, seed).await.with_context(|| format!("seed {seed}"))?;
        for _ in 0..PROBES_PER_CLUSTER.min(probes - index * PROBES_PER_CLUSTER) {
            let kind = match arena.round().await.with_context(|| format!("seed {seed}"))? {
                Decision::Fits => "fitted",
                Decision::Refused(_) => "refused",
                Decision::Preempts { victims, .. } if victims.len() == 1 => "one victim",
                Decision::Preempts { .. } => "several victims",
            };
            *kinds.entry(kind).or_default() += 1;
        }
    }
    println!("{kinds:?}");
    let is_common = |kind| kinds.get(kind).is_some_and(|count| count * 20 >= probes);
    let is_varied = ["refused", "one victim", "several victims"].into_iter().all(is_common);
    ensure!(is_varied || probes < DEFAULT_PROBES, "the probes lack variety: {kinds:?}");
    Ok(())
}

struct Arena<'a> {
    api: &'a Api,
    dice: Dice,
    /// [`PODS_PER_NODE`] for each node in turn. A victim's successor takes its name.
    tenants: Vec<Value>,
    budgets: Vec<Value>,
    serial: u32,
    barrier: Barrier,
    oracle: Scheduler,
}

impl<'a> Arena<'a> {
    async fn start(plane: &'a ControlPlane, seed: u64) -> Result<Self> {
        let (api, mut dice) = (plane.api(), Dice::new(seed));
        cluster::clear(api).await?;
        for namespace in NAMESPACES {
            api.delete(&format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")).await?;
        }
        let nodes = dice.number(3..=9) as usize;
        for index in 0..nodes {
            api.create(crowded::small_node(&mut dice, &format!("node-{index}"))).await?;
        }
        let names: Vec<_> = (0..nodes * PODS_PER_NODE).map(|slot| format!("pod-{slot}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let mut budgets = Vec::new();
        for index in 0..dice.number(1..=5) {
            let budget = crowded::budget(&mut dice, &format!("budget-{index}"), &names);
            budgets.push(create_with_status(api, &equivalents::convert_budget(budget)).await?);
        }
        let barrier = Barrier::install(api).await?;
        let command = SchedulerCommand::kube_scheduler().config(oracle_config().to_string());
        let oracle = command.flag("--vmodule=preemption=2").quiet().start(plane).await?;
        let mut arena = Self { api, dice, tenants: Vec::new(), budgets, serial: 0, barrier, oracle };
        for slot in 0..names.len() {
            let tenant = arena.add_tenant(slot).await?;
            arena.tenants.push(tenant);
        }
        Ok(arena)
    }

    async fn add_tenant(&mut self, slot: usize) -> Result<Value> {
        self.serial += 1;
        let (name, node) = (format!("pod-{slot}"), format!("node-{}", slot / PODS_PER_NODE));
        let mut pod = crowded::tenant(&mut self.dice, &name, &node, slot.is_multiple_of(PODS_PER_NODE));
        let second = self.dice.number(0..=999) * 100_000 + self.serial;
        let shift = if is_daemon(&pod) { SignedDuration::ZERO } else { START_TIME_SHIFT };
        pod["status"] = json!({"startTime": (Timestamp::from_second(second.into())? + shift).to_string()});
        create_with_status(self.api, &equivalents::convert_running_pod(pod)).await
    }

    async fn round(&mut self) -> Result<Decision> {
        self.barrier.mark(self.api, "Pod").await?;
        self.barrier.pass(self.api, &[WITNESS]).await?;
        let mut items = [cluster::objects(self.api).await?, self.budgets.clone()].concat();

        self.serial += 1;
        let probe = crowded::preemptor(&mut self.dice, &format!("probe-{}", self.serial));
        ask(self.api, ORACLE, &equivalents::convert_probe(&probe)).await?;
        let mut probe = self.api.get(&path_of(&probe)?).await?;
        let expected = self.oracles_decision(&probe).await?;
        self.api.delete(&path_of(&probe)?).await?;

        probe["spec"]["nodeName"].take();
        probe["status"] = json!({});
        items.push(probe);
        items.iter_mut().for_each(equivalents::restore_original);
        for pod in items.iter_mut().filter(|item| is_daemon(item)) {
            let started: Timestamp = serde_json::from_value(pod["status"]["startTime"].take())?;
            pod["status"]["startTime"] = (started + START_TIME_SHIFT * 2).to_string().into();
        }
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("differential-preemption.json");
        fs::write(&file, list(&items).to_string())?;
        let actual = berths_decision(&file)?;
        ensure!(
            actual == expected || self.spares_daemons(&actual, &expected),
            "kube-scheduler: {expected:?}\nBerth: {actual:?}\nreplay: berth simulate {}",
            file.display()
        );

        let unlucky = self.dice.index(self.tenants.len());
        for slot in 0..self.tenants.len() {
            let name = full_name(&self.tenants[slot]);
            if slot == unlucky
                || matches!(&expected, Decision::Preempts { victims, .. } if victims.contains(&name))
            {
                self.api.delete(&path_of(&self.tenants[slot])?).await?;
                self.tenants[slot] = self.add_tenant(slot).await?;
            }
        }
        Ok(expected)
    }

    /// Whether Berth chose another node, whose victims have the same highest priority and fewer DaemonSet pods.
    fn spares_daemons(&self, actual: &Decision, expected: &Decision) -> bool {
        let (
            Decision::Preempts { node, victims },
            Decision::Preempts { node: expected_node, victims: expected_victims },
        ) = (actual, expected)
        else {
            return false;
        };
        let compute_cost = |victims: &BTreeSet<String>| {
            let pods = || self.tenants.iter().filter(|pod| victims.contains(&full_name(pod)));
            let get_priority = |pod: &Value| pod["spec"]["priority"].as_i64();
            let highest = pods().filter_map(get_priority).max();
            let daemons = || pods().filter(|pod| is_daemon(pod));
            (highest, (daemons().filter(|pod| get_priority(pod) == highest).count(), daemons().count()))
        };
        let ((highest, daemons), (expected_highest, expected_daemons)) =
            (compute_cost(victims), compute_cost(expected_victims));
        node != expected_node && highest == expected_highest && daemons < expected_daemons
    }

    async fn oracles_decision(&self, probe: &Value) -> Result<Decision> {
        if probe["spec"]["nodeName"].is_string() {
            return Ok(Decision::Fits);
        }
        let Some(node) = probe["status"]["nominatedNodeName"].as_str() else {
            return Ok(Decision::Refused(refusal_of(probe).context("the probe has no answer")?.into()));
        };
        // The evictions follow the nomination, and only the log says how many there will be.
        let victims = eventually("kube-scheduler's evictions", || async {
            let log = fs::read_to_string(self.oracle.process.log_path())?;
            let mut lines = log.lines().filter(|line| line.contains(&format!("\"{}\"", full_name(probe))));
            let (_, count) =
                lines.find_map(|line| line.split_once("numVictims=")).context("none has begun")?;
            let mut pods =
                self.api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")).await?;
            pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_string());
            ensure!(pods.len().to_string() == count, "{} of {count} are done", pods.len());
            Ok(pods.iter().map(full_name).collect())
        });
        Ok(Decision::Preempts { node: node.into(), victims: victims.await? })
    }
}

fn berths_decision(file: &Path) -> Result<Decision> {
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    let report: Value = serde_json::from_str(&output_of(berth.args(["simulate", "-o", "json"]).arg(file))?)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let victims: BTreeSet<_> =
        report["evictions"].as_array().into_iter().flatten().map(|it| text(&it["pod"])).collect();
    Ok(match report["unschedulable"].get(0) {
        _ if !victims.is_empty() => {
            Decision::Preempts { node: text(&report["placements"][0]["node"]), victims }
        }
        Some(refused) => Decision::Refused(text(&refused["message"])),
        None => Decision::Fits,
    })
}

fn oracle_config() -> Value {
    let without = |plugin: &str| json!({"multiPoint": {"disabled": [{"name": plugin}]}});
    let mut witness = barrier::profile();
    witness["schedulerName"] = WITNESS.into();
    witness["plugins"] = without("DefaultPreemption");
    // That plugin would add to every refusal that it has no claims to deallocate.
    configuration(&json!([witness, {"schedulerName": ORACLE, "plugins": without("DynamicResources")}]))
}

async fn create_with_status(api: &Api, object: &Value) -> Result<Value> {
    api.create(object.clone()).await.with_context(|| format!("creating {object}"))?;
    api.patch(&format!("{}/status", path_of(object)?), json!({"status": object["status"]})).await
}

fn is_daemon(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
}

fn full_name(pod: &Value) -> String {
    ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default()).join("/")
}
