use std::{path::PathBuf, time::Instant};

use anyhow::Context;
use berth_framework::Host;

use super::{Command, backoff, reload::Reloader};
use crate::{
    cluster::{
        Elector, Fence, Link, Pace, Right,
        client::{ApiServer, Rate},
    },
    config::{Config, LeaderElection},
    engine::{Engine, Settings},
    follow::Follower,
    health::Health,
    metrics::{Metrics, Vitals},
    server::{self, ServerOptions},
};

#[derive(clap::Args)]
pub struct Options {
    /// KubeSchedulerConfiguration, in YAML or JSON [default: the default profile, as scheduler `berth`]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Kubeconfig [default: clientConnection.kubeconfig, $KUBECONFIG, ~/.kube/config, or in-cluster]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Schedule nothing and write nothing; only judge the placements of the cluster's own schedulers
    #[arg(long)]
    shadow: bool,

    #[command(flatten)]
    server: ServerOptions,

    #[command(flatten)]
    election: LeaderElection,
}

/// The engine stays on this thread. One more does all the I/O.
pub fn run(command: &Command, options: Options) -> anyhow::Result<()> {
    let config_file = options.config.clone().map(|path| Follower::new([path]));
    let config = Config::load_under(options.config.as_deref(), &options.election)?;
    let kubeconfig = options.kubeconfig.as_deref().or(config.kubeconfig.as_deref());
    let server_options = options.server.ignore_kubeconfig(kubeconfig);
    if options.shadow {
        return super::shadow::run(command, &config, kubeconfig, server_options);
    }
    let pace = Pace::default();
    let io_pace = pace.clone();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("berth-io")
        .on_thread_park(move || io_pace.before_waiting())
        .enable_all()
        .build()?;
    let _entered = runtime.enter();

    let fence = if config.election.is_some() { Fence::shut() } else { Fence::default() };
    let connection = runtime.block_on(async {
        let api = ApiServer::locate(kubeconfig, None).await?;
        let client = api.client(config.qps.map(|qps| Rate { qps, burst: config.burst }), &fence)?;
        anyhow::Ok((api, client))
    });
    // A fault in the configuration is reported first, so that it shows on a machine without a cluster.
    let host = Host::new(connection.as_ref().ok().map(|(_, client)| client.clone()));
    let profiles = command.fenced_profiles(&config, &host, &fence)?;
    let (api, client) = connection?;

    let names: Vec<_> = profiles.iter().map(|profile| profile.name.clone()).collect();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), profiles = ?names, "starting");
    let metrics = Metrics::new(&names).context("cannot set up metrics")?;
    let (health, registry) = (Health::default(), metrics.registry());
    let lease_name = config.election.as_ref().map_or("", |election| &election.name);
    let vitals = Vitals::new(&registry, lease_name).context("cannot set up metrics")?;
    api.write_metrics().register(&registry).context("cannot set up metrics")?;
    let settings = Settings { backoff: backoff(&config), seed: fastrand::u64(..), takes_every_pod: false };
    let engine = Engine::new(profiles, host.clone(), settings, Box::new(metrics), Instant::now());

    let link = Link::open(&client, &host, &fence, &health, &vitals, pace);
    link.stop_on_signals()?;
    config_file.into_iter().for_each(|file| link.reload_on_edits(file));
    let elector = config.election.clone().map(|it| Elector::new(it, &api, fence.clone(), health.clone()));
    let elector = elector.transpose()?;
    let reviews = api.unfenced_client()?;
    for right in Right::to_schedule().chain(elector.as_ref().map(Elector::right_to_renew)) {
        tokio::spawn(right.follow(reviews.clone(), health.clone()));
    }
    runtime.block_on(server::start(server_options, reviews, health, registry))?;

    let reloader =
        Reloader { command, path: options.config, flags: options.election, config, host, fence, vitals };
    runtime.block_on(link.run(engine, elector, |engine| reloader.reload(engine)))?;
    tracing::info!("stopped");
    Ok(())
}
