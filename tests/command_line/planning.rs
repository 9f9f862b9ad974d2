//! `berth simulate` as a planning tool: workloads, edits and reports.

use std::process::Command;

use berth_harness::{
    Object, Pod, claim, csi_node,
    devices::{self, CLASS},
    node, pod, pod_group, storage_class, volume,
};
use serde_json::{Value, json};

use crate::{answer, berth};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cluster.yaml");
const BIN_PACKING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/bin-packing.yaml");

macro_rules! input {
    ($($object:expr),* $(,)?) => { json!({"kind": "List", "items": [$(Value::from($object.clone())),*]}).to_string() };
}

#[track_caller]
fn printed(flags: &[&str], input: &str) -> String {
    answer(&[&["simulate", "-"], flags].concat(), input)
}

#[track_caller]
fn report(flags: &[&str], input: &str) -> Value {
    serde_json::from_str(&printed(&[flags, &["-o", "json"]].concat(), input)).unwrap()
}

#[track_caller]
fn refusal(flags: &[&str], input: &str) -> String {
    let output = berth(&[&["simulate", "-"], flags].concat(), input);
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// One field of each placement.
fn placed<'a>(report: &'a Value, field: &str) -> Vec<&'a str> {
    let placements = report["placements"].as_array().unwrap().iter();
    placements.map(|it| it[field].as_str().unwrap().trim_start_matches("default/")).collect()
}

fn workload(kind: &str, name: &str, replicas: u32, template: Object<Pod>) -> Value {
    let spec = json!({"replicas": replicas, "template": Value::from(template.app(name))});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// As a cluster would have it: with a UID and a controller.
fn running(name: &str, (kind, owner): (&str, &str), node: &str) -> Object<Pod> {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": true});
    pod(name).set("metadata.uid", name).push("metadata.ownerReferences", owner).on_node(node)
}

#[test]
fn the_summary_reads_well() {
    let expected = "\
8 placed, 1 pending, 0 evicted

PLACED                                     PODS  ON
Deployment default/web                        6  large (4), small (2)
StatefulSet default/notebook                  2  gpu-a, gpu-b

PENDING                                    PODS
Job default/train                             1
  0/4 nodes are available: 1 Insufficient cpu, 2 Insufficient memory,
  4 Insufficient nvidia.com/gpu.

4 of 4 nodes in use (1 before)
cpu             ███░░░░░░░░░░░░░░░░░  15%  8 of 52
memory          ██░░░░░░░░░░░░░░░░░░  12%  42Gi of 336Gi
pods            ░░░░░░░░░░░░░░░░░░░░   2%  9 of 440
nvidia.com/gpu  █████░░░░░░░░░░░░░░░  25%  2 of 8, 6 stranded

Skipped: 1 ConfigMap
";
    assert_eq!(printed(&[SAMPLE], ""), expected);
}

#[test]
fn two_configurations_stand_side_by_side() {
    let expected = "
                      default profile              bin-packing.yaml
Placed                8                            9
Pending               1                            0
Evicted               0                            0
Nodes in use          4 of 4                       3 of 4
Stranded GPUs         6                            2

On the nodes in use
cpu                   ███░░░░░░░░░░░░░░░░░  15%    ███████████░░░░░░░░░  55%
memory                ██░░░░░░░░░░░░░░░░░░  12%    ██████████░░░░░░░░░░  50%
pods                  ░░░░░░░░░░░░░░░░░░░░   2%    █░░░░░░░░░░░░░░░░░░░   3%
nvidia.com/gpu        █████░░░░░░░░░░░░░░░  25%    ███████████████░░░░░  75%

PENDING with default profile               PODS
Job default/train                             1
  0/4 nodes are available: 1 Insufficient cpu, 2 Insufficient memory,
  4 Insufficient nvidia.com/gpu.

Skipped: 1 ConfigMap
";
    assert_eq!(printed(&[SAMPLE, "--compare", BIN_PACKING], ""), expected[1..]);
    let report = report(&[SAMPLE, "--compare", BIN_PACKING], "");
    assert_eq!([&report["usage"]["strandedGpus"], &report["compared"]["usage"]["strandedGpus"]], [6, 2]);
}

#[test]
fn the_summary_of_a_large_cluster_fits_a_screen() {
    let long = |name: String| format!("{name}-{}", "long".repeat(20));
    let mut model = node("n").label("kubernetes.io/hostname", "n");
    let mut victim = pod("victim").set("spec.priority", -1).request("cpu", "4");
    let mut huge = pod("huge");
    for resource in (0..9).map(|index| long(format!("example.com/r{index}"))) {
        model = model.allocatable(&resource, "9");
        huge = huge.limit(&resource, "10");
    }
    let mut items = vec![Value::from(model)];
    for index in 1..9 {
        let host = format!("n-new-{index}");
        victim = victim.set("metadata.name", long(format!("victim{index}"))).on_node(&host);
        let urgent = pod("").request("cpu", "4").limit(&long(format!("example.com/r{index}")), "1");
        items.extend([
            victim.clone().into(),
            workload("Deployment", &long(format!("u{index}")), 1, urgent.node_selector("kubernetes.io/hostname", &host)),
            workload("Deployment", &long(format!("h{index}")), 2, huge.clone()),
            json!({"apiVersion": "example.com/v1", "kind": long(format!("K{index}")), "metadata": {"name": "x"}}),
        ]);
    }
    let summary = printed(&["--add-nodes", "n=4999"], &json!({"items": items}).to_string());
    assert!(summary.starts_with("8 placed, 16 pending, 8 evicted\n") && summary.contains(" of 5000 nodes"));
    assert!(summary.lines().count() <= 40, "{summary}");
    assert!(summary.lines().all(|line| line.chars().count() <= 80), "{summary}");
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let is_coloured = |variables: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.args(["simulate", SAMPLE]).env_clear().envs(variables.iter().map(|name| (name, "1")));
        command.output().unwrap().stdout.contains(&0x1b)
    };
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
    assert!(!is_coloured(&[]));
}

