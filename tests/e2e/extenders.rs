//! The HTTP extender protocol.

use std::future::{pending, ready};

use anyhow::{Result, ensure};
use berth_harness::{Object, Pod, SchedulerCommand, eventually, node, pod, pod_group};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, berth, config, cpu_pod, members},
    mock_extender::MockExtender,
    pool::URGENT,
};

const WIDGET: &str = "example.com/widget";

/// `fields` are the extender's, other than its URL, in flow style.
fn using(extender: &MockExtender, fields: &str) -> String {
    format!("{}\nextenders: [{{urlPrefix: '{}', {fields}}}]", config("- schedulerName: berth"), extender.url)
}

fn managing_widgets(fields: &str) -> String {
    format!("{fields}, managedResources: [{{name: {WIDGET}, ignoredByScheduler: true}}]")
}

fn widget_pod(name: &str) -> Object<Pod> {
    pod(name).limit(WIDGET, "1")
}

fn node_names(args: &Value) -> Vec<String> {
    let whole = args["Nodes"]["items"].as_array().into_iter().flatten().map(|node| &node["metadata"]["name"]);
    let names = whole.chain(args["NodeNames"].as_array().into_iter().flatten());
    let mut names: Vec<_> = names.filter_map(Value::as_str).map(str::to_owned).collect();
    names.sort();
    names
}

/// Refuses `n1`, and every node for the pod `shunned`. It rates `n2` best, in an order of its own.
fn picky(verb: String, args: Value) -> impl Future<Output = Value> {
    let shunned = args["Pod"]["metadata"]["name"] == "shunned";
    let (failed, kept): (Vec<_>, Vec<_>) =
        node_names(&args).into_iter().partition(|name| shunned || name == "n1");
    let items: Vec<_> = kept.iter().map(|name| json!({"metadata": {"name": name}})).collect();
    let failed: serde_json::Map<_, _> =
        failed.into_iter().map(|name| (name, "no widgets left".into())).collect();
    ready(match verb.as_str() {
        "filter" => json!({"Nodes": {"items": items}, "NodeNames": kept, "FailedNodes": failed}),
        _ => {
            json!([{"host": "n3", "score": 0}, {"host": "unknown", "score": 10}, {"host": "n2", "score": 10}])
        }
    })
}

#[tokio::test]
async fn filter_and_prioritize_work_as_under_kube_scheduler() -> Result<()> {
    for caches_nodes in [true, false] {
        let mut seen = Vec::new();
        for scheduler in [SchedulerCommand::kube_scheduler(), berth()] {
            let cluster = Cluster::new().await?;
            let nodes = [
                node("n1"),
                node("n2"),
                node("n3").allocatable("cpu", "64"),
                node("n4").allocatable("cpu", "1"),
            ];
            cluster.add(nodes).await?;
            let extender = MockExtender::start(false, picky).await?;
            let fields = format!(
                "filterVerb: filter, prioritizeVerb: rate, weight: 1, nodeCacheCapable: {caches_nodes}"
            );
            let _scheduler = scheduler.config(using(&extender, &fields)).start(cluster.plane()).await?;

            assert_eq!(cluster.place(cpu_pod("web", "2")).await?, "n2");
            let asked = [&extender.calls("filter")[0], &extender.calls("rate")[0]].map(|args| {
                let keys: Vec<_> =
                    args.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), v.is_null())).collect();
                (keys, args["Pod"]["spec"]["containers"].clone(), node_names(args))
            });
            let refusal = cluster.refuse(cpu_pod("shunned", "2"), "widgets").await?;
            seen.push((asked, refusal.split_inclusive('.').next().map(str::to_owned)));
        }
        assert_eq!(seen[0], seen[1]);
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_extender_stalls_only_the_pods_that_use_it() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let extender = MockExtender::start(false, |_, _| pending()).await?;
    let fields = managing_widgets("filterVerb: filter, httpTimeout: 10m");
    let _berth = berth().config(using(&extender, &fields)).start(cluster.plane()).await?;

    cluster.add((0..70).map(|index| widget_pod(&format!("widget-{index}")).request("cpu", "4"))).await?;
    cluster.place(cpu_pod("plain", "4")).await?;
    assert!(extender.calls("filter").len() <= 8);
    Ok(())
}

#[tokio::test]
async fn a_timeout_fails_the_pod_unless_the_extender_is_ignorable() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let extender = MockExtender::start(false, |_, _| pending()).await?;
    let fields = "filterVerb: filter, bindVerb: bind, httpTimeout: 100ms";
    let strict = berth().config(using(&extender, fields)).start(cluster.plane()).await?;
    cluster.add([pod("web")]).await?;
    cluster.pending("web", "SchedulerError", "/prefix/filter: no answer within 100ms").await?;

    drop(strict);
    let _lenient = berth()
        .config(using(&extender, &format!("{fields}, ignorable: true")))
        .start(cluster.plane())
        .await?;
    cluster.bound("web").await.map(drop)
}

