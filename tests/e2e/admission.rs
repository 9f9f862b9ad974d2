//! Admission policies that deny Bindings.

use anyhow::{Result, ensure};
use berth_harness::{Call, Fault, eventually, node, pod_group, priority_class};
use serde_json::json;

use crate::{
    cluster::{Cluster, cpu_pod, members, stop_gracefully},
    pool::URGENT,
    preemption::urgent,
};

const POLICY_BINDING: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/deny";

fn is_dry_run(call: &Call) -> bool {
    call.is_bind() && call.query.contains("dryRun=All")
}

/// Denies the Bindings of the pod `denied-1`, and those to the node `denied`.
async fn create_policy(cluster: &Cluster) -> Result<()> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let validation = json!({"expression": "request.name != 'denied-1' && object.target.name != 'denied'", "message": "by policy"});
    let collections = [
        (
            "ValidatingAdmissionPolicy",
            "policies",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        (
            "ValidatingAdmissionPolicyBinding",
            "policybindings",
            json!({"policyName": "deny", "validationActions": ["Deny"]}),
        ),
    ];
    for (kind, plural, spec) in collections {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "deny"}, "spec": spec});
        cluster
            .api
            .post(&format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{plural}"), object)
            .await?;
    }
    eventually("the policy to be enforced", || async {
        let outcome = format!("{:?}", cluster.api.bind("default", "absent", "denied").await);
        ensure!(outcome.contains("by policy"), "{outcome}");
        Ok(())
    })
    .await
}

async fn create_cluster_with_policy() -> Result<Cluster> {
    let cluster = Cluster::without_crd().await?;
    cluster.add([priority_class(URGENT, 9)]).await?;
    cluster.plane().install_pod_group_crd().await?;
    create_policy(&cluster).await?;
    Ok(cluster)
}

#[tokio::test]
async fn a_gang_with_one_denied_member_is_not_bound_until_the_policy_is_removed() -> Result<()> {
    let cluster = create_cluster_with_policy().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    cluster.add([pod_group("denied", 8)]).await?;
    cluster.add(members("denied", 8, "1")).await?;
    let berth = cluster.start().await?;

    cluster.gang_pending("denied", 8, "SchedulerError", "by policy").await?;
    stop_gracefully(berth).await?;
    assert_eq!(cluster.bound_now("denied").await?, [""; 0]);
    let _berth = cluster.start().await?;
    cluster.api.delete(POLICY_BINDING).await?;
    cluster.gang_bound("denied", 8).await
}

#[tokio::test]
async fn pods_and_gangs_leave_a_denied_node_for_one_that_scores_lower() -> Result<()> {
    let cluster = create_cluster_with_policy().await?;
    cluster.add([node("denied").allocatable("cpu", "64"), node("small")]).await?;
    cluster.add([pod_group("job", 3)]).await?;
    let _berth = cluster.start().await?;

    assert_eq!(cluster.place(cpu_pod("web", "1")).await?, "small");
    cluster.add(members("job", 3, "1")).await?;
    cluster.gang_bound("job", 3).await
}

#[tokio::test]
async fn nobody_is_evicted_for_a_denied_pod_or_from_a_denied_node() -> Result<()> {
    let cluster = create_cluster_with_policy().await?;
    cluster.add([node("denied"), node("n2")]).await?;
    cluster.add([cpu_pod("alone", "4").on_node("denied")]).await?;
    cluster.add(["a", "b"].map(|name| cpu_pod(name, "2").on_node("n2"))).await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;

    cluster.add([urgent(cpu_pod("denied-1", "4"))]).await?;
    eventually("each node to be tried", || async {
        ensure!(proxy.count(is_dry_run) > 2, "too few dry runs");
        Ok(())
    })
    .await?;
    cluster.stop_and_check_victims(berth, &[]).await?;

    cluster.delete_pod("denied-1").await?;
    let _berth = cluster.start().await?;
    cluster.add([urgent(cpu_pod("allowed", "4"))]).await?;
    cluster.evicted(&["a", "b"]).await
}

#[tokio::test]
async fn dry_runs_are_sent_only_if_a_policy_exists_or_cannot_be_ruled_out() -> Result<()> {
    for may_list in [true, false] {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1")]).await?;
        cluster.add([pod_group("job", 4)]).await?;
        let proxy = cluster.proxy().await?;
        proxy
            .inject(Fault::Status(403), move |call| !may_list && call.path.contains("admissionregistration"));
        let _berth = cluster.start_behind(&proxy).await?;
        cluster.add(members("job", 4, "1")).await?;
        cluster.gang_bound("job", 4).await?;
        assert_eq!(proxy.count(is_dry_run), if may_list { 0 } else { 4 });
    }
    Ok(())
}
