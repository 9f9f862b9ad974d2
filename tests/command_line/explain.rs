//! `explain`, on files.

use berth_harness::{
    HOSTNAME_LABEL, ZONE_LABEL, claim, csi_node, devices, manual_class, node, pod, pod_group, storage_class,
    volume,
};
use serde_json::{Value, json};

use crate::{answer, berth};

const SHOP: &str = "examples/pending.yaml";

macro_rules! objects {
    ($($object:expr),* $(,)?) => { vec![$(Value::from($object)),*] };
}

fn list(items: Vec<Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn in_shop(subject: &str, more: Vec<Value>) -> String {
    answer(&["explain", subject, "-f", SHOP, "-f", "-"], &list(more))
}

/// Asks about the pod `p`. A phrase that starts with `!` must be absent.
#[track_caller]
fn assert_says(items: Vec<Value>, phrases: &[&str]) {
    let text = answer(&["explain", "p", "-f", "-"], &list(items));
    for phrase in phrases {
        let holds = phrase.strip_prefix('!').map_or(text.contains(phrase), |absent| !text.contains(absent));
        assert!(holds, "{phrase:?} does not hold of:\n{text}");
    }
}

#[test]
fn a_pending_pod_gets_reasons_misses_and_remedies_as_the_manual_shows() {
    let text = answer(&["explain", "web", "-f", SHOP], "");
    assert!(text.starts_with("Pod default/web is pending"), "{text}");
    assert!(include_str!("../../docs/explain.md").contains(&format!("\n{text}```")), "{text}");
}

#[test]
fn a_placed_pod_gets_each_plugins_scores() {
    let expected = "\
Pod default/small is on n2. Placed afresh, it would fit 2 of 3 nodes, and n2 would rank 2.

Best nodes
     RANK  TOTAL  NODE
  A  1     336    n1
  B  2     111    n2    (its node)

Scores (raw > normalised > weighted)
  PLUGIN                           WEIGHT  A              B
  NodeAffinity                     2       7 > 100 > 200  0 > 0 > 0
  NodeResourcesFit                 1       61 > 61 > 61   30 > 30 > 30
  NodeResourcesBalancedAllocation  1       75 > 75 > 75   81 > 81 > 81
  No say: TaintToleration, VolumeBinding, PodTopologySpread, InterPodAffinity, DynamicResources, ImageLocality

Note
  The cluster has 1 other pending pod, left out here, which could take the room first: try --in-turn.
";
    let n1 = json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": ["n1"]}]});
    let preferences = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    let small = pod("small").request("cpu", "500m").push(preferences, json!({"weight": 7, "preference": n1}));
    assert_eq!(in_shop("pod/small", objects![small.on_node("n2")]), expected);
}

#[test]
fn a_gang_gets_its_seats_and_what_stops_the_rest() {
    let members = (0..5).map(|it| pod(&format!("train-{it}")).group("train").request("cpu", "1").into());
    let objects: Vec<_> = members.chain([pod_group("train", 5).into()]).collect();
    let expected = "\
PodGroup default/train cannot start: it needs 5 members; 5 pending, of which 3 would fit.

Members that fit
  NODE  MEMBERS
  n1    train-0, train-2
  n2    train-1

What stops train-3, train-4
  0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu. Group default/train needs 5 members, and only 3 fit.

Reasons (a node can fail for several)
  NODES  PLUGIN            REASON
  2      NodeResourcesFit  needs 1 cpu
  1      TaintToleration   does not tolerate the taint team=ml:NoSchedule

Nearest misses
  n1  needs 1 cpu: 0 free of 4
  n2  needs 1 cpu: 0 free of 4
  n3  does not tolerate the taint team=ml:NoSchedule

Any one of these would let it run, evicting nobody (confirmed by running the engine)
  tolerate team=ml:NoSchedule (runs on n1, n2, n3)
  remove the taint team=ml:NoSchedule from n3 (runs on n1, n2, n3)
  free 1 cpu on n1, and free 1 cpu on n2 (runs on n1, n2)
  add 1 node like n1

Note
  The cluster has 1 other pending pod, left out here, which could take the room first: try --in-turn.
";
    let text = in_shop("podgroup/train", objects.clone());
    assert_eq!(text, expected);
    assert!(in_shop("train-0", objects).ends_with(&text));
}

#[test]
fn a_required_topology_is_a_reason() {
    let gang = |label, quorum| {
        let annotations = json!({"berth.sched/required-topology": label});
        let members = ["p", "q", "r"].map(|name| pod(name).group("g").request("cpu", "4").into());
        let nodes = objects![
            node("a1").label("rack", "a"),
            node("a2").label("rack", "a"),
            node("b1").label("rack", "b"),
            node("x")
        ];
        [nodes, members.into(), objects![pod_group("g", quorum).set("metadata.annotations", annotations)]]
            .concat()
    };
    let rule = "2      (PodGroup)        required topology keeps the gang in rack=a\n";
    assert_says(
        gang("rack", 3),
        &["cannot start", rule, "rack=a: node has rack=b", "let it run", "add 1 node like a1"],
    );
    assert_says(gang("rack", 2), &["can start", rule, "let the rest run"]);
    assert_says(gang("rak", 3), &["one value of rak: node lacks the label", "No small change"]);
}

#[test]
fn in_turn_a_pod_meets_those_that_go_before_it() {
    let big = |name, priority| pod(name).request("cpu", "3").set("spec.priority", priority);
    let objects = list(objects![node("n1"), big("first", 2), big("second", 1)]);
    let ask = |more: &[&str]| answer(&[&["explain", "-f", "-"], more].concat(), &objects);
    assert!(ask(&["second"]).starts_with("Pod default/second can run"));
    assert!(ask(&["first", "--in-turn"]).contains("Pod default/first can run"));
    let text = ask(&["second", "--in-turn"]);
    assert!(text.starts_with("After placing 1 other pending pod:\nPod default/second is pending"), "{text}");
    assert!(text.contains("needs 3 cpu: 1 free of 4"), "{text}");
}

#[test]
fn a_gang_that_fits_or_lacks_members_says_so() {
    let members = || objects![node("n1"), pod("p").group("g"), pod("q").group("g")];
    let with = |group| [members(), objects![group]].concat();
    assert_says(with(pod_group("g", 2)), &["can start: it needs 2 members; 2 pending, of which 2 would fit"]);
    assert_says(with(pod_group("g", 3)), &["cannot start", "waiting for 1 more", "!would fit"]);
    assert_says(members(), &["PodGroup default/g does not exist"]);
}

#[test]
fn a_native_gang_is_found_by_its_bare_name_and_may_preempt() {
    let group = pod_group("g", 0).set("apiVersion", "scheduling.k8s.io/v1beta1");
    let group = group.set("spec", json!({"schedulingPolicy": {"gang": {"minCount": 2}}}));
    let member = |name| {
        pod(name).request("cpu", "2").set("spec.priority", 9).set("spec.schedulingGroup.podGroupName", "g")
    };
    let text = in_shop("podgroup/g", objects![group, member("p"), member("q")]);
    assert!(text.contains("can start by preempting") && text.contains("would evict 1 pod"), "{text}");
}

#[test]
fn preemption_names_its_victims_and_the_ways_to_spare_them() {
    let tenant = |name, priority| pod(name).request("cpu", "2").set("spec.priority", priority).on_node("n1");
    assert_says(
        objects![
            node("n1"),
            tenant("low", 1),
            tenant("mid", 2),
            pod("p").request("cpu", "2").set("spec.priority", 9)
        ],
        &["would preempt and go to n1", "default/low  1         n1", "!default/mid", "free 2 cpu on n1"],
    );
}

#[test]
fn a_cure_that_the_engine_does_not_confirm_is_not_offered() {
    let gated = pod("p").push("spec.schedulingGates", json!({"name": "later"}));
    assert_says(
        objects![node("n1").taint("a", "", "NoSchedule"), gated],
        &["does not tolerate the taint a:NoSchedule", "scheduling gates", "No small change", "!tolerate a:"],
    );
}

#[test]
fn room_kept_for_a_nominee_or_held_by_a_leaver_is_named() {
    let big = |name| pod(name).request("cpu", "3");
    assert_says(
        objects![node("n1"), big("heir").set("status.nominatedNodeName", "n1"), big("p")],
        &["1 free of 4 with room kept for default/heir", "has 1 other pending pod"],
    );
    let leaver = big("old").on_node("n1").set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z");
    assert_says(objects![node("n1"), leaver, big("p")], &["wait for the pods that are terminating"]);
}

#[test]
fn a_placed_pod_that_no_longer_fits_its_node_is_told_why() {
    assert_says(
        objects![node("n1"), node("n2"), pod("p").node_selector("disk", "ssd").on_node("n1")],
        &["it would fit 0 of 2 nodes, but not n1", "nodeSelector wants disk=ssd: node lacks the label"],
    );
}

#[test]
fn node_rules_have_their_details_and_cures() {
    let cordoned = node("n1").set("spec.unschedulable", true).taint(
        "node.kubernetes.io/unschedulable",
        "",
        "NoSchedule",
    );
    assert_says(objects![cordoned, pod("p")], &["  uncordon n1\n", "!tolerate "]);
    assert_says(
        objects![
            node("n1").label("disk", "hdd").taint("a", "1", "NoExecute"),
            pod("p").node_selector("disk", "ssd")
        ],
        &[
            "nodeSelector wants disk=ssd: node has disk=hdd",
            "tolerate a=1:NoExecute, and drop disk=ssd from its nodeSelector",
            "remove the taint a=1:NoExecute from n1, and label n1 disk=ssd",
        ],
    );
    let terms = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    let zones = json!({"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": ["a", "b"]}]});
    assert_says(
        objects![node("n1").zone("c"), pod("p").push(terms, zones)],
        &["zone in (a,b): node has", "drop its required node affinity", "!label n1"],
    );
    let ported =
        |name| pod(name).push("spec.containers.0.ports", json!({"containerPort": 80, "hostPort": 80}));
    assert_says(
        objects![node("n1").allocatable("pods", "1"), ported("q").on_node("n1"), ported("p")],
        &["needs host port 80/TCP: blocked by default/q", "1 of 1 pods run", "add 1 node like n1"],
    );
}

