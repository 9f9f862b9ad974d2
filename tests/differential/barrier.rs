//! Proof that a scheduler has seen every write so far.
//!
//! Each kind has its own ordered watch. So after the real changes, a sentinel of that kind changes too, and a
//! witness pod is sent whose refusal reads differently once the sentinel has been seen. A witness never
//! binds, since that would be one more change to wait for.

use anyhow::{Result, ensure};
use berth_harness::{Api, Object, Pod, eventually, node, pod, pod_path};
use serde_json::{Value, json};

use crate::answer::{Answer, ask_and_withdraw};
use crate::generate::owner;

/// The name of the sentinel node, namespace and pod, and of the label that makes that node a domain.
pub const SENTINEL: &str = "sentinel";

/// A label on the sentinel pod and namespace. On the node it is a resource, which is less likely than a label
/// to flush a cache that the real change should have flushed.
const EPOCH: &str = "example.com/epoch";

/// The profile that judges witnesses. It refuses a pod for a missing label if a Service or controller has it.
pub fn profile() -> Value {
    let unmeetable = json!({"topologyKey": "nowhere", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let args = json!({"defaultingType": "List", "defaultConstraints": [unmeetable]});
    json!({"pluginConfig": [{"name": "PodTopologySpread", "args": args}]})
}

/// The latest epoch that each sentinel was given.
#[derive(Default)]
pub struct Barrier {
    clock: u32,
    node: u32,
    namespace: u32,
    pod: u32,
    /// Sentinel Services and controllers that nobody has witnessed yet, by kind and epoch.
    owners: Vec<(String, u32)>,
}

impl Barrier {
    pub async fn install(api: &Api) -> Result<Self> {
        api.create(node(SENTINEL).label(SENTINEL, "").taint(SENTINEL, "", "NoSchedule")).await?;
        api.create(pod(SENTINEL).namespace(SENTINEL).on_node(SENTINEL)).await?;
        let mut barrier = Self::default();
        for kind in ["Node", "Namespace", "Pod"] {
            barrier.mark(api, kind).await?;
        }
        Ok(barrier)
    }

    /// Changes the sentinel of `kind`.
    pub async fn mark(&mut self, api: &Api, kind: &str) -> Result<()> {
        self.clock += 1;
        let epoch = self.clock.to_string();
        let relabel = json!({"metadata": {"labels": {EPOCH: epoch}}});
        match kind {
            "Node" => {
                self.node = self.clock;
                let patch = json!({"status": {"allocatable": {EPOCH: epoch}}});
                api.patch(&format!("/api/v1/nodes/{SENTINEL}/status"), patch).await?
            }
            "Namespace" => {
                self.namespace = self.clock;
                api.patch(&format!("/api/v1/namespaces/{SENTINEL}"), relabel).await?
            }
            "Pod" => {
                self.pod = self.clock;
                api.patch(&pod_path(SENTINEL, SENTINEL), relabel).await?
            }
            _ => {
                self.owners.push((kind.into(), self.clock));
                let name = format!("owner-{epoch}");
                api.create(owner::selecting(kind, SENTINEL, &name, &json!({"owner": name}))).await?
            }
        };
        Ok(())
    }

    /// Waits until the profiles named `schedulers` have seen every mark.
    pub async fn pass(&mut self, api: &Api, schedulers: &[&str]) -> Result<()> {
        let mut witnesses = vec![(self.witness().into(), "didn't match pod anti-affinity rules")];
        for (kind, epoch) in std::mem::take(&mut self.owners) {
            let name = format!("owner-{epoch}");
            let mut witness = self.witness().label("owner", &name);
            if kind != "Service" {
                witness = witness.push("metadata.ownerReferences", owner::controlled_by(&kind, &name));
            }
            witnesses.push((witness.into(), "(missing required label)"));
        }
        for (witness, sign) in &witnesses {
            for scheduler in schedulers {
                eventually(&format!("{scheduler} to catch up"), || async {
                    let answer = ask_and_withdraw(api, scheduler, witness).await?;
                    ensure!(
                        matches!(&answer, Answer::Refused(why) if why.contains(sign)),
                        "it said {answer:?}"
                    );
                    Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Gets past the sentinel node's resources and its own affinity only if all three sentinels are current,
    /// and then fails on its anti-affinity.
    fn witness(&self) -> Object<Pod> {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let at = |epoch: u32| json!({"matchLabels": {EPOCH: epoch.to_string()}});
        let near = json!({"topologyKey": SENTINEL, "labelSelector": at(self.pod), "namespaceSelector": at(self.namespace)});
        pod("witness")
            .namespace(SENTINEL)
            .tolerate(SENTINEL)
            .limit(EPOCH, &self.node.to_string())
            .insert("spec.affinity.podAffinity", REQUIRED, [near])
            .insert(
                "spec.affinity.podAntiAffinity",
                REQUIRED,
                [json!({"topologyKey": SENTINEL, "labelSelector": {}})],
            )
    }
}
