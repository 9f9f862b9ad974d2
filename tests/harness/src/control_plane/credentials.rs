//! The keys, tokens and kubeconfigs of one control plane.

use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::User;
use crate::scratch::Scratch;

pub(super) struct Credentials {
    folder: Scratch,
    secret: u128,
    pub(super) certificate: String,
    /// Flags that make a Kubernetes server use our certificate. That also spares it generating an RSA key.
    pub(super) tls_flags: Vec<String>,
    /// Flags that make the API server accept our tokens and issue service account tokens.
    pub(super) token_flags: Vec<String>,
}

impl Credentials {
    pub(super) fn generate(server_url: &str) -> Result<Self> {
        let (folder, secret) = (Scratch::new()?, fastrand::u128(..));
        let file_flag =
            |name, text: String| anyhow::Ok(format!("--{name}={}", folder.write(name, text)?.display()));

        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let tls_flags = vec![
            file_flag("tls-cert-file", tls.cert.pem())?,
            file_flag("tls-private-key-file", tls.signing_key.serialize_pem())?,
        ];

        let signing_key = rcgen::KeyPair::generate()?;
        let records = User::ALL.map(|user| user.token_record(&token(user, secret)));
        let token_flags = vec![
            file_flag("token-auth-file", records.concat())?,
            file_flag("service-account-key-file", signing_key.public_key_pem())?,
            file_flag("service-account-signing-key-file", signing_key.serialize_pem())?,
            format!("--service-account-issuer={server_url}"),
        ];

        let certificate = tls.cert.pem();
        for user in User::ALL {
            folder.write(
                &kubeconfig_name(user),
                token_kubeconfig(server_url, &certificate, &token(user, secret)),
            )?;
        }
        Ok(Self { folder, secret, certificate, tls_flags, token_flags })
    }

    pub(super) fn token(&self, user: User) -> String {
        token(user, self.secret)
    }

    pub(super) fn kubeconfig(&self, user: User) -> PathBuf {
        self.folder.path().join(kubeconfig_name(user))
    }
}

fn token(user: User, secret: u128) -> String {
    format!("{user:?}-{secret:032x}")
}

fn kubeconfig_name(user: User) -> String {
    format!("{user:?}.kubeconfig").to_lowercase()
}

pub(super) fn token_kubeconfig(server_url: &str, certificate: &str, token: &str) -> String {
    let cluster = json!({"server": server_url, "certificate-authority-data": ByteString(certificate.into())});
    kubeconfig(&cluster, &json!({"token": token}))
}

/// The text of a kubeconfig with one cluster and one user.
pub(crate) fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    format!("{config:#}\n")
}
