//! Gives both schedulers the same claims, on clusters whose devices fill up and are freed again.
//!
//! A pod waits until its claims have been seen, and claims come in order. So each probe is its own barrier.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Api, ControlPlane, ControlPlaneOptions, HOSTNAME_LABEL, SchedulerCommand, ZONE_LABEL, configuration,
    devices::*, node, path_of, pod,
};
use serde_json::{Value, json};

use crate::answer::{Answer, ask_and_withdraw};
use crate::generate::Dice;
use crate::scores::{self, Scores};
use crate::setting;

const DEFAULT_PROBES: u64 = 100;
const PROBES_PER_CLUSTER: u64 = 50;
const GATES: &str = "--feature-gates=DRADeviceTaints=true,DRAPartitionableDevices=true";
/// With those gates, kube-scheduler is not ready until it has listed DeviceTaintRules.
const TAINT_RULES: &str = "--runtime-config=resource.k8s.io/v1alpha3=true";
const NODES: [&str; 4] = ["n0", "n1", "n2", "n3"];
const SELECTORS: [&str; 9] = [
    r"ATTR.model.find(r'^\w') == 'a' && ATTR.model.findAll('0').size() == 2",
    "[int(ATTR.?numa.orValue(0)), 1].sum() == 2 || format.dns1035Label().validate('a-1').hasValue()",
    "ATTR.model == 'h100' && url('https://a:443/b').getHost() == 'a:443' && quantity('1n').isLessThan(quantity('2n'))",
    "ATTR.model == 'a100'",
    "ATTR.model.startsWith('h') || ATTR.?numa.orValue(0) == 1",
    "has(ATTR.numa) && !has(device.attributes['other.example.com'].numa)",
    "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0",
    "cel.bind(it, ATTR, it.firmware.isGreaterThan(semver('1.2.0-rc.2')))",
    "ATTR.exists(name, name == 'numa')",
];

#[tokio::test]
async fn berth_finds_devices_exactly_where_kube_scheduler_does() -> Result<()> {
    let probes = setting("BERTH_DIFFERENTIAL_PROBES", DEFAULT_PROBES)?;
    let first_seed = setting("BERTH_DIFFERENTIAL_SEED", 1)?;
    let plane = ControlPlane::start_with(ControlPlaneOptions {
        apiserver_flags: &[GATES, TAINT_RULES],
        ..Default::default()
    })
    .await?;
    let nodes = NODES.iter().zip(["a", "a", "b", "b"]).map(|(name, zone)| node(name).zone(zone));
    plane.api().create_all(nodes).await?;
    // Unequal loads give the nodes unequal scores, with one tie.
    let loads = NODES.iter().zip(["2", "500m", "1", "1"]);
    let loads = loads.map(|(name, cpu)| pod(&format!("load-{name}")).request("cpu", cpu).on_node(name));
    plane.api().create_all(loads).await?;
    let admin_access = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    plane.api().patch("/api/v1/namespaces/default", admin_access).await?;
    plane
        .api()
        .create_all([class(CLASS), class("fast").push("spec.selectors", cel("ATTR.model == 'h100'"))])
        .await?;

    let mut placed = 0;
    for index in 0..probes.div_ceil(PROBES_PER_CLUSTER) {
        let seed = first_seed.wrapping_add(index);
        placed += duel(&plane, seed).await.with_context(|| format!("seed {seed}"))?;
    }
    let probes = probes.next_multiple_of(PROBES_PER_CLUSTER);
    println!("{placed} of {probes} pods with device claims were placed");
    ensure!((probes / 10..probes * 9 / 10).contains(&placed), "the probes are too one-sided");
    Ok(())
}

