//! Berth and kube-scheduler, side by side on one changing cluster.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use berth_harness::{
    ControlPlane, Scheduler, SchedulerCommand, Scratch, User, configuration, list, output_of, path_of,
};
use serde_json::{Value, json};

use crate::answer::{Answer, ask, ask_and_withdraw};
use crate::barrier::{self, Barrier};
use crate::generate::{Dice, node, profile};
use crate::scores::{self, Scores};
use crate::tally::Tally;
use crate::world::World;
use crate::{cluster, equivalents, nominees};

const PROFILES: usize = 4;

/// The profiles that judge the barrier's witnesses.
const ORACLE: &str = "oracle";
const BERTH: &str = "berth";

pub struct Duel<'a> {
    plane: &'a ControlPlane,
    seed: u64,
    world: World,
    barrier: Barrier,
    berth_config: Value,
    berth_config_path: PathBuf,
    _files: Scratch,
    oracle_log: File,
    _oracle: Scheduler,
    pub berth: Scheduler,
}

/// One scheduler's result for a probe.
struct Decision<'a> {
    answer: &'a Answer,
    scores: &'a Scores,
    feasible: BTreeSet<String>,
}

impl<'a> Decision<'a> {
    fn new(answer: &'a Answer, scores: &'a Scores) -> Self {
        let mut feasible = scores.list_node_names();
        if let Answer::Bound(node) = answer {
            feasible.insert(node.clone());
        }
        Self { answer, scores, feasible }
    }
}

impl<'a> Duel<'a> {
    /// Replaces the cluster with the one that `seed` names, and starts both schedulers on it.
    pub async fn start(plane: &'a ControlPlane, seed: u64) -> Result<Self> {
        let (api, mut dice) = (plane.api(), Dice::new(seed));
        let profiles: Vec<_> = (0..PROFILES).map(|_| profile::profile(&mut dice)).collect();
        let mut world = World::new(dice);
        cluster::clear(api).await?;
        cluster::apply(api, ORACLE, &world.take_writes()).await?;
        let barrier = Barrier::install(api).await?;

        // These two would evict pods, and add to the reason for a refusal.
        let berth_config = config(BERTH, &profiles, &["DefaultPreemption"]);
        let oracle_config = config(ORACLE, &profiles, &["DefaultPreemption", "DynamicResources"]);
        let berth = SchedulerCommand::berth(env!("CARGO_BIN_EXE_berth")).config(berth_config.to_string());
        let oracle =
            SchedulerCommand::kube_scheduler().config(oracle_config.to_string()).flag(scores::LOG_FLAG);
        let (berth, oracle) = tokio::try_join!(berth.quiet().start(plane), oracle.quiet().start(plane))?;
        let oracle_log = File::open(oracle.process.log_path())?;
        let files = Scratch::new()?;
        let berth_config_path = files.write("config.json", berth_config.to_string())?;
        Ok(Self {
            plane,
            seed,
            world,
            barrier,
            berth_config,
            berth_config_path,
            _files: files,
            oracle_log,
            _oracle: oracle,
            berth,
        })
    }

    /// Changes the cluster, then gives both schedulers the same pod. Fails if they disagree.
    pub async fn round(&mut self, tally: &mut Tally) -> Result<()> {
        tally.changes += self.change().await?;
        let api = self.plane.api();
        let (probe, profile) = self.world.probe(PROFILES);
        let name = probe["metadata"]["name"].as_str().unwrap_or_default();

        let oracle_probe = equivalents::convert_probe(&probe);
        let expected = ask_and_withdraw(api, &format!("{ORACLE}-{profile}"), &oracle_probe).await?;
        let scores = Scores::read(&mut self.oracle_log, name)?;
        tally.record(&expected, &scores);
        let scheduler = format!("{BERTH}-{profile}");
        let actual = ask(api, &scheduler, &probe).await?;

        let actual_scores = match actual {
            Answer::Bound(_) => self.explain_scores(&probe)?,
            _ => Scores::default(),
        };

        let (oracles, berths) = (Decision::new(&expected, &scores), Decision::new(&actual, &actual_scores));
        if let Err(error) = self.compare_decisions(&oracles, &berths, name, profile, tally).await {
            bail!(
                "the answers for {name} differ: {error:#}\nprofile: {}\nprobe: {probe}\n\
                 kube-scheduler: {expected:?}\n{scores}Berth: {actual:?}\n{actual_scores}replay: {}",
                self.berth_config["profiles"][profile],
                self.save(name).await?,
            );
        }
        // After a tie, keeping the pod would make the rest of the run depend on more than the seed.
        match actual {
            Answer::Bound(node) if actual_scores.best().len() == 1 && self.world.adopt(&probe, &node) => {
                Ok(())
            }
            _ => api.delete(&path_of(&probe)?).await,
        }
    }

