//! `berth --shadow` beside the real kube-scheduler.

use anyhow::{Result, ensure};
use berth_harness::{
    Api, ControlPlane, ControlPlaneOptions, HOSTNAME_LABEL, Object, Pod, Scheduler, SchedulerCommand, Signal,
    User, ZONE_LABEL, client_from_kubeconfig, eventually, node, pod, pod_group,
};

use crate::cluster::{berth, cpu_pod};

/// Each kind has a rule whose outcome depends on the pods before it.
fn workload(batch: &str, count: usize) -> Vec<Object<Pod>> {
    let [web, db] = ["web", "db"].map(|app| format!("{batch}-{app}"));
    let pod = |index: usize| {
        let pod = cpu_pod(&format!("{batch}-{index}"), "100m").scheduler("default-scheduler");
        match index % 4 {
            0 if index < 16 => pod.app(&db).anti_affinity(&db, HOSTNAME_LABEL),
            1 => pod.affinity(&db, ZONE_LABEL),
            _ => pod.app(&web).spread(&web, ZONE_LABEL),
        }
    };
    (0..count).map(pod).collect()
}

/// Waits until this many placements have a verdict, and returns the metrics.
async fn judged(shadow: &Scheduler, count: u64) -> Result<String> {
    eventually(&format!("{count} verdicts"), || async {
        let (_, metrics) = shadow.get("/metrics", None).await?;
        let verdicts = sum(&metrics, "berth_shadow_placements_total");
        ensure!(verdicts == count, "there are {verdicts}");
        Ok(metrics)
    })
    .await
}

fn sum(metrics: &str, part: &str) -> u64 {
    let samples = metrics.lines().filter(|line| line.contains(part));
    samples.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}

#[tokio::test]
async fn the_shadow_agrees_with_kube_scheduler_and_writes_nothing() -> Result<()> {
    let plane = ControlPlane::start_with(ControlPlaneOptions { audit: true, ..Default::default() }).await?;
    let api = plane.api();
    plane.install_pod_group_crd().await?;
    api.create_all((0..6).map(|it| node(&format!("n{it}")).zone(&format!("z{}", it % 3)))).await?;
    api.create(node("tainted").taint("team", "ml", "NoSchedule")).await?;
    // A daemon would bind the first, give the second a status, and keep the third's.
    api.create(pod("ours")).await?;
    api.create(cpu_pod("too-big", "64")).await?;
    api.create(pod_group("gang", 2)).await?;
    // The audit log has the writes of the shadow's user alone.
    let _stock =
        SchedulerCommand::kube_scheduler().kubeconfig(plane.kubeconfig(User::Admin)).start(&plane).await?;
    let open = "--authorization-always-allow-paths=/readyz,/metrics";
    let mut shadow = berth().flag("--shadow").electing().flag(open).start(&plane).await?;

    for (index, pod) in workload("single", 20).into_iter().enumerate() {
        api.create(pod).await?;
        api.wait_until_bound("default", &format!("single-{index}")).await?;
    }
    let metrics = judged(&shadow, 20).await?;
    assert_eq!(sum(&metrics, r#"verdict="feasible""#), 20, "{metrics}");
    assert_eq!(sum(&metrics, r#"berth_shadow_rank_bucket{profile="berth",le="1"}"#), 20, "{metrics}");

    api.create_all(workload("burst", 80)).await?;
    api.create(pod("stray").scheduler("by-hand")).await?;
    api.bind("default", "stray", "tainted").await?;
    let metrics = judged(&shadow, 101).await?;
    assert_eq!(sum(&metrics, r#"verdict="infeasible""#), 1, "{metrics}");
    assert_eq!(sum(&metrics, r#"plugin="TaintToleration""#), 1, "{metrics}");
    assert_eq!(sum(&metrics, r#"verdict="error""#), 0, "{metrics}");

    shadow.process.signal(Signal::TERM)?;
    assert_eq!(shadow.process.wait_for_exit().await?.code(), Some(0));
    let log = shadow.process.log();
    let warning = log.lines().find(|line| line.contains("infeasible placement")).unwrap_or_default();
    assert!(warning.contains("default/stray") && warning.contains("taint team=ml:NoSchedule"), "{log}");

    // One write by its user shows that the log would have had the shadow's.
    let as_shadow = Api::new(client_from_kubeconfig(&plane.kubeconfig(User::Scheduler)).await?);
    as_shadow.bind("default", "ours", "n0").await?;
    let writes = eventually("the audit log to show the last bind", || async {
        let writes = plane.audit_log()?.read_new()?;
        ensure!(writes.iter().any(|write| write.name == "ours"), "it does not");
        Ok(writes)
    });
    let writes = writes.await?;
    assert_eq!(writes.len(), 1, "{writes:#?}");
    Ok(())
}
