//! Binds pods with unbound claims, and compares the nodes, the chosen volumes and the selected nodes.
//!
//! Each scheduler gets its own copy of each scenario, under other names and classes, so nothing has to be
//! undone. kube-controller-manager binds the claims, and the test plays the provisioner.

use std::{collections::HashSet, convert::Infallible};

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Api, CSI_DRIVER, ControlPlane, HOSTNAME_LABEL, SELECTED_NODE, ZONE_LABEL, claim, csi_driver, eventually,
    manual_class, node, pod, storage_class, storage_pool, volume,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::start_schedulers;
use crate::answer::{Answer, ask_and_withdraw};
use crate::generate::{Dice, without_nulls};
use crate::setting;

const SCENARIO_COUNT: u64 = 16;
const SCHEDULERS: [&str; 2] = ["oracle", "berth"];
const NODES: [(&str, &str); 4] = [("n0", "a"), ("n1", "a"), ("n2", "b"), ("n3", "c")];
const CLAIM_COUNT: usize = 6;
const PROVISIONED: &str = "provisioned";

struct Scenario {
    /// The start of each object's name.
    prefix: String,
    objects: Vec<Value>,
    pods: Vec<Value>,
}

/// A pod's answer, and then the state of each claim, with names that lack the scenario's prefix.
#[derive(Debug, PartialEq)]
struct Outcome {
    answer: Answer,
    claims: Vec<ClaimState>,
}

#[derive(Debug, PartialEq)]
struct ClaimState {
    volume: Option<String>,
    selected_node: Option<String>,
}

fn pick_domain(dice: &mut Dice) -> (&'static str, &'static str) {
    let (node, zone) = dice.pick(&NODES);
    if dice.chance(40) { (HOSTNAME_LABEL, node) } else { (ZONE_LABEL, zone) }
}

impl Scenario {
    fn generate(scheduler: &str, seed: u64) -> Self {
        let (dice, prefix) = (&mut Dice::new(seed), format!("{scheduler}-{seed}-"));
        let name = |suffix: &str| format!("{prefix}{suffix}");
        let (manual, csi) = (name("manual"), name("csi"));
        let term = json!({"matchLabelExpressions": [{"key": ZONE_LABEL, "values": dice.several(2..=3, &["a", "b", "c"])}]});
        let mut objects: Vec<Value> =
            vec![manual_class(&manual).into(), storage_class(&csi).push("allowedTopologies", term).into()];
        for index in 0..3 {
            // The capacity is ample, since only Berth sums claims.
            let pool = storage_pool(&name(&format!("pool-{index}")), &csi, "1Ti", pick_domain(dice));
            objects.push(pool.set("maximumVolumeSize", format!("{}Gi", dice.number(2..=4))).into());
        }
        for index in 0..10 {
            // No two sizes are equal, since kube-scheduler chooses between equals at random.
            let (size, (label, value)) = (1024 * dice.number(1..=5) + index, pick_domain(dice));
            let class = dice.pick(&[&manual, &manual, &manual, &csi]);
            let volume = volume(&name(&format!("volume-{index}")), class, &format!("{size}Mi"));
            objects
                .push(volume.reachable_from(label, value).label("tier", dice.pick(&["gold", "tin"])).into());
        }
        let claims: Vec<_> = (0..CLAIM_COUNT).map(|index| name(&format!("claim-{index}"))).collect();
        for name in &claims {
            let claim = claim(name, dice.pick(&[&manual, &csi]), &format!("{}Gi", dice.number(1..=3)));
            let claim = claim.label("scenario", prefix.trim_end_matches('-'));
            let selector = dice.maybe(15, |_| json!({"matchLabels": {"tier": "gold"}}));
            objects.push(without_nulls(claim.set("spec.selector", selector).into()));
        }
        let pods = dice.list(4..=4, |dice| {
            // Distinct weights leave one best node among any that are feasible.
            let first = dice.index(NODES.len());
            let preferences =
                NODES.iter().cycle().skip(first).zip([100, 75, 50, 25]).map(|((node, _), weight)| {
                    let requirement = json!({"key": HOSTNAME_LABEL, "operator": "In", "values": [node]});
                    json!({"weight": weight, "preference": {"matchExpressions": [requirement]}})
                });
            let path = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
            let pod = pod(&name("pod")).set(path, preferences.collect::<Value>());
            dice.several(1..=3, &claims).iter().fold(pod, |pod, claim| pod.claim(claim)).into()
        });
        Self { prefix, objects, pods }
    }