/// Returns how many probes were placed.
async fn duel(plane: &ControlPlane, seed: u64) -> Result<u64> {
    let (api, mut dice) = (plane.api(), Dice::new(seed));
    // kube-scheduler charges counters for admin access too, and for devices that it then turns down for a taint
    // or a constraint. Berth does not, so clusters with counters have none of the three.
    let has_counters = seed.is_multiple_of(2);
    let slices = slices(&mut dice, has_counters);
    api.delete("/apis/resource.k8s.io/v1/resourceslices").await?;
    api.create_all(slices.clone()).await?;
    let config = configuration(&json!([{}]));
    let oracle =
        SchedulerCommand::kube_scheduler().config(config.to_string()).flag(scores::LOG_FLAG).flag(GATES);
    let berth = SchedulerCommand::berth(env!("CARGO_BIN_EXE_berth"));
    let (oracle, _berth) = tokio::try_join!(oracle.quiet().start(plane), berth.quiet().start(plane))?;
    let mut log = File::open(oracle.process.log_path())?;

    let (mut placed, mut kept) = (0, Vec::new());
    for round in 0..PROBES_PER_CLUSTER {
        let count = if dice.chance(20) { 2 } else { 1 };
        let specs = dice.list(count..=count, |dice| spec(dice, has_counters, count == 1));
        let pinned = dice.maybe_pick(60, &NODES);
        let name = format!("oracle-{seed}-{round}");
        let (expected, theirs) = probe(api, "default-scheduler", &name, &specs, pinned).await?;
        let scores = Scores::read(&mut log, &name)?;
        discard(api, &theirs).await?;
        let (actual, ours) = probe(api, "berth", &format!("berth-{seed}-{round}"), &specs, pinned).await?;

        // Which alternative a later request gets may hang on the order of pools, which upstream leaves to chance.
        let is_one_request = specs.len() == 1 && specs[0]["requests"][1].is_null();
        let agrees = match &actual {
            _ if actual == expected => !is_one_request || requests_served(&ours) == requests_served(&theirs),
            Answer::Bound(node) => scores.best().contains(&node.as_str()),
            _ => false,
        };
        let [slices, held, ours, theirs] = [&slices, &kept, &ours, &theirs].map(|it| Value::from(it.clone()));
        ensure!(
            agrees,
            "the answers differ\nkube-scheduler: {expected:?} {theirs}\nBerth: {actual:?} {ours}\nscores:\n{scores}slices: {slices}\nheld: {held}"
        );
        let ours = ours.as_array().cloned().unwrap_or_default();
        if matches!(actual, Answer::Bound(_)) {
            placed += 1;
            kept.extend(ours);
        } else {
            discard(api, &ours).await?;
        }
        while kept.len() > dice.number(2..=6) as usize {
            discard(api, &[kept.swap_remove(dice.index(kept.len()))]).await?;
        }
    }
    discard(api, &kept).await.map(|()| placed)
}

/// Returns the answer, and the claims as they are afterwards.
async fn probe(
    api: &Api,
    scheduler: &str,
    name: &str,
    specs: &[Value],
    node: Option<&str>,
) -> Result<(Answer, Vec<Value>)> {
    let mut user = node.into_iter().fold(pod(name), |pod, node| pod.node_selector(HOSTNAME_LABEL, node));
    let mut paths = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let name = format!("{name}-{index}");
        paths.push(path_of(&api.create(claim(&name, 1).set("spec.devices", spec.clone())).await?)?);
        user = user.device_claim(&name);
    }
    let answer = ask_and_withdraw(api, scheduler, &user.into()).await?;
    Ok((answer, futures::future::try_join_all(paths.iter().map(|path| api.get(path))).await?))
}

async fn discard(api: &Api, claims: &[Value]) -> Result<()> {
    for claim in claims {
        api.purge(&path_of(claim)?).await?;
    }
    Ok(())
}

fn requests_served(claims: &[Value]) -> Vec<&Value> {
    let results =
        claims.iter().filter_map(|claim| claim["status"]["allocation"]["devices"]["results"].as_array());
    results.flatten().map(|result| &result["request"]).collect()
}

