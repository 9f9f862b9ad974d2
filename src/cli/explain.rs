use std::path::PathBuf;

use super::Command;
use crate::{
    cluster::snapshot::{KubeOptions, Reader},
    config::Config,
    explain::{Question, Subject, explain},
    simulate::Loader,
};

#[derive(clap::Args)]
pub struct Options {
    /// A pod of any scheduler, pending or placed, or a gang
    #[arg(value_name = "POD|podgroup/NAME")]
    subject: Subject,

    /// Its namespace [default: the context's, or `default`]
    #[arg(short, long)]
    namespace: Option<String>,

    /// Read manifests or `kubectl get` output in place of a cluster; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    inputs: Vec<PathBuf>,

    /// Read the cluster as well, with the files on top of it
    #[arg(long)]
    cluster: bool,

    #[command(flatten)]
    kube: KubeOptions,

    /// KubeSchedulerConfiguration, in YAML or JSON [default: the default profile]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// First place the other pending pods, as `simulate` does; they are otherwise left out
    #[arg(long)]
    in_turn: bool,

    /// How many of the best nodes, or of the nearest misses, to show
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=25))]
    top: u8,
}

pub fn run(command: &Command, options: &Options) -> anyhow::Result<()> {
    let config = Config::load(options.config.as_deref())?;
    let mut loader = Loader::new(&command.needs([&config])?);
    let KubeOptions { kubeconfig, context } = &options.kube;
    let is_live = options.inputs.is_empty() || options.cluster || kubeconfig.is_some() || context.is_some();
    let reader = is_live.then(|| Reader::open(&options.kube)).transpose()?;
    reader.iter().try_for_each(|reader| loader.read_cluster(reader))?;
    loader.read(&options.inputs)?;
    let world = loader.finish()?;
    world.warn();
    let namespace =
        options.namespace.as_deref().or(reader.as_ref().map(Reader::namespace)).unwrap_or("default");
    let question =
        Question { subject: &options.subject, namespace, top: options.top.into(), in_turn: options.in_turn };
    explain(&question, world, &|world| command.simulation(&config, world, 0))?.print()
}
