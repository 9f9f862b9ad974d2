//! kube-scheduler counts a nominated pod only on its node, and Berth in its topology domains too. So Berth may
//! reject more nodes, but only those that a required rule ties to a nominee.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_framework::{
    AffinityKind, Labelled, Needs, Node, Pod, Selector, SpreadConstraint, Sym, WhenUnsatisfiable,
};
use serde_json::Value;

/// Part of each of Berth's reasons for rejecting such a node.
pub const REASON: &str = "a nominated pod";

/// The nodes that Berth may reject for the pod named `probe`. It is an upper bound, since it ignores namespaces
/// and skews. `objects` is the cluster as stored, and `profile` the one that schedules the probe.
pub fn find_rejectable_nodes(objects: &[Value], probe: &str, profile: &Value) -> Result<BTreeSet<String>> {
    let needs = Needs::default();
    let of_kind =
        |kind: &'static str| objects.iter().filter(move |it| it["kind"] == kind).map(Value::to_string);
    let pods: Vec<_> = of_kind("Pod").map(|it| Pod::from_json(&it, &needs)).collect::<Result<_, _>>()?;
    let nodes: Vec<_> = of_kind("Node").map(|it| Node::from_json(&it, &needs)).collect::<Result<_, _>>()?;
    let defaults = read_default_constraints(profile)?;

    let mut rejectable = BTreeSet::new();
    let Some(probe) = pods.iter().find(|pod| *pod.name == *probe) else { return Ok(rejectable) };
    for nominee in
        pods.iter().filter(|pod| pod.uid != probe.uid && pod.shape.priority >= probe.shape.priority)
    {
        let Some(nominated) = nodes.iter().find(|node| nominee.nominated_node.as_ref() == Some(&node.name))
        else {
            continue;
        };
        let mut exclusive_keys = find_exclusive_keys(nominee, probe, &defaults);
        exclusive_keys.extend(find_exclusive_keys(probe, nominee, &defaults));
        let shared_keys = find_term_keys(nominee, AffinityKind::Requires, probe);
        let is_rejectable = |node: &&Node| {
            exclusive_keys
                .iter()
                .any(|key| node.label(key).is_some() && node.label(key) == nominated.label(key))
                || shared_keys.iter().any(|key| node.label(key) != nominated.label(key))
        };
        rejectable.extend(nodes.iter().filter(is_rejectable).map(|node| node.name.to_string()));
    }
    Ok(rejectable)
}

/// Their selectors come from each pod's owners, so here they match every pod.
fn read_default_constraints(profile: &Value) -> Result<Vec<SpreadConstraint>> {
    let configs = profile["pluginConfig"].as_array().into_iter().flatten();
    let constraints = configs.filter_map(|it| it["args"]["defaultConstraints"].as_array()).flatten();
    let decode = |it: &Value| {
        Ok(SpreadConstraint {
            label_selector: Some(Selector::default()),
            ..serde_json::from_value(it.clone())?
        })
    };
    constraints.map(decode).collect()
}

/// The topology keys of the anti-affinity terms and the hard spread constraints of `owner` that select `other`.
fn find_exclusive_keys(owner: &Pod, other: &Pod, defaults: &[SpreadConstraint]) -> Vec<Sym> {
    let constraints = if owner.shape.spread.is_empty() { defaults } else { &owner.shape.spread };
    let selecting = constraints.iter().filter(|it| {
        it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule
            && it.label_selector.as_ref().is_some_and(|selector| selector.matches(other))
    });
    let keys = selecting.map(|it| it.topology_key.clone());
    keys.chain(find_term_keys(owner, AffinityKind::Forbids, other)).collect()
}

fn find_term_keys(owner: &Pod, kind: AffinityKind, other: &Pod) -> Vec<Sym> {
    let terms = owner.shape.affinity.iter().filter(|term| term.kind == kind);
    let selecting =
        terms.filter(|term| term.selector.as_ref().is_some_and(|selector| selector.matches(other)));
    selecting.map(|term| term.topology_key.clone()).collect()
}
