use berth_harness::{claim, pod, volume};
use serde_json::{Value, json};

use crate::{cluster, pod_for};

fn disk(kind: &str, source: &Value, read_only: bool) -> Value {
    let mut source = source.clone();
    source["readOnly"] = read_only.into();
    json!({"name": "disk", kind: source})
}

#[test]
fn pods_share_a_disk_on_a_node_only_as_its_type_allows() {
    let rbd = |monitors: [&str; 2]| json!({"image": "i", "monitors": monitors});
    for (kind, held, wanted, readers_share, writers_share) in [
        ("awsElasticBlockStore", json!({"volumeID": "v"}), None, false, false),
        ("awsElasticBlockStore", json!({"volumeID": "v"}), Some(json!({"volumeID": "w"})), true, true),
        ("gcePersistentDisk", json!({"pdName": "v"}), None, true, false),
        ("iscsi", json!({"iqn": "v"}), None, true, false),
        ("rbd", rbd(["a", "b"]), Some(rbd(["b", "c"])), true, false),
        ("rbd", rbd(["a", "b"]), Some(rbd(["c", "d"])), true, true),
        ("cinder", json!({"volumeID": "v"}), None, true, true),
    ] {
        for (read_only, shares) in [(true, readers_share), (false, writers_share)] {
            let report = cluster![
                pod("holder").on_node("n1").push("spec.volumes", disk(kind, &held, true)),
                pod_for("p", "n1")
                    .push("spec.volumes", disk(kind, wanted.as_ref().unwrap_or(&held), read_only)),
            ]
            .run();
            if shares {
                assert_eq!(report.node("p"), "n1");
            } else {
                report.refused("p", "1 node(s) had no available disk");
            }
        }
    }
}

#[test]
fn a_read_write_once_pod_claim_serves_one_pod_in_the_cluster() {
    let report = cluster![
        volume("v", "", "1Gi"),
        claim("c", "", "1Gi").bound_to("v").set("spec.accessModes", ["ReadWriteOncePod"]),
        pod("done").claim("c").on_node("n1").set("status.phase", "Succeeded"),
        pod("namesake").claim("c").on_node("n1").namespace("other"),
        pod_for("first", "n2").claim("c"),
        pod("second").claim("c"),
    ]
    .run();
    assert_eq!(report.node("first"), "n2");
    report.refused("second", "3 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod");
}
