//! `cargo xtask demo`: a small cluster, a mixed workload, and what Berth made of it.

mod report;
mod scene;

use std::path::PathBuf;

use anyhow::Result;
use berth_harness::{ControlPlane, Scheduler, SchedulerCommand, Tool, User, eventually};

use self::report::Outcome;
use crate::cargo;

#[derive(clap::Args)]
pub struct Args {
    /// Leave the cluster and Berth running until Ctrl-C, and print a kubeconfig for them
    #[arg(long)]
    keep: bool,
    /// Run this berth executable, and build nothing
    #[arg(long, value_name = "PATH")]
    berth: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let berth = args.berth.map_or_else(|| cargo::build_berth("dev"), Ok)?;

    eprintln!("Starting etcd and kube-apiserver");
    let plane = ControlPlane::start().await?;
    plane.install_pod_group_crd().await?;

    let (nodes, apps) = (scene::nodes(), scene::apps());
    let pods: usize = apps.iter().map(|app| app.replicas).sum();
    eprintln!("Adding {} nodes and {pods} pods", nodes.len());
    plane.api().create_all(nodes.iter().cloned()).await?;
    plane.api().create_all(apps.iter().filter_map(scene::App::pod_group)).await?;
    plane.api().create_all(apps.iter().flat_map(scene::App::pods)).await?;

    eprintln!("Starting Berth");
    let mut berth = SchedulerCommand::berth(berth).quiet().start(&plane).await?;
    let settled =
        eventually("Berth to place or refuse every pod", || Outcome::read(plane.api(), &apps)).await;
    settled.inspect_err(|_| eprintln!("{}", berth.process.log_tail()))?.print(&nodes, &apps);

    if args.keep {
        keep(&plane, &berth).await?;
    } else {
        eprintln!("\nCleaning up. To explore the cluster with kubectl, run again with --keep.");
    }
    berth.process.ensure_running()
}

async fn keep(plane: &ControlPlane, berth: &Scheduler) -> Result<()> {
    let kubectl = Tool::Kubectl.path().await?;
    println!("\nThe cluster and Berth keep running until you press Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG={}", plane.kubeconfig(User::Admin).display());
    println!("  {} get pods -o wide", kubectl.display());
    println!("  tail -f {}", berth.process.log_path().display());
    println!(
        "\nBerth takes pods with `schedulerName: berth`. There are no kubelets, so bound pods stay Pending."
    );
    Ok(tokio::signal::ctrl_c().await?)
}
