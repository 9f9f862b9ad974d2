//! Trouble between Berth and the API server. After each kind, a referee checks that no node was ever
//! overfilled and that every pod that fits is bound.

mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_harness::{
    Call, Fault, FaultProxy, Flow, Referee, Rule, Scheduler, Tunnel, eventually, node, path_of, pod,
    pod_group,
};
use http::Method;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::cluster::{Cluster, PODS, berth, config, cpu_pod, members};
use crate::mock_extender::MockExtender;
use crate::preemption::urgent;

/// The rush has this many pods of 1 CPU.
const RUSH: usize = 12;
/// Two nodes of 4 CPUs have room for this many of them.
const ROOM: usize = 8;

struct Trial {
    berth: Scheduler,
    proxy: FaultProxy,
    referee: Referee,
    cluster: Cluster,
}

impl Trial {
    async fn start(cluster: Cluster) -> Result<Self> {
        cluster.add([node("n1"), node("n2")]).await?;
        let (proxy, referee) = (cluster.proxy().await?, Referee::start(&cluster.api).await?);
        Ok(Self { berth: cluster.start_behind(&proxy).await?, proxy, referee, cluster })
    }

    async fn rush(&self) -> Result<()> {
        self.cluster.api.create_all((0..RUSH).map(|index| cpu_pod(&format!("web-{index}"), "1"))).await
    }

    /// The nodes must fill up exactly, and then take the other pods once the first are gone.
    async fn judge(mut self) -> Result<()> {
        assert_eq!(self.referee.settle(RUSH).await?, ROOM);
        for name in self.cluster.bound_now("").await?.iter().take(RUSH - ROOM) {
            self.cluster.delete_pod(name).await?;
        }
        assert_eq!(self.referee.settle(ROOM).await?, ROOM);
        self.berth.process.ensure_running()
    }

