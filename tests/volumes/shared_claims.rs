//! Pods on several nodes that mount one claim before it is provisioned.

use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, SELECTED_NODE, ZONE_LABEL, claim, csi_driver, pod, pod_group, storage_class,
    storage_pool,
};
use serde_json::json;

use crate::{cluster, pod_for};

#[test]
fn a_gang_spans_nodes_only_with_a_multi_node_claim() {
    for (mode, is_multi_node) in [("ReadWriteMany", true), ("ReadOnlyMany", true), ("ReadWriteOnce", false)] {
        let member = |name| pod(name).group("job").request("cpu", "4").claim("data");
        let report = cluster![
            storage_class("fast"),
            claim("data", "fast", "1Gi").access_mode(mode),
            pod_group("job", 2),
            member("job-0"),
            member("job-1"),
        ]
        .run();
        if is_multi_node {
            assert_ne!(report.node("job-0"), report.node("job-1"));
        } else {
            report.refused("job-1", "only 1 fit");
        }
    }
}

#[test]
fn pods_do_not_preempt_to_share_a_node() {
    for group in [None, Some("job")] {
        let mut cluster = cluster![
            storage_class("fast"),
            claim("data", "fast", "1Gi").access_mode("ReadWriteMany"),
            pod_group("job", 3),
        ];
        for node in ["n1", "n2", "n3"] {
            let member =
                pod(&format!("job-{node}")).set("spec.priority", 9).request("cpu", "1").claim("data");
            cluster = cluster.with(pod(node).on_node(node).request("cpu", "3"));
            cluster = cluster.with(group.into_iter().fold(member, |pod, group| pod.group(group)));
        }
        let report = cluster.run();
        assert_eq!(["n1", "n2", "n3"].map(|node| report.count_on(node)), [1; 3]);
        assert!(report.victims().is_empty());
    }
}

#[test]
fn later_pods_need_an_allowed_topology_but_no_capacity() {
    let term = json!({"matchLabelExpressions": [{"key": ZONE_LABEL, "values": ["a"]}]});
    cluster![
        storage_class("fast").push("allowedTopologies", term),
        csi_driver(CSI_DRIVER).set("spec.storageCapacity", true),
        storage_pool("pool", "fast", "1Gi", (HOSTNAME_LABEL, "n1")),
        claim("data", "fast", "1Gi").access_mode("ReadWriteMany").insert(
            "metadata.annotations",
            SELECTED_NODE,
            "n1"
        ),
        pod_for("inside", "n2").claim("data"),
        pod_for("outside", "n3").claim("data"),
    ]
    .run()
    .on("inside", "n2")
    .refused("outside", "didn't find available persistent volumes");
}
