use berth_harness::{CSI_DRIVER, Object, Pod, attachment, claim, csi_driver, pod, pod_group, volume};
use serde_json::json;

use crate::{cluster, limits::limited_to, pod_for};

fn urgent(pod: Object<Pod>) -> Object<Pod> {
    pod.set("spec.priority", 9)
}

#[test]
fn only_the_holder_of_a_claim_or_a_disk_is_evicted() {
    let disk = json!({"name": "disk", "gcePersistentDisk": {"pdName": "d"}});
    let report = cluster![
        volume("v", "", "1Gi"),
        claim("c", "", "1Gi").bound_to("v").set("spec.accessModes", ["ReadWriteOncePod"]),
        pod("has-claim").on_node("n2").claim("c"),
        pod("has-disk").on_node("n1").push("spec.volumes", disk.clone()),
        pod("bystander-1").on_node("n1"),
        pod("bystander-2").on_node("n2"),
        urgent(pod("wants-claim").claim("c")),
        urgent(pod_for("wants-disk", "n1").push("spec.volumes", disk)),
    ]
    .run();
    assert_eq!([report.node("wants-claim"), report.node("wants-disk")], ["n2", "n1"]);
    assert_eq!(report.victims(), ["has-claim", "has-disk"]);
}

#[test]
fn a_slot_is_freed_only_when_its_last_user_goes() {
    let report = limited_to(2)
        .with(pod("sharer").on_node("n1").claim("a"))
        .with(urgent(pod("keeper").on_node("n1").claim("a")))
        .with(pod("sole-user").on_node("n1").claim("b").set("spec.priority", 1))
        .with(urgent(pod_for("p", "n1").claim("c")))
        .run();
    assert_eq!(report.node("p"), "n1");
    assert_eq!(report.victims(), ["sole-user"]);
}

#[test]
fn nobody_is_evicted_for_an_idle_attachment_or_a_missing_driver() {
    let report = limited_to(1)
        .with(csi_driver(CSI_DRIVER).set("spec.preventPodSchedulingIfMissing", true))
        .with(attachment("a", "n1"))
        .with(pod("unrelated").on_node("n1"))
        .with(pod("elsewhere").on_node("n2"))
        .with(urgent(pod("p").claim("b")))
        .run();
    report.refused("p", "1 node(s) exceed max volume count");
    assert!(report.victims().is_empty());
}

#[test]
fn a_victims_attachment_does_not_prevent_preemption() {
    for preemptor in [pod_for("p", "n1"), pod_for("p", "n1").group("job")] {
        let report = limited_to(2)
            .with(attachment("a", "n1"))
            .with(attachment("b", "n1"))
            .with(pod("victim").on_node("n1").claim("a"))
            .with(pod("spared").on_node("n1").claim("b").set("spec.priority", 1))
            .with(pod_group("job", 1))
            .with(urgent(preemptor.claim("c")))
            .with(pod_for("replacement", "n1").claim("a"))
            .run();
        report.on("p", "n1").refused("replacement", "max volume count");
        assert_eq!(report.victims(), ["victim"]);
    }
}
