//! An empty cluster for one test, and the questions that tests ask of it. Pods are in `default`.

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Api, ControlPlane, FaultProxy, Object, Pod, Scheduler, SchedulerCommand, Signal, User,
    client_from_kubeconfig, eventually, pod, pod_path,
};
use serde_json::{Value, json};

use crate::pool::{Lease, OTHER};

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const POD_GROUPS: &str = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

pub fn berth() -> SchedulerCommand {
    SchedulerCommand::berth(env!("CARGO_BIN_EXE_berth"))
}

/// A configuration file with these profiles, which are given as YAML.
pub fn config(profiles: &str) -> String {
    format!(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles:\n{profiles}"
    )
}

pub fn cpu_pod(name: &str, cpu: &str) -> Object<Pod> {
    pod(name).request("cpu", cpu)
}

/// Pods named `group-0`, `group-1` and so on.
pub fn members(group: &str, count: usize, cpu: &str) -> Vec<Object<Pod>> {
    (0..count).map(|index| cpu_pod(&format!("{group}-{index}"), cpu).group(group)).collect()
}

/// Returns once `berth` has sent every write that it has decided on, and has exited.
pub async fn stop_gracefully(mut berth: Scheduler) -> Result<()> {
    berth.process.signal(Signal::TERM)?;
    let status = berth.process.wait_for_exit().await?;
    ensure!(status.success(), "Berth ended with {status}");
    Ok(())
}

pub struct Cluster {
    pub api: Api,
    lease: Lease,
}

impl Cluster {
    pub async fn new() -> Result<Self> {
        let cluster = Self::on(Lease::take().await?).await?;
        let [other_pods, services] =
            ["pods", "services"].map(|kind| format!("/api/v1/namespaces/{OTHER}/{kind}"));
        for path in [PODS, POD_GROUPS, BUDGETS, "/api/v1/nodes", &other_pods, &services] {
            cluster.api.delete(path).await?;
        }
        Ok(cluster)
    }

    pub async fn without_crd() -> Result<Self> {
        Self::with_flags(&[]).await
    }

    /// On a control plane of its own, without the PodGroup CRD.
    pub async fn with_flags(apiserver_flags: &[&str]) -> Result<Self> {
        Self::on(Lease::bare(apiserver_flags).await?).await
    }

    async fn on(lease: Lease) -> Result<Self> {
        let api = Api::new(client_from_kubeconfig(&lease.plane().kubeconfig(User::Admin)).await?);
        Ok(Self { api, lease })
    }

    pub fn plane(&self) -> &ControlPlane {
        self.lease.plane()
    }

    pub async fn start(&self) -> Result<Scheduler> {
        berth().start(self.plane()).await
    }

    /// Starts Berth with these profiles: see [`config`].
    pub async fn start_with(&self, profiles: &str) -> Result<Scheduler> {
        berth().config(config(profiles)).start(self.plane()).await
    }

    pub async fn proxy(&self) -> Result<FaultProxy> {
        FaultProxy::start(self.plane()).await
    }

    pub async fn start_behind(&self, proxy: &FaultProxy) -> Result<Scheduler> {
        berth().kubeconfig(proxy.kubeconfig()).start(self.plane()).await
    }

    /// Creates objects, in order.
    pub async fn add(&self, objects: impl IntoIterator<Item = impl Into<Value>>) -> Result<()> {
        for object in objects {
            self.api.create(object).await?;
        }
        Ok(())
    }

    /// `name` may end in a subresource, such as `/status`.
    pub async fn patch_pod(&self, name: &str, patch: Value) -> Result<()> {
        self.api.patch(&pod_path("default", name), patch).await.map(drop)
    }

    /// `name` may end in a subresource, such as `/status`.
    pub async fn patch_node(&self, name: &str, patch: Value) -> Result<()> {
        self.api.patch(&format!("/api/v1/nodes/{name}"), patch).await.map(drop)
    }

    pub async fn set_phase(&self, name: &str, phase: &str) -> Result<()> {
        self.patch_pod(&format!("{name}/status"), json!({"status": {"phase": phase}})).await
    }

    pub async fn set_min_member(&self, group: &str, count: usize) -> Result<()> {
        self.api
            .patch(&format!("{POD_GROUPS}/{group}"), json!({"spec": {"minMember": count}}))
            .await
            .map(drop)
    }

    pub async fn delete_pod(&self, name: &str) -> Result<()> {
        self.api.delete(&pod_path("default", name)).await
    }

    pub async fn pod(&self, name: &str) -> Result<Value> {
        self.api.get(&pod_path("default", name)).await
    }

    /// Waits until a pod is bound, and returns its node.
    pub async fn bound(&self, name: &str) -> Result<String> {
        self.api.wait_until_bound("default", name).await
    }

