use berth_harness::{ZONE_LABEL, claim, csi_node, node, pod, volume};
use serde_json::{Value, json};

use crate::{cluster, pod_for};

const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";

#[test]
fn a_volumes_zone_label_binds_the_nodes_that_have_zones() {
    for label in [ZONE_LABEL, BETA_ZONE] {
        let report = cluster![
            node("unzoned"),
            volume("v", "", "1Gi").label(label, "b__c"),
            claim("c", "", "1Gi").bound_to("v"),
            pod_for("inside", "n3").claim("c"),
            pod_for("outside", "n1").claim("c"),
            pod_for("anywhere", "unzoned").claim("c"),
        ]
        .run();
        assert_eq!([report.node("inside"), report.node("anywhere")], ["n3", "unzoned"]);
        report.refused("outside", "1 node(s) had no available volume zone");
    }
}

#[test]
fn a_migrated_volume_is_matched_by_its_drivers_zone_label() {
    let migrated = "storage.alpha.kubernetes.io/migrated-plugins";
    let cluster = cluster![
        node("new").label("topology.ebs.csi.aws.com/zone", "c"),
        volume("v", "", "1Gi")
            .set("spec.csi", Value::Null)
            .set("spec.awsElasticBlockStore", json!({"volumeID": "vol-1"}))
            .reachable_from(BETA_ZONE, "c"),
        claim("c", "", "1Gi").bound_to("v"),
        pod("p").claim("c"),
    ];
    cluster.run().refused("p", "4 node(s) didn't match PersistentVolume's node affinity");
    let csi_node = csi_node("new", &[]).insert("metadata.annotations", migrated, "kubernetes.io/aws-ebs");
    assert_eq!(cluster.with(csi_node).run().node("p"), "new");
}
