//! A child process with a log file, which never outlives its owner.

use std::fs::{self, File};
use std::future::ready;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, kill_process};

pub use rustix::process::Signal;

use crate::janitor::Janitor;
use crate::scratch::Scratch;
use crate::wait::eventually_within;

/// Many control planes may be starting at once on very few cores.
const START_OR_STOP_LIMIT: Duration = Duration::from_secs(300);
const TAIL_LINES: usize = 60;

/// Runs a command to its end, and returns its standard output. If it fails, the error has all that it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {}", command.get_program().display()))?;
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{} failed: {errors}{printed}", command.get_program().display());
    Ok(printed.into_owned())
}

/// A running program. Dropping it kills the program and removes its log.
pub struct Process {
    name: String,
    child: Child,
    /// Dismissed once the child is reaped, since its id may then be reused.
    janitor: Option<Janitor>,
    log_path: PathBuf,
    _log_folder: Scratch,
}

impl Process {
    /// Starts `command` with both of its output streams going to a log.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let name = program.file_name().unwrap_or_default().display().to_string();
        let log_folder = Scratch::new()?;
        let log_path = log_folder.path().join(format!("{name}.log"));
        let log = File::create(&log_path)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C goes to the owner alone, which decides what stops when.
            .process_group(0)
            .spawn()
            .with_context(|| format!("starting {}", program.display()))?;
        let mut process = Self { name, child, janitor: None, log_path, _log_folder: log_folder };
        process.janitor = Some(Janitor::hire(r#"kill -KILL "$1""#, process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log_path(&self) -> &Path {
        &self.log_path
    }

    /// Everything that the program has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    /// The end of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let start = log.rmatch_indices('\n').nth(TAIL_LINES).map_or(0, |(at, _)| at + 1);
        format!("--- end of the log of {} ---\n{}", self.name, &log[start..])
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Fails, with the end of the log, if the program has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status()? {
            None => Ok(()),
            Some(status) => Err(anyhow!("{} ended ({status})\n{}", self.name, self.log_tail())),
        }
    }

    pub async fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        let check = || ready(self.exit_status().and_then(|status| status.context("it is still running")));
        eventually_within(START_OR_STOP_LIMIT, &what, check).await
    }

    /// Repeats `probe` until it succeeds, but gives up at once if the program exits.
    pub async fn wait_until_ready<F>(&mut self, mut probe: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let what = format!("{} to be ready", self.name);
        let ready_or_dead = || {
            let (running, attempt) = (self.ensure_running(), probe());
            async move { if running.is_ok() { attempt.await.map(Ok) } else { Ok(running) } }
        };
        let outcome = eventually_within(START_OR_STOP_LIMIT, &what, ready_or_dead).await;
        outcome.map_err(|timeout| anyhow!("{timeout:#}\n{}", self.log_tail()))?
    }

    fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            self.janitor = None;
        }
        Ok(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.janitor = None;
        let _ = self.child.wait();
    }
}
