//! The files in the repository's `deploy/`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

pub fn deploy_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name)
}

/// The objects in a file of `deploy/`.
pub fn manifests(name: &str) -> Result<Vec<Value>> {
    let path = deploy_path(name);
    documents(&fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?)
}

pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::iter_from_str(yaml).collect::<Result<_, _>>()?)
}
