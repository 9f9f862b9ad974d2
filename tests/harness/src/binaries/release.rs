//! Getting programs from their projects' official releases.

use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use ring::digest::{SHA256, digest};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::TlsConfig;

use super::{HELM_VERSION, KUBERNETES_VERSION, Tool, progress};

const ETCD_VERSION: &str = "3.6.4";
const PROMETHEUS_VERSION: &str = "3.5.0";
const BYTES_PER_REPORT: u64 = 16 << 20;

/// Where a program is published.
#[derive(Debug)]
pub(super) struct Release {
    tool: Tool,
    /// The URL of the folder that has both files below.
    folder: String,
    /// The program itself, or a `.tar.gz` that holds it.
    asset: String,
    checksums: String,
}

impl Release {
    /// `os` and `arch` are spelled as in [`std::env::consts`].
    pub(super) fn of(tool: Tool, os: &str, arch: &str) -> Result<Self> {
        let arch = match (os, arch) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            _ => bail!(
                "Kubernetes' servers are needed, and are fetched only for Linux on x86_64 or aarch64, not {os} on {arch}"
            ),
        };
        let (folder, asset, checksums) = match tool {
            Tool::Etcd => (
                format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}"),
                format!("etcd-v{ETCD_VERSION}-linux-{arch}.tar.gz"),
                "SHA256SUMS".to_owned(),
            ),
            Tool::Helm => (
                "https://get.helm.sh".to_owned(),
                format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz"),
                format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz.sha256sum"),
            ),
            Tool::Promtool => (
                format!("https://github.com/prometheus/prometheus/releases/download/v{PROMETHEUS_VERSION}"),
                format!("prometheus-{PROMETHEUS_VERSION}.linux-{arch}.tar.gz"),
                "sha256sums.txt".to_owned(),
            ),
            Tool::KubeApiserver | Tool::KubeControllerManager | Tool::KubeScheduler | Tool::Kubectl => (
                format!("https://dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{arch}"),
                tool.name().to_owned(),
                format!("{}.sha256", tool.name()),
            ),
        };
        Ok(Self { tool, folder, asset, checksums })
    }

    /// Downloads and verifies the program. `destination` appears complete or not at all.
    pub(super) fn install(&self, agent: &Agent, destination: &Path) -> Result<()> {
        let checksums = String::from_utf8(self.download(agent, &self.checksums)?)?;
        let published = published_checksum(&checksums, &self.asset)
            .with_context(|| format!("{} has no checksum for {}", self.checksums, self.asset))?;
        let asset = self.download(agent, &self.asset)?;
        let actual = sha256(&asset);
        ensure!(
            actual == published,
            "the SHA-256 of {} is {actual}, not the published {published}",
            self.asset
        );

        let mut program =
            NamedTempFile::new_in(destination.parent().context("the destination has no folder")?)?;
        if self.asset.ends_with(".tar.gz") {
            extract(&asset, self.tool.name(), &mut program)?;
        } else {
            io::copy(&mut asset.as_slice(), &mut program)?;
        }
        program.as_file().set_permissions(Permissions::from_mode(0o755))?;
        // Closed first: a file that is open for writing cannot be run.
        Ok(program.into_temp_path().persist(destination)?)
    }

    fn download(&self, agent: &Agent, file: &str) -> Result<Vec<u8>> {
        let url = format!("{}/{file}", self.folder);
        progress(format_args!("downloading {url}"));
        let body = agent.get(&url).call().with_context(|| format!("downloading {url}"))?.into_body();
        let total = body.content_length().map(|bytes| format!(" of {}", bytes >> 20)).unwrap_or_default();
        let (mut reader, mut bytes) = (body.into_reader(), Vec::new());
        while reader.by_ref().take(BYTES_PER_REPORT).read_to_end(&mut bytes)? as u64 == BYTES_PER_REPORT {
            progress(format_args!("  {}{total} MiB", bytes.len() >> 20));
        }
        Ok(bytes)
    }
}

/// An HTTP client that follows redirects and the user's proxy settings.
pub(super) fn agent() -> Agent {
    #[allow(deprecated, reason = "kube uses ring, and rustls cannot choose between two providers")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    Agent::config_builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(1800)))
        .build()
        .into()
}

/// Reads either a bare checksum or the output of `sha256sum`.
fn published_checksum<'a>(checksums: &'a str, asset: &str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|_| words.next().is_none_or(|name| name.trim_start_matches('*') == asset))
    })
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn extract(archive: &[u8], name: &str, output: &mut impl io::Write) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            io::copy(&mut entry, output)?;
            return Ok(());
        }
    }
    bail!("the archive has no {name}")
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::{fs, thread};

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    /// Installs `tool` from a loopback server that has these two files, and returns the program.
    fn install_from_mock(tool: Tool, asset: &[u8], checksums: &str) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let folder = format!("http://{}", listener.local_addr()?);
        let release = Release { folder, ..Release::of(tool, "linux", "x86_64")? };
        let files = [(release.checksums.clone(), checksums.into()), (release.asset.clone(), asset.to_vec())];
        thread::spawn(move || {
            for ((name, body), socket) in files.into_iter().zip(listener.incoming().flatten()) {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert_eq!(head[0], format!("GET /{name} HTTP/1.1"));
                write!(&socket, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").unwrap();
                (&socket).write_all(&body).unwrap();
            }
        });

        let cache = tempfile::tempdir()?;
        let program = cache.path().join(tool.name());
        let outcome = release.install(&Agent::config_builder().proxy(None).build().into(), &program);
        assert_eq!(
            fs::read_dir(&cache)?.count(),
            usize::from(outcome.is_ok()),
            "nothing else is left behind"
        );
        outcome?;
        assert_eq!(fs::metadata(&program)?.permissions().mode() & 0o777, 0o755);
        Ok(fs::read_to_string(program)?)
    }

    #[test]
    fn installs_a_bare_program() {
        let sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(install_from_mock(Tool::Kubectl, b"abc", sha256_of_abc).unwrap(), "abc");
    }

    #[test]
    fn installs_a_program_from_an_archive() {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for name in ["etcdctl", "etcd"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            archive.append_data(&mut header, format!("release/{name}"), name.as_bytes()).unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let checksums =
            format!("00  other.zip\n{}  etcd-v{ETCD_VERSION}-linux-amd64.tar.gz\n", sha256(&archive));
        assert_eq!(install_from_mock(Tool::Etcd, &archive, &checksums).unwrap(), "etcd");
    }

    #[test]
    fn refuses_a_download_that_does_not_match_its_checksum() {
        let error = install_from_mock(Tool::Kubectl, b"corrupt", &sha256(b"abc")).unwrap_err();
        assert!(error.to_string().contains("not the published"), "{error}");
    }

    #[test]
    fn names_a_platform_without_servers() {
        let error = Release::of(Tool::KubeApiserver, "macos", "aarch64").unwrap_err();
        assert!(error.to_string().ends_with("not macos on aarch64"), "{error}");
    }
}
