//! The volume plugins, on storage that keeps changing.
//!
//! A probe has a spread constraint that no node meets, and that plugin comes after the volume plugins. So its
//! refusal counts the nodes that each of them stops and the nodes that pass, and it binds no claim. That
//! makes a probe safe to repeat while one scheduler's watches are behind the other's. [`binding`] binds claims.

mod binding;
mod differences;
mod generate;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Api, ControlPlane, Scheduler, SchedulerCommand, configuration, eventually_within, path_of,
};
use serde_json::{Value, json};

use self::differences::Differences;
use self::generate::FAMILIES;
use crate::answer::{Answer, ask_and_withdraw};
use crate::generate::{Dice, without_nulls};
use crate::setting;

const DEFAULT_PROBES: u64 = 200;
const LONGEST_LAG: Duration = Duration::from_secs(30);

/// A part of each reason that a run must meet. The last is that of a node that passes.
const REASONS: [&str; 10] = [
    "no available disk",
    "ReadWriteOncePod",
    "max volume count",
    "PersistentVolume's node affinity",
    "didn't find available persistent volumes",
    "enough free storage",
    "no available volume zone",
    "unbound immediate",
    "not found",
    "missing required label",
];

#[tokio::test]
async fn volumes_stop_the_same_nodes_for_the_same_reasons() -> Result<()> {
    let probes = setting("BERTH_DIFFERENTIAL_PROBES", DEFAULT_PROBES)?;
    let seed = setting("BERTH_DIFFERENTIAL_SEED", 1)?;
    let plane = ControlPlane::start().await?;
    let (api, dice) = (plane.api(), &mut Dice::new(seed));
    for family in &FAMILIES {
        for index in 0..family.size {
            create(api, &(family.make)(dice, index)).await?;
        }
    }
    let _schedulers = start_schedulers(&plane, json!({})).await?;

    let (mut met, mut inexact_count) = ([0; REASONS.len()], 0);
    for round in 0..probes {
        for _ in 0..dice.number(1..=3) {
            change(api, dice).await?;
        }
        let probe = generate::probe(dice);
        let differences = Differences::find(api, &probe).await?;
        inexact_count += usize::from(differences != Differences::default());
        let what = format!("the same answer in round {round} of seed {seed}, for {probe}");
        let answer = eventually_within(LONGEST_LAG, &what, || async {
            let expected = ask_and_withdraw(api, "oracle", &probe).await?;
            let actual = ask_and_withdraw(api, "berth", &probe).await?;
            ensure!(differences.allow(&expected, &actual), "kube-scheduler: {expected:?}\nBerth: {actual:?}");
            Ok(actual)
        });
        let answer = answer.await?;
        for (count, reason) in met.iter_mut().zip(REASONS) {
            *count += usize::from(matches!(&answer, Answer::Refused(why) if why.contains(reason)));
        }
    }
    met.iter().zip(REASONS).for_each(|(count, reason)| println!("{count:>6}  refused with {reason:?}"));
    println!("{inexact_count:>6}  subject to a documented difference");
    ensure!(probes < DEFAULT_PROBES || !met.contains(&0), "some reason never came up");
    Ok(())
}

/// Starts Berth as `berth` and kube-scheduler as `oracle`, with the same `plugins`.
async fn start_schedulers(plane: &ControlPlane, plugins: Value) -> Result<(Scheduler, Scheduler)> {
    let config =
        |name: &str| configuration(&json!([{"schedulerName": name, "plugins": plugins}])).to_string();
    let berth = SchedulerCommand::berth(env!("CARGO_BIN_EXE_berth")).config(config("berth"));
    let oracle = SchedulerCommand::kube_scheduler().config(config("oracle"));
    tokio::try_join!(berth.quiet().start(plane), oracle.quiet().start(plane))
}

async fn create(api: &Api, object: &Value) -> Result<()> {
    api.create(without_nulls(object.clone())).await.with_context(|| format!("creating {object}"))?;
    if object["status"]["phase"].is_string() {
        api.patch(&format!("{}/status", path_of(object)?), json!({"status": object["status"]})).await?;
    }
    Ok(())
}

/// Updates, replaces or deletes one object.
async fn change(api: &Api, dice: &mut Dice) -> Result<()> {
    let family = &FAMILIES[dice.index(FAMILIES.len())];
    let index = dice.index(family.size);
    let new = (family.make)(dice, index);
    let path = path_of(&new)?;
    if api.get(&path).await.is_ok() {
        if let Some(patch) = (family.update)(&new).filter(|_| !family.replaceable || dice.chance(50)) {
            return api.patch(&path, patch).await.map(drop);
        }
        api.purge(&path).await?;
        if dice.chance(5) {
            return Ok(());
        }
    }
    create(api, &new).await
}
