//! `cargo xtask bench`: Berth, kube-scheduler and a bind-only client, each on a copy of one stored cluster.

pub mod bind_only;
mod clusters;
mod extender;
mod offline;
mod race;
mod report;
mod scenarios;
mod simulate;
mod tally;
mod usage;
mod workloads;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_harness::{ControlPlane, KUBERNETES_VERSION};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use tokio::task::JoinSet;

use self::clusters::{Contents, Size};
use self::race::Race;
use self::report::{Column, Results};
use self::simulate::Pair;
use self::workloads::{Kind, Live, WORKLOADS, Workload};
use crate::cargo;

#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run [default: all but scale]
    #[arg(value_name = "WORKLOAD", value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(Workload::choice)))]
    workloads: Vec<String>,
    /// Who takes part
    #[arg(long, value_delimiter = ',', default_value = "berth,kube-scheduler,bind-only,simulate")]
    contenders: Vec<Contender>,
    /// Nodes in the cluster
    #[arg(long, default_value_t = 5_000, value_parser = positive())]
    nodes: usize,
    /// Pending pods in a workload, at most
    #[arg(long, default_value_t = 10_000, value_parser = positive())]
    pods: usize,
    /// Measure this berth executable, and build nothing
    #[arg(long, value_name = "PATH")]
    berth: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Contender {
    /// Berth with its default profile
    Berth,
    /// kube-scheduler with its default sampling of nodes, and its client limit raised to 5,000 a second
    KubeScheduler,
    /// A client that only posts bindings, to show the API server's limit
    BindOnly,
    /// `berth simulate`, against kube-scheduler scoring every node; for plain and mixed only
    Simulate,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

pub async fn run(args: Args) -> Result<()> {
    let Some(berth) = &args.berth else { return rerun_optimised() };
    if cfg!(debug_assertions) && args.contenders.contains(&Contender::BindOnly) {
        eprintln!(
            "Note: with --berth the bind-only client is not optimised, and understates the server's limit."
        );
    }
    let chosen = |workload: &&Workload| match args.workloads.as_slice() {
        [] => !workload.slow,
        names => names.iter().any(|name| name == workload.name),
    };
    let (size, start, mut all) = (Size { nodes: args.nodes, pods: args.pods }, Instant::now(), Vec::new());
    for workload in WORKLOADS.iter().filter(chosen) {
        eprintln!("\n{}: {}", workload.name, workload.about);
        let measured = match &workload.kind {
            Kind::Offline(measure) => measure(berth, size),
            Kind::Live(live) => {
                let mut results = Results::new(workload.name, live.targets);
                measure(live, &args, berth, &mut results).await.unwrap_or_else(|error| results.fail(&error));
                vec![results]
            }
        };
        report::print(&format!("After {} s:", start.elapsed().as_secs()), &measured);
        all.extend(measured);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let title = format!(
        "{} nodes, Kubernetes {KUBERNETES_VERSION}, {cores} cores shared with etcd and the API server.\n\
         The rate runs from the first write to the last bind. CPU per pod includes start-up and every event.\n\
         Ratios are to kube-scheduler (KUBE), percentages of the bind-only rate. Targets are for 5000 nodes.",
        args.nodes
    );
    report::print(&title, &all);
    ensure!(all.iter().all(|results| !results.failed), "some measurements failed");
    Ok(())
}

/// This program shares the cores with what it measures, and is a contender itself, so it is optimised too.
fn rerun_optimised() -> Result<()> {
    let (berth, xtask) = (cargo::build_berth("release")?, cargo::build_xtask("release")?);
    let error =
        Command::new(xtask).arg("bench").arg("--berth").arg(berth).args(env::args_os().skip(2)).exec();
    Err(error).context("starting the optimised benchmark")
}

async fn measure(live: &Live, args: &Args, berth: &Path, results: &mut Results) -> Result<()> {
    let takes_part = |contender| args.contenders.contains(&contender);
    let nodes = args.nodes.min(live.max_nodes);
    let Contents { setting, pending, namespaces } = (live.contents)(Size { nodes, pods: args.pods });
    let size = Size { nodes, pods: pending.len() };
    eprintln!("  storing {} nodes and {} pending pods", size.nodes, size.pods);

    let plane = ControlPlane::start().await?;
    plane.install_pod_group_crd().await?;
    plane.api().create_all(clusters::nodes(size.nodes)).await?;
    plane.api().create_all(setting).await?;
    plane.api().create_all(pending).await?;
    let simulated = live.simulated && takes_part(Contender::Simulate);
    let dump = if simulated { Some(Pair::dump(plane.api()).await?) } else { None };
    let mut servers = JoinSet::new();
    let extenders = if live.extended { vec![extender::start(&mut servers).await?] } else { Vec::new() };
    let race = Race { cluster: plane.into_stored(), size, namespaces, extenders };

    let run = async |command| match live.scenario {
        Some(scenario) => scenario.play(&race, command).await,
        None => race.scheduler(command).await,
    };
    if takes_part(Contender::Berth) {
        results.record(Column::Berth, run(race.berth(berth)).await);
    }
    if takes_part(Contender::KubeScheduler) {
        results.record(Column::KubeScheduler, run(race.kube_scheduler(None)).await);
    }
    if takes_part(Contender::BindOnly) && live.races_bind_only() {
        results.record(Column::BindOnly, race.bind_only().await);
    }
    if let Some(dump) = dump {
        results.record(Column::Berth, dump.cpu_per_pod(berth, size.pods));
        results.record(Column::KubeScheduler, race.full_scoring().await);
    }
    Ok(())
}
