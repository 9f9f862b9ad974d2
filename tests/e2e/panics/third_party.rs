//! A `Grouping` and a `QueueSort` that use only the public API, and read pods' and nodes' annotations.

use std::time::Duration;

use anyhow::Result;
use berth::framework::*;
use berth_harness::node;
use serde_json::json;

use super::{run_with_plugins, start_berth};
use crate::cluster::{Cluster, cpu_pod};

/// A pod's group, as `name-size`.
const BATCH: &str = "example.com/batch";
/// Pods with a lower number are scheduled first.
const DEADLINE: &str = "example.com/deadline";
/// A node with this annotation takes no pods.
const CLOSED: &str = "example.com/closed";

const PROFILE: &str = "
- plugins:
    multiPoint:
      enabled: [{name: Batches}]
      disabled: [{name: Coscheduling}, {name: PrioritySort}]";

pub struct Batches;

impl Batches {
    pub fn new(_: NoArgs, handle: &Handle) -> Result<Self, InvalidArgs> {
        [BATCH, DEADLINE, CLOSED].into_iter().for_each(|key| handle.keep_annotation(key));
        Ok(Self)
    }
}

impl Plugin for Batches {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.grouping().queue_sort().filter()
    }
}

impl Grouping for Batches {
    fn group_of(&self, pod: &Pod) -> Option<Sym> {
        pod.annotation(&BATCH.into()).cloned()
    }

    fn terms(&self, group: &ObjectKey, _: &Cache) -> Result<GroupTerms, String> {
        let quorum = group.name.rsplit_once('-').and_then(|(_, size)| size.parse().ok());
        let quorum = quorum.ok_or_else(|| format!("batch {group} has no size"))?;
        Ok(GroupTerms { quorum, timeout: Duration::from_secs(600), ..GroupTerms::default() })
    }
}

impl QueueSort for Batches {
    fn rank(&self, queued: &Queued, _: &Cache) -> Rank {
        let deadline = queued.pod.annotation(&DEADLINE.into()).and_then(|text| text.parse().ok());
        [0, deadline.unwrap_or(i64::MAX), queued.turn, 0]
    }
}

impl Filter for Batches {
    type State = Sym;

    fn pre_filter(&self, _: &mut Cycle) -> Outcome<PreFiltered<Sym>> {
        Ok(PreFiltered::AllNodes(CLOSED.into()))
    }

    fn filter(&self, key: &Sym, node: NodeView) -> Result<(), Misfit> {
        Misfit::unresolvable("node(s) were closed").unless(node.node().annotations.label(key).is_none())
    }
}

fn make_pod(name: &str, key: &str, value: &str) -> berth_harness::Object<berth_harness::Pod> {
    cpu_pod(name, "4").insert("metadata.annotations", key, value)
}

#[test]
fn a_third_party_grouping_binds_all_members_or_none() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1"), node("n2").insert("metadata.annotations", CLOSED, "true")]).await?;
        let _berth = start_berth(&cluster, PROFILE).await?;

        cluster.add([make_pod("job-0", BATCH, "job-2"), make_pod("job-1", BATCH, "typo")]).await?;
        cluster.pending("job-0", "WaitingForGroup", "has 1 of the 2 members").await?;
        cluster.pending("job-1", "WaitingForGroup", "batch default/typo has no size").await?;

        cluster.patch_pod("job-1", json!({"metadata": {"annotations": {BATCH: "job-2"}}})).await?;
        cluster.gang_pending("job", 2, "Unschedulable", "1 node(s) were closed").await?;

        cluster.patch_node("n2", json!({"metadata": {"annotations": {CLOSED: null}}})).await?;
        assert_ne!(cluster.bound("job-0").await?, cluster.bound("job-1").await?);
        Ok(())
    })
}

#[test]
fn a_third_party_queue_sort_orders_pods_and_groups() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::new().await?;
        cluster.add(["n1", "n2", "n3"].map(node)).await?;
        cluster
            .add([("a", "40"), ("b", "30"), ("c", "10")].map(|(name, time)| make_pod(name, DEADLINE, time)))
            .await?;
        // A group has the best rank of its members.
        let members = [("job-0", "50"), ("job-1", "20")].map(|(name, time)| make_pod(name, DEADLINE, time));
        cluster.add(members.map(|pod| pod.insert("metadata.annotations", BATCH, "job-2"))).await?;
        let _berth = start_berth(&cluster, PROFILE).await?;

        cluster.bound("c").await?;
        cluster.gang_bound("job", 2).await?;
        for name in ["a", "b"] {
            cluster.pending(name, "Unschedulable", "3 Insufficient cpu").await?;
        }
        Ok(())
    })
}
