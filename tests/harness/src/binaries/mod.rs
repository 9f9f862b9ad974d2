//! Finding the control plane's programs, and fetching them once.

mod packages;
mod release;

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

use self::release::Release;

/// The version of every Kubernetes program. Berth's decisions are compared with this kube-scheduler's.
pub const KUBERNETES_VERSION: &str = "1.34.3";

const HELM_VERSION: &str = "4.2.0";
const FOLDER_VARIABLE: &str = "BERTH_TEST_BIN";

/// A program that tests run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    Helm,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubectl,
    Promtool,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Helm => "helm",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
            Self::Promtool => "promtool",
        }
    }

    /// The program in the folder that `BERTH_TEST_BIN` names. Without that variable, the one in the user's
    /// cache, which is filled from a package manager if there is one, else from the official release.
    pub async fn path(self) -> Result<PathBuf> {
        match env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            Some(folder) => self.in_folder(Path::new(&folder)),
            None => tokio::task::spawn_blocking(move || self.in_cache()).await?.with_context(|| {
                format!("cannot get {}; set {FOLDER_VARIABLE} to a folder that has it", self.name())
            }),
        }
    }

    fn in_folder(self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(self.name());
        ensure!(path.is_file(), "{FOLDER_VARIABLE} is {}, which has no {}", folder.display(), self.name());
        Ok(path)
    }

    fn in_cache(self) -> Result<PathBuf> {
        let cache =
            etcetera::choose_base_strategy()?.cache_dir().join(format!("berth/tools-{KUBERNETES_VERSION}"));
        let path = cache.join(self.name());
        // Every source creates `path` in one step, as its last.
        if !path.exists() {
            fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
            let _lock = lock(&cache)?;
            if !path.exists() {
                self.fetch(&cache, &path)?;
            }
        }
        Ok(path)
    }

    fn fetch(self, cache: &Path, destination: &Path) -> Result<()> {
        match packages::install(self, cache)? {
            Some(installed) => {
                // A link whose target has been deleted may be in the way.
                let _ = fs::remove_file(destination);
                Ok(std::os::unix::fs::symlink(installed, destination)?)
            }
            None => {
                Release::of(self, env::consts::OS, env::consts::ARCH)?.install(&release::agent(), destination)
            }
        }
    }
}

/// Excludes other threads and other processes until the file is dropped.
fn lock(cache: &Path) -> Result<File> {
    let file = File::create(cache.join("lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            progress(format_args!("waiting for another download into {}", cache.display()));
            file.lock()?;
        }
        outcome => outcome?,
    }
    Ok(file)
}

/// Unlike `eprintln!`, this is not captured by `cargo test`.
fn progress(message: fmt::Arguments) {
    let _ = writeln!(io::stderr(), "berth-harness: {message}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_folder_must_have_the_tool() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("etcd"), "").unwrap();
        assert_eq!(Tool::Etcd.in_folder(folder.path()).unwrap(), folder.path().join("etcd"));
        assert!(Tool::Kubectl.in_folder(folder.path()).unwrap_err().to_string().ends_with("has no kubectl"));
    }
}
