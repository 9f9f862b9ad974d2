//! Caches must never change an answer: an engine that has lived through many changes judges every node as
//! one that has only just been shown the result.

use std::{collections::BTreeMap, sync::Arc};

use berth_framework::{Cycle, CycleState, Needs, Pod, runtime::WhatIf};
use berth_harness::{HOSTNAME_LABEL, Object, ZONE_LABEL, namespace, node, pod};
use fastrand::Rng;
use serde_json::{Value, json};

use super::rig::Rig;

const SEEDS: u64 = 12;
const CHANGES: usize = 400;
const NODES: usize = 12;
const PODS: usize = 50;

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    options[rng.usize(..options.len())]
}

fn sometimes<T>(rng: &mut Rng, object: T, change: impl FnOnce(&mut Rng, T) -> T) -> T {
    if rng.u8(..4) == 0 { change(rng, object) } else { object }
}

fn random_node(rng: &mut Rng) -> Value {
    let mut it = node(&format!("n{}", rng.usize(..NODES))).allocatable("cpu", pick(rng, &["4", "8", "16"]));
    it = if rng.u8(..8) > 0 { it.zone(pick(rng, &["a", "b", "c"])) } else { it };
    it = sometimes(rng, it, |_, it| it.allocatable("example.com/gpu", "2"));
    it = sometimes(rng, it, |rng, it| it.taint("t", "", pick(rng, &["NoSchedule", "PreferNoSchedule"])));
    it = sometimes(rng, it, |rng, it| it.set("spec.unschedulable", rng.bool()));
    sometimes(rng, it, |_, it| it.push("status.images", json!({"names": ["app:1"], "sizeBytes": 900 << 20})))
        .into()
}

fn random_pod(rng: &mut Rng, name: &str) -> Object<berth_harness::Pod> {
    let app = |rng: &mut Rng| pick(rng, &["x", "y", "z"]);
    let key = |rng: &mut Rng| pick(rng, &[HOSTNAME_LABEL, ZONE_LABEL]);
    let mut it = pod(name).scheduler("other").namespace(pick(rng, &["one", "two"])).app(app(rng));
    it = it
        .request("cpu", pick(rng, &["0", "500m", "2"]))
        .label("apps.kubernetes.io/pod-index", pick(rng, &["0", "1"]));
    it = sometimes(rng, it, |_, it| it.limit("example.com/gpu", "1"));
    it = sometimes(rng, it, |_, it| it.tolerate("t"));
    it = sometimes(rng, it, |_, it| it.set("spec.containers.0.ports", json!([{"hostPort": 80}])));
    it = sometimes(rng, it, |rng, it| it.node_selector(ZONE_LABEL, pick(rng, &["a", "b"])));
    it = sometimes(rng, it, |rng, it| it.spread(app(rng), key(rng)));
    it = sometimes(rng, it, |rng, it| it.affinity(app(rng), key(rng)));
    it = sometimes(rng, it, |rng, it| it.anti_affinity(app(rng), HOSTNAME_LABEL));
    sometimes(rng, it, |rng, it| {
        let term = json!({
            "labelSelector": {"matchLabels": {"apps.kubernetes.io/pod-index": "0"}},
            "namespaceSelector": {"matchLabels": {"team": "red"}},
            "topologyKey": key(rng),
        });
        let list = "spec.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution";
        it.push(list, json!({"weight": rng.u8(1..100), "podAffinityTerm": term}))
    })
}

fn random_object(rng: &mut Rng) -> Value {
    let (name, node) = (format!("p{}", rng.usize(..PODS)), format!("n{}", rng.usize(..NODES)));
    match rng.u8(..12) {
        0..3 => random_node(rng),
        3 => namespace(pick(rng, &["one", "two"])).label("team", pick(rng, &["red", "blue"])).into(),
        4 => json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": "one", "name": "service"},
            "spec": {"selector": {"app": pick(rng, &["x", "y"])}},
        }),
        5 => random_pod(rng, &format!("nominee-{}", name.len())).set("status.nominatedNodeName", node).into(),
        6 => random_pod(rng, &name)
            .on_node(&node)
            .set("metadata.deletionTimestamp", "2027-01-01T00:00:00Z")
            .into(),
        _ => random_pod(rng, &name).on_node(&node).into(),
    }
}

