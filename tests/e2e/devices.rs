//! What Berth writes to ResourceClaims. Tests play the drivers and the claim controller.

mod rollback;

use anyhow::{Result, ensure};
use berth_harness::{Call, Fault, HOSTNAME_LABEL, devices::*, eventually, node, path_of, pod, pod_group};
use serde_json::{Value, json};

use crate::cluster::Cluster;

const NO_DEVICES: &str = "cannot allocate all claims";
const ASK: &str = "spec.devices.requests.0.exactly";

impl Cluster {
    /// A cluster with the class, and the nodes `n1` and `n2`.
    async fn for_devices() -> Result<Self> {
        let cluster = Self::new().await?;
        for claim in cluster.api.list(CLAIMS).await? {
            cluster.api.purge(&path_of(&claim)?).await?;
        }
        for plural in ["resourceslices", "deviceclasses"] {
            cluster.api.delete(&format!("/apis/resource.k8s.io/v1/{plural}")).await?;
        }
        cluster.add([node("n1"), node("n2")]).await?;
        cluster.add([class(CLASS)]).await?;
        Ok(cluster)
    }

    async fn device_claim(&self, name: &str) -> Result<Value> {
        self.api.get(&format!("{CLAIMS}/{name}")).await
    }

    /// `name` may end in `/status`.
    async fn patch_claim(&self, name: &str, patch: Value) -> Result<()> {
        self.api.patch(&format!("{CLAIMS}/{name}"), patch).await.map(drop)
    }

    /// Waits until a claim has results, and returns them.
    async fn results(&self, name: &str) -> Result<Value> {
        eventually(&format!("{name} to be allocated"), || async {
            let results = self.device_claim(name).await?["status"]["allocation"]["devices"]["results"].take();
            ensure!(results.is_array(), "it is not");
            Ok(results)
        })
        .await
    }
}

fn writes_status(call: &Call) -> bool {
    call.path.contains("/resourceclaims/") && call.path.ends_with("/status")
}

#[tokio::test]
async fn a_claim_gets_its_finalizer_devices_configuration_and_consumer() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    let opaque = |from: &str| json!({"driver": DRIVER, "parameters": {"from": from}});
    let option = |name: &str, count: usize| json!({"name": name, "deviceClassName": "tuned", "count": count});
    let config = |request: &str| json!({"requests": [request], "opaque": opaque(request)});
    let request = json!({"name": "gpu", "firstAvailable": [option("many", 3), option("one", 1)]});
    let spec = json!({"requests": [request], "config": [config("gpu/many"), config("gpu/one")]});
    let tuned = class("tuned").push("spec.config", json!({"opaque": opaque("class")}));
    cluster.add([tuned, slice("n2", gpus(2, "a100")), claim("mine", 1).set("spec.devices", spec)]).await?;
    let _berth = cluster.start().await?;

    assert_eq!(cluster.place(pod("user").device_claim("mine")).await?, "n2");
    let mut expected = allocated("n2", &["gpu-0"]);
    expected["allocation"]["devices"]["results"][0]["request"] = "gpu/one".into();
    expected["allocation"]["devices"]["config"] = json!([
        {"source": "FromClass", "requests": ["gpu/one"], "opaque": opaque("class")},
        {"source": "FromClaim", "requests": ["gpu/one"], "opaque": opaque("gpu/one")},
    ]);
    let uid = cluster.pod("user").await?["metadata"]["uid"].take();
    expected["reservedFor"] = json!([{"resource": "pods", "name": "user", "uid": uid}]);
    let stored = cluster.device_claim("mine").await?;
    assert_eq!(stored["status"], expected);
    assert_eq!(stored["metadata"]["finalizers"], json!(["resource.kubernetes.io/delete-protection"]));
    Ok(())
}

#[tokio::test]
async fn a_burst_gets_distinct_devices_and_a_gang_shares_one() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    let names: Vec<_> = (0..12).map(|index| format!("own-{index}")).collect();
    cluster.add([slice("n1", gpus(6, "a100")), slice("n2", gpus(7, "a100")), claim("shared", 1)]).await?;
    cluster.add(names.iter().map(|name| claim(name, 1))).await?;
    cluster.add(names.iter().map(|name| pod(name).device_claim(name))).await?;
    cluster.add([pod_group("gang", 8)]).await?;
    cluster
        .add((0..8).map(|index| pod(&format!("gang-{index}")).group("gang").device_claim("shared")))
        .await?;
    let _berth = cluster.start().await?;

    let mut devices = Vec::new();
    let members = (0..8).map(|index| (format!("gang-{index}"), "shared"));
    for (pod, claim) in names.iter().map(|name| (name.clone(), name.as_str())).chain(members) {
        let node = cluster.bound(&pod).await?;
        let result = cluster.results(claim).await?[0].take();
        assert_eq!(result["pool"], node);
        devices.push(format!("{node} {}", result["device"]));
    }
    devices.sort();
    devices.dedup();
    assert_eq!(devices.len(), 13);
    assert_eq!(
        cluster.device_claim("shared").await?["status"]["reservedFor"].as_array().map(Vec::len),
        Some(8)
    );
    Ok(())
}

