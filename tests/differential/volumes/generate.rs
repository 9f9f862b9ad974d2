//! Random storage objects. Of the differences that docs/volumes.md lists, they produce only those that
//! [`Differences`](super::Differences) accounts for.

use berth_harness::{
    CSI_DRIVER, HOSTNAME_LABEL, Object, Pod, SELECTED_NODE, Volume, ZONE_LABEL, attachment, claim,
    csi_driver, csi_node, manual_class, node, pod, storage_class, storage_pool, volume,
};
use serde_json::{Value, json};

use crate::generate::Dice;

const NODES: usize = 8;
/// Only these run pods, and they are never deleted.
const LASTING_NODES: usize = 6;
const BOUND: usize = 10;
const WAITING: usize = 10;
/// The last bound claims. They may have attachments, and no probe uses them.
const ATTACHED: usize = 3;

const ZONES: [&str; 3] = ["a", "b", "c"];
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const EBS: &str = "ebs.csi.aws.com";
const EBS_PLUGIN: &str = "kubernetes.io/aws-ebs";
const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
const CLASSES: [&str; 3] = ["manual", "csi", "in-tree"];

/// Objects of one kind, with fixed names.
pub struct Family {
    pub size: usize,
    pub make: fn(&mut Dice, usize) -> Value,
    /// A patch that gives an existing member the mutable fields of a new one.
    pub update: fn(&Value) -> Option<Value>,
    pub replaceable: bool,
}

const fn family(
    size: usize,
    make: fn(&mut Dice, usize) -> Value,
    update: fn(&Value) -> Option<Value>,
) -> Family {
    Family { size, make, update, replaceable: true }
}

pub const FAMILIES: [Family; 12] = [
    Family { replaceable: false, ..family(LASTING_NODES, zoned_node, metadata) },
    family(NODES - LASTING_NODES, |dice, index| zoned_node(dice, LASTING_NODES + index), metadata),
    family(NODES, node_drivers, metadata),
    family(CLASSES.len(), class, |new| Some(json!({"allowedTopologies": new["allowedTopologies"]}))),
    family(
        1,
        |dice, _| csi_driver(CSI_DRIVER).set("spec.storageCapacity", dice.chance(85)).into(),
        |new| Some(json!({"spec": new["spec"]})),
    ),
    family(3, pool, |new| {
        Some(json!({"capacity": new["capacity"], "maximumVolumeSize": new["maximumVolumeSize"]}))
    }),
    family(BOUND, bound_volume, metadata),
    family(BOUND, bound_claim, |_| None),
    family(20, free_volume, |new| {
        let claim = new["spec"]["claimRef"].clone();
        Some(
            json!({"metadata": new["metadata"], "spec": {"claimRef": if claim.is_null() { claim } else { stranger() }}}),
        )
    }),
    family(WAITING, waiting_claim, metadata),
    family(ATTACHED, some_attachment, |_| None),
    family(8, running_pod, |_| None),
];

fn metadata(new: &Value) -> Option<Value> {
    Some(json!({"metadata": new["metadata"]}))
}

fn stranger() -> Value {
    json!({"namespace": "default", "name": "stranger"})
}

fn some_node(dice: &mut Dice, among: usize) -> String {
    format!("n{}", dice.index(among))
}

fn some_domain(dice: &mut Dice) -> (&'static str, String) {
    match dice.pick(&[HOSTNAME_LABEL, ZONE_LABEL, ZONE_LABEL, BETA_ZONE]) {
        HOSTNAME_LABEL => (HOSTNAME_LABEL, some_node(dice, NODES)),
        zone => (zone, dice.pick(&ZONES).into()),
    }
}

fn zoned_node(dice: &mut Dice, index: usize) -> Value {
    let labels = [(ZONE_LABEL, 80), (BETA_ZONE, 30), (EBS_ZONE, 70), (REGION, 30)];
    let label = |node: Object<_>, (key, percent)| {
        node.insert("metadata.labels", key, dice.maybe_pick(percent, &ZONES))
    };
    labels.into_iter().fold(node(&format!("n{index}")), label).into()
}

fn node_drivers(dice: &mut Dice, index: usize) -> Value {
    let drivers = [(CSI_DRIVER, dice.number(1..=8)), (EBS, dice.number(0..=4))];
    let migrated = dice.maybe_pick(60, &[EBS_PLUGIN, "kubernetes.io/gce-pd,kubernetes.io/aws-ebs"]);
    csi_node(&format!("n{index}"), &dice.several(1..=2, &drivers))
        .insert("metadata.annotations", "storage.alpha.kubernetes.io/migrated-plugins", migrated)
        .into()
}

fn class(dice: &mut Dice, index: usize) -> Value {
    let class = match CLASSES[index] {
        name @ "manual" => manual_class(name),
        name @ "csi" => storage_class(name),
        name => storage_class(name).set("provisioner", EBS_PLUGIN),
    };
    let term = json!({"matchLabelExpressions": [{"key": ZONE_LABEL, "values": dice.several(1..=2, &ZONES)}]});
    class
        .set("allowedTopologies", dice.chance(50).then_some([term]))
        .set("volumeBindingMode", if dice.chance(93) { "WaitForFirstConsumer" } else { "Immediate" })
        .into()
}

fn size(dice: &mut Dice) -> String {
    format!("{}Gi", dice.number(1..=4))
}

fn pool(dice: &mut Dice, index: usize) -> Value {
    let (label, value) = some_domain(dice);
    let pool = storage_pool(&format!("pool-{index}"), "csi", &size(dice), (label, &value))
        .set("maximumVolumeSize", dice.maybe(30, size));
    match dice.number(0..=19) {
        0 => pool.set("nodeTopology", json!({})).into(),
        1 => pool.set("nodeTopology", Value::Null).into(),
        _ => pool.into(),
    }
}