#[test]
fn many_taints_do_not_crowd_out_a_rare_reason() {
    let tainted =
        (0..40).map(|it| node(&format!("n{it}")).taint("team", &(it / 2).to_string(), "NoSchedule").into());
    let rest = objects![node("last").set("spec.unschedulable", true), pod("p")];
    assert_says(
        tainted.chain(rest).collect(),
        &["1      NodeUnschedulable  node is cordoned", "and 16 more"],
    );
}

#[test]
fn rules_between_pods_name_the_pods_and_the_counts() {
    let hermit = pod("hermit").anti_affinity("web", ZONE_LABEL).on_node("n2");
    assert_says(
        objects![node("n1").zone("a"), node("n2").zone("a"), hermit, pod("p").app("web")],
        &["n1  is avoided as a pod with app=web", "blocked by default/hermit", "remove default/hermit"],
    );
    assert_says(
        objects![node("n1"), pod("p").affinity("db", HOSTNAME_LABEL)],
        &["needs a pod with app=db in the same kubernetes.io/hostname: none in n1", "drop its affinity"],
    );
    let replica = |name| pod(name).app("web").anti_affinity("web", HOSTNAME_LABEL);
    assert_says(
        objects![node("n1"), replica("q").on_node("n1"), replica("p")],
        &["  remove default/q (runs"],
    );
    let closed = node("n2").zone("b").allocatable("cpu", "0");
    let web = |name| pod(name).app("web").request("cpu", "1").spread("web", ZONE_LABEL);
    assert_says(
        objects![node("n1").zone("a"), closed, web("q").on_node("n1"), web("p")],
        &[
            "a has 1 such pod(s) and the emptiest 0",
            "raise its maxSkew over topology.kubernetes.io/zone to 2",
        ],
    );
}