#[test]
fn a_pending_pod_or_an_empty_input_fails_the_run_on_request() {
    assert!(refusal(&[SAMPLE, "--fail-on-pending"], "").contains("1 pod found no place"));
    assert!(refusal(&["--fail-on-pending"], "").contains("the files hold no object"));
    printed(&[SAMPLE, "--fail-on-pending", "--add-nodes", "gpu-a=1"], "");
}

#[test]
fn the_seed_alone_decides_ties() {
    let input = input![node("n"), pod("p")];
    let node_by = |seed| placed(&report(&["--add-nodes", "n=99", "--seed", seed], &input), "node").concat();
    assert_eq!(node_by("1"), node_by("1"));
    assert_ne!(node_by("1"), node_by("2"));
}

#[test]
fn other_kinds_are_counted_and_told_apart_by_their_group() {
    let object = |version, kind| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}});
    let (secret, job) = (object("v1", "Secret"), object("batch.volcano.sh/v1alpha1", "Job"));
    let skipped = &report(&[], &input![secret, secret, job, object("v1", "Service")])["skipped"];
    assert_eq!(*skipped, json!({"Secret": 2, "Job (batch.volcano.sh/v1alpha1)": 1}));
    assert!(refusal(&[], &input![object("extensions/v1beta1", "Deployment")]).contains(r#"write "apps/v1""#));
    assert!(refusal(&[], &input![node("")]).contains("Node: it has no `metadata.name`"));
}

#[test]
fn a_broken_template_is_named_with_its_field() {
    let error = refusal(&[], &input![workload("Deployment", "web", 1, pod("").request("cpu", "two"))]);
    let place = "standard input: line 1, document 1, items[0]: Deployment web: \
                 spec.template.spec.containers[0].resources.requests.cpu: \"two\" is not a quantity";
    assert!(error.contains(place), "{error}");
}

#[test]
fn generated_names_differ() {
    let unnamed = pod("").set("metadata.generateName", "run-");
    assert_eq!(placed(&report(&[], &input![node("n1"), unnamed, unnamed]), "pod"), ["run-1", "run-2"]);
}

#[test]
fn a_deployment_is_spread_as_its_replica_set_would_be() {
    // By resources alone, every replica would go to the larger node.
    let [small, large] =
        [node("small"), node("large").allocatable("cpu", "400").allocatable("memory", "1Ti")];
    let web = workload("Deployment", "web", 4, pod("").request("cpu", "500m"));
    assert!(placed(&report(&[], &input![small, large, web]), "node").contains(&"small"));
}

#[test]
fn a_stored_workload_gets_the_pods_that_it_lacks_and_a_manifest_replaces_them_all() {
    let old = running("web-abc-x", ("ReplicaSet", "web-abc"), "n1").label("pod-template-hash", "abc");
    let manifest = workload("Deployment", "web", 3, pod(""));
    let [mut stored, mut replica_set] = [manifest.clone(), workload("ReplicaSet", "web-abc", 3, pod(""))];
    stored["metadata"]["uid"] = "1".into();
    replica_set["metadata"]["uid"] = "2".into();
    replica_set["metadata"]["ownerReferences"] = json!([{"kind": "Deployment", "name": "web"}]);
    let counts = |input: String| {
        let report = report(&[], &input);
        (placed(&report, "pod").len(), report["replaced"].as_u64().unwrap())
    };
    assert_eq!(counts(input![node("n1"), old, replica_set]), (2, 0));
    assert_eq!(counts(input![node("n1"), old, replica_set, stored]), (2, 0));
    assert_eq!(counts(input![node("n1"), old, replica_set, stored, manifest]), (3, 1));
    assert_eq!(counts(input![node("n1"), old, pod("web-abc-x")]), (1, 1));
}

#[test]
fn a_stateful_set_keeps_the_claims_that_it_has_and_gets_the_others() {
    let mut db = workload("StatefulSet", "db", 2, pod(""));
    db["spec"]["volumeClaimTemplates"] = json!([Value::from(claim("data", "fast", "1Gi"))]);
    let bound = claim("data-db-0", "fast", "1Gi").bound_to("old").set("metadata.uid", "1");
    let disk = volume("old", "fast", "1Gi").reachable_from("kubernetes.io/hostname", "busy");
    let filler = pod("filler").request("cpu", "3").on_node("busy");
    let reapplied = claim("data-db-0", "fast", "1Gi");
    let input = input![node("busy"), node("idle"), filler, storage_class("fast"), disk, bound, reapplied, db];
    assert_eq!(placed(&report(&[], &input), "node"), ["busy", "idle"]);
}

#[test]
fn an_added_node_is_healthy_and_empty_but_for_its_daemons() {
    let model =
        node("n").set("spec.unschedulable", true).taint("node.kubernetes.io/not-ready", "", "NoSchedule");
    let agent = running("agent", ("DaemonSet", "agent"), "n").request("cpu", "1");
    let resident = running("resident", ("ReplicaSet", "old"), "n").request("cpu", "3");
    let apart = pod("").request("cpu", "3").anti_affinity("web", "kubernetes.io/hostname");
    let logs = workload("DaemonSet", "logs", 1, pod(""));
    let input = input![model, agent, resident, workload("Deployment", "web", 3, apart), logs];
    let report = report(&["--add-nodes", "n=2"], &input);
    assert_eq!(placed(&report, "pod")[..2], ["logs-n-new-1", "logs-n-new-2"]);
    assert_eq!((placed(&report, "pod").len(), report["unschedulable"].as_array().unwrap().len()), (4, 1));
    assert_eq!(report["usage"]["resources"][0]["requested"], 8000);
    assert!(refusal(&["--add-nodes", "m=1"], &input).contains(r#"there is no node "m""#));
}

#[test]
fn an_added_node_has_the_devices_and_the_attach_limits_of_its_model() {
    let slice = devices::slice("n", devices::gpus(1, "a100"));
    let template = devices::template(devices::claim("one", 1));
    let trainers = workload("Deployment", "train", 4, pod("").device_template("one"));
    let input = input![node("n"), devices::class(CLASS), slice, template, trainers];
    assert_eq!(placed(&report(&["--add-nodes", "n=2"], &input), "pod").len(), 3);

    let class = Value::from(storage_class("fast"));
    let limits = csi_node("n", &[(class["provisioner"].as_str().unwrap(), 1)]);
    let users = workload("Deployment", "db", 4, pod("").ephemeral("data", "fast", "1Gi"));
    assert_eq!(
        placed(&report(&["--add-nodes", "n=2"], &input![node("n"), limits, class, users]), "pod").len(),
        3
    );
}

#[test]
fn a_drain_moves_all_but_daemons_and_spares_added_nodes() {
    let web = running("web", ("ReplicaSet", "web"), "old").request("cpu", "3");
    let leaving = running("leaving", ("ReplicaSet", "web"), "old")
        .set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z");
    let agent = running("agent", ("DaemonSet", "agent"), "old");
    let input =
        input![node("old").label("pool", "a"), node("tiny").allocatable("cpu", "1"), web, leaving, agent];
    let stuck = report(&["--drain", "old"], &input);
    assert!(stuck["unschedulable"][0]["message"].to_string().contains("1 node(s) were unschedulable"));
    let replaced = report(&["--drain", "pool in (a,b)", "--add-nodes", "old=1"], &input);
    assert_eq!(replaced["placements"], json!([{"pod": "default/web", "node": "old-new-1", "from": "old"}]));
    assert!(refusal(&["--drain", "olde"], &input).contains(r#"no node has the name or the labels "olde""#));
}

#[test]
fn a_new_plan_packs_running_pods_and_frees_their_devices() {
    let [a, b] = [("a", "n1"), ("b", "n2")].map(|(name, node)| pod(name).request("cpu", "1").on_node(node));
    let summary = printed(&["--replan", "--config", BIN_PACKING], &input![node("n1"), node("n2"), a, b]);
    assert!(
        summary.contains("2 placed (1 moved)") && summary.contains("1 of 2 nodes in use (2 before)"),
        "{summary}"
    );

    let gpus = devices::gpus(1, "a100");
    let held = devices::claim("made", 1)
        .set("metadata.uid", "1")
        .set("status", devices::allocated("n1", &[gpus[0]["name"].as_str().unwrap()]));
    let user = pod("user").device_template("one").set("metadata.uid", "2").on_node("n1");
    let user = user.push("status.resourceClaimStatuses", json!({"name": "one", "resourceClaimName": "made"}));
    let template = devices::template(devices::claim("one", 1));
    let input =
        input![node("n1"), devices::class(CLASS), devices::slice("n1", gpus.clone()), template, held, user];
    assert_eq!(placed(&report(&["--replan"], &input), "node"), ["n1"]);
    let reapplied = input + &input![pod("user").device_template("one")];
    assert_eq!(placed(&report(&[], &reapplied), "node"), ["n1"]);
}

#[test]
fn the_last_pod_of_a_stored_job_counts_its_succeeded_siblings() {
    let member = pod("done").group("g");
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "job", "namespace": "default", "uid": "job-uid", "resourceVersion": "1"},
        "spec": {"parallelism": 2, "completions": 2, "template": Value::from(member.clone())},
        "status": {"succeeded": 1},
    });
    let done = member.of_job("job-uid").on_node("n1").set("status.phase", "Succeeded");
    assert_eq!(placed(&report(&[], &input![node("n1"), pod_group("g", 2), job, done]), "node"), ["n1"]);
}

#[test]
fn a_worker_of_a_started_gang_is_placed_after_the_groups_timeout() {
    let (head, worker) = (pod("head").group("g").on_node("n1"), pod("worker").group("g"));
    assert_eq!(placed(&report(&[], &input![node("n1"), pod_group("g", 5), head, worker]), "node"), ["n1"]);
}
