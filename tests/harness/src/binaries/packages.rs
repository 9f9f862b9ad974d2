//! Getting programs from a package manager, without root and without touching the system.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::{HELM_VERSION, KUBERNETES_VERSION, Tool, progress};

/// Installs `tool` somewhere under `cache`. Returns `None` if no package manager here offers it.
pub(super) fn install(tool: Tool, cache: &Path) -> Result<Option<PathBuf>> {
    match tool {
        // conda-forge's prometheus package leaves promtool out. Older Debians have no package of its own.
        Tool::Promtool => ["promtool", "prometheus"]
            .into_iter()
            .find(|package| succeeds(Command::new("apt-get").args(["download", "--print-uris", package])))
            .map(|package| from_apt(package, tool, &cache.join("apt")))
            .transpose(),
        _ => succeeds(Command::new("micromamba").arg("--version"))
            .then(|| from_conda_forge(tool, cache))
            .transpose(),
    }
}

fn from_conda_forge(tool: Tool, cache: &Path) -> Result<PathBuf> {
    let kubernetes = |part| format!("kubernetes-{part}={KUBERNETES_VERSION}");
    let (prefix, packages) = match tool {
        Tool::Helm => (cache.join("conda-helm"), vec![format!("kubernetes-helm={HELM_VERSION}")]),
        _ => (cache.join("conda"), vec![kubernetes("server"), kubernetes("client"), "etcd".into()]),
    };
    let (complete, program) = (prefix.join("complete"), prefix.join("bin").join(tool.name()));
    if !complete.exists() {
        progress(format_args!("installing {} into {}", packages.join(", "), prefix.display()));
        remove_leftovers(&prefix)?;
        run(Command::new("micromamba")
            .args(["create", "--yes", "-c", "conda-forge", "--override-channels", "--prefix"])
            .arg(prefix)
            .args(packages))?;
        fs::write(complete, "")?;
    }
    ensure!(program.is_file(), "conda-forge's packages have no {}", tool.name());
    Ok(program)
}

fn from_apt(package: &str, tool: Tool, root: &Path) -> Result<PathBuf> {
    progress(format_args!("unpacking the {package} package into {}", root.display()));
    remove_leftovers(root)?;
    let download = tempfile::tempdir()?;
    run(Command::new("apt-get").args(["download", package]).current_dir(&download))?;
    let archive = fs::read_dir(&download)?.next().context("apt-get downloaded nothing")??;
    run(Command::new("dpkg-deb").arg("--extract").arg(archive.path()).arg(root))?;
    let program = root.join("usr/bin").join(tool.name());
    ensure!(program.is_file(), "the {package} package has no {}", tool.name());
    Ok(program)
}

/// Clears away what an interrupted installation left.
fn remove_leftovers(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// Runs a command with its progress in view.
fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("starting {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
