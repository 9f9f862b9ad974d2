//! Statuses, evictions and binds that are rejected.

use anyhow::{Result, ensure};
use berth_harness::{Call, Fault, Flow, Port, Signal, User, eventually, node, pod, pod_group};
use http::Method;
use serde_json::{Value, json};

use crate::cluster::{Cluster, POD_GROUPS, berth, config, cpu_pod, members};
use crate::mock_extender::MockExtender;
use crate::preemption::{full_nodes, urgent};

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/berth";

/// Removes the rules for `resources` from Berth's role, waits until that applies, and returns the original rules.
async fn revoke_permissions(cluster: &Cluster, verb: &str, resources: &[&str]) -> Result<Value> {
    let original_rules = cluster.api.get(ROLE).await?["rules"].take();
    let mut rules = original_rules.as_array().cloned().unwrap_or_default();
    rules.retain(|rule| resources.iter().all(|resource| rule["resources"][0] != *resource));
    cluster.api.patch(ROLE, json!({"rules": rules})).await?;
    let (resource, subresource) = resources[0].split_once('/').unwrap_or((resources[0], ""));
    let attributes = json!({"verb": verb, "resource": resource, "subresource": subresource});
    let review = json!({"spec": {"user": User::Scheduler.name(), "resourceAttributes": attributes}});
    eventually("the role to be updated", || async {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        ensure!(cluster.api.post(path, review.clone()).await?["status"]["allowed"] == false);
        Ok(())
    })
    .await?;
    Ok(original_rules)
}

