//! The command line: the daemon, and the subcommands, which change no cluster.

mod check;
mod daemon;
mod defaults;
mod explain;
mod reload;
mod shadow;
mod simulate;

use std::{env, ffi::OsString, process::ExitCode, rc::Rc};

use berth_framework::{Handle, Host, InvalidArgs, Needs, Plugin, Registry, runtime::Profile};
use clap::{CommandFactory, Parser};
use serde::de::DeserializeOwned;

use crate::{
    cluster::{
        Fence,
        extender::{Endpoint, Extenders},
    },
    config::{Config, ConfigError, json_schema},
    engine::Backoff,
    logging::{self, LogOptions},
    page::print,
    simulate::{Simulation, World},
};

/// A Kubernetes scheduler. With no subcommand it schedules a cluster's pods until it is stopped.
#[derive(Parser)]
#[command(name = "berth", version, args_conflicts_with_subcommands = true)]
struct Flags {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    daemon: daemon::Options,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Try out manifests, more nodes, a drain or another profile, and change nothing
    Simulate(simulate::Options),
    /// Say why a pod or a gang is pending, or where it would go; the cluster is only read
    Explain(explain::Options),
    /// Validate a configuration without a cluster, and print its profiles as resolved
    Check(check::Options),
    /// List the plugins that a configuration can enable
    Plugins,
    /// Print the configuration's JSON Schema, for an editor
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// The `berth` program, with the plugins that it offers to a configuration.
pub struct Command {
    registry: Registry,
}

impl Default for Command {
    fn default() -> Self {
        Self::new()
    }
}

impl Command {
    /// Has the plugins of the default profile: kube-scheduler's, and Coscheduling.
    pub fn new() -> Self {
        Self { registry: defaults::registry() }
    }

    /// Adds a plugin that a configuration can then enable. See [`Registry::register`].
    pub fn with_plugin<A: DeserializeOwned, P: Plugin>(
        mut self,
        name: &'static str,
        factory: impl Fn(A, &Handle) -> Result<P, InvalidArgs> + 'static,
    ) -> Self {
        self.registry.register(name, factory);
        self
    }

    /// Runs what the process's arguments ask for.
    pub fn run(self) -> ExitCode {
        self.run_with(env::args_os())
    }

    /// Runs what these arguments ask for. The first is the program's name.
    pub fn run_with(self, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
        let flags = Flags::parse_from(arguments);
        logging::init(&flags.log);
        let outcome = match flags.subcommand {
            None => daemon::run(&self, flags.daemon),
            Some(Subcommand::Simulate(options)) => simulate::run(&self, &options),
            Some(Subcommand::Explain(options)) => explain::run(&self, &options),
            Some(Subcommand::Check(options)) => check::run(&self, &options),
            Some(Subcommand::Plugins) => check::list_plugins(&self),
            Some(Subcommand::Schema) => print(format!("{:#}\n", json_schema(&self.registry))),
            Some(Subcommand::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Flags::command(), "berth", &mut script);
                print(script)
            }
        };
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            }
        }
    }

    pub(crate) fn profiles(&self, config: &Config, host: &Host) -> Result<Vec<Profile>, ConfigError> {
        self.fenced_profiles(config, host, &Fence::default())
    }

    /// What the plugins of any of these configurations read.
    fn needs<'a>(&self, configs: impl IntoIterator<Item = &'a Config>) -> Result<Needs, ConfigError> {
        let host = Host::new(None);
        configs.into_iter().try_for_each(|config| self.profiles(config, &host).map(drop))?;
        Ok(host.needs())
    }

    fn simulation(&self, config: &Config, world: &World, seed: u64) -> anyhow::Result<Simulation> {
        // Without a client, no plugin can write.
        let host = Host::new(None);
        Ok(Simulation::new(world, self.profiles(config, &host)?, host, backoff(config), seed))
    }

    /// An extender may bind, so its connections keep to the lease as the API client's does.
    fn fenced_profiles(
        &self,
        config: &Config,
        host: &Host,
        fence: &Fence,
    ) -> Result<Vec<Profile>, ConfigError> {
        let mut profiles = config.profiles(&self.registry, defaults::PLUGINS, host)?;
        let endpoints = config.extenders(|spec| Endpoint::new(spec, fence))?;
        if !endpoints.is_empty() {
            let name = Extenders::NAME.into();
            let extenders = Rc::new(Extenders::new(endpoints, &host.handle(&name, &name)));
            profiles.iter_mut().for_each(|profile| profile.extend(&name, extenders.clone()));
        }
        Ok(profiles)
    }
}

fn backoff(config: &Config) -> Backoff {
    Backoff { initial: config.initial_backoff, max: config.max_backoff }
}
