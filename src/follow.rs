//! Notices when files change. It compares their contents, so a swapped symlink counts like an edit.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use crate::config::text::read_bytes;

const POLL: Duration = Duration::from_millis(400);
const MAX_BYTES: u64 = 1 << 20;

/// `None` for a file that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

pub struct Follower {
    paths: Arc<[PathBuf]>,
    known: Contents,
}

impl Follower {
    /// Call it before loading the files, so that no change falls in between.
    pub fn new(paths: impl Into<Arc<[PathBuf]>>) -> Self {
        let paths = paths.into();
        Self { known: read(&paths), paths }
    }

    /// Waits for new contents that two looks in a row agree on, since a half-written file may well be valid.
    pub async fn changed(&mut self) {
        let mut previous = None;
        loop {
            tokio::time::sleep(POLL).await;
            let paths = self.paths.clone();
            let Ok(contents) = tokio::task::spawn_blocking(move || read(&paths)).await else { continue };
            if contents != self.known && previous.as_ref() == Some(&contents) {
                self.known = contents;
                return;
            }
            previous = Some(contents);
        }
    }
}

/// A pipe is left alone: its contents can be read only once.
fn read(paths: &[PathBuf]) -> Contents {
    let read = |path: &PathBuf| {
        let file = path.is_file().then(|| fs::File::open(path))?;
        read_bytes(file.ok()?, MAX_BYTES).ok()
    };
    paths.iter().map(read).collect()
}
