//! The serving certificate: from files that may be replaced, or else self-signed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio::sync::watch;

use crate::follow::Follower;

/// Always holds the settings for the last usable certificate.
pub type Certificate = watch::Receiver<Arc<ServerConfig>>;

pub fn from_files(chain: PathBuf, key: PathBuf) -> anyhow::Result<Certificate> {
    let mut files = Follower::new([chain.clone(), key.clone()]);
    let (latest, certificate) = watch::channel(load(&chain, &key)?);
    tokio::spawn(async move {
        loop {
            files.changed().await;
            match load(&chain, &key) {
                Ok(config) => {
                    latest.send_replace(config);
                    tracing::info!("serving with the new certificate");
                }
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the previous certificate")
                }
            }
        }
    });
    Ok(certificate)
}

/// The key never leaves memory, so callers cannot verify it: as with kube-scheduler's default, they skip that.
pub fn self_signed() -> anyhow::Result<Certificate> {
    let identity = rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    Ok(watch::channel(config(vec![identity.cert.into()], key.into())?).1)
}

fn load(chain_file: &Path, key_file: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| unusable("--tls-cert-file", chain_file, error))?;
    ensure!(!chain.is_empty(), unusable("--tls-cert-file", chain_file, pem::Error::NoItemsFound));
    let key = PrivateKeyDer::from_pem_file(key_file);
    let key = key.map_err(|error| unusable("--tls-private-key-file", key_file, error))?;
    config(chain, key).context("--tls-cert-file and --tls-private-key-file are not a usable pair")
}

/// A parser's own error may quote a line of the key.
fn unusable(flag: &str, file: &Path, error: pem::Error) -> anyhow::Error {
    match error {
        pem::Error::Io(error) => anyhow!("{flag}: cannot read {}: {error}", file.display()),
        _ => anyhow!("{flag}: {} does not hold that in PEM form", file.display()),
    }
}

fn config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> anyhow::Result<Arc<ServerConfig>> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that kube uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_single_cert(chain, key)?.into())
}
