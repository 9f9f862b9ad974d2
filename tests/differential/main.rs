//! Compares Berth's decisions with kube-scheduler's, on seeded random clusters that keep changing.
//!
//! `BERTH_DIFFERENTIAL_PROBES` sets the length of the run, and `BERTH_DIFFERENTIAL_SEED` the seed of its
//! first cluster. Each later cluster takes the next seed. Pass `--nocapture` to see what the probes covered.

mod answer;
mod barrier;
mod cluster;
mod decoding;
mod devices;
mod duel;
mod equivalents;
mod generate;
mod nominees;
mod preemption;
mod scores;
mod tally;
mod volumes;
mod world;

use std::env::{self, VarError};

use anyhow::{Context, Result, ensure};
use berth_harness::ControlPlane;

use crate::duel::Duel;
use crate::tally::Tally;

const DEFAULT_PROBES: u64 = 750;
const PROBES_PER_CLUSTER: u64 = 125;

#[tokio::test]
async fn berth_picks_a_top_scoring_node_or_refuses_in_the_same_words() -> Result<()> {
    let probes = setting("BERTH_DIFFERENTIAL_PROBES", DEFAULT_PROBES)?;
    let first_seed = setting("BERTH_DIFFERENTIAL_SEED", 1)?;
    let plane = ControlPlane::start().await?;
    cluster::prepare(plane.api()).await?;

    let (mut tally, mut failed_seeds) = (Tally::default(), Vec::new());
    for index in 0..probes.div_ceil(PROBES_PER_CLUSTER) {
        let seed = first_seed.wrapping_add(index);
        let mut duel = Duel::start(&plane, seed).await.with_context(|| format!("seed {seed}"))?;
        for _ in 0..PROBES_PER_CLUSTER.min(probes - index * PROBES_PER_CLUSTER) {
            if let Err(error) = duel.round(&mut tally).await {
                println!("seed {seed}: {error:#}\n{}", duel.berth.process.log_tail());
                failed_seeds.push(seed);
                break;
            }
        }
        println!("seed {seed}: {} probes so far", tally.probes);
    }

    println!("{tally}");
    ensure!(failed_seeds.is_empty(), "these values of BERTH_DIFFERENTIAL_SEED fail: {failed_seeds:?}");
    if probes < DEFAULT_PROBES {
        println!("this run is too short to judge its variety");
        return Ok(());
    }
    tally.ensure_varied()
}

fn setting(name: &str, default: u64) -> Result<u64> {
    match env::var(name) {
        Err(VarError::NotPresent) => Ok(default),
        text => {
            text?.parse().ok().filter(|value| *value > 0).with_context(|| format!("{name} must be above 0"))
        }
    }
}
