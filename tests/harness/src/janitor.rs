//! Cleaning up when destructors do not run: Ctrl-C, an abort, a test runner's timeout.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// A shell that does a chore if this process dies. Dropping it cancels the chore.
///
/// It blocks on a pipe that only this process holds, which the kernel closes however we end.
pub(crate) struct Janitor(Child);

impl Janitor {
    /// `chore` is a shell command that finds `subject` in `$1`.
    pub(crate) fn hire(chore: &str, subject: impl AsRef<OsStr>) -> Result<Self> {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {chore}"), "janitor"])
            .arg(subject)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the signal that ends our own process group.
            .process_group(0)
            .spawn()
            .context("starting sh")?;
        Ok(Self(shell))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
