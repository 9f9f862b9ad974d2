//! The daemon, without a lease or a writer.

use std::{path::Path, time::Instant};

use anyhow::Context;
use berth_framework::Host;

use super::{Command, backoff};
use crate::{
    cluster::{
        Fence,
        client::{ApiServer, Rate},
        watch,
    },
    config::Config,
    engine::{Engine, Settings},
    health::Health,
    server::{self, ServerOptions},
    shadow::{Record, Shadow},
};

pub fn run(
    command: &Command,
    config: &Config,
    kubeconfig: Option<&Path>,
    server: ServerOptions,
) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).thread_name("berth-io").enable_all().build()?;
    let _entered = runtime.enter();
    let api = runtime.block_on(ApiServer::locate(kubeconfig, None))?;
    // Nothing ever opens this fence, so no plugin can write, whatever rights the user has.
    let client = api.client(config.qps.map(|qps| Rate { qps, burst: config.burst }), &Fence::shut())?;
    let host = Host::new(Some(client.clone()));
    let profiles = command.profiles(config, &host)?;

    let names: Vec<_> = profiles.iter().map(|profile| profile.name.clone()).collect();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), profiles = ?names, "shadowing: nothing will be written");
    let (record, health) = (Record::new(&names).context("cannot set up metrics")?, Health::default());
    let changes = watch(client, host.needs(), health.clone())?;
    runtime.block_on(server::start(server, api.unfenced_client()?, health, record.registry.clone()))?;
    let settings = Settings { backoff: backoff(config), seed: 0, takes_every_pod: false };
    let engine = Engine::new(profiles, host, settings, Box::new(()), Instant::now());
    Shadow::new(engine, Instant::now()).follow(&changes, &record);
    Ok(())
}