    /// The scores of the bound `probe` on every feasible node, as if it were scheduled again.
    fn explain_scores(&self, probe: &Value) -> Result<Scores> {
        let [namespace, name] =
            ["namespace", "name"].map(|field| probe["metadata"][field].as_str().unwrap_or_default());
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        // The sentinel node is the one more.
        command.args(["explain", name, "-n", namespace, "--top", &(node::NAMES + 1).to_string()]);
        command.arg("--config").arg(&self.berth_config_path);
        command.arg("--kubeconfig").arg(self.plane.kubeconfig(User::Admin));
        Scores::parse_explanation(&output_of(&mut command)?)
    }

    async fn compare_decisions(
        &self,
        expected: &Decision<'_>,
        actual: &Decision<'_>,
        probe: &str,
        profile: usize,
        tally: &mut Tally,
    ) -> Result<()> {
        if let Answer::Bound(node) = actual.answer {
            ensure!(
                actual.scores.best().contains(&node.as_str()),
                "Berth did not bind to a top-scoring node"
            );
        }
        ensure!(actual.feasible.is_subset(&expected.feasible), "Berth finds more nodes feasible");
        let rejected = &expected.feasible - &actual.feasible;
        match actual.answer {
            Answer::Bound(_) if rejected.is_empty() => {
                if expected.scores.nodes() > 0 {
                    tally.compared_scores += actual.scores.compare_plugins(expected.scores)?;
                    ensure!(actual.scores.best() == expected.scores.best(), "the top-scoring nodes differ");
                }
                return Ok(());
            }
            Answer::Bound(_) => {}
            Answer::Refused(why) if why.contains(nominees::REASON) => {}
            answer => {
                ensure!(answer == expected.answer, "Berth does not bind the pod");
                return Ok(());
            }
        }
        // Scores are normalised over the feasible nodes, so they cannot be compared here.
        let objects = cluster::objects(self.plane.api()).await?;
        let rejectable =
            nominees::find_rejectable_nodes(&objects, probe, &self.berth_config["profiles"][profile])?;
        ensure!(
            !rejectable.is_empty() && rejected.is_subset(&rejectable),
            "Berth rejects {rejected:?}, but nominees explain only {rejectable:?}"
        );
        tally.restricted_by_nominees += 1;
        Ok(())
    }

    /// Makes some changes, waits until both schedulers have seen them, and returns how many writes it took.
    async fn change(&mut self) -> Result<usize> {
        let api = self.plane.api();
        self.world.change();
        let writes = self.world.take_writes();
        let mut kinds = cluster::apply(api, ORACLE, &writes).await?;
        // The last probe was a change of pods. Berth meets those in order with the next probe, while
        // kube-scheduler handles bound and pending pods on separate threads.
        kinds.insert("Pod".into());
        for kind in &kinds {
            self.barrier.mark(api, kind).await?;
        }
        self.barrier.pass(api, if kinds.len() == 1 { &[ORACLE] } else { &[ORACLE, BERTH] }).await?;
        Ok(writes.len())
    }

    /// Saves the cluster, with the probe pending again, and returns the command that replays it.
    async fn save(&self, probe: &str) -> Result<String> {
        let mut items = cluster::objects(self.plane.api()).await?;
        for pod in items.iter_mut().filter(|item| item["metadata"]["name"] == probe) {
            pod["spec"]["nodeName"].take();
            pod["status"] = json!({});
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("differential-{}", self.seed));
        let (cluster, config) = (folder.join("cluster.json"), folder.join("config.json"));
        fs::create_dir_all(&folder)?;
        fs::write(&cluster, format!("{:#}", list(&items)))?;
        fs::write(&config, format!("{:#}", self.berth_config))?;
        Ok(format!("berth simulate --config {} {}", config.display(), cluster.display()))
    }
}

/// Names the profiles `scheduler-0` and so on, and adds the barrier's as plain `scheduler`.
fn config(scheduler: &str, profiles: &[Value], disabled: &[&str]) -> Value {
    let numbered =
        profiles.iter().enumerate().map(|(index, profile)| (format!("{scheduler}-{index}"), profile.clone()));
    let complete = |(name, mut profile): (String, Value)| {
        profile["schedulerName"] = name.into();
        let list = &mut profile["plugins"]["multiPoint"]["disabled"];
        let own = list.as_array().cloned().unwrap_or_default();
        *list = own.into_iter().chain(disabled.iter().map(|name| json!({"name": name}))).collect();
        profile
    };
    let mut config =
        configuration(&numbered.chain([(scheduler.into(), barrier::profile())]).map(complete).collect());
    config["percentageOfNodesToScore"] = 100.into();
    config
}
