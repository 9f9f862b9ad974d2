//! One pod's conversation with the extenders that it concerns.

use std::{collections::BTreeMap, sync::Arc};

use berth_framework::{BindOutcome, Pod, Sym, Uid, Vetted, runtime::read_bind_outcome};
use berth_stock::binding;
use foldhash::HashMap;
use kube::Client;
use serde_json::value::RawValue;

use super::{endpoint::Endpoint, endpoint::Fault, messages::*};
use crate::config::Verb;

/// The victims on each node, and how many of them a disruption budget would forbid.
pub type Proposals = HashMap<Sym, (Vec<Uid>, u32)>;

pub struct Conversation {
    pub pod: Arc<Pod>,
    pub endpoints: Vec<Arc<Endpoint>>,
}

impl Conversation {
    /// Each extender sees what the ones before it have left. `known` holds every pod that could be named.
    pub async fn vet(self, mut victims: Proposals, known: HashMap<Uid, Arc<Pod>>) -> Result<Vetted, String> {
        for endpoint in self.with(Verb::Preempt) {
            if victims.is_empty() {
                break;
            }
            let by_uid = endpoint.spec.caches_nodes();
            let args = PreemptionArgs {
                pod: json(&self.pod),
                node_name_to_victims: (!by_uid).then(|| list(&victims, |uid| Some(json(known.get(uid)?)))),
                node_name_to_meta_victims: by_uid
                    .then(|| list(&victims, |uid| Some(MetaPod { uid: uid.clone() }))),
            };
            let reply = endpoint.call(Verb::Preempt, &args).await;
            let result = reply.and_then(|reply| endpoint.decode::<PreemptionResult>(Verb::Preempt, &reply));
            if let Some(result) = tolerate(endpoint, result)? {
                let chosen = result.node_name_to_meta_victims.into_iter().flatten();
                victims = chosen
                    .map(|(node, it)| {
                        (node, (it.pods.into_iter().map(|pod| pod.uid).collect(), it.budget_violations))
                    })
                    .collect();
            }
        }
        Ok(victims.into_iter().map(|(node, (uids, _))| (node, uids)).collect())
    }

    pub fn with(&self, verb: Verb) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().map(|endpoint| &**endpoint).filter(move |endpoint| endpoint.has(verb))
    }
}

pub async fn bind(endpoint: Arc<Endpoint>, client: Client, pod: Arc<Pod>, node: Sym) -> BindOutcome {
    let args =
        BindingArgs { pod_name: &pod.name, pod_namespace: pod.namespace(), pod_uid: &pod.uid, node: &node };
    let reply = endpoint.exchange(Verb::Bind, &args).await;
    match reply.and_then(|it| endpoint.decode::<BindingResult>(Verb::Bind, &it).map_err(Fault::Refused)) {
        Ok(result) if result.error.is_empty() => BindOutcome::Bound,
        _ if endpoint.spec.is_ignorable() => binding::bind(&client, &pod, &node).await,
        Ok(result) => {
            read_bind_outcome(&client, &pod, &node, endpoint.blame(Verb::Bind, &result.error)).await
        }
        Err(Fault::Refused(error)) => read_bind_outcome(&client, &pod, &node, error).await,
        Err(Fault::Unanswered(error)) => BindOutcome::Unknown(error),
    }
}

/// An ignorable extender's error counts as no answer.
pub fn tolerate<T>(endpoint: &Endpoint, outcome: Result<T, String>) -> Result<Option<T>, String> {
    match outcome {
        Err(error) if endpoint.spec.is_ignorable() => {
            tracing::warn!(error, "going on without an ignorable extender");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

pub fn json(pod: &Pod) -> &RawValue {
    pod.json().unwrap_or(RawValue::NULL)
}

fn list<T>(proposals: &Proposals, describe: impl Fn(&Uid) -> Option<T>) -> BTreeMap<&str, Victims<T>> {
    let describe = |(uids, budget_violations): &(Vec<Uid>, u32)| Victims {
        pods: uids.iter().filter_map(&describe).collect(),
        budget_violations: *budget_violations,
    };
    proposals.iter().map(|(node, victims)| (node.as_str(), describe(victims))).collect()
}