    /// The pauses between the requests that match.
    fn pauses(&self, matches: impl Fn(&Call) -> bool) -> Vec<Duration> {
        let times: Vec<_> = self.proxy.calls().into_iter().filter(matches).map(|call| call.arrived).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

#[tokio::test]
async fn an_api_server_that_is_killed_during_a_burst_overfills_nothing() -> Result<()> {
    let cluster = Cluster::without_crd().await?;
    cluster.api.create_all((0..15).map(|index| node(&format!("n{index}")))).await?;
    cluster.api.create_all((0..300).map(|index| cpu_pod(&format!("web-{index}"), "250m"))).await?;
    let referee = Referee::start(&cluster.api).await?;
    let mut berth = berth().spawn(cluster.plane()).await?;

    eventually("the burst to begin", || async {
        ensure!(!cluster.bound_now("").await?.is_empty(), "no pod is bound");
        Ok(())
    })
    .await?;
    cluster.plane().crash_apiserver().await?;
    assert_eq!(referee.settle(300).await?, 240);
    cluster.catch_up().await?;
    assert_eq!(referee.settle(301).await?, 241);
    berth.process.ensure_running()
}

#[tokio::test]
async fn lost_replies_are_made_up_for_without_help_from_the_watch() -> Result<()> {
    let trial = Trial::start(Cluster::new().await?).await?;
    let held = trial.proxy.inject(Fault::Hold, Call::is_bind);
    let lost = trial.proxy.inject_times(ROOM, Fault::DropReply, Call::is_bind);
    trial.rush().await?;
    held.wait_for_hits(ROOM).await?;
    trial.proxy.set_flow("pods", Flow::Stalled).await?;
    held.lift();
    lost.wait_for_hits(ROOM).await?;

    trial.referee.settle(RUSH).await?;
    for name in trial.cluster.bound_now("").await? {
        trial.cluster.event(&name, "Scheduled").await?;
    }
    assert!(trial.proxy.count(Call::is_bind) <= 2 * ROOM);
    trial.proxy.set_flow("pods", Flow::Open).await?;
    trial.judge().await
}

#[tokio::test]
async fn binds_statuses_and_watches_all_obey_retry_after() -> Result<()> {
    const SECONDS: u64 = 3;
    let trial = Trial::start(Cluster::new().await?).await?;
    let kinds: [fn(&Call) -> bool; 3] = [
        |call| call.is_bind_of("web"),
        |call| call.path.ends_with("/pods/huge/status"),
        |call| call.is_watch_of("nodes"),
    ];
    trial.proxy.set_flow("nodes", Flow::Open).await?;
    let rules = kinds.map(|kind| trial.proxy.inject_times(1, Fault::Throttle(SECONDS), kind));
    trial.proxy.set_flow("nodes", Flow::Cut).await?;
    trial.cluster.add([pod("web"), cpu_pod("huge", "5")]).await?;
    trial.cluster.bound("web").await?;
    trial.cluster.pending("huge", "Unschedulable", "Insufficient cpu").await?;
    trial.proxy.set_flow("nodes", Flow::Open).await?;

    for (kind, rule) in kinds.into_iter().zip(rules) {
        let pauses = trial.pauses(kind);
        assert!(rule.hits() == 1 && pauses.iter().any(|pause| pause.as_secs() >= SECONDS), "{pauses:?}");
    }
    trial.cluster.api.delete(PODS).await?;
    trial.rush().await?;
    trial.judge().await
}

#[tokio::test]
async fn server_errors_on_every_request_bring_no_storm() -> Result<()> {
    let trial = Trial::start(Cluster::new().await?).await?;
    let held = trial.proxy.inject(Fault::Hold, Call::is_bind);
    trial.rush().await?;
    held.wait_for_hits(ROOM).await?;

    let started = Instant::now();
    let outages = [(500, Method::POST), (503, Method::GET), (504, Method::PATCH)]
        .map(|(code, method)| trial.proxy.inject(Fault::Status(code), move |call| call.method == method));
    for resource in ["pods", "nodes"] {
        trial.proxy.set_flow(resource, Flow::Cut).await?;
    }
    held.lift();
    outages[0].wait_for_hits(3 * ROOM).await?;
    outages[1].wait_for_hits(4).await?;
    outages.iter().for_each(|outage| outage.lift());

    // Each pod has a bind or a status, and an event, and repeats each at most once a second.
    let requests: usize = outages.iter().map(|outage| outage.hits()).sum();
    let allowed = 3 * RUSH * (1 + started.elapsed().as_secs() as usize);
    assert!(requests <= allowed, "{requests} requests in {:?}", started.elapsed());
    trial.judge().await
}

#[tokio::test]
async fn a_watch_that_keeps_expiring_is_relisted_ever_more_slowly() -> Result<()> {
    let trial = Trial::start(Cluster::new().await?).await?;
    trial.proxy.set_flow("pods", Flow::Open).await?;
    let expired = trial.proxy.inject_times(4, Fault::Expire, |call| call.is_watch_of("pods"));
    trial.proxy.set_flow("pods", Flow::Cut).await?;
    trial.rush().await?;
    expired.wait_for_hits(4).await?;
    trial.proxy.set_flow("pods", Flow::Open).await?;

    let pauses = trial.pauses(|call| call.is_watch_of("pods"));
    assert!(pauses.last() >= Some(&Duration::from_millis(500)), "{pauses:?}");
    trial.judge().await
}

#[tokio::test]
async fn old_news_from_a_stalled_watch_frees_no_room() -> Result<()> {
    let trial = Trial::start(Cluster::new().await?).await?;
    let held = trial.proxy.inject(Fault::Hold, Call::is_bind);
    trial.rush().await?;
    held.wait_for_hits(ROOM).await?;
    trial.proxy.set_flow("pods", Flow::Stalled).await?;

    // Berth will see these versions, which have no node, after its binds have succeeded.
    for index in 0..RUSH {
        let patch = json!({"metadata": {"labels": {"late": "yes"}}});
        trial.cluster.patch_pod(&format!("web-{index}"), patch).await?;
    }
    held.lift();
    assert_eq!(trial.referee.settle(RUSH).await?, ROOM);
    trial.proxy.set_flow("pods", Flow::Open).await?;
    trial.cluster.catch_up().await?;
    assert_eq!(trial.proxy.count(Call::is_bind), ROOM + 1);
    trial.cluster.delete_pod(&trial.cluster.bound_now("sentinel").await?[0]).await?;
    trial.judge().await
}

/// Berth needs 30 s to notice the one and 15 s for the other, so they run together.
#[tokio::test]
async fn a_half_open_connection_or_watch_is_replaced() -> Result<()> {
    let trial = Trial::start(Cluster::new().await?).await?;
    let tunnel = Tunnel::start(trial.cluster.plane()).await?;
    let command = berth().config(config("- schedulerName: tunnelled"));
    let _tunnelled = command.kubeconfig(tunnel.kubeconfig()).start(trial.cluster.plane()).await?;

    tunnel.silence();
    trial.proxy.set_flow("pods", Flow::Stalled).await?;
    trial.rush().await?;
    trial.cluster.place(pod("far").scheduler("tunnelled")).await?;
    trial.cluster.delete_pod("far").await?;
    trial.judge().await
}

#[tokio::test]
async fn a_pod_that_a_webhook_denies_holds_no_room_and_is_bound_once_it_relents() -> Result<()> {
    let trial = Trial::start(Cluster::without_crd().await?).await?;
    let webhook = MockExtender::start(true, |_, review: Value| async move {
        let request = &review["request"];
        let response = json!({
            "uid": request["uid"],
            "allowed": request["name"] != "denied",
            "status": {"message": "not on my watch"},
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    })
    .await?;
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "guard"},
        "webhooks": [{
            "name": "guard.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": webhook.url.replace("127.0.0.1", "localhost"), "caBundle": ByteString(webhook.certificate.clone().into())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}],
        }],
    });
    let (cluster, api) = (&trial.cluster, &trial.cluster.api);
    let registration = path_of(&api.create(registration).await?)?;
    eventually("the webhook to be in force", || async {
        let outcome = format!("{:?}", api.bind("default", "denied", "n1").await);
        ensure!(outcome.contains("not on my watch"), "{outcome}");
        Ok(())
    })
    .await?;

    let started = Instant::now();
    cluster.add([cpu_pod("denied", "4")]).await?;
    cluster.pending("denied", "SchedulerError", "not on my watch").await?;
    trial.rush().await?;
    assert_eq!(trial.referee.settle(RUSH + 1).await?, ROOM);
    let attempts = trial.proxy.count(|call| call.is_bind_of("denied"));
    assert!(attempts as u64 <= 1 + started.elapsed().as_secs(), "{attempts} attempts");

    api.delete(&registration).await?;
    for index in 0..RUSH {
        cluster.delete_pod(&format!("web-{index}")).await?;
    }
    assert_eq!(trial.referee.settle(1).await?, 1);
    Ok(())
}

