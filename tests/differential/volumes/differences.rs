//! The cases in which Berth deliberately decides differently from kube-scheduler 1.34.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_harness::{
    Api, CSI_DRIVER, ControlPlane, HOSTNAME_LABEL, SELECTED_NODE, attachment, claim, csi_driver, csi_node,
    eventually, node, pod, pod_path, storage_class, storage_pool, volume,
};
use serde_json::{Value, json};

use super::start_schedulers;
use crate::answer::{Answer, ask, ask_and_withdraw};

const NO_VOLUME: &str = "didn't find available persistent volumes";
const NO_SPACE: &str = "enough free storage";
const NO_ZONE: &str = "no available volume zone";
/// The reason of a node that passes every volume plugin.
const PASSED: &str = "missing required label";

/// The differences that may apply to a probe.
#[derive(Default, PartialEq)]
pub struct Differences {
    /// One of its multi-node claims has a selected node, and Berth accepts other nodes too.
    shares_claim: bool,
    /// One of its claims competes with another for CSIStorageCapacity, and Berth sums them.
    sums_capacity: bool,
}

impl Differences {
    pub async fn find(api: &Api, probe: &Value) -> Result<Self> {
        let mut claims = api.list("/api/v1/namespaces/default/persistentvolumeclaims").await?;
        claims.retain(|claim| claim["spec"]["volumeName"].is_null());
        let is_used = |claim: &Value| {
            let mut volumes = probe["spec"]["volumes"].as_array().into_iter().flatten();
            volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"])
        };
        let has_node = |claim: &Value| claim["metadata"]["annotations"][SELECTED_NODE].is_string();
        let is_multi_node = |claim: &Value| claim["spec"]["accessModes"][0] == "ReadOnlyMany";
        let shares_claim = claims.iter().any(|it| is_used(it) && has_node(it) && is_multi_node(it));
        claims.retain(|it| it["spec"]["storageClassName"] == "csi" && (is_used(it) || has_node(it)));
        Ok(Self { shares_claim, sums_capacity: claims.len() > 1 && !claims.iter().all(has_node) })
    }

    /// Whether Berth's answer equals kube-scheduler's, or differs only as these differences can make it.
    pub fn allow(&self, expected: &Answer, actual: &Answer) -> bool {
        let (Answer::Refused(expected), Answer::Refused(actual)) = (expected, actual) else {
            return expected == actual;
        };
        if *self == Self::default() {
            return expected == actual;
        }
        let [mut expected, mut actual] = [expected, actual].map(|message| count_reasons(message));
        let mut take_change = |reason: &str| {
            let take = |counts: &mut BTreeMap<&str, i32>| -> i32 {
                counts.extract_if(.., |text, _| text.contains(reason)).map(|(_, count)| count).sum()
            };
            take(&mut actual) - take(&mut expected)
        };
        let [no_volume, no_space, no_zone, passed] =
            [NO_VOLUME, NO_SPACE, NO_ZONE, PASSED].map(&mut take_change);
        let accepts_more = no_zone > 0 || passed > 0 || no_volume + no_space < 0;
        let accepts_fewer = no_zone < 0 || passed < 0 || no_volume + no_space > 0;
        expected == actual && (self.shares_claim || !accepts_more) && (self.sums_capacity || !accepts_fewer)
    }
}

/// The node count of each reason in a message. A reason that holds for the whole pod has 0.
fn count_reasons(message: &str) -> BTreeMap<&str, i32> {
    let reasons = message.trim_end_matches('.').split([':', ',']).map(str::trim);
    let counted = reasons.map(|reason| {
        reason
            .split_once(' ')
            .and_then(|(count, text)| Some((text, count.parse().ok()?)))
            .unwrap_or((reason, 0))
    });
    counted.collect()
}

#[tokio::test]
async fn each_deliberate_difference_holds_against_kube_scheduler() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let api = plane.api();
    let select_n2 =
        |name, size| claim(name, "fast", size).insert("metadata.annotations", SELECTED_NODE, "n2");
    let objects: [Value; _] = [
        node("n1").into(),
        node("n2").into(),
        csi_node("n2", &[(CSI_DRIVER, 1)]).into(),
        storage_class("fast").into(),
        csi_driver(CSI_DRIVER).set("spec.storageCapacity", true).into(),
        storage_pool("pool", "fast", "10Gi", (HOSTNAME_LABEL, "n1")).set("nodeTopology", json!({})).into(),
        select_n2("shared", "1Gi").access_mode("ReadWriteMany").into(),
        select_n2("provisioning", "1Gi").into(),
        claim("data", "fast", "8Gi").into(),
        claim("log", "fast", "8Gi").into(),
        claim("large", "fast", "9Gi").into(),
        volume("old", "", "1Gi").into(),
        volume("new", "", "1Gi").into(),
        claim("old", "", "1Gi").bound_to("old").into(),
        claim("new", "", "1Gi").bound_to("new").into(),
        attachment("old", "n2").into(),
        pod("victim").on_node("n2").claim("old").into(),
    ];
    api.create_all(objects).await?;
    let _schedulers = start_schedulers(&plane, json!({})).await?;

    let probe = pod("probe").spread("none", "nowhere").node_selector(HOSTNAME_LABEL, "n1");
    for (probe, reasons) in [
        (probe.clone().claim("shared"), [NO_VOLUME, PASSED]),
        (probe.clone().claim("data").claim("log"), [PASSED, NO_SPACE]),
        // No pod waits for the claims that are being provisioned, so they take no capacity.
        (probe.claim("large"), [PASSED, PASSED]),
    ] {
        for (scheduler, reason) in ["oracle", "berth"].into_iter().zip(reasons) {
            let answer = ask_and_withdraw(api, scheduler, &probe.clone().into()).await?;
            ensure!(
                matches!(&answer, Answer::Refused(why) if why.contains(reason)),
                "{scheduler}: {answer:?}"
            );
        }
    }

    let preemptor = pod("preemptor").claim("new").node_selector(HOSTNAME_LABEL, "n2");
    let preemptor = preemptor.set("spec.priorityClassName", "system-cluster-critical").into();
    let (preemptor_path, victim_path) = (pod_path("default", "preemptor"), pod_path("default", "victim"));
    ask(api, "oracle", &preemptor).await?;
    let status = api.get(&preemptor_path).await?["status"].take();
    ensure!(status["nominatedNodeName"].is_null(), "kube-scheduler preempts at the attach limit: {status}");
    api.delete(&preemptor_path).await?;
    ask(api, "berth", &preemptor).await?;
    eventually("Berth to evict the victim", || async {
        ensure!(api.get(&victim_path).await?["metadata"]["deletionTimestamp"].is_string(), "it is running");
        Ok(())
    })
    .await
}
