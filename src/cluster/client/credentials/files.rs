//! A token or a client certificate in files that may be replaced.
//!
//! kube would notice a new token only after a minute, and would send the file's final newline along.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Context;

use super::{Credential, Credentials, Identity, State, build_bearer_header};
use crate::follow::Follower;

/// Reads the files into its own field of the credential.
type Loader<const COUNT: usize> = fn(&[PathBuf; COUNT], &mut Credential) -> anyhow::Result<()>;

impl Credentials {
    /// Loads the files now and after each change. Unusable contents are an error only the first time.
    pub(super) fn follow_files<const COUNT: usize>(
        &mut self,
        paths: [PathBuf; COUNT],
        load: Loader<COUNT>,
    ) -> anyhow::Result<()> {
        let (mut follower, state) = (Follower::new(paths.clone()), self.state.clone());
        let reload = move || {
            let mut result = Ok(());
            state.send_modify(|State { credential, .. }| result = load(&paths, Arc::make_mut(credential)));
            result
        };
        reload()?;
        self.tasks.spawn(async move {
            loop {
                follower.changed().await;
                if let Err(error) = reload() {
                    tracing::warn!(error = format!("{error:#}"), "keeping the previous credential");
                }
            }
        });
        Ok(())
    }
}

pub fn load_token([path]: &[PathBuf; 1], credential: &mut Credential) -> anyhow::Result<()> {
    let header = fs::read_to_string(path).map_err(Into::into).and_then(|token| build_bearer_header(&token));
    credential.authorization =
        Some(header.with_context(|| format!("cannot use the token file {}", path.display()))?);
    Ok(())
}

pub fn load_identity([certificate, key]: &[PathBuf; 2], credential: &mut Credential) -> anyhow::Result<()> {
    let read = |path: &PathBuf| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let identity = Identity::from_pem(&read(certificate)?, &read(key)?).with_context(|| {
        format!("cannot use the client certificate {} with the key {}", certificate.display(), key.display())
    })?;
    credential.identity = Some(identity.into());
    Ok(())
}
