//! `cargo xtask soak`: rounds of churn, each under a fault, with a referee that watches every bind.

mod churn;
mod faults;
mod replicas;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_harness::{ControlPlane, ControlPlaneOptions, FaultProxy, Referee};

use self::churn::Churn;
use self::faults::{Stage, Trouble};
use self::replicas::Replicas;
use crate::{cargo, table};

/// A pod needs a bind and an event, and perhaps some statuses. Far more than that is a storm of retries.
const REQUESTS_PER_POD: f64 = 6.0;
const REQUESTS_PER_SECOND: f64 = 30.0;
/// Memory counts as flat if it grows by no more than this share, between the last two quarters of a process.
const GROWTH: f64 = 0.1;
/// How many rounds one leader must serve for its memory to be checked.
const MIN_LEADER_ROUNDS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value = "30m")]
    duration: kube::core::Duration,
    /// Run this berth executable, and build nothing
    #[arg(long, value_name = "PATH")]
    berth: Option<PathBuf>,
    /// Chooses the workloads and the order of the faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(!args.duration.is_negative(), "--duration is negative");
    let berth = args.berth.map_or_else(|| cargo::build_berth("release"), Ok)?;
    let (duration, seed) = (Duration::from(args.duration), args.seed.unwrap_or_else(|| fastrand::u64(..)));
    eprintln!("Soaking for {duration:?} with --seed {seed}");
    let options = ControlPlaneOptions { apiserver_flags: &["--event-ttl=1m"], ..Default::default() };
    let plane = ControlPlane::start_with(options).await?;
    plane.install_pod_group_crd().await?;
    plane.api().create(churn::spare_class()).await?;
    plane.api().create_all(churn::nodes()).await?;
    let proxy = FaultProxy::start(&plane).await?;
    let replicas = Replicas::start(&plane, berth, proxy.kubeconfig()).await?;
    let stage = Stage { plane: &plane, proxy: &proxy, replicas: &replicas };

    let outcome = tokio::select! {
        outcome = soak(&stage, duration, fastrand::Rng::with_seed(seed)) => outcome,
        failure = replicas.supervise() => failure,
    };
    if outcome.is_err() {
        eprintln!("{}", replicas.logs().await);
    }
    outcome
}

async fn soak(stage: &Stage<'_>, duration: Duration, mut dice: fastrand::Rng) -> Result<()> {
    let api = stage.plane.api();
    let (referee, mut churn) = (Referee::start(api).await?, Churn::new(dice.fork()));
    let (mut deck, mut rounds, mut memory) = (Vec::new(), BTreeMap::<_, usize>::new(), Vec::new());
    let start = Instant::now();
    let mut extra_rounds = 0..MIN_LEADER_ROUNDS;
    while start.elapsed() < duration
        || (find_longest_term(&memory).len() < MIN_LEADER_ROUNDS && extra_rounds.next().is_some())
    {
        if deck.is_empty() {
            deck = Trouble::ALL.to_vec();
            dice.shuffle(&mut deck);
        }
        // After half time one leader works on without a break, so that a leak has time to show.
        let spares_leader = start.elapsed() > duration / 2;
        let trouble = deck.pop().filter(|it| !(spares_leader && it.is_harsh())).unwrap_or(Trouble::None);
        let (began, created) = (Instant::now(), churn.created());

        let round = async {
            tokio::try_join!(churn.turn_over(api), stage.suffer(trouble))?;
            referee.settle(churn.pods()).await
        };
        let bound = round.await.with_context(|| format!("under {trouble:?}"))?;
        let evictions = stage.proxy.count(|call| call.method == "DELETE");
        let (requests, seconds) = (stage.proxy.take_calls().len(), began.elapsed().as_secs_f64());
        let pods = churn.created() - created + churn.pods() - bound;
        let allowed = REQUESTS_PER_POD * pods as f64 + REQUESTS_PER_SECOND * seconds;
        ensure!(requests as f64 <= allowed, "{requests} requests for {pods} pods under {trouble:?}");

        let (leader, mebibytes) = stage.replicas.memory_of_leader().await?;
        memory.push((leader, mebibytes));
        *rounds.entry(format!("{trouble:?}")).or_default() += 1;
        eprintln!(
            "{:>5} s {:>7} pods {mebibytes:>6.1} MiB in process {leader}  {trouble:?}: {seconds:.1} s, {requests} requests, {evictions} evictions, {} wait",
            start.elapsed().as_secs(),
            churn.created(),
            churn.pods() - bound,
        );
    }
    table::print(
        "Faults",
        ["Fault", "Rounds"],
        rounds.into_iter().map(|(name, count)| [name, count.to_string()]),
    );
    println!("\n{} pods in {} s, and no violation.", churn.created(), start.elapsed().as_secs());
    judge_memory(&memory)
}

/// The longest run of `samples` with one leader.
fn find_longest_term(samples: &[(u32, f64)]) -> &[(u32, f64)] {
    samples.chunk_by(|a, b| a.0 == b.0).max_by_key(|term| term.len()).unwrap_or_default()
}

/// `samples` has each round's leader, and its memory.
fn judge_memory(samples: &[(u32, f64)]) -> Result<()> {
    let life = find_longest_term(samples);
    ensure!(
        life.len() >= MIN_LEADER_ROUNDS,
        "the memory check needs a leader that served {MIN_LEADER_ROUNDS} rounds, and the longest served {}",
        life.len()
    );
    let quarter = life.len() / 4;
    let mean = |quarters_back: usize| {
        let part = &life[life.len() - quarters_back * quarter..][..quarter];
        part.iter().map(|(_, mebibytes)| mebibytes).sum::<f64>() / quarter as f64
    };
    let (before, after) = (mean(2), mean(1));
    println!(
        "The longest leader served {} rounds, with {before:.1} MiB in the third quarter and {after:.1} MiB in the last.",
        life.len()
    );
    ensure!(after <= before * (1.0 + GROWTH), "memory is not flat");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_check_needs_a_lasting_leader_without_growth() {
        let check = |get_sample: fn(u32) -> (u32, f64)| {
            judge_memory(&(0..16).map(get_sample).collect::<Vec<_>>()).map_err(|error| error.to_string())
        };
        assert_eq!(check(|round| (round / 8, 50.0)), Ok(()));
        assert!(check(|round| (round / 7, 50.0)).is_err_and(|error| error.contains("the longest served 7")));
        assert!(check(|round| (1, 10.0 * f64::from(round))).is_err_and(|error| error.contains("not flat")));
    }
}
