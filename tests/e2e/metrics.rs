//! Dashboards that were made for kube-scheduler must work.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use anyhow::Result;
use berth_harness::{Call, Fault, Scheduler, SchedulerCommand, Scratch, Tool, node, output_of, pod};

use crate::cluster::{Cluster, cpu_pod};

/// Not yet stable, but it replaced a stable metric.
const SLI_DURATION: &str = "scheduler_pod_scheduling_sli_duration_seconds";

/// Has one pod bound and one refused, and returns the metrics once they show both.
async fn scrape_after_work(cluster: &Cluster, scheduler: &Scheduler, profile: &str) -> Result<String> {
    cluster.place(pod(&format!("{profile}-small")).scheduler(profile)).await?;
    cluster.refuse(cpu_pod(&format!("{profile}-big"), "5").scheduler(profile), "Insufficient cpu").await?;
    let expected = [
        format!(r#"scheduler_schedule_attempts_total{{profile="{profile}",result="scheduled"}} 1"#),
        format!(r#"scheduler_schedule_attempts_total{{profile="{profile}",result="unschedulable"}} 1"#),
        format!(r#"{SLI_DURATION}_count{{attempts="1"}} 1"#),
        r#"scheduler_pending_pods{queue="unschedulable"} 1"#.into(),
        r#"scheduler_pending_pods{queue="active"} 0"#.into(),
        r#"scheduler_queue_incoming_pods_total{event="UnschedulablePodAdd",queue="active"} 2"#.into(),
        "scheduler_pod_scheduling_attempts_count 1".into(),
    ];
    let mut text = String::new();
    for sample in &expected {
        text = cluster.metric(scheduler, sample).await?;
    }
    Ok(text)
}

/// A family's type, and its series by name and label keys. Bucket bounds count too, since queries name them.
fn outline(text: &str, family: &str) -> BTreeSet<String> {
    let series = |line: &str| {
        let sample = line.rsplit_once(' ')?.0;
        let (name, labels) = sample.split_once('{').unwrap_or((sample, ""));
        let pairs = labels.trim_end_matches('}').split(',').filter_map(|pair| pair.split_once('='));
        let keys: BTreeSet<_> =
            pairs.map(|(key, value)| (key, if key == "le" { value } else { "" })).collect();
        matches!(name.strip_prefix(family)?, "" | "_bucket" | "_sum" | "_count")
            .then(|| format!("{name} {keys:?}"))
    };
    let kind = text.lines().find(|line| line.starts_with(&format!("# TYPE {family} ")));
    text.lines().filter_map(series).chain(kind.map(str::to_owned)).collect()
}

#[tokio::test]
async fn stable_metrics_have_kube_schedulers_names_labels_and_buckets() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let stock = SchedulerCommand::kube_scheduler().start(cluster.plane()).await?;
    let theirs = scrape_after_work(&cluster, &stock, "default-scheduler").await?;
    let ours = scrape_after_work(&cluster, &cluster.start().await?, "berth").await?;

    let helps = theirs.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split_once(" [STABLE]"));
    let stable: Vec<_> = helps.map(|(name, _)| name).filter(|name| name.starts_with("scheduler_")).collect();
    assert!(stable.len() >= 8, "{stable:?}");
    for family in stable.into_iter().chain([SLI_DURATION]) {
        assert_eq!(outline(&ours, family), outline(&theirs, family), "{family}");
    }
    Ok(())
}

#[tokio::test]
async fn promtool_accepts_the_metrics() -> Result<()> {
    let promtool = Tool::Promtool.path().await?;
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let text = scrape_after_work(&cluster, &cluster.start().await?, "berth").await?;

    let files = Scratch::new()?;
    let input = File::open(files.write("metrics", text)?)?;
    output_of(Command::new(promtool).args(["check", "metrics"]).stdin(input)).map(drop)
}

#[tokio::test]
async fn writes_of_plugins_and_of_the_writer_are_counted_by_result() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;
    for fault in [Fault::Status(403), Fault::Status(409), Fault::Throttle(1)] {
        proxy.inject_times(1, fault, Call::is_bind);
    }
    for fault in [Fault::DropReply, Fault::Status(404)] {
        proxy.inject_times(1, fault, |call| call.is_status_of("pods/huge"));
    }

    cluster.add([pod("web"), cpu_pod("huge", "5")]).await?;
    let binds = ["failure", "conflict", "throttled", "success"].map(|result| ("pods/binding", result));
    for (resource, result) in
        binds.into_iter().chain([("pods/status", "failure"), ("pods/status", "not_found")])
    {
        let sample = format!(r#"scheduler_api_writes_total{{resource="{resource}",result="{result}"}} 1"#);
        cluster.metric(&berth, &sample).await?;
    }
    // Access reviews are posted too, but are not writes.
    cluster
        .metric(&berth, r#"scheduler_api_writes_total{resource="other",result="success"} 0"#)
        .await
        .map(drop)
}
