//! A plugin that panics, on the engine's thread and in the tasks that run off it.

mod panicky;
mod third_party;

use std::{env, process, thread};

use anyhow::{Context, Result, ensure};
use berth::plugins::CrossNodePreemption;
use berth_harness::{Referee, Scheduler, SchedulerCommand, claim, eventually, node, pod};
use serde_json::json;

use self::panicky::{Panicky, format_panic};
use crate::{
    cluster::{Cluster, config, cpu_pod},
    pool::URGENT,
};

/// Makes this test's executable act as a Berth that has the plugins.
const IS_BERTH: &str = "BERTH_TEST_HAS_PLUGINS";

const PROFILE: &str = "
- plugins:
    multiPoint:
      enabled: [{name: CrossNodePreemption}, {name: Panicky}]
      disabled: [{name: Coscheduling}, {name: PrioritySort}]
    bind: {enabled: [{name: Panicky}]}";

/// Runs `test`, or else Berth in the child process that [`start_berth`] starts.
fn run_with_plugins(test: impl Future<Output = Result<()>>) -> Result<()> {
    if env::var_os(IS_BERTH).is_none() {
        return tokio::runtime::Runtime::new()?.block_on(test);
    }
    let berth = berth::Command::new().with_plugin("Panicky", Panicky::new);
    let berth = berth.with_plugin(CrossNodePreemption::NAME, CrossNodePreemption::new);
    let berth = berth.with_plugin("Batches", third_party::Batches::new);
    let exit_code = berth.run_with(env::args_os().skip_while(|argument| argument != "--"));
    ensure!(exit_code == process::ExitCode::SUCCESS, "Berth exited with {exit_code:?}");
    Ok(())
}

/// Starts the current test again in a child process. The test harness names each thread after its test.
async fn start_berth(cluster: &Cluster, profile: &str) -> Result<Scheduler> {
    let mut command = process::Command::new(env::current_exe()?);
    let test = thread::current().name().context("the test's thread has no name")?.to_owned();
    command.env(IS_BERTH, "1").args(["--exact", &test, "--nocapture", "--"]);
    SchedulerCommand::berth_through(command).config(config(profile)).start(cluster.plane()).await
}

async fn wait_for_panic(berth: &Scheduler, point: &str) -> Result<()> {
    eventually(&format!("a panic at {point}"), || async {
        ensure!(berth.process.log().contains(&format_panic(point)), "the log lacks it");
        Ok(())
    })
    .await
}

#[test]
fn a_panic_before_the_bind_fails_its_own_pod_and_frees_the_node() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1"), node("n2")]).await?;
        let mut berth = start_berth(&cluster, PROFILE).await?;

        let points = "pre-filter filter divisions describe pre-score score normalize reserve permit pre-bind \
            pre-bind-task group-terms group-admit group-confirm group-confirm-task";
        for point in points.split(' ') {
            cluster.add([cpu_pod(point, "4")]).await?;
            cluster.pending(point, "SchedulerError", "panicked").await?;
            wait_for_panic(&berth, point).await?;
            // These would be bound as soon as only one node fits, since that is not scored.
            if matches!(point, "pre-score" | "score" | "normalize") {
                cluster.delete_pod(point).await?;
            }
        }
        wait_for_panic(&berth, "unreserve").await?;
        cluster.place(cpu_pod("first", "4")).await?;
        cluster.place(cpu_pod("second", "4")).await?;
        assert_eq!(cluster.bound_now("").await?, ["first", "second"]);
        berth.process.ensure_running()
    })
}

#[test]
fn a_panic_during_preemption_evicts_nothing() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1")]).await?;
        cluster.add([cpu_pod("victim", "4").on_node("n1"), cpu_pod("spared", "0").on_node("n1")]).await?;
        let mut berth = start_berth(&cluster, PROFILE).await?;
        let make_preemptor = |name, cpu| cpu_pod(name, cpu).set("spec.priorityClassName", URGENT);

        // DefaultPreemption finds no victims for 5 CPUs, so the later PostFilters run.
        for (point, cpu) in [
            ("room-needed", "4"),
            ("remove-pod", "4"),
            ("add-pod", "4"),
            ("crowds", "5"),
            ("post-filter", "5"),
        ] {
            cluster.add([make_preemptor(point, cpu)]).await?;
            cluster.pending(point, "SchedulerError", &format_panic(point)).await?;
        }
        cluster.catch_up().await?;
        assert!(cluster.terminating().await?.is_empty());
        cluster.add([make_preemptor("preemptor", "4")]).await?;
        cluster.evicted(&["victim"]).await?;
        berth.process.ensure_running()
    })
}

#[test]
fn a_panic_while_a_pod_is_queued_gates_that_pod_alone() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1")]).await?;
        let mut berth = start_berth(&cluster, PROFILE).await?;

        for point in ["pre-enqueue", "group-of"] {
            cluster.add([cpu_pod(point, "4")]).await?;
            wait_for_panic(&berth, point).await?;
        }
        cluster.place(cpu_pod("other", "4")).await?;
        cluster.metric(&berth, r#"scheduler_pending_pods{queue="gated"} 2"#).await?;
        berth.process.ensure_running()
    })
}

#[test]
fn a_panic_in_an_advisory_hook_does_not_stop_the_pod() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::for_volumes().await?;
        let mut berth = start_berth(&cluster, PROFILE).await?;

        cluster.refuse(pod("could-cure"), "2 node(s) were not ready").await?;
        cluster.add([claim("group-in", "fast", "1Gi")]).await?;
        wait_for_panic(&berth, "group-in").await?;
        for point in ["rank", "index", "notices", "group-status", "post-bind", "post-bind-task"] {
            cluster.place(pod(point)).await?;
            wait_for_panic(&berth, point).await?;
        }
        cluster.patch_node("n2", json!({"metadata": {"labels": {"ready": "true"}}})).await?;
        assert_eq!(cluster.bound("could-cure").await?, "n2");
        wait_for_panic(&berth, "could-cure").await?;
        berth.process.ensure_running()
    })
}

#[test]
fn a_pod_keeps_its_reservation_only_if_its_bind_task_panicked() -> Result<()> {
    run_with_plugins(async {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1")]).await?;
        let referee = Referee::start(&cluster.api).await?;
        let mut berth = start_berth(&cluster, PROFILE).await?;

        cluster.add([cpu_pod("bind", "4")]).await?;
        cluster.pending("bind", "SchedulerError", &format_panic("bind")).await?;
        // The task may have sent the bind before it panicked.
        cluster.add([cpu_pod("bind-task", "1")]).await?;
        cluster.event("bind-task", "FailedScheduling").await?;
        cluster.place(cpu_pod("first", "3")).await?;
        cluster.refuse(cpu_pod("second", "1"), "Insufficient cpu").await?;

        cluster.patch_node("n1", json!({"spec": {"unschedulable": true}})).await?;
        wait_for_panic(&berth, "settle").await?;
        cluster.patch_node("n1", json!({"spec": {"unschedulable": false}})).await?;
        cluster.refuse(cpu_pod("third", "1"), "Insufficient cpu").await?;
        cluster.delete_pod("third").await?;
        cluster.delete_pod("bind-task").await?;
        assert_eq!(referee.settle(3).await?, 2);
        berth.process.ensure_running()
    })
}
