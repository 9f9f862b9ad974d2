//! What counts towards a PodGroup's `minResources`.

use berth_harness::{
    Object, Pod,
    devices::{class, gpus, pool, slice},
    node, pod, pod_group,
};

use super::rig::{Rig, ranked};

const GPU: &str = "example.com/gpu";

/// Like a Spark driver: the only member, with far less than its group's `minResources`.
fn create_driver(group: &str) -> Object<Pod> {
    pod(group).group(group).request("cpu", "1")
}

#[test]
fn a_cordoned_or_tainted_node_counts_only_if_a_member_tolerates_it() {
    let cordoned = (node("n2").set("spec.unschedulable", true), "node.kubernetes.io/unschedulable");
    for (closed, taint) in [cordoned, (node("n2").taint("team", "b", "NoSchedule"), "team")] {
        for is_tolerated in [false, true] {
            let mut rig = Rig::new();
            rig.put(node("n1")).put(closed.clone()).put(pod_group("g", 1).min_resource("cpu", "8"));
            rig.put(create_driver("g").tolerate(if is_tolerated { taint } else { "other" })).run();
            assert_eq!(rig.bound.len(), usize::from(is_tolerated), "{taint}");
            assert_eq!(rig.put(node("n2")).wait(1).bound_pods(), ["g"], "{taint}");
        }
    }
}

#[test]
fn a_tainted_node_counts_for_a_resource_that_only_later_members_request() {
    let gpu_node = node("n2").allocatable(GPU, "2").taint(GPU, "", "NoSchedule");
    let mut rig = Rig::new();
    rig.put(node("n1")).put(gpu_node.clone().set("spec.unschedulable", true));
    rig.put(pod_group("g", 1).min_resource(GPU, "2").min_resource("cpu", "6")).put(create_driver("g"));
    assert!(rig.run().why("g").contains("too little free cpu and example.com/gpu"));
    assert_eq!(rig.put(gpu_node).wait(1).bound_pods(), ["g"]);
}

#[test]
fn a_second_driver_waits_for_what_the_first_has_yet_to_use() {
    let mut rig = Rig::new();
    rig.put(node("n1").allocatable("cpu", "8"));
    for name in ["first", "second"] {
        rig.put(pod_group(name, 1).min_resource("cpu", "5")).put(create_driver(name));
    }
    assert_eq!(rig.run().bound_pods(), ["first"]);
    assert!(rig.why("second").contains("after the unused minResources of started groups"));

    // What the first group uses is not subtracted twice: 10 CPUs serve both.
    rig.put(pod("executor").group("first").request("cpu", "4")).put(node("n1").allocatable("cpu", "10"));
    assert_eq!(rig.wait(1).wait(1).bound.len(), 3);
}

#[test]
fn unused_min_resources_end_with_an_edit_and_yield_to_a_higher_priority() {
    for priority in [0, 9] {
        let mut rig = Rig::new();
        rig.put(node("n1"))
            .put(pod_group("first", 1).min_resource("cpu", "4"))
            .put(create_driver("first"))
            .run();
        rig.put(pod_group("second", 1).min_resource("cpu", "3"))
            .put(ranked("second", priority, 1).group("second"));
        assert_eq!(rig.run().has_room("second"), priority > 0);
        assert!(rig.put(pod_group("first", 1)).wait(1).has_room("second"));
    }
}

#[test]
fn free_devices_count_once_for_the_extended_resource_that_their_class_backs() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(node("n2")).put(class("gpu").set("spec.extendedResourceName", GPU));
    rig.put(slice("n1", gpus(2, "a"))).put(pool("shared", gpus(1, "a")).set("spec.allNodes", true));
    assert_eq!(rig.put(pod("other").limit(GPU, "1")).run().bound_pods(), ["other"]);
    rig.put(pod_group("g", 1).min_resource(GPU, "3")).put(create_driver("g"));
    assert!(rig.run().why("g").contains("too little free example.com/gpu"));
    assert_eq!(rig.put(slice("n2", gpus(1, "a"))).wait(1).bound_pods(), ["other", "g"]);
}

#[test]
fn unused_min_resources_on_another_node_pool_do_not_block_a_gang() {
    let mut rig = Rig::new();
    rig.put(node("general").allocatable("cpu", "16"));
    rig.put(node("spark").allocatable("cpu", "64").label("pool", "spark").taint("spark", "", "NoSchedule"));
    let driver = ranked("driver", 0, 1).group("spark").tolerate("spark").node_selector("pool", "spark");
    assert_eq!(rig.put(pod_group("spark", 1).min_resource("cpu", "40")).put(driver).run().bound.len(), 1);
    rig.put(pod_group("g", 1).min_resource("cpu", "2")).put(ranked("m", 0, 2).group("g"));
    rig.wait_until(10, |it| it.node_of("m").is_some());
}

#[test]
fn a_tainted_dra_node_counts_for_a_resource_that_only_later_members_request() {
    let mut rig = Rig::new();
    rig.put(node("n1")).put(node("n2").taint(GPU, "", "NoSchedule"));
    rig.put(class("gpu").set("spec.extendedResourceName", GPU)).put(slice("n2", gpus(2, "a")));
    rig.put(pod_group("g", 1).min_resource(GPU, "2")).put(ranked("driver", 0, 1).group("g"));
    rig.wait_until(10, |it| it.bound.len() == 1);
}