#[tokio::test]
async fn removing_the_crd_holds_up_only_new_gangs_until_it_is_back() -> Result<()> {
    let trial = Trial::start(Cluster::without_crd().await?).await?;
    let cluster = &trial.cluster;
    cluster.plane().install_pod_group_crd().await?;
    cluster.add([pod_group("old", 2), pod_group("new", 2)]).await?;
    cluster.add(members("old", 2, "3")).await?;
    cluster.gang_bound("old", 2).await?;

    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podgroups.scheduling.x-k8s.io";
    cluster.api.delete(crd).await?;
    eventually("the CRD to go", || async {
        ensure!(cluster.api.get(crd).await.is_err(), "it is still there");
        Ok(())
    })
    .await?;
    cluster.add(members("new", 2, "1")).await?;
    cluster.gang_pending("new", 2, "WaitingForGroup", "default/new").await?;
    cluster.refuse(cpu_pod("big", "2"), "2 Insufficient cpu").await?;
    cluster.catch_up().await?;
    eventually("Berth to be ready", || async {
        let (status, body) = trial.berth.get("/readyz", None).await?;
        ensure!(status == 200, "{body}");
        Ok(())
    })
    .await?;

    cluster.plane().install_pod_group_crd().await?;
    cluster.add([pod_group("new", 2)]).await?;
    assert_eq!(trial.referee.settle(6).await?, 5);
    Ok(())
}

