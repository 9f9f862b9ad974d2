//! The `filter` and `prioritize` verbs. They name thousands of nodes for each pod, so names are only borrowed.

use std::sync::Arc;

use berth_framework::{List, MAX_SCORE, NodeId, Review, Sym};
use foldhash::HashMap;
use futures::future::join_all;
use serde_json::value::RawValue;

use super::{
    endpoint::Endpoint,
    messages::{FilterResult, HostPriority, Items, NodesArgs, Text},
    verbs::{Conversation, json, tolerate},
};
use crate::config::Verb;

/// An extender's scores run to this.
const MAX_PRIORITY: i64 = 10;
const UNEXPLAINED: &str = "node(s) were refused by an extender";

struct Asked<'a> {
    id: NodeId,
    name: &'a str,
    /// If some extender needs it.
    json: Option<&'a RawValue>,
}

impl Conversation {
    /// Each filter sees what the ones before it have left. Then all rate what remains.
    pub async fn review(
        self,
        names: Arc<[Sym]>,
        nodes: Vec<(NodeId, Option<Arc<RawValue>>)>,
    ) -> Result<Review, String> {
        let mut review = Review::new(names.clone());
        let mut nodes: Vec<_> = nodes
            .iter()
            .map(|(id, json)| Asked { id: *id, name: &names[id.index()], json: json.as_deref() })
            .collect();
        for endpoint in self.with(Verb::Filter) {
            if !nodes.is_empty() {
                let reply = endpoint.call(Verb::Filter, &self.about(&nodes, endpoint)).await;
                tolerate(
                    endpoint,
                    reply.and_then(|reply| filter(endpoint, &reply, &mut nodes, &mut review)),
                )?;
            }
        }
        let raters = self.with(Verb::Prioritize).filter(|_| nodes.len() > 1);
        let replies = raters.map(async |endpoint| {
            (endpoint, endpoint.call(Verb::Prioritize, &self.about(&nodes, endpoint)).await)
        });
        let mut totals = vec![0; nodes.len()];
        for (endpoint, reply) in join_all(replies.collect::<Vec<_>>()).await {
            // A rating is only a preference, so the pod goes on without it.
            if let Err(error) = reply.and_then(|reply| rate(endpoint, &reply, &nodes, &mut totals)) {
                tracing::warn!(error, "going on without an extender's scores");
            }
        }
        nodes.iter().zip(totals).for_each(|(node, total)| review.set(node.id, Ok(total)));
        Ok(review)
    }

    fn about<'a>(&'a self, nodes: &[Asked<'a>], endpoint: &Endpoint) -> NodesArgs<'a> {
        let by_name = endpoint.spec.caches_nodes();
        NodesArgs {
            pod: json(&self.pod),
            nodes: (!by_name)
                .then(|| Items { items: Some(nodes.iter().filter_map(|node| node.json).collect()) }),
            node_names: by_name.then(|| nodes.iter().map(|node| node.name).collect()),
        }
    }
}

/// Moves the nodes that the reply does not keep into the review, as refused.
fn filter(
    endpoint: &Endpoint,
    reply: &str,
    nodes: &mut Vec<Asked>,
    review: &mut Review,
) -> Result<(), String> {
    let result: FilterResult = endpoint.decode(Verb::Filter, reply)?;
    if !result.error.is_empty() {
        return Err(endpoint.blame(Verb::Filter, &result.error));
    }
    let whole = result.nodes.and_then(|list| list.items).into_iter().flatten().map(|it| it.metadata.name);
    let kept = result.node_names.filter(|_| endpoint.spec.caches_nodes()).unwrap_or_else(|| whole.collect());
    let (mut finder, mut is_kept) = (Finder::among(nodes), vec![false; nodes.len()]);
    kept.iter().filter_map(|Text(name)| finder.find(name)).for_each(|at| is_kept[at] = true);

    let failed = [result.failed_and_unresolvable_nodes, result.failed_nodes];
    let (mut is_kept, mut causes) = (is_kept.into_iter(), HashMap::<&str, Sym>::default());
    for node in nodes.extract_if(.., |_| is_kept.next() == Some(false)) {
        let given = failed.iter().flatten().find_map(|failed| failed.get(node.name));
        let cause = given
            .and_then(Option::as_ref)
            .map(|it| &*it.0)
            .filter(|it| !it.is_empty())
            .unwrap_or(UNEXPLAINED);
        review.set(node.id, Err(causes.entry(cause).or_insert_with(|| cause.into()).clone()));
    }
    Ok(())
}

fn rate(endpoint: &Endpoint, reply: &str, nodes: &[Asked], totals: &mut [i64]) -> Result<(), String> {
    let (weight, mut finder) = (endpoint.spec.weight() * (MAX_SCORE / MAX_PRIORITY), Finder::among(nodes));
    for HostPriority { host, score } in endpoint.decode::<List<_>>(Verb::Prioritize, reply)? {
        if let Some(at) = host.and_then(|Text(name)| finder.find(&name)) {
            totals[at] = totals[at].saturating_add(score.saturating_mul(weight));
        }
    }
    Ok(())
}

/// Finds the nodes that a reply names. It hashes only once they have left the order in which they were sent.
struct Finder<'a> {
    nodes: &'a [Asked<'a>],
    next: usize,
    by_name: Option<HashMap<&'a str, usize>>,
}

impl<'a> Finder<'a> {
    fn among(nodes: &'a [Asked<'a>]) -> Self {
        Self { nodes, next: 0, by_name: None }
    }

    fn find(&mut self, name: &str) -> Option<usize> {
        let Self { nodes, next, by_name } = self;
        if let Some(at) = (*next..nodes.len()).find(|&at| nodes[at].name == name) {
            *next = at + 1;
            return Some(at);
        }
        *next = nodes.len();
        by_name
            .get_or_insert_with(|| nodes.iter().map(|node| node.name).zip(0..).collect())
            .get(name)
            .copied()
    }
}