#[tokio::test]
async fn forbidden_statuses_are_written_once_the_role_is_corrected() -> Result<()> {
    let cluster = Cluster::without_crd().await?;
    cluster.plane().install_pod_group_crd().await?;
    cluster.add([node("n1")]).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    let rules = revoke_permissions(&cluster, "patch", &["pods/status", "podgroups/status"]).await?;

    cluster.add([pod_group("job", 2), pod_group("replaced", 2)]).await?;
    cluster.add([cpu_pod("huge", "5"), pod("late").node_selector("disk", "ssd")]).await?;
    cluster.add(members("job", 1, "1").into_iter().chain(members("replaced", 1, "1"))).await?;
    let wait_until_forbidden = async |objects: &[&str]| {
        eventually("the statuses to be forbidden", || async {
            let failures = proxy.list_failed_calls();
            let is_forbidden =
                |object: &&str| failures.iter().any(|(call, code)| call.is_status_of(object) && *code == 403);
            ensure!(objects.iter().all(is_forbidden), "the failures are {failures:?}");
            Ok(())
        })
        .await
    };
    wait_until_forbidden(&["pods/huge", "pods/late", "podgroups/job", "podgroups/replaced"]).await?;
    // Neither a bound pod nor a new group of the same name may get the rejected status.
    cluster.patch_node("n1", json!({"metadata": {"labels": {"disk": "ssd"}}})).await?;
    cluster.bound("late").await?;
    cluster.delete_pod("replaced-0").await?;
    cluster.api.delete(&format!("{POD_GROUPS}/replaced")).await?;
    cluster.add([pod_group("sentinel", 1)]).await?;
    cluster.place(pod("sentinel-0").group("sentinel")).await?;
    wait_until_forbidden(&["podgroups/sentinel"]).await?;
    cluster.add([pod_group("replaced", 1)]).await?;

    cluster.api.patch(ROLE, json!({"rules": rules})).await?;
    cluster.pending("huge", "Unschedulable", "Insufficient cpu").await?;
    cluster.pending("job-0", "WaitingForGroup", "1 more").await?;
    cluster.status(&format!("{POD_GROUPS}/job"), "/status", json!({"phase": "Pending"})).await?;
    cluster.status(&format!("{POD_GROUPS}/sentinel"), "/status", json!({"phase": "Scheduling"})).await?;
    assert_eq!(cluster.pod("late").await?["status"]["conditions"][0]["status"], "True");
    assert_eq!(cluster.api.get(&format!("{POD_GROUPS}/replaced")).await?["status"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn an_unacknowledged_status_survives_a_failed_bind() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    let binds = proxy.inject(Fault::Status(403), Call::is_bind);
    let statuses = proxy.inject(Fault::Status(500), |call| call.is_status_of("pods/web"));

    cluster.add([pod("web")]).await?;
    statuses.wait_for_hits(1).await?;
    binds.wait_for_hits(binds.hits() + 1).await?;
    statuses.lift();
    cluster.pending("web", "SchedulerError", "injected fault").await.map(drop)
}

#[tokio::test]
async fn shutdown_does_not_wait_for_a_failing_status() -> Result<()> {
    let cluster = Cluster::new().await?;
    let proxy = cluster.proxy().await?;
    let mut berth = cluster.start_behind(&proxy).await?;
    let statuses = proxy.inject(Fault::Status(500), |call| call.is_status_of("pods/web"));
    cluster.add([pod("web")]).await?;
    statuses.wait_for_hits(1).await?;

    berth.process.signal(Signal::TERM)?;
    assert!(berth.process.wait_for_exit().await?.success());
    assert!(!berth.process.log().contains("stopping with statuses or events unwritten"));
    Ok(())
}

#[tokio::test]
async fn an_eviction_is_retried_after_a_conflict() -> Result<()> {
    let cluster = full_nodes(&["n1"]).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    let conflicts = [
        proxy.inject_times(1, Fault::Status(409), |call| call.is_status_of("pods/on-n1")),
        proxy.inject_times(1, Fault::Status(409), |call| call.method == Method::DELETE),
    ];

    cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
    cluster.evicted(&["on-n1"]).await?;
    assert_eq!(conflicts.map(|rule| rule.hits()), [1, 1]);
    Ok(())
}

#[tokio::test]
async fn a_uid_mismatch_ends_an_eviction_without_a_failure() -> Result<()> {
    for method in [Method::PATCH, Method::DELETE] {
        let cluster = full_nodes(&["n1"]).await?;
        let proxy = cluster.proxy().await?;
        let berth = cluster.start_behind(&proxy).await?;
        let is_eviction = move |call: &Call| call.method == method && call.path.contains("/pods/on-n1");
        let eviction = proxy.inject(Fault::Hold, is_eviction.clone());
        cluster.add([urgent(cpu_pod("urgent", "4"))]).await?;
        eviction.wait_for_hits(1).await?;

        proxy.set_flow("pods", Flow::Stalled).await?;
        cluster.delete_pod("on-n1").await?;
        cluster.add([cpu_pod("on-n1", "0").on_node("n1")]).await?;
        eviction.lift();
        eventually("the API server to report the mismatch", || async {
            ensure!(proxy.list_failed_calls().iter().any(|(call, _)| is_eviction(call)));
            Ok(())
        })
        .await?;
        proxy.set_flow("pods", Flow::Open).await?;
        cluster.event("urgent", "Scheduled").await?;
        assert!(!berth.process.log().contains("a write "), "{}", berth.process.log());
        assert_eq!(proxy.count(&is_eviction), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_bind_that_an_extender_never_gets_or_answers_with_garbage_frees_the_node() -> Result<()> {
    let closed_port = Port::reserve()?;
    let extender = MockExtender::start(false, |_, _| async { json!("garbage") }).await?;
    for url in [closed_port.url("http"), extender.url.clone()] {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1")]).await?;
        let managed = "managedResources: [{name: example.com/widget, ignoredByScheduler: true}]";
        let text = config(&format!(
            "- schedulerName: berth\nextenders: [{{urlPrefix: '{url}', bindVerb: bind, {managed}}}]"
        ));
        let _berth = berth().config(text).start(cluster.plane()).await?;

        cluster.add([cpu_pod("widget", "4").limit("example.com/widget", "1")]).await?;
        cluster.pending("widget", "SchedulerError", &url).await?;
        cluster.place(cpu_pod("plain", "4")).await?;
    }
    Ok(())
}
