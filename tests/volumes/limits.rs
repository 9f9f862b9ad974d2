use berth_harness::{CSI_DRIVER, attachment, claim, csi_driver, csi_node, pod, storage_class, volume};
use serde_json::{Value, json};

use crate::{Cluster, cluster, pod_for};

const TOO_MANY: &str = "1 node(s) exceed max volume count";

/// Bound claims a, b and c, and a node n1 that can attach `limit` of them.
pub fn limited_to(limit: u32) -> Cluster {
    let start = cluster![storage_class("fast"), csi_node("n1", &[(CSI_DRIVER, limit)])];
    ["a", "b", "c"].iter().fold(start, |cluster, name| {
        cluster.with(volume(name, "fast", "1Gi")).with(claim(name, "fast", "1Gi").bound_to(name))
    })
}

#[test]
fn a_volume_takes_one_slot_however_many_use_it() {
    let report = limited_to(2)
        .with(attachment("a", "n1"))
        .with(pod("running").on_node("n1").claim("a"))
        .with(pod_for("second", "n1").claim("a").claim("b"))
        .with(pod_for("sharer", "n1").claim("b"))
        .with(pod_for("third", "n1").claim("c"))
        .with(pod_for("unlimited", "n2").claim("a").claim("b").claim("c"))
        .run();
    assert_eq!(["second", "sharer", "unlimited"].map(|pod| report.node(pod)), ["n1", "n1", "n2"]);
    report.refused("third", TOO_MANY);
}

#[test]
fn an_attachment_without_a_pod_holds_its_slot_for_its_own_volume() {
    let report = limited_to(1)
        .with(attachment("a", "n1"))
        .with(pod_for("other", "n1").claim("b"))
        .with(pod_for("returning", "n1").claim("a"))
        .run();
    report.refused("other", TOO_MANY);
    assert_eq!(report.node("returning"), "n1");
}

#[test]
fn a_claim_that_is_yet_to_be_provisioned_takes_a_slot() {
    let [first, second] =
        ["first", "second"].map(|name| pod_for(name, "n1").ephemeral("data", "fast", "1Gi"));
    let report = limited_to(1).with(first).with(second).run();
    assert_eq!(report.node("first"), "n1");
    report.refused("second", TOO_MANY);
}

#[test]
fn the_order_in_which_objects_arrive_does_not_matter() {
    let mut objects: Vec<Value> = vec![
        pod("running").on_node("late").claim("a").into(),
        attachment("b", "late").into(),
        claim("a", "", "1Gi").bound_to("a").into(),
        csi_node("late", &[(CSI_DRIVER, 2)]).into(),
        volume("a", "", "1Gi").into(),
        volume("b", "", "1Gi").into(),
        berth_harness::node("late").into(),
        storage_class("fast").into(),
        pod_for("p", "late").ephemeral("data", "fast", "1Gi").into(),
    ];
    for _ in 0..objects.len() {
        objects.rotate_left(1);
        Cluster::of(objects.clone()).run().refused("p", TOO_MANY);
    }
}

#[test]
fn a_node_whose_limit_has_dropped_takes_only_pods_that_need_no_new_slot() {
    let report = limited_to(3)
        .with(pod("running").on_node("n1").claim("a").claim("b"))
        .with(csi_node("n1", &[(CSI_DRIVER, 1)]))
        .with(pod_for("sharer", "n1").claim("a"))
        .with(pod_for("new", "n1").claim("c"))
        .run();
    assert_eq!(report.node("sharer"), "n1");
    report.refused("new", TOO_MANY);
}

#[test]
fn in_tree_disks_count_against_the_driver_that_replaced_them() {
    let inline = |id| json!({"name": "disk", "awsElasticBlockStore": {"volumeID": id}});
    let report = cluster![
        csi_node("n1", &[("ebs.csi.aws.com", 2)]),
        storage_class("old").set("provisioner", "kubernetes.io/aws-ebs"),
        volume("v", "", "1Gi")
            .set("spec.csi", Value::Null)
            .set("spec.awsElasticBlockStore.volumeID", "aws://a/vol-1"),
        claim("c", "", "1Gi").bound_to("v"),
        pod("running").on_node("n1").claim("c").ephemeral("data", "old", "1Gi"),
        pod_for("same", "n1").push("spec.volumes", inline("vol-1")),
        pod_for("other", "n1").push("spec.volumes", inline("vol-2")),
    ]
    .run();
    assert_eq!(report.node("same"), "n1");
    report.refused("other", TOO_MANY);
}

#[test]
fn a_driver_can_keep_pods_off_the_nodes_that_lack_it() {
    let with = |insists: bool| {
        limited_to(1)
            .with(csi_driver(CSI_DRIVER).set("spec.preventPodSchedulingIfMissing", insists))
            .with(csi_node("n2", &[("other.example.com", 9)]))
            .with(pod("first").claim("a"))
            .with(pod("second").claim("b").claim("c"))
            .run()
    };
    assert_ne!(with(false).node("second"), "n1");
    let report = with(true);
    assert_eq!(report.node("first"), "n1");
    report.refused("second", "2 disk.example.com CSI driver is not installed on the node");
}