/// Each feasible node's total score, or the reasons why there is none.
fn judge(rig: &Rig, probe: &Arc<Pod>) -> Result<BTreeMap<String, i64>, String> {
    let (profile, snapshot) = (&rig.engine.profiles[0], rig.engine.snapshot());
    let cycle = &mut Cycle { pod: probe, snapshot, state: &mut CycleState::default() };
    let filters = profile.pre_filter(cycle).unwrap();
    let fitting = filters.fitting(snapshot).unwrap();
    let mut uncached = WhatIf::new(&filters, snapshot).unwrap();
    assert!(snapshot.nodes().iter().all(|node| uncached.fits(node).unwrap() == fitting.contains(node)));
    if fitting.is_empty() {
        let diagnosis = filters.diagnose(snapshot).unwrap();
        let mut causes = BTreeMap::<String, usize>::new();
        for node in snapshot.nodes().iter() {
            let objection = uncached.objection(node).unwrap().unwrap();
            assert_eq!(diagnosis.resolvable.contains(node), objection.misfit.evictions_could_help);
            filters
                .describe(objection)
                .unwrap()
                .into_iter()
                .for_each(|it| *causes.entry(it).or_default() += 1);
        }
        let message = diagnosis.to_string();
        assert!(
            causes.iter().all(|(cause, nodes)| message.contains(&format!(" {nodes} {cause}"))),
            "{message}"
        );
        return Err(message);
    }
    let feasible = fitting.into();
    let scorers = profile.pre_score(cycle, &feasible).unwrap();
    let totals = scorers.totals(&feasible, snapshot).unwrap();
    let best = scorers.best(&feasible, &[], snapshot, &mut Rng::with_seed(0)).unwrap();
    assert_eq!(totals.get(feasible.list().binary_search(&best).unwrap()), totals.iter().max());
    Ok(feasible.list().iter().map(|&node| snapshot.view(node).node().name.to_string()).zip(totals).collect())
}

#[test]
fn a_warm_engine_judges_as_a_cold_one_does() {
    let mut outcomes = [0; 2];
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let probes: Vec<_> = (0..8).map(|_| Value::from(random_pod(rng, "probe")).to_string()).collect();
        let mut warm = Rig::new();
        let mut world = BTreeMap::new();
        for change in 0..CHANGES {
            let object = random_object(rng);
            let identity = format!(
                "{} {} {}",
                object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]
            );
            if rng.u8(..3) == 0 {
                world.remove(&identity);
                warm.delete(object);
            } else {
                world.insert(identity, object.clone());
                warm.put(object);
            }
            if rng.u8(..4) == 0 {
                let probe =
                    Arc::new(Pod::from_json(&probes[rng.usize(..probes.len())], &Needs::default()).unwrap());
                let mut cold = Rig::new();
                world.values().for_each(|object| _ = cold.put(object.clone()));
                let verdict = judge(&warm, &probe);
                assert_eq!(verdict, judge(&cold, &probe), "seed {seed}, change {change}");
                outcomes[usize::from(verdict.is_ok())] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "too few refusals or placements: {outcomes:?}");
}

#[test]
fn imagining_a_pod_away_equals_deleting_it() {
    for seed in 0..SEEDS * 4 {
        let rng = &mut Rng::with_seed(seed);
        let mut rig = Rig::new();
        (0..80).for_each(|_| _ = rig.put(random_object(rng)));
        for _ in 0..10 {
            let probe = Value::from(random_pod(rng, "probe")).to_string();
            let probe = Arc::new(Pod::from_json(&probe, &Needs::default()).unwrap());
            let snapshot = rig.engine.snapshot();
            let cycle = &mut Cycle { pod: &probe, snapshot, state: &mut CycleState::default() };
            let filters = rig.engine.profiles[0].pre_filter(cycle).unwrap();
            let mut what_if = WhatIf::new(&filters, snapshot).unwrap();
            let mut leaving: Vec<_> = snapshot.placements().cloned().collect();
            leaving.sort_by(|a, b| a.pod.uid.cmp(&b.pod.uid));
            leaving.retain(|_| rng.u8(..8) == 0);
            leaving.iter().for_each(|it| what_if.remove_pod(&it.pod, it.node).unwrap());
            let fitting = snapshot.nodes().iter().filter(|&node| what_if.fits(node).unwrap());
            let mut imagined: Vec<_> =
                fitting.map(|node| snapshot.view(node).node().name.to_string()).collect();
            imagined.sort();
            drop(what_if);

            leaving.iter().for_each(|it| _ = rig.apply(crate::engine::Change::PodGone(it.pod.uid.clone())));
            let real: Vec<_> = judge(&rig, &probe).unwrap_or_default().into_keys().collect();
            assert_eq!(imagined, real, "seed {seed}");
        }
    }
}