#[tokio::test]
async fn a_list_goes_on_from_the_page_that_failed() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1"), node("n2").label("page", "2")]).await?;
    let proxy = cluster.proxy().await?;
    proxy.disguise(&[["nodes?&limit=1", "nodes?&limit=500"]]);
    let is_page = |call: &Call| call.path == "/api/v1/nodes" && !call.is_watch();
    let faults = [Fault::Throttle(1), Fault::Status(503), Fault::DropReply].map(|fault| {
        proxy.inject_times(1, fault, move |call| is_page(call) && call.query.contains("continue="))
    });
    let _berth = cluster.start_behind(&proxy).await?;

    assert_eq!(cluster.place(pod("web").node_selector("page", "2")).await?, "n2");
    assert_eq!(faults.map(|fault| fault.hits()), [1; 3]);
    assert_eq!(proxy.count(|call| is_page(call) && !call.query.contains("continue=")), 1);
    Ok(())
}

/// `web` has all the room on `n1`, and its bind waits behind a status until the rule is lifted.
async fn bind_behind_a_status() -> Result<(Cluster, FaultProxy, Scheduler, Arc<Rule>)> {
    let cluster = Cluster::new().await?;
    let proxy = cluster.proxy().await?;
    let berth = cluster.start_behind(&proxy).await?;
    let status = proxy.inject(Fault::Hold, |call| call.path.ends_with("/pods/web/status"));
    cluster.add([cpu_pod("web", "4")]).await?;
    status.wait_for_hits(1).await?;
    cluster.metric(&berth, r#"scheduler_pending_pods{queue="unschedulable"} 1"#).await?;
    cluster.add([node("n1")]).await?;
    cluster.metric(&berth, r#"scheduler_pending_pods{queue="unschedulable"} 0"#).await?;
    cluster.catch_up().await?;
    Ok((cluster, proxy, berth, status))
}

#[tokio::test]
async fn a_bind_that_waits_behind_a_status_is_dropped_when_its_room_is_taken() -> Result<()> {
    let (cluster, proxy, berth, status) = bind_behind_a_status().await?;
    cluster.add([cpu_pod("stranger", "4").on_node("n1")]).await?;
    eventually("the bind to be dropped", || async {
        ensure!(berth.process.log().contains("its room was taken back"));
        Ok(())
    })
    .await?;
    status.lift();
    cluster.pending("web", "Unschedulable", "Insufficient cpu").await?;
    assert_eq!(proxy.count(|call| call.is_bind_of("web")), 0);
    Ok(())
}

#[tokio::test]
async fn a_victim_whose_bind_was_never_sent_gives_way_and_is_not_deleted() -> Result<()> {
    let (cluster, proxy, _berth, status) = bind_behind_a_status().await?;
    assert_eq!(cluster.place(urgent(cpu_pod("vip", "4"))).await?, "n1");
    assert_eq!(status.hits(), 1, "it is not marked as disrupted");
    status.lift();
    cluster.pending("web", "Unschedulable", "Insufficient cpu").await?;
    assert_eq!(proxy.count(|call| call.is_bind_of("web") || call.method == Method::DELETE), 0);
    Ok(())
}

#[tokio::test]
async fn a_list_of_protobuf_goes_on_in_larger_pages() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.api.create_all((0..510).map(|index| node(&format!("n{index}")))).await?;
    let proxy = cluster.proxy().await?;
    let _berth = cluster.start_behind(&proxy).await?;
    cluster.refuse(cpu_pod("huge", "5"), "0/510 nodes are available").await?;
    assert_eq!(proxy.count(|call| call.query.contains("limit=5000&continue=")), 1);
    Ok(())
}