#[tokio::test]
async fn an_extender_binds_the_pods_that_it_manages_and_its_error_brings_a_retry() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let (api, refused_once) = (cluster.api.clone(), std::sync::Once::new());
    let extender = MockExtender::start(false, move |_, args| {
        let (api, mut refuses) = (api.clone(), false);
        refused_once.call_once(|| refuses = true);
        async move {
            let [namespace, pod, node] =
                ["PodNamespace", "PodName", "Node"].map(|it| args[it].as_str().unwrap_or_default());
            let bound = !refuses && api.bind(namespace, pod, node).await.is_ok();
            json!({"Error": if bound { "" } else { "not yet" }})
        }
    })
    .await?;
    let _berth =
        berth().config(using(&extender, &managing_widgets("bindVerb: bind"))).start(cluster.plane()).await?;

    cluster.place(pod("plain")).await?;
    cluster.place(widget_pod("widget")).await?;
    assert!(cluster.event("widget", "FailedScheduling").await?["note"].to_string().contains("not yet"));
    let uid = cluster.pod("widget").await?["metadata"]["uid"].take();
    assert_eq!(extender.calls("bind").iter().map(|args| &args["PodUID"]).collect::<Vec<_>>(), [&uid, &uid]);
    Ok(())
}

#[tokio::test]
async fn a_gang_goes_only_where_the_extender_lets_each_member_go() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1").allocatable("cpu", "64"), node("n2")]).await?;
    cluster.add([pod_group("job", 12)]).await?;
    cluster.add(members("job", 12, "500m")).await?;
    let extender = MockExtender::start(false, picky).await?;
    let _berth = berth().config(using(&extender, "filterVerb: filter")).start(cluster.plane()).await?;

    cluster.gang_pending("job", 12, "Unschedulable", "1 no widgets left").await?;
    cluster.add([node("n3")]).await?;
    for index in 0..12 {
        assert_ne!(cluster.bound(&format!("job-{index}")).await?, "n1");
    }
    Ok(())
}

#[tokio::test]
async fn tls_is_verified_against_the_configured_authority() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2")]).await?;
    let extender = MockExtender::start(true, picky).await?;
    let fields = "filterVerb: filter, enableHTTPS: true";
    let untrusting = berth().config(using(&extender, fields)).start(cluster.plane()).await?;
    cluster.add([pod("web")]).await?;
    cluster.pending("web", "SchedulerError", "certificate").await?;
    assert!(extender.calls("filter").is_empty());

    drop(untrusting);
    let authority = json!(k8s_openapi::ByteString(extender.certificate.clone().into()));
    let fields = format!("{fields}, tlsConfig: {{serverName: extender.test, caData: {authority}}}");
    let _trusting = berth().config(using(&extender, &fields)).start(cluster.plane()).await?;
    assert_eq!(cluster.bound("web").await?, "n2");
    Ok(())
}

#[tokio::test]
async fn an_extender_may_strike_out_a_node_for_preemption_and_add_a_victim() -> Result<()> {
    for caches_nodes in [true, false] {
        let cluster = Cluster::new().await?;
        cluster.add([node("n1"), node("n2")]).await?;
        let resident =
            |name, cpu, node| cpu_pod(name, cpu).on_node(node).set("spec.terminationGracePeriodSeconds", 0);
        cluster
            .add([resident("cheap", "4", "n1"), resident("a", "2", "n2"), resident("b", "2", "n2")])
            .await?;
        let extra = cluster.api.create(resident("extra", "0", "n2")).await?["metadata"]["uid"].take();
        let extender = MockExtender::start(false, move |_, args| {
            let whole = args["NodeNameToVictims"]["n2"]["Pods"].as_array().into_iter().flatten();
            let by_uid = args["NodeNameToMetaVictims"]["n2"]["Pods"].as_array().into_iter().flatten();
            let uids =
                whole.map(|it| &it["metadata"]["uid"]).chain(by_uid.map(|it| &it["UID"])).chain([&extra]);
            let pods: Vec<_> = uids.map(|uid| json!({"UID": uid})).collect();
            ready(json!({"NodeNameToMetaVictims": {"n2": {"Pods": pods}}}))
        })
        .await?;
        let fields = format!("preemptVerb: preempt, nodeCacheCapable: {caches_nodes}");
        let _berth = berth().config(using(&extender, &fields)).start(cluster.plane()).await?;

        assert_eq!(cluster.place(cpu_pod("urgent", "4").set("spec.priorityClassName", URGENT)).await?, "n2");
        eventually("every victim to be gone", || async {
            let left = cluster.bound_now("").await?;
            ensure!(left == ["cheap", "urgent"], "{left:?} are left");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_bind_that_an_extender_refuses_with_a_server_error_frees_the_room() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let extender = MockExtender::start(false, |_, _| async { json!({"Error": "no share left"}) }).await?;
    let _berth =
        berth().config(using(&extender, &managing_widgets("bindVerb: bind"))).start(cluster.plane()).await?;

    cluster.add([widget_pod("widget").request("cpu", "4")]).await?;
    cluster.pending("widget", "SchedulerError", "500").await?;
    cluster.place(pod("plain").request("cpu", "4")).await.map(drop)
}