fn with_affinity(dice: &mut Dice, percent: u32, volume: Object<Volume>) -> Object<Volume> {
    let domains = dice.maybe(percent, |dice| dice.list(1..=2, some_domain));
    domains.iter().flatten().fold(volume, |volume, (label, value)| volume.reachable_from(label, value))
}

fn bound_volume(dice: &mut Dice, index: usize) -> Value {
    let mut volume = with_affinity(dice, 45, volume(&format!("bound-{index}"), "", "1Gi"));
    for label in [ZONE_LABEL, BETA_ZONE, REGION] {
        volume = volume.insert("metadata.labels", label, dice.maybe_pick(15, &["a", "b", "a__c"]));
    }
    if index < BOUND - ATTACHED && dice.chance(35) {
        let id = format!("aws://a/vol-{}", dice.index(4));
        volume = volume.set("spec.csi", Value::Null).set("spec.awsElasticBlockStore.volumeID", id);
    }
    volume.into()
}

fn bound_claim(dice: &mut Dice, index: usize) -> Value {
    let name = format!("bound-{index}");
    let claim = claim(&name, dice.pick(&CLASSES), "1Gi").bound_to(&name);
    match dice.number(0..=29) {
        0 => claim.set("status.phase", "Lost").into(),
        1 => claim.set("metadata.annotations", Value::Null).into(),
        2..=6 => claim.set("spec.accessModes", ["ReadWriteOncePod"]).into(),
        _ => claim.into(),
    }
}

/// No two are of one size, since kube-scheduler chooses between equals at random.
fn free_volume(dice: &mut Dice, index: usize) -> Value {
    let (class, size) =
        (dice.pick(&["manual", "manual", "manual", "csi"]), 1024 * dice.number(1..=5) as usize + index);
    let mut volume = with_affinity(dice, 95, volume(&format!("free-{index}"), class, &format!("{size}Mi")))
        .set("spec.accessModes", dice.pick(&[&["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadOnlyMany"]]))
        .set("spec.volumeMode", dice.maybe_pick(10, &["Block"]))
        .set("spec.volumeAttributesClassName", dice.maybe_pick(10, &["quick"]))
        .insert("metadata.labels", "tier", dice.maybe_pick(70, &["gold", "tin"]))
        .set("status.phase", if dice.chance(90) { "Available" } else { "Released" });
    if class == "manual" && index < WAITING && dice.chance(30) {
        volume = volume.kept_for(&format!("waiting-{index}"));
    }
    volume.into()
}

fn waiting_claim(dice: &mut Dice, index: usize) -> Value {
    let class = dice.pick(&["manual", "manual", "csi", "csi", "in-tree"]);
    let selector = dice.maybe(20, |dice| json!({"matchLabels": {"tier": dice.pick(&["gold", "tin"])}}));
    // Not where a volume may be kept for it.
    let node = dice.maybe(if class == "manual" { 0 } else { 15 }, |dice| some_node(dice, NODES));
    claim(&format!("waiting-{index}"), class, &size(dice))
        .set("spec.accessModes", [dice.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadOnlyMany"])])
        .set("spec.volumeMode", dice.maybe_pick(5, &["Block"]))
        .set("spec.volumeAttributesClassName", dice.maybe_pick(5, &["quick"]))
        .set("spec.selector", selector)
        .insert("metadata.annotations", SELECTED_NODE, node)
        .into()
}

fn some_attachment(dice: &mut Dice, index: usize) -> Value {
    attachment(&format!("bound-{}", BOUND - 1 - index), &some_node(dice, NODES))
        .set("metadata.name", format!("attachment-{index}"))
        .into()
}

fn disk(dice: &mut Dice) -> Value {
    let (id, read_only) = (dice.index(3), dice.chance(50));
    let (kind, mut source) = match dice.number(0..=4) {
        0 => ("gcePersistentDisk", json!({"pdName": format!("pd-{id}")})),
        1 => (
            "iscsi",
            json!({"iqn": format!("iqn.2001-04.com.example:d{id}"), "targetPortal": "portal", "lun": 0}),
        ),
        2 => ("rbd", json!({"image": "image", "monitors": dice.several(1..=2, &["x", "y", "z"])})),
        _ => ("awsElasticBlockStore", json!({"volumeID": format!("vol-{id}")})),
    };
    source["readOnly"] = read_only.into();
    json!({"name": "disk", kind: source})
}

fn with_volumes(dice: &mut Dice, pod: Object<Pod>, bound: usize) -> Object<Pod> {
    let names = |prefix: &str, count| (0..count).map(|index| format!("{prefix}-{index}")).collect::<Vec<_>>();
    let mut claims = dice.several(0..=2, &names("bound", bound));
    claims.extend(dice.several(0..=3, &names("waiting", WAITING)));
    let pod = claims.iter().fold(pod, |pod, name| pod.claim(name));
    dice.maybe(45, disk).into_iter().fold(pod, |pod, disk| pod.push("spec.volumes", disk))
}

fn running_pod(dice: &mut Dice, index: usize) -> Value {
    let pod = pod(&format!("running-{index}")).on_node(&some_node(dice, LASTING_NODES));
    with_volumes(dice, pod, BOUND).into()
}

pub fn probe(dice: &mut Dice) -> Value {
    let mut probe = with_volumes(dice, pod("probe").spread("none", "nowhere"), BOUND - ATTACHED);
    if dice.chance(2) {
        probe = probe.ephemeral("scratch", "csi", "1Gi");
    }
    if dice.chance(20) {
        let (label, value) = some_domain(dice);
        probe = probe.node_selector(label, &value);
    }
    probe.into()
}
