use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, SELECTED_NODE, ZONE_LABEL, claim, csi_driver, manual_class, pod, pod_group,
    storage_class, storage_pool, volume,
};
use serde_json::{Value, json};

use crate::{cluster, local, pod_for};

const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";

#[test]
fn a_pod_follows_its_bound_volumes() {
    let report = cluster![
        local("v1", "1Gi", "n1"),
        local("v3", "1Gi", "n3"),
        claim("c1", "local", "1Gi").bound_to("v1"),
        claim("c3", "local", "1Gi").set("spec.volumeName", "v3"),
        pod("one").claim("c3"),
        pod("torn").claim("c1").claim("c3"),
    ]
    .run();
    assert_eq!(report.node("one"), "n3");
    report.refused("torn", "3 node(s) didn't match PersistentVolume's node affinity.");
}

#[test]
fn a_claim_that_no_node_can_help_is_refused_at_once() {
    let waiting = || claim("c", "fast", "1Gi");
    for (claim, why) in [
        (claim("other", "fast", "1Gi"), r#"persistentvolumeclaim "c" not found"#),
        (
            claim("c", "eager", "1Gi").set("metadata.uid", "1"),
            "pod has unbound immediate PersistentVolumeClaims",
        ),
        (claim("c", "absent", "1Gi"), "pod has unbound immediate PersistentVolumeClaims"),
        (waiting().set("metadata.uid", "1").set("spec.volumeName", "v"), "pod has unbound immediate"),
        (waiting().set("metadata.deletionTimestamp", "2026-01-01T00:00:00Z"), r#""c" is being deleted"#),
        (
            waiting().bound_to("v").set("status.phase", "Lost"),
            r#"bound to non-existent persistentvolume "v""#,
        ),
        (waiting().bound_to("v"), r#"persistentvolume "v" not found"#),
    ] {
        let eager = storage_class("eager").set("volumeBindingMode", "Immediate");
        cluster![storage_class("fast"), eager, claim, pod("p").claim("c")].run().refused("p", why);
    }
}

#[test]
fn a_manifest_of_an_immediate_claim_gets_a_volume_as_it_would_in_a_cluster() {
    let report = cluster![
        storage_class("eager").set("volumeBindingMode", "Immediate"),
        csi_driver(CSI_DRIVER).set("spec.storageCapacity", true),
        local("named", "1Gi", "n2"),
        local("unnamed", "1Gi", "n3").set("spec.storageClassName", ""),
        claim("dynamic", "eager", "1Gi"),
        pod_for("dynamic", "n1").claim("dynamic"),
        pod("class-without-object").ephemeral("data", "local", "1Gi"),
        pod("no-class").ephemeral("data", "", "1Gi"),
        pod("no-volume").ephemeral("data", "", "1Gi"),
    ]
    .run();
    report.on("dynamic", "n1").on("class-without-object", "n2").on("no-class", "n3");
    report.refused("no-volume", "unbound immediate");
}

#[test]
fn a_free_volume_must_suit_the_claim_in_every_way() {
    let suitable = || local("v", "2Gi", "n2").label("tier", "gold");
    let wanted = claim("c", "local", "2Gi").insert("spec.selector.matchLabels", "tier", "gold");
    let with = |volume| cluster![manual_class("local"), volume, wanted.clone(), pod("p").claim("c")].run();
    assert_eq!(with(suitable()).node("p"), "n2");
    for volume in [
        suitable().set("spec.capacity.storage", "2047Mi"),
        suitable().set("spec.storageClassName", "other"),
        suitable().set("spec.accessModes", ["ReadOnlyMany"]),
        suitable().set("spec.volumeMode", "Block"),
        suitable().set("spec.volumeAttributesClassName", "quick"),
        suitable().label("tier", "tin"),
        suitable().kept_for("another"),
        suitable().kept_for("c").set("spec.claimRef.uid", "of-an-earlier-claim"),
        suitable().set("status.phase", "Released"),
        suitable().set("metadata.deletionTimestamp", "2026-01-01T00:00:00Z"),
    ] {
        with(volume).refused("p", NO_VOLUME);
    }
}

#[test]
fn no_volume_is_given_twice_even_across_profiles() {
    let mut cluster = cluster![
        manual_class("local"),
        local("v1", "1Gi", "n1"),
        local("v2", "1Gi", "n2"),
        local("v3", "1Gi", "n3"),
        claim("owner", "local", "1Gi").set("spec.volumeName", "v3"),
    ];
    for (name, profile) in [("a", "first"), ("b", "second"), ("c", "first")] {
        cluster = cluster.with(claim(name, "local", "1Gi")).with(pod(name).scheduler(profile).claim(name));
    }
    let report = cluster.profiles(json!([{"schedulerName": "first"}, {"schedulerName": "second"}])).run();
    let mut nodes = [report.node("a"), report.node("b")];
    nodes.sort();
    assert_eq!(nodes, ["n1", "n2"]);
    report.refused("c", &format!("3 {NO_VOLUME}"));
}

#[test]
fn each_claim_takes_the_smallest_volume_that_is_left() {
    let report = cluster![
        manual_class("local"),
        local("lone", "9Gi", "n1"),
        local("large", "9Gi", "n2"),
        local("medium", "5Gi", "n2"),
        volume("zonal", "local", "1Gi").reachable_from(ZONE_LABEL, "b"),
        local("small", "1Gi", "n2"),
        claim("data", "local", "4Gi"),
        claim("log", "local", "1Gi"),
        claim("later", "local", "9Gi"),
        pod("pair").claim("data").claim("log"),
        pod_for("later", "n2").claim("later"),
    ]
    .run();
    assert_eq!([report.node("pair"), report.node("later")], ["n2", "n2"]);
}

#[test]
fn a_claim_stays_with_what_its_first_pod_chose() {
    for class in ["local", "fast"] {
        let report = cluster![
            manual_class("local"),
            storage_class("fast"),
            local("v1", "1Gi", "n1"),
            local("v2", "1Gi", "n2"),
            claim("c", class, "1Gi"),
            pod_for("first", "n2").claim("c").request("cpu", "3"),
            pod("second").claim("c").request("cpu", "1"),
            pod_for("third", "n1").claim("c"),
        ]
        .run();
        assert_eq!(report.node("second"), "n2");
        report.refused("third", NO_VOLUME);
    }
}

#[test]
fn a_choice_that_the_cluster_has_made_stands() {
    let report = cluster![
        storage_class("local"),
        local("free", "1Gi", "n1"),
        local("kept", "1Gi", "n2").kept_for("a"),
        claim("a", "local", "1Gi"),
        claim("b", "local", "1Gi").insert("metadata.annotations", SELECTED_NODE, "n3"),
        pod("a").claim("a"),
        pod("b").claim("b"),
    ]
    .run();
    assert_eq!([report.node("a"), report.node("b")], ["n2", "n3"]);
}

#[test]
fn a_gang_that_falls_short_gives_its_volumes_back() {
    let report = cluster![
        manual_class("local"),
        local("v", "1Gi", "n1"),
        pod_group("job", 2),
        pod("job-0").group("job").set("spec.priority", 1).ephemeral("data", "local", "1Gi"),
        pod("job-1").group("job").set("spec.priority", 1).ephemeral("data", "local", "1Gi"),
        pod("lone").ephemeral("data", "local", "1Gi"),
    ]
    .run();
    assert_eq!(report.node("lone"), "n1");
}

#[test]
fn provisioning_keeps_to_the_allowed_topologies() {
    let term = json!({"matchLabelExpressions": [{"key": ZONE_LABEL, "values": ["b", "c"]}]});
    let report = cluster![
        storage_class("fast").push("allowedTopologies", term),
        pod("free").ephemeral("data", "fast", "1Gi"),
        pod_for("tied", "n1").ephemeral("data", "fast", "1Gi"),
    ]
    .run();
    assert_eq!(report.node("free"), "n3");
    report.refused("tied", NO_VOLUME);
}

#[test]
fn provisioning_needs_a_pool_with_room_if_the_driver_reports_them() {
    let with = |reports: bool, size| {
        cluster![
            storage_class("fast"),
            csi_driver(CSI_DRIVER).set("spec.storageCapacity", reports),
            storage_pool("a", "fast", "9Gi", (ZONE_LABEL, "a")).set("maximumVolumeSize", "1Gi"),
            storage_pool("b", "fast", "5Gi", (ZONE_LABEL, "b")),
            storage_pool("other", "slow", "9Gi", (ZONE_LABEL, "a")),
            storage_pool("nowhere", "fast", "9Gi", (ZONE_LABEL, "a")).set("nodeTopology", Value::Null),
            pod("p").ephemeral("data", "fast", size),
        ]
        .run()
    };
    assert_eq!(with(true, "5Gi").node("p"), "n3");
    with(true, "6Gi").refused("p", "3 node(s) did not have enough free storage");
    assert!(with(false, "6Gi").node("p").starts_with('n'));
}

#[test]
fn an_ephemeral_volume_needs_a_claim_that_its_pod_owns() {
    let owned_by = |uid| {
        let owner = json!({"kind": "Pod", "name": "p", "uid": uid, "controller": true});
        cluster![
            local("v", "1Gi", "n2"),
            claim("p-data", "local", "1Gi").bound_to("v").push("metadata.ownerReferences", owner),
            pod("p").set("metadata.uid", "new").ephemeral("data", "local", "1Gi"),
        ]
        .run()
    };
    assert_eq!(owned_by("new").node("p"), "n2");
    owned_by("old").refused("p", "PVC default/p-data was not created for pod default/p (pod is not owner)");
}

#[test]
fn a_manifest_without_a_class_gets_the_default_one() {
    let default = "storageclass.kubernetes.io/is-default-class";
    let report = cluster![
        manual_class("local").insert("metadata.annotations", default, "true"),
        local("v", "1Gi", "n2"),
        claim("c", "", "1Gi").set("spec.storageClassName", Value::Null),
        pod("p").claim("c"),
    ]
    .run();
    assert_eq!(report.node("p"), "n2");
}

#[test]
fn a_shape_scores_nodes_by_how_full_their_storage_would_be() {
    let volumes = cluster![
        manual_class("local"),
        local("v1", "4Gi", "n1"),
        local("v2", "9Gi", "n2"),
        local("v3", "2Gi", "n3"),
    ];
    let pools = cluster![
        storage_class("local"),
        csi_driver(CSI_DRIVER).set("spec.storageCapacity", true),
        storage_pool("p1", "local", "4Gi", (HOSTNAME_LABEL, "n1")),
        storage_pool("p2", "local", "9Gi", (HOSTNAME_LABEL, "n2")),
        storage_pool("p3", "local", "2Gi", (HOSTNAME_LABEL, "n3")),
    ];
    for mut cluster in [volumes, pools].map(|it| it.with(pod("p").ephemeral("data", "local", "2Gi"))) {
        for (empty, full, best) in [(0, 10, "n3"), (10, 0, "n2")] {
            let shape = json!([{"utilization": 0, "score": empty}, {"utilization": 100, "score": full}]);
            cluster = cluster
                .profiles(json!([{"pluginConfig": [{"name": "VolumeBinding", "args": {"shape": shape}}]}]));
            assert_eq!(cluster.run().node("p"), best);
        }
    }
}
