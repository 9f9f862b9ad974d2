//! Rewords those of kube's errors that quote their input, which may be a credential.
//!
//! The rest are flattened to their text, since it already repeats their causes.

use anyhow::anyhow;
use kube::client::{AuthError, RustlsTlsError};
use kube::config::KubeconfigError;
use tower::BoxError;

pub fn kubeconfig_error(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => anyhow!("it is malformed at line {}, column {}", at.line(), at.column()),
            None => anyhow!("it is malformed"),
        },
        other => anyhow!("{other}"),
    }
}

pub fn client_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Auth(error) => anyhow!(auth_message(&error)),
        kube::Error::ProxyProtocolUnsupported { .. } => {
            anyhow!("the proxy's URL must start with http://, https://, socks5:// or socks5h://")
        }
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            anyhow!("the client certificate or key is not valid PEM")
        }
        other => anyhow!("{other}"),
    }
}

/// The `gcp` auth provider's command runs again, and so can fail, whenever its token expires.
pub fn request_error(error: BoxError) -> BoxError {
    match error.downcast_ref() {
        Some(error) => auth_message(error).into(),
        None => error,
    }
}

fn auth_message(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            let stderr = String::from_utf8_lossy(&out.stderr);
            format!("the credential plugin failed ({}), saying {:?}", out.status, stderr.trim())
        }
        AuthError::AuthExecParse(_) => "the credential plugin did not print an ExecCredential".into(),
        other => other.to_string(),
    }
}