#[test]
fn volumes_and_devices_are_named_and_counted() {
    assert_says(objects![node("n1"), pod("p").claim("data")], &["all    ", "\"data\" not found", "!Nearest"]);
    assert_says(
        objects![node("n1"), manual_class("local"), claim("data", "local", "2Gi"), pod("p").claim("data")],
        &["claim data needs 2048Mi of class local: no volume is free"],
    );
    let far = volume("pv", "fast", "1Gi").reachable_from(ZONE_LABEL, "b").label(ZONE_LABEL, "b");
    let data =
        claim("data", "fast", "1Gi").bound_to("pv").set("spec.accessModes", json!(["ReadWriteOncePod"]));
    assert_says(
        objects![
            node("n1").zone("a"),
            far,
            data,
            pod("q").claim("data").on_node("n1"),
            pod("p").claim("data")
        ],
        &[
            "its volume pv has a node affinity",
            "claim data has its volume in b: node is in a",
            "ReadWriteOncePod claim data: blocked by default/q",
        ],
    );
    let class = storage_class("fast").set("provisioner", "csi.test");
    assert_says(
        objects![
            node("n1"),
            class,
            csi_node("n1", &[("csi.test", 0)]),
            claim("data", "fast", "1Gi"),
            pod("p").claim("data")
        ],
        &["needs volume slots of csi.test: 1 to attach, 0 of 0 slots taken"],
    );
    let taken = devices::claim("taken", 1).set("status", devices::allocated("n1", &["gpu-0"]));
    let gpus =
        objects![devices::class(devices::CLASS), devices::slice("n1", devices::gpus(2, "a100")), taken];
    assert_says(
        [gpus, objects![node("n1"), devices::claim("pair", 2), pod("p").device_claim("pair")]].concat(),
        &["device(s): 1 free of 2 that match"],
    );
}

#[test]
fn names_cannot_drive_the_terminal_and_a_wrong_one_gets_a_hint() {
    assert_says(objects![node("n\u{1b}[2J"), pod("p")], &[r"n\u{1b}[2J", "!\u{1b}"]);
    for (subject, expected) in [
        ("we", "no pod we in the namespace default, but there is default/web"),
        ("podgroup/web", "no pod is a member of PodGroup default/web"),
        ("shop/web", "give the namespace with -n"),
    ] {
        let output = berth(&["explain", subject, "-f", SHOP], "");
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(expected), "{error}");
    }
}