fn slices(dice: &mut Dice, has_counters: bool) -> Vec<Value> {
    let zone = json!({"key": ZONE_LABEL, "operator": "In", "values": ["a"]});
    let zonal = pool("zonal", devices(dice, 2, false))
        .set("spec.nodeSelector.nodeSelectorTerms", [json!({"matchExpressions": [zone]})]);
    let mut slices = vec![zonal.into()];
    slices.extend(
        dice.maybe(50, |dice| pool("global", devices(dice, 1, false)).set("spec.allNodes", true).into()),
    );
    for node in NODES {
        let card = json!({"name": "card", "counters": {"cores": {"value": dice.number(4..=7).to_string()}}});
        let current = slice(node, devices(dice, 5, has_counters)).set("spec.pool.generation", 2);
        slices.push(current.set("spec.sharedCounters", has_counters.then_some([card])).into());
        slices.extend(dice.maybe(30, |dice| {
            slice(node, devices(dice, 5, false)).set("metadata.name", format!("old-{node}")).into()
        }));
    }
    slices
}

fn devices(dice: &mut Dice, most: u32, has_counters: bool) -> Vec<Value> {
    let device = |index, dice: &mut Dice| {
        let mut attributes = json!({
            "model": {"string": dice.pick(&["a100", "h100"])},
            "gpu.example.com/firmware": {"version": dice.pick(&["1.2.0-rc.1", "1.2.0-rc.10", "1.10.0"])},
        });
        if dice.chance(85) {
            attributes["numa"] = json!({"int": dice.number(0..=1)});
        }
        let cores =
            json!({"counterSet": "card", "counters": {"cores": {"value": dice.number(1..=3).to_string()}}});
        json!({
            "name": format!("gpu-{index}"),
            "attributes": attributes,
            "capacity": {"memory": {"value": dice.pick(&["40G", "40Gi", "80Gi"])}},
            "taints": dice.maybe(if has_counters { 0 } else { 12 }, |dice| [json!({"key": "hot", "effect": dice.pick(&["NoSchedule", "NoExecute"])})]),
            "consumesCounters": has_counters.then_some([cores]),
        })
    };
    (0..dice.number(most.div_ceil(2)..=most)).map(|index| device(index, dice)).collect()
}

fn spec(dice: &mut Dice, has_counters: bool, is_only_claim: bool) -> Value {
    let names = &["x", "y"][..if dice.chance(35) { 2 } else { 1 }];
    // kube-scheduler does not take back all the devices of a node when it backtracks, and fails the whole pod if
    // they break a constraint. So `All` comes only alone.
    let wants_all = is_only_claim && names.len() == 1 && dice.chance(20);
    let request = |name, dice: &mut Dice| {
        if !wants_all && dice.chance(30) {
            let alternative = |name: &str| {
                let mut ask = ask(dice, false);
                ask["name"] = name.into();
                ask
            };
            return json!({"name": name, "firstAvailable": (["first", "second"].map(alternative))});
        }
        let mut ask = ask(dice, wants_all);
        ask["adminAccess"] = (!has_counters && dice.chance(12)).then_some(true).into();
        json!({"name": name, "exactly": ask})
    };
    let requests: Vec<_> = names.iter().map(|name| request(name, dice)).collect();
    let constraint = dice.maybe(if has_counters || wants_all { 0 } else { 35 }, |dice| {
        let attribute = format!("{DRIVER}/{}", dice.pick(&["numa", "model", "firmware"]));
        [json!({"matchAttribute": attribute, "requests": dice.several(0..=2, names)})]
    });
    json!({"requests": requests, "constraints": constraint})
}

fn ask(dice: &mut Dice, wants_all: bool) -> Value {
    let effect = dice.maybe_pick(50, &["NoSchedule", "NoExecute"]);
    json!({
        "deviceClassName": dice.pick(&[CLASS, CLASS, CLASS, "fast"]),
        "selectors": dice.maybe_pick(45, &SELECTORS).map(|expression| [cel(expression)]),
        "allocationMode": if wants_all { "All" } else { "ExactCount" },
        "count": (!wants_all).then(|| dice.pick(&[1, 1, 1, 2, 2, 3])),
        "tolerations": dice.chance(25).then(|| [json!({"key": "hot", "operator": "Exists", "effect": effect})]),
    })
}
