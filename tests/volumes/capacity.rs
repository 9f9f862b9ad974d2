//! Claims that compete for one CSIStorageCapacity.

use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, Object, Pod, SELECTED_NODE, ZONE_LABEL, claim, csi_driver, pod, pod_group,
    storage_class, storage_pool,
};
use serde_json::Value;

use crate::{Cluster, cluster, local, pod_for};

const NO_SPACE: &str = "node(s) did not have enough free storage";

fn make_cluster(pools: impl IntoIterator<Item = Object<()>>) -> Cluster {
    let start = cluster![storage_class("local"), csi_driver(CSI_DRIVER).set("spec.storageCapacity", true)];
    pools.into_iter().fold(start, Cluster::with)
}

fn make_pool(node: &str, size: &str) -> Object<()> {
    storage_pool(&format!("{node}-{size}"), "local", size, (HOSTNAME_LABEL, node))
}

fn make_pod_with_two_claims() -> Object<Pod> {
    pod("p").ephemeral("data", "local", "8Gi").ephemeral("log", "local", "8Gi")
}

#[test]
fn the_claims_of_one_pod_are_summed() {
    let cluster = make_cluster([make_pool("n1", "10Gi")]).with(make_pod_with_two_claims());
    cluster.run().refused("p", &format!("3 {NO_SPACE}"));
    cluster.with(make_pool("n2", "16Gi")).run().on("p", "n2");
}

#[test]
fn a_free_volume_or_a_second_pool_takes_one_of_the_claims() {
    for extra in [Value::from(local("v", "8Gi", "n1")), make_pool("n1", "9Gi").into()] {
        make_cluster([make_pool("n1", "10Gi")])
            .with(extra)
            .with(make_pod_with_two_claims())
            .run()
            .on("p", "n1");
    }
}

#[test]
fn maximum_volume_size_limits_each_claim_and_capacity_their_sum() {
    for (capacity, maximum, fits) in [
        (Some("16Gi"), "8Gi", true),
        (Some("16Gi"), "7Gi", false),
        (Some("15Gi"), "8Gi", false),
        (Some("1Gi"), "16Gi", true),
        (None, "8Gi", true),
    ] {
        let pool = make_pool("n1", "1Gi").set("capacity", capacity).set("maximumVolumeSize", maximum);
        let report = make_cluster([pool]).with(make_pod_with_two_claims()).run();
        if fits {
            report.on("p", "n1")
        } else {
            report.refused("p", NO_SPACE)
        };
    }
}

#[test]
fn unbound_claims_take_capacity_only_while_an_assumed_pod_uses_them() {
    let select_node = |name| claim(name, "local", "4Gi").insert("metadata.annotations", SELECTED_NODE, "n1");
    make_cluster([storage_pool("zonal", "local", "10Gi", (ZONE_LABEL, "a"))])
        .with(select_node("provisioning"))
        .with(select_node("provisioned").bound_to("v"))
        .with(select_node("without-pod"))
        .with(pod("owner").claim("provisioning"))
        .with(pod_for("first", "n2").ephemeral("data", "local", "4Gi"))
        .with(pod("too-large").ephemeral("data", "local", "3Gi"))
        .with(pod_for("exact", "n1").ephemeral("data", "local", "2Gi"))
        .run()
        .on("first", "n2")
        .refused("too-large", NO_SPACE)
        .on("exact", "n1")
        .on("owner", "n1");
}

#[test]
fn a_gang_needs_capacity_for_all_members_and_releases_it_on_failure() {
    let member = |name| pod(name).group("job").set("spec.priority", 1).ephemeral("data", "local", "8Gi");
    let cluster = make_cluster([make_pool("n1", "10Gi")])
        .with(pod_group("job", 2))
        .with(member("job-0"))
        .with(member("job-1"))
        .with(pod("single").ephemeral("data", "local", "10Gi"));
    cluster.run().refused("job-1", NO_SPACE).on("single", "n1");
    let report = cluster.with(make_pool("n2", "10Gi")).run();
    assert_ne!(report.node("job-0"), report.node("job-1"));
    report.refused("single", NO_SPACE);
}