    /// Creates a pod, waits until it is bound, and returns its node.
    pub async fn place(&self, pod: Object<Pod>) -> Result<String> {
        let pod = self.api.create(pod).await?;
        let [namespace, name] =
            ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default());
        self.api.wait_until_bound(namespace, name).await
    }

    /// Creates a pod, and waits until it is unschedulable with `why` in its message.
    pub async fn refuse(&self, pod: Object<Pod>, why: &str) -> Result<String> {
        let pod = self.api.create(pod).await?;
        self.pending(pod["metadata"]["name"].as_str().unwrap_or_default(), "Unschedulable", why).await
    }

    /// Waits until a pod has `PodScheduled=False` for `reason`, with `why` in the message, which it returns.
    pub async fn pending(&self, name: &str, reason: &str, why: &str) -> Result<String> {
        eventually(&format!("{name} to be pending as {reason}, with {why:?}"), || async {
            let pod = self.pod(name).await?;
            ensure!(pod["spec"]["nodeName"].is_null(), "it is bound to {}", pod["spec"]["nodeName"]);
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            let found = conditions.find(|c| c["type"] == "PodScheduled").context("it has no condition")?;
            let message = found["message"].as_str().unwrap_or_default();
            ensure!(
                found["status"] == "False" && found["reason"] == reason && message.contains(why),
                "{found}"
            );
            Ok(message.to_owned())
        })
        .await
    }

    /// Waits until the first `count` of a group's [`members`] are bound.
    pub async fn gang_bound(&self, group: &str, count: usize) -> Result<()> {
        for index in 0..count {
            self.bound(&format!("{group}-{index}")).await?;
        }
        Ok(())
    }

    /// [`Cluster::pending`], for the first `count` of a group's [`members`].
    pub async fn gang_pending(&self, group: &str, count: usize, reason: &str, why: &str) -> Result<()> {
        for index in 0..count {
            self.pending(&format!("{group}-{index}"), reason, why).await?;
        }
        Ok(())
    }

    /// The names of the pods that are bound now and start with `prefix`.
    pub async fn bound_now(&self, prefix: &str) -> Result<Vec<String>> {
        let pods = self.api.list(&format!("{PODS}?fieldSelector=spec.nodeName!%3D")).await?;
        let names = pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str());
        Ok(names.filter(|name| name.starts_with(prefix)).map(str::to_owned).collect())
    }

    pub async fn terminating(&self) -> Result<Vec<String>> {
        let mut pods = self.api.list(PODS).await?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        Ok(pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str()).map(str::to_owned).collect())
    }

    /// Calls [`stop_gracefully`], and checks that exactly the `expected` pods, in alphabetical order, are
    /// terminating. Wait for the decision under test first.
    pub async fn stop_and_check_victims(&self, berth: Scheduler, expected: &[&str]) -> Result<()> {
        stop_gracefully(berth).await?;
        let victims = self.terminating().await?;
        ensure!(victims == expected, "the victims are {victims:?}, expected {expected:?}");
        Ok(())
    }

    /// Waits until exactly these pods, in alphabetical order, are terminating. It cannot show that no further
    /// eviction is queued: [`Cluster::stop_and_check_victims`] does.
    pub async fn evicted(&self, names: &[&str]) -> Result<()> {
        eventually(&format!("{names:?} to be the victims"), || async {
            let found = self.terminating().await?;
            ensure!(found == names, "they are {found:?}");
            Ok(())
        })
        .await
    }

    pub async fn nominated(&self, name: &str, node: Option<&str>) -> Result<()> {
        eventually(&format!("{name} to be nominated to {node:?}"), || async {
            let status = self.pod(name).await?["status"].take();
            ensure!(status["nominatedNodeName"].as_str() == node, "its status is {status}");
            Ok(())
        })
        .await
    }

    /// Binds a new pod that needs nothing, to show that Berth has been through all earlier pods.
    pub async fn catch_up(&self) -> Result<()> {
        self.place(pod("").set("metadata.generateName", "sentinel-")).await.map(drop)
    }

    /// Waits until the scheduler's metrics have this line.
    pub async fn metric(&self, scheduler: &Scheduler, sample: &str) -> Result<String> {
        let token = self.plane().token(User::MetricsReader);
        eventually(&format!("the metric {sample}"), || async {
            let (_, text) = scheduler.get("/metrics", Some(&token)).await?;
            let name = sample.split(['{', ' ']).next().unwrap_or_default();
            let found: Vec<_> = text.lines().filter(|line| line.starts_with(name)).collect();
            ensure!(found.contains(&sample), "there are {found:#?}");
            Ok(text)
        })
        .await
    }

    /// Waits for an event about a pod.
    pub async fn event(&self, name: &str, reason: &str) -> Result<Value> {
        let uid = self.pod(name).await?["metadata"]["uid"].take();
        let selector = format!("regarding.uid%3D{},reason%3D{reason}", uid.as_str().unwrap_or_default());
        let path = format!("/apis/events.k8s.io/v1/namespaces/default/events?fieldSelector={selector}");
        eventually(&format!("a {reason} event for {name}"), || async {
            self.api.list(&path).await?.pop().context("there is none")
        })
        .await
    }
}
