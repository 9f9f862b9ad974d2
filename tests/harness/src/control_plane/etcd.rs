//! A single-member etcd, and the data that it leaves behind.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::binaries::Tool;
use crate::client::{anonymous_client, probe};
use crate::port::Port;
use crate::process::Process;
use crate::scratch::Scratch;

/// The contents of a stopped control plane. Any number of new ones can start from a copy.
pub struct StoredCluster(Scratch);

pub(super) struct Etcd {
    _process: Process,
    data: Scratch,
    client_port: Port,
    _peer_port: Port,
}

impl Etcd {
    pub(super) async fn start(contents: Option<&StoredCluster>) -> Result<Self> {
        let data = Scratch::new()?;
        if let Some(StoredCluster(original)) = contents {
            copy_folder(original.path(), data.path()).context("copying etcd's data")?;
        }
        let (client_port, peer_port) = (Port::reserve()?, Port::reserve()?);
        let (client_url, peer_url) = (client_port.url("http"), peer_port.url("http"));
        let mut process = Process::spawn(Command::new(Tool::Etcd.path().await?).args([
            format!("--data-dir={}", data.path().display()),
            format!("--listen-client-urls={client_url}"),
            format!("--advertise-client-urls={client_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
            format!("--quota-backend-bytes={}", 8_u64 << 30),
        ]))?;
        let client = anonymous_client(&client_url)?;
        process.wait_until_ready(|| probe(&client, "/health")).await?;
        Ok(Self { _process: process, data, client_port, _peer_port: peer_port })
    }

    pub(super) fn url(&self) -> String {
        self.client_port.url("http")
    }

    /// Killing etcd loses nothing: it logs each write before acknowledging it.
    pub(super) fn stop(self) -> StoredCluster {
        StoredCluster(self.data)
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