    async fn run(&self, api: &Api, scheduler: &str) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for pod in &self.pods {
            let answer = tokio::select! {
                answer = ask_and_withdraw(api, scheduler, pod) => answer?,
                Err(error) = self.run_provisioner(api) => return Err(error),
            };
            let read_state = |claim: &Value| ClaimState {
                volume: claim["spec"]["volumeName"].as_str().map(|name| name.replace(&self.prefix, "")),
                selected_node: claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(String::from),
            };
            outcomes.push(Outcome {
                answer,
                claims: self.get_claims(api).await?.iter().map(read_state).collect(),
            });
        }
        Ok(outcomes)
    }

    async fn get_claims(&self, api: &Api) -> Result<Vec<Value>> {
        let selector = format!("scenario%3D{}", self.prefix.trim_end_matches('-'));
        api.list(&format!("/api/v1/namespaces/default/persistentvolumeclaims?labelSelector={selector}")).await
    }

    /// Creates a volume for each unbound claim that has a selected node, until it is dropped or fails.
    async fn run_provisioner(&self, api: &Api) -> Result<Infallible> {
        let mut provisioned = HashSet::new();
        loop {
            let claim = eventually("a claim with a selected node", || async {
                let is_due = |claim: &Value| {
                    claim["metadata"]["annotations"][SELECTED_NODE].is_string()
                        && claim["spec"]["volumeName"].is_null()
                        && !provisioned.contains(&claim["metadata"]["uid"])
                };
                self.get_claims(api).await?.into_iter().find(is_due).context("there is none")
            })
            .await?;
            let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
            let [name, class, size, node] = [
                &metadata["name"],
                &spec["storageClassName"],
                &spec["resources"]["requests"]["storage"],
                &metadata["annotations"][SELECTED_NODE],
            ]
            .map(|field| field.as_str().unwrap_or_default());
            let volume =
                volume(&format!("{name}-{PROVISIONED}"), class, size).reachable_from(HOSTNAME_LABEL, node);
            api.create(volume.kept_for(name).set("spec.claimRef.uid", metadata["uid"].clone())).await?;
            provisioned.insert(metadata["uid"].clone());
        }
    }
}

#[tokio::test]
async fn pods_get_the_same_nodes_and_claims_the_same_volumes() -> Result<()> {
    let first_seed = setting("BERTH_DIFFERENTIAL_SEED", 1)?;
    let plane = ControlPlane::start().await?;
    let api = plane.api();
    let _controllers = plane.start_volume_controllers().await?;
    api.create_all(NODES.map(|(name, zone)| node(name).zone(zone))).await?;
    api.create(csi_driver(CSI_DRIVER).set("spec.storageCapacity", true)).await?;
    let seeds = (0..SCENARIO_COUNT).map(|index| first_seed.wrapping_add(index));
    let scenarios: Vec<_> =
        seeds.map(|seed| (seed, SCHEDULERS.map(|it| Scenario::generate(it, seed)))).collect();
    let copies = || scenarios.iter().flat_map(|(_, copies)| copies);
    // The controller binds a claim at once unless it has seen the claim's class.
    api.create_all(copies().flat_map(|it| it.objects.clone()).filter(|it| !is_claim(it))).await?;
    eventually("the volumes to be available", || async {
        let volumes = api.list("/api/v1/persistentvolumes").await?;
        ensure!(volumes.iter().all(|volume| volume["status"]["phase"] == "Available"), "one is pending");
        Ok(())
    })
    .await?;
    api.create_all(copies().flat_map(|it| it.objects.clone()).filter(is_claim)).await?;
    let plugins = json!({"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeAffinity"}]}});
    let _schedulers = start_schedulers(&plane, plugins).await?;

    let comparisons = stream::iter(&scenarios).map(|(seed, [oracle, berth])| async move {
        let (expected, actual) = tokio::try_join!(oracle.run(api, "oracle"), berth.run(api, "berth"))?;
        ensure!(actual == expected, "seed {seed}\nkube-scheduler: {expected:#?}\nBerth: {actual:#?}");
        Ok(actual)
    });
    let outcomes: Vec<_> = comparisons.buffer_unordered(4).try_collect().await?;

    let answers = outcomes.iter().flatten().map(|outcome| &outcome.answer);
    let bound_count = answers.clone().filter(|answer| matches!(answer, Answer::Bound(_))).count();
    let claims = outcomes.iter().filter_map(|it| it.last()).flat_map(|outcome| &outcome.claims);
    let (provisioned, existing): (Vec<_>, Vec<_>) =
        claims.filter_map(|it| it.volume.as_ref()).partition(|name| name.ends_with(PROVISIONED));
    let counts = [bound_count, answers.count() - bound_count, existing.len(), provisioned.len()];
    println!("bound pods, unschedulable pods, existing volumes, provisioned volumes: {counts:?}");
    ensure!(!counts.contains(&0), "some outcome never came up");
    Ok(())
}

fn is_claim(object: &Value) -> bool {
    object["kind"] == "PersistentVolumeClaim"
}
