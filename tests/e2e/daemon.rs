//! The process as an operator sees it: endpoints, logs and signals.

mod credentials;

use anyhow::{Result, ensure};
use berth_harness::{Fault, Scheduler, Signal, User, eventually, node, pod};
use serde_json::Value;

use crate::cluster::{Cluster, berth};

#[tokio::test]
async fn health_is_open_but_metrics_need_a_token_with_the_right() -> Result<()> {
    let cluster = Cluster::new().await?;
    let berth = cluster.start().await?;

    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(berth.get(path, None).await?.0, 200, "{path}");
    }
    let [unprivileged, reader] =
        [User::Unprivileged, User::MetricsReader].map(|user| cluster.plane().token(user));
    for (token, expected) in
        [(None, 403), (Some("forged"), 401), (Some(&unprivileged), 403), (Some(&reader), 200)]
    {
        let (status, body) = berth.get("/metrics", token).await?;
        assert_eq!(status, expected, "{body}");
        assert_eq!(body.contains("scheduler_pending_pods"), expected == 200, "{body}");
    }
    Ok(())
}

#[tokio::test]
async fn a_flag_opens_metrics_to_anyone() -> Result<()> {
    let cluster = Cluster::new().await?;
    let berth =
        berth().flag("--authorization-always-allow-paths=/readyz,/metrics").start(cluster.plane()).await?;
    assert_eq!(berth.get("/metrics", None).await?.0, 200);
    Ok(())
}

/// Waits until `/readyz` fails with each of these lines.
async fn unready(berth: &Scheduler, lines: &[&str]) -> Result<()> {
    eventually("readiness to name what is missing", || async {
        let (status, body) = berth.get("/readyz", None).await?;
        let is_there = |line: &&str| body.lines().any(|it| it.ends_with(line));
        ensure!(status.is_server_error() && lines.iter().all(is_there), "{status}: {body}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn berth_is_alive_but_not_ready_while_it_may_not_list_or_watch_a_kind() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let waiting = cluster.api.create(pod("web")).await?;
    let proxy = cluster.proxy().await?;
    let list = proxy.inject(Fault::Status(403), |call| call.path.ends_with("/csistoragecapacities"));
    let watch = proxy.inject(Fault::Status(403), |call| call.path == "/api/v1/nodes" && call.is_watch());
    let busy = proxy.inject(Fault::Status(429), |call| call.is_watch_of("pods"));
    let mut berth = berth().kubeconfig(proxy.kubeconfig()).spawn(cluster.plane()).await?;

    list.wait_for_hits(2).await?;
    unready(&berth, &["cannot list csistoragecapacities.storage.k8s.io", "cannot watch nodes"]).await?;
    unready(&berth, &["cannot watch pods"]).await?;
    assert_eq!(berth.get("/livez", None).await?.0, 200);
    assert_eq!(cluster.pod("web").await?, waiting, "no pod is judged before the first sync");

    list.lift();
    watch.lift();
    busy.lift();
    berth.wait_until_ready().await?;
    cluster.bound("web").await.map(drop)
}

#[tokio::test]
async fn readiness_names_the_rights_that_an_empty_role_lacks() -> Result<()> {
    let cluster = Cluster::new().await?;
    let command = berth().electing().kubeconfig(cluster.plane().kubeconfig(User::Unprivileged));
    let missing = [
        "cannot list pods",
        "cannot create pods/binding",
        "cannot patch pods/status",
        "cannot create events.events.k8s.io",
        "cannot get leases.coordination.k8s.io kube-system/berth",
        "cannot update leases.coordination.k8s.io kube-system/berth",
    ];
    unready(&command.spawn(cluster.plane()).await?, &missing).await
}

#[tokio::test]
async fn every_json_log_line_is_an_object() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let mut berth = berth().flag("--logging-format=json").flag("-v=4").start(cluster.plane()).await?;
    cluster.place(pod("logged")).await?;
    berth.process.signal(Signal::TERM)?;
    berth.process.wait_for_exit().await?;

    let log = berth.process.log();
    assert!(log.contains("logged"), "a verbose log names the pods that were bound");
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry.is_object()), "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn sigterm_and_sigint_end_the_process_with_success() -> Result<()> {
    let cluster = Cluster::new().await?;
    for signal in [Signal::TERM, Signal::INT] {
        let mut berth = cluster.start().await?;
        berth.process.signal(signal)?;
        assert_eq!(berth.process.wait_for_exit().await?.code(), Some(0), "{signal:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_absent_api_is_logged_once() -> Result<()> {
    let cluster = Cluster::new().await?;
    let log = cluster.start().await?.process.log();
    assert_eq!(log.matches("devicetaintrules").count(), 1, "{log}");
    Ok(())
}

#[tokio::test]
async fn an_absent_version_does_not_hide_the_failure_of_another() -> Result<()> {
    let cluster = Cluster::new().await?;
    let proxy = cluster.proxy().await?;
    let lists = proxy.inject(Fault::Status(500), |call| call.path.ends_with("/v1alpha3/devicetaintrules"));
    let berth = berth().kubeconfig(proxy.kubeconfig()).spawn(cluster.plane()).await?;
    lists.wait_for_hits(1).await?;
    unready(&berth, &["/v1alpha3: cannot list devicetaintrules.resource.k8s.io"]).await?;
    assert!(
        !berth
            .process
            .log()
            .lines()
            .any(|it| it.contains("does not serve") && it.contains("devicetaintrules"))
    );
    Ok(())
}
