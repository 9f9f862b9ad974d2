//! A client certificate with its key.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::{Config, client::ConfigExt};

use crate::cluster::client::redact;

/// Both are PEM in base64, as in a kubeconfig.
#[derive(PartialEq, Eq)]
pub struct Identity {
    certificate_data: String,
    key_data: String,
}

impl Identity {
    /// Fails unless the key belongs to the certificate, as it does not halfway through a rotation.
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let identity = Self {
            certificate_data: BASE64_STANDARD.encode(certificate),
            key_data: BASE64_STANDARD.encode(key),
        };
        let mut config = Config::new(Uri::default());
        // Avoids loading the system's certificate authorities.
        config.root_cert = Some(Vec::new());
        identity.apply_to(&mut config);
        config.rustls_client_config().map_err(redact::client_error)?;
        Ok(identity)
    }

    pub fn apply_to(&self, config: &mut Config) {
        config.auth_info.client_certificate_data = Some(self.certificate_data.clone());
        config.auth_info.client_key_data = Some(self.key_data.as_str().into());
    }
}
