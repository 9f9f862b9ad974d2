//! Building the workspace's executables.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Builds `berth` with a cargo profile, and returns its path.
pub fn build_berth(profile: &str) -> Result<PathBuf> {
    build("berth-scheduler", "berth", profile)
}

pub fn build_xtask(profile: &str) -> Result<PathBuf> {
    build(env!("CARGO_PKG_NAME"), env!("CARGO_BIN_NAME"), profile)
}

fn build(package: &str, binary: &str, profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` set these for us. Build scripts that watch them would make dependencies rebuild.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .args(["build", "--message-format=json-render-diagnostics", "--profile", profile])
        .args(["--package", package, "--bin", binary])
        .stderr(Stdio::inherit())
        .output()
        .context("starting cargo")?;
    ensure!(output.status.success(), "{binary} did not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo did not say where {binary} is"))
}