#[tokio::test]
async fn a_selector_over_the_cost_limit_leaves_the_daemon_scheduling() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    let costly = claim("costly", 1).set(&format!("{ASK}.selectors"), [cel(&build_doubling_expression())]);
    cluster
        .add([slice("n1", gpus(64, "a100")), slice("n2", gpus(64, "h100")), costly, claim("plain", 1)])
        .await?;
    let _berth = cluster.start().await?;

    let cause = "a CEL selector failed (the cost limit of 2000000 is exceeded)";
    cluster.refuse(pod("costly").device_claim("costly"), cause).await?;
    cluster.place(pod("plain").device_claim("plain")).await?;
    Ok(())
}

#[tokio::test]
async fn each_cure_wakes_the_pod() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    cluster
        .add([claim("first", 1).set(&format!("{ASK}.deviceClassName"), "late"), claim("second", 1)])
        .await?;
    let _berth = cluster.start().await?;

    cluster.refuse(pod("first").device_claim("first"), "device class late does not exist").await?;
    cluster.add([class("late")]).await?;
    cluster.pending("first", "Unschedulable", NO_DEVICES).await?;
    let racked =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]});
    cluster.add([pool("rack", gpus(1, "a100")).set("spec.nodeSelector", racked.clone())]).await?;
    cluster.catch_up().await?;
    cluster.patch_node("n2", json!({"metadata": {"labels": {"rack": "1"}}})).await?;
    assert_eq!(cluster.bound("first").await?, "n2");
    assert_eq!(cluster.device_claim("first").await?["status"]["allocation"]["nodeSelector"], racked);

    cluster.refuse(pod("second").device_claim("second"), NO_DEVICES).await?;
    cluster.patch_claim("first/status", json!({"status": {"allocation": null, "reservedFor": null}})).await?;
    assert_eq!(cluster.bound("second").await?, "n2");

    // The claim controller makes a claim from the template, and then names it in the pod's status.
    let uid = cluster.api.create(pod("third").device_template("gpu")).await?["metadata"]["uid"].take();
    let made = json!([{"name": "gpu", "resourceClaimName": "made"}]);
    cluster.patch_pod("third/status", json!({"status": {"resourceClaimStatuses": made}})).await?;
    cluster.catch_up().await?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "third", "uid": uid, "controller": true});
    cluster.add([claim("made", 1).push("metadata.ownerReferences", owner)]).await?;
    cluster.pending("third", "Unschedulable", NO_DEVICES).await?;
    cluster.add([slice("n1", gpus(1, "a100"))]).await?;
    assert_eq!(cluster.bound("third").await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_never_bound_gives_its_device_back() -> Result<()> {
    let is_bind: fn(&Call) -> bool = |call| call.is_bind_of("unlucky");
    let is_allocation: fn(&Call) -> bool =
        |call| call.path.ends_with("/unlucky/status") && writes_status(call);
    for (matches, fault) in [(is_bind, Fault::Status(403)), (is_allocation, Fault::Status(500))] {
        let cluster = Cluster::for_devices().await?;
        cluster.add([slice("n1", gpus(1, "a100")), claim("unlucky", 1), claim("next", 1)]).await?;
        let proxy = cluster.proxy().await?;
        let rule = proxy.inject(fault, matches);
        let _berth = cluster.start_behind(&proxy).await?;

        cluster.add([pod("unlucky").device_claim("unlucky")]).await?;
        rule.wait_for_hits(1).await?;
        cluster.delete_pod("unlucky").await?;
        assert_eq!(cluster.place(pod("next").device_claim("next")).await?, "n1");
        eventually("the claim to be as it was", || async {
            let claim = cluster.device_claim("unlucky").await?;
            ensure!(claim["status"] == json!({}) && claim["metadata"]["finalizers"].is_null(), "{claim}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_allocation_that_another_scheduler_has_overtaken_is_not_written() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    cluster.add([slice("n1", gpus(2, "a100")), claim("ours", 1), claim("theirs", 1)]).await?;
    let proxy = cluster.proxy().await?;
    let held = proxy.inject(Fault::Hold, |call| call.path.ends_with("/resourceclaims/ours"));
    let _berth = cluster.start_behind(&proxy).await?;

    cluster.add([pod("ours").device_claim("ours")]).await?;
    held.wait_for_hits(1).await?;
    cluster.patch_claim("theirs/status", json!({"status": allocated("n1", &["gpu-0"])})).await?;
    // Claims come in order, so a refusal that reads this one shows that Berth has seen theirs.
    cluster.add([claim("witness", 3)]).await?;
    cluster.refuse(pod("witness").device_claim("witness"), NO_DEVICES).await?;
    held.lift();
    cluster.bound("ours").await?;
    assert_eq!(cluster.results("ours").await?[0]["device"], "gpu-1");
    Ok(())
}

#[tokio::test]
async fn an_unused_allocation_in_the_way_is_dropped() -> Result<()> {
    let cluster = Cluster::for_devices().await?;
    cluster.add([slice("n1", gpus(1, "a100")), slice("n2", gpus(1, "a100")), claim("stale", 1)]).await?;
    cluster.patch_claim("stale/status", json!({"status": allocated("n1", &["gpu-0"])})).await?;
    let _berth = cluster.start().await?;

    assert_eq!(
        cluster.place(pod("mover").device_claim("stale").node_selector(HOSTNAME_LABEL, "n2")).await?,
        "n2"
    );
    assert_eq!(cluster.results("stale").await?[0]["pool"], "n2");
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_what_berth_writes_for_newer_features() -> Result<()> {
    let gates = ["ConsumableCapacity", "DeviceBindingConditions", "DeviceTaints", "ExtendedResource"];
    let gates = format!("--feature-gates={}", gates.map(|gate| format!("DRA{gate}=true")).join(","));
    let cluster = Cluster::with_flags(&[&gates, "--runtime-config=resource.k8s.io/v1alpha3=true"]).await?;
    let of_model = |name: &str, model: &str| {
        class(name).push("spec.selectors", cel(&format!("ATTR.model == '{model}'")))
    };
    let [mut shared, mut remote] = ["shared", "remote"].map(|model| gpus(1, model).remove(0));
    shared["allowMultipleAllocations"] = true.into();
    remote["bindingConditions"] = json!(["Attached"]);
    remote["bindingFailureConditions"] = json!(["Broken"]);
    remote["bindsToNode"] = true.into();
    cluster.add([node("n1")]).await?;
    cluster.add([slice("n1", [shared]), pool("fabric", [remote]).set("spec.allNodes", true)]).await?;
    cluster
        .add([slice("n1", gpus(1, "plain")).set("metadata.name", "plain").set("spec.pool.name", "plain")])
        .await?;
    cluster.add([of_model(CLASS, "shared"), of_model("remote", "remote")]).await?;
    let taint = json!({"deviceSelector": {"pool": "n1"}, "taint": {"key": "hot", "effect": "NoSchedule"}});
    let rule = class("hot").set("apiVersion", "resource.k8s.io/v1alpha3").set("kind", "DeviceTaintRule");
    cluster.add([rule.set("spec", taint)]).await?;
    let toleration = json!({"key": "hot", "operator": "Exists", "effect": "NoSchedule"});
    let share = |name| claim(name, 1).set(&format!("{ASK}.capacity.requests.memory"), "20Gi");
    cluster
        .add([share("tolerant").set(&format!("{ASK}.tolerations"), [toleration.clone()]), share("wary")])
        .await?;
    cluster.add([claim("remote", 1).set(&format!("{ASK}.deviceClassName"), "remote")]).await?;
    let _berth = cluster.start().await?;

    cluster.place(pod("tolerant").device_claim("tolerant")).await?;
    let result = cluster.results("tolerant").await?[0].take();
    assert_eq!(result["tolerations"], json!([toleration]));
    assert!(result["shareID"].is_string() && result["consumedCapacity"]["memory"].is_string(), "{result}");
    cluster.refuse(pod("wary").device_claim("wary"), NO_DEVICES).await?;
    cluster.api.delete("/apis/resource.k8s.io/v1alpha3/devicetaintrules/hot").await?;
    cluster.bound("wary").await?;

    cluster.add([pod("remote").device_claim("remote")]).await?;
    let report = |condition: &str| {
        let condition = json!({"type": condition, "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let device =
            json!({"driver": DRIVER, "pool": "fabric", "device": "gpu-0", "conditions": [condition]});
        cluster.patch_claim("remote/status", json!({"status": {"devices": [device]}}))
    };
    cluster.results("remote").await?;
    report("Broken").await?;
    cluster.pending("remote", "SchedulerError", "device gpu-0 reports Broken").await?;
    eventually("a fresh allocation", || async {
        let status = cluster.device_claim("remote").await?["status"].take();
        ensure!(status["allocation"]["nodeSelector"].is_object() && status["devices"].is_null(), "{status}");
        Ok(())
    })
    .await?;
    assert!(cluster.bound_now("remote").await?.is_empty());
    report("Attached").await?;
    cluster.bound("remote").await?;

    cluster.refuse(pod("classic").limit("example.com/gpu", "1"), "Insufficient example.com/gpu").await?;
    cluster.add([of_model("plain", "plain").set("spec.extendedResourceName", "example.com/gpu")]).await?;
    cluster.bound("classic").await?;
    let status = cluster.pod("classic").await?["status"]["extendedResourceClaimStatus"].take();
    let result = cluster.results(status["resourceClaimName"].as_str().unwrap_or_default()).await?[0].take();
    let mapping =
        json!({"containerName": "main", "resourceName": "example.com/gpu", "requestName": result["request"]});
    assert_eq!((&status["requestMappings"], &result["pool"]), (&json!([mapping]), &json!("plain")));
    Ok(())
}
