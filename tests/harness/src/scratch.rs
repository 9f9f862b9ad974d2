//! Temporary folders that never outlive this process.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::janitor::Janitor;

const SHARED_MEMORY: &str = "/dev/shm";

/// Containers often cap shared memory at 64 MiB, which is less than an empty etcd takes.
const ENOUGH_ROOM: u64 = 2 << 30;

/// A private temporary folder, in memory where the machine has room for that.
pub struct Scratch {
    folder: TempDir,
    _janitor: Janitor,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let roomy =
            rustix::fs::statvfs(SHARED_MEMORY).is_ok_and(|fs| fs.f_bavail * fs.f_frsize >= ENOUGH_ROOM);
        let parent = if roomy { SHARED_MEMORY.into() } else { std::env::temp_dir() };
        let folder = tempfile::Builder::new()
            .prefix("berth-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("creating a folder in {}", parent.display()))?;
        // A server that is being killed at the same moment may spoil the first attempt.
        let janitor = Janitor::hire(r#"rm -rf "$1" || rm -rf "$1""#, folder.path())?;
        Ok(Self { folder, _janitor: janitor })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file in the folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }
}
