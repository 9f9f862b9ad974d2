//! One reading of a live cluster, for the commands that only ask questions. It sends nothing but GETs.
//!
//! Each kind is listed as of one moment, but different kinds are moments apart.

use std::path::PathBuf;

use anyhow::bail;
use berth_framework::Kind;
use kube::Client;
use tokio::runtime::Runtime;

use super::{
    client::{ClientOptions, connect_in},
    collection::{Collection, Failure, Identity},
    pages::{Pages, Progress},
};
use crate::config::text::printable;

/// kubectl's flags for choosing a cluster.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct KubeOptions {
    /// Kubeconfig [default: $KUBECONFIG, ~/.kube/config, or in-cluster]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

/// One object of a list. Its JSON may lack `apiVersion` and `kind`.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    pub name: &'a str,
    pub json: &'a str,
}

/// Reads a cluster. Its methods block, so they must not be called within a runtime.
pub struct Reader {
    runtime: Runtime,
    client: Client,
}

impl Reader {
    pub fn open(options: &KubeOptions) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = ClientOptions { kubeconfig: options.kubeconfig.clone(), ..ClientOptions::default() };
        let client = runtime.block_on(connect_in(&client, options.context.as_deref()))?;
        Ok(Self { runtime, client })
    }

    /// The context's namespace, else `default`.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Hands over every object of a kind, as it is read. A kind that the cluster does not serve has none.
    /// One that the user may not list is left out with a warning, unless it is pods or nodes.
    pub fn list(&self, kind: Kind, each: &mut dyn FnMut(Listed) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let collection = Collection::new(self.client.clone(), kind);
        let (mut pages, mut optional) = (Pages::of(&collection), ![Kind::POD, Kind::NODE].contains(&kind));
        loop {
            let items = match self.runtime.block_on(pages.read()) {
                Ok(Progress::Items(items)) => items,
                Ok(Progress::End(_)) => return Ok(()),
                Err(Failure { code: Some(code @ (403 | 404)), .. }) if optional => {
                    if code == 403 && !self.runtime.block_on(collection.is_unserved()) {
                        warn(&format!(
                            "you may not list {}, so the answer assumes there are none",
                            kind.plural
                        ));
                    }
                    return Ok(());
                }
                Err(failure) => bail!("cannot list {}: {}", kind.plural, printable(&failure.cause)),
            };
            optional = false;
            for json in &items {
                let Identity { namespace, name, .. } = Identity::of(json)?;
                each(Listed { namespace: &namespace, name: &name, json })?;
            }
        }
    }
}

fn warn(text: &str) {
    eprintln!("warning: {}", printable(text));
}
