use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use berth_framework::{Needs, Whole};

use super::Command;
use crate::{
    cluster::snapshot::{KubeOptions, Reader},
    config::{Config, text::printable},
    page::count,
    simulate::{Loader, Progress, Report, World, screen},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  helm template shop ./chart | berth simulate --cluster --fail-on-pending -
  berth simulate --cluster --drain pool=old --add-nodes big-1=2
  berth simulate cluster.json --replan --compare config/bin-packing.yaml")]
pub struct Options {
    /// Manifests or `kubectl get -o yaml|json` output: files, directories, or - for standard input
    #[arg(value_name = "FILE|DIR|-", required_unless_present = "cluster")]
    inputs: Vec<PathBuf>,

    /// Start from the live cluster, which is only read
    #[arg(long)]
    cluster: bool,

    #[command(flatten)]
    kube: KubeOptions,

    /// Add N empty nodes like NODE, each with its daemons. May be repeated
    #[arg(long, value_name = "NODE=N", value_parser = node_and_count)]
    add_nodes: Vec<(String, usize)>,

    /// Cordon a node, or those that match a label selector, and place their pods afresh. May be repeated
    #[arg(long, value_name = "NODE|SELECTOR")]
    drain: Vec<String>,

    /// Place all running pods afresh, except daemons
    #[arg(long)]
    replan: bool,

    /// KubeSchedulerConfiguration, in YAML or JSON [default: the default profile]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Run a second configuration too, and show the two side by side
    #[arg(long, value_name = "OTHER_CONFIG")]
    compare: Option<PathBuf>,

    /// Decides between nodes that score alike
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Exit with 1 if any pod finds no place
    #[arg(long)]
    fail_on_pending: bool,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// One screen, by workload
    #[default]
    Summary,
    /// A line for each pod
    Table,
    /// Everything, for programs
    Json,
}

fn node_and_count(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.split_once('=').and_then(|(node, count)| Some((node.into(), count.parse().ok()?)));
    parsed.ok_or("write the name of a node to copy and a number, like worker-1=3")
}

pub fn run(command: &Command, options: &Options) -> anyhow::Result<()> {
    let names_a_cluster = options.kube.kubeconfig.is_some() || options.kube.context.is_some();
    ensure!(options.cluster || !names_a_cluster, "--kubeconfig and --context need --cluster");
    let paths = [options.config.as_deref()].into_iter().chain(options.compare.as_deref().map(Some));
    let configs = paths.map(Config::load).collect::<Result<Vec<_>, _>>()?;
    // The input is read once, for whatever the plugins of either configuration need.
    let world = load(options, command.needs(&configs)?)?;
    world.warn();

    let reports = configs.iter().map(|config| play(command, config, &world, options.seed));
    let reports = reports.collect::<anyhow::Result<Vec<_>>>()?;
    match write(options, &reports) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written?,
    }
    let pending = reports.iter().map(Report::pending).max().unwrap_or(0);
    ensure!(pending == 0 || !options.fail_on_pending, "{} found no place", count(pending, "pod"));
    Ok(())
}

fn load(options: &Options, mut needs: Needs) -> anyhow::Result<World> {
    if needs.whole.contains(&Whole::PendingPods) && (options.replan || !options.drain.is_empty()) {
        needs.whole.push(Whole::BoundPods);
    }
    let mut loader = Loader::new(&needs);
    options.add_nodes.iter().try_for_each(|(node, count)| loader.copy_node(node, *count))?;
    if options.cluster {
        loader.read_cluster(&Reader::open(&options.kube)?)?;
    }
    if loader.read(&options.inputs)? == 0 && !options.inputs.is_empty() {
        // As when the command that feeds a pipe has failed. That must not pass for a release that fits.
        ensure!(!options.fail_on_pending, "the files hold no object");
        eprintln!("warning: the files hold no object");
    }
    let mut world = loader.finish()?;
    options.drain.iter().try_for_each(|target| world.drain(target))?;
    if options.replan {
        world.replan();
    }
    Ok(world)
}

fn play(command: &Command, config: &Config, world: &World, seed: u64) -> anyhow::Result<Report> {
    let mut simulation = command.simulation(config, world, seed)?;
    let pending = world.pods.iter().filter(|pod| pod.node_name.is_none()).count();
    let mut progress = Progress::default();
    let decisions = simulation.settle_watched(|so_far| {
        progress.show(|| format!("Placing: {} of {pending} pods", so_far.placed.len()));
    })?;
    Ok(Report::new(world, &simulation.engine, decisions))
}

fn write(options: &Options, reports: &[Report]) -> io::Result<()> {
    let name = |path: &Option<PathBuf>| {
        let file = path.as_deref().and_then(Path::file_name);
        file.map_or("default profile".into(), |file| file.to_string_lossy().into_owned())
    };
    let mut names = [&options.config, &options.compare].map(name);
    if names[0] == names[1] {
        names = ["--config", "--compare"].map(String::from);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let mut coloured = anstream::stdout();
    match (options.output, reports) {
        (_, []) => {}
        (Format::Json, [first, rest @ ..]) => first.write_json(rest.first(), &mut out)?,
        (Format::Summary, [only]) => screen::write(only, &mut coloured)?,
        (Format::Summary, [first, second, ..]) => {
            screen::write_comparison([(&names[0], first), (&names[1], second)], &mut coloured)?
        }
        (Format::Table, [only]) => only.write_table(&mut out)?,
        (Format::Table, both) => {
            for (name, report) in names.iter().zip(both) {
                writeln!(out, "# {}", printable(name))?;
                report.write_table(&mut out)?;
            }
        }
    }
    out.flush()
}
