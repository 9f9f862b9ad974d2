mod admission;

use std::{sync::Arc, time::Duration};

use berth_framework::{
    Bind, BindOutcome, Cycle, Denial, Handle, Hooks, InvalidArgs, NoArgs, Plugin, Pod, Sym, Task,
};
use futures::{StreamExt, future::ready, stream};
use kube::Client;
use tokio::time::{sleep, timeout};

use self::admission::Admission;
use crate::binding::{is_rejection, post_binding, resolve_outcome};

const DRY_RUN_CONCURRENCY: usize = 16;
/// A little more than the longest timeout of an admission webhook.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(35);
const DRY_RUN_ATTEMPTS: u32 = 3;
const DRY_RUN_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Binds a pod through its `binding` subresource.
pub struct DefaultBinder {
    client: Option<Client>,
    admission: Arc<Admission>,
}

impl DefaultBinder {
    pub fn new(_: NoArgs, handle: &Handle) -> Result<Self, InvalidArgs> {
        Ok(Self { client: handle.client().cloned(), admission: Arc::default() })
    }
}

impl Plugin for DefaultBinder {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.bind()
    }
}

impl Bind for DefaultBinder {
    fn bind(&self, cycle: &mut Cycle, node: &Sym) -> Option<Task<BindOutcome>> {
        let (client, pod, node) = (self.client.clone(), cycle.pod.clone(), node.clone());
        let admission = self.admission.clone();
        Some(Box::pin(async move {
            let Some(client) = client else {
                return BindOutcome::Failed("there is no API server to bind through".into());
            };
            let reply = post_binding(&client, &pod, &node, false).await;
            admission.record_reply(&reply);
            resolve_outcome(&client, &pod, &node, reply).await
        }))
    }

    /// A dry run costs the API server nearly as much as a bind, so it is sent only if admission may deny one.
    fn dry_run(&self, bindings: &[(Arc<Pod>, Sym)]) -> Option<Task<Vec<Denial>>> {
        let client = self.client.clone().filter(|_| self.admission.get_cached_verdict() != Some(false))?;
        let (admission, bindings) = (self.admission.clone(), bindings.to_vec());
        Some(Box::pin(async move {
            if !admission.may_deny(&client).await {
                return Vec::new();
            }
            let dry_runs =
                stream::iter(bindings).map(|(pod, node)| find_denial(&client, &admission, pod, node));
            dry_runs.buffered(DRY_RUN_CONCURRENCY).filter_map(ready).collect().await
        }))
    }
}

/// A Binding whose dry run keeps failing, as with a webhook that is down, could not be created either.
async fn find_denial(client: &Client, admission: &Admission, pod: Arc<Pod>, node: Sym) -> Option<Denial> {
    let mut attempt = 1;
    let message = loop {
        let Ok(reply) = timeout(DRY_RUN_TIMEOUT, post_binding(client, &pod, &node, true)).await else {
            break format!("no response within {DRY_RUN_TIMEOUT:?}");
        };
        admission.record_reply(&reply);
        match reply.err()? {
            kube::Error::Api(status) if is_rejection(status.code) => break status.message,
            error if attempt == DRY_RUN_ATTEMPTS => break error.to_string(),
            _ => sleep(DRY_RUN_RETRY_DELAY * attempt).await,
        }
        attempt += 1;
    };
    Some(Denial { pod: pod.uid.clone(), message })
}
