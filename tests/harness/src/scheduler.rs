//! Running Berth or kube-scheduler against a control plane.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

use crate::binaries::Tool;
use crate::client::{anonymous_client, probe};
use crate::control_plane::{ControlPlane, User};
use crate::port::Port;
use crate::process::Process;
use crate::scratch::Scratch;

enum Program {
    Berth(Box<Command>),
    KubeScheduler,
}

/// How to start a [`Scheduler`].
#[must_use]
pub struct SchedulerCommand {
    program: Program,
    config: Option<String>,
    kubeconfig: Option<PathBuf>,
    flags: Vec<String>,
    quiet: bool,
    elects: bool,
    reviews_with_own_kubeconfig: bool,
}

impl SchedulerCommand {
    /// The `berth` executable at `path`. In a test, that is `env!("CARGO_BIN_EXE_berth")`.
    pub fn berth(path: impl Into<PathBuf>) -> Self {
        Self::berth_through(Command::new(path.into()))
    }

    /// A command that runs Berth with whatever arguments are added to it.
    pub fn berth_through(command: Command) -> Self {
        Self::new(Program::Berth(command.into()))
    }

    /// The real kube-scheduler.
    pub fn kube_scheduler() -> Self {
        Self::new(Program::KubeScheduler)
    }

    fn new(program: Program) -> Self {
        Self {
            program,
            config: None,
            kubeconfig: None,
            flags: Vec::new(),
            quiet: false,
            elects: false,
            reviews_with_own_kubeconfig: false,
        }
    }

    /// A whole KubeSchedulerConfiguration, as YAML or JSON. It need not name a kubeconfig.
    pub fn config(mut self, text: impl Into<String>) -> Self {
        self.config = Some(text.into());
        self
    }

    /// Schedule through this kubeconfig, such as a [`FaultProxy`](crate::FaultProxy)'s.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Leave leader election on. It is off otherwise, since a killed scheduler's lease would hold up the next.
    pub fn electing(mut self) -> Self {
        self.elects = true;
        self
    }

    /// Send TokenReviews and SubjectAccessReviews through [`Self::kubeconfig`] too, and not directly.
    pub fn reviewing_with_own_kubeconfig(mut self) -> Self {
        self.reviews_with_own_kubeconfig = true;
        self
    }

    /// Do not print the end of the log when the scheduler is dropped.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Starts the scheduler and waits until it is ready.
    pub async fn start(self, plane: &ControlPlane) -> Result<Scheduler> {
        let mut scheduler = self.spawn(plane).await?;
        scheduler.wait_until_ready().await?;
        Ok(scheduler)
    }

    /// Starts the scheduler without waiting for it.
    pub async fn spawn(self, plane: &ControlPlane) -> Result<Scheduler> {
        let (files, port) = (Scratch::new()?, Port::reserve()?);
        let direct = plane.kubeconfig(match self.program {
            Program::Berth(_) => User::Scheduler,
            Program::KubeScheduler => User::KubeScheduler,
        });
        let kubeconfig = self.kubeconfig.as_ref().unwrap_or(&direct);
        let (mut command, config) = match self.program {
            Program::Berth(mut command) => {
                command.arg("--kubeconfig").arg(kubeconfig);
                (*command, self.config)
            }
            Program::KubeScheduler => {
                let mut command = Command::new(Tool::KubeScheduler.path().await?);
                command.args(plane.tls_flags()).arg("--authentication-skip-lookup");
                (command, Some(config_with_kubeconfig(self.config.as_deref(), kubeconfig)?))
            }
        };
        if !self.elects {
            command.arg("--leader-elect=false");
        }
        if let Some(text) = config {
            command.arg("--config").arg(files.write("config.yaml", text)?);
        }
        let for_reviews = if self.reviews_with_own_kubeconfig { kubeconfig } else { &direct };
        command.args([
            "--bind-address=127.0.0.1".to_owned(),
            format!("--secure-port={port}"),
            format!("--authentication-kubeconfig={}", for_reviews.display()),
            format!("--authorization-kubeconfig={}", for_reviews.display()),
        ]);
        let process = Process::spawn(command.args(self.flags))?;
        let client = anonymous_client(&port.url("https"))?;
        Ok(Scheduler { process, client, quiet: self.quiet, _files: files, port })
    }
}

/// kube-scheduler ignores `--kubeconfig` when it has a configuration file.
fn config_with_kubeconfig(text: Option<&str>, kubeconfig: &Path) -> Result<String> {
    let mut config: Value = match text {
        Some(text) => serde_saphyr::from_str(text).context("parsing kube-scheduler's configuration")?,
        None => json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}),
    };
    config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
    Ok(config.to_string())
}

/// A running scheduler. Dropping it kills it and prints the end of its log, which the test runner shows
/// only if the test panicked or returned an error.
pub struct Scheduler {
    pub process: Process,
    client: Client,
    quiet: bool,
    _files: Scratch,
    port: Port,
}

impl Scheduler {
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        self.process.wait_until_ready(|| probe(&self.client, "/readyz")).await
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Gets `path` from the scheduler's HTTPS port, with a bearer token or without.
    pub async fn get(&self, path: &str, token: Option<&str>) -> Result<(StatusCode, String)> {
        let mut request = Request::get(path);
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let (head, body) = self.client.send(request.body(Body::empty())?).await?.into_parts();
        Ok((head.status, String::from_utf8(body.collect_bytes().await?.into())?))
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        if !self.quiet {
            eprintln!("{}", self.process.log_tail());
        }
    }
}
