//! What `deploy/` installs, on an API server that has never heard of Berth.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_harness::{
    Api, ControlPlane, ControlPlaneOptions, SchedulerCommand, Scratch, Tool, User, deploy_path, documents,
    eventually, manifests, namespace, node, pod, pod_group,
};
use serde_json::{Value, json};

use crate::cluster::{Cluster, members};

/// Runs a tool in `deploy/`, out of reach of the user's own clusters and settings, and returns its output.
async fn run(tool: Tool, plane: Option<&ControlPlane>, arguments: &str) -> Result<String> {
    let home = Scratch::new()?;
    let mut command = Command::new(tool.path().await?);
    command.args(arguments.split(' ')).current_dir(deploy_path("")).env_clear().env("HOME", home.path());
    command.envs(plane.map(|plane| ("KUBECONFIG", plane.kubeconfig(User::Admin))));
    let output = tokio::process::Command::from(command).output().await?;
    ensure!(output.status.success(), "{tool:?} {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn the_kustomize_base_is_the_chart_with_its_defaults() -> Result<()> {
    run(Tool::Helm, None, "lint --strict chart").await?;
    let rendered = documents(&run(Tool::Helm, None, "template berth chart --namespace berth-system").await?)?;
    assert!(rendered == manifests("rendered.yaml")?, "run the command in deploy/kustomization.yaml");
    assert_eq!(manifests("chart/Chart.yaml")?[0]["appVersion"], env!("CARGO_PKG_VERSION"));

    for (value, complaint) in
        [("replica=3", "replica"), ("config.leaderElection.leaderElect=false", "leaderElect")]
    {
        let error = run(Tool::Helm, None, &format!("template chart --set {value}")).await.unwrap_err();
        assert!(error.to_string().matches(complaint).count() > 1, "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn both_forms_install_a_berth_that_schedules() -> Result<()> {
    let plane =
        ControlPlane::start_with(ControlPlaneOptions { uninstalled: true, ..Default::default() }).await?;
    let api = plane.api();
    api.create(node("n1")).await?;

    run(Tool::Kubectl, Some(&plane), "apply -k .").await?;
    eventually("the CRD to be served", || api.create(pod_group("job", 2))).await?;
    api.create_all(members("job", 2, "1")).await?;
    play_kubelet(&plane, "berth-system", "berth", "job-1").await?;
    run(Tool::Kubectl, Some(&plane), "delete -k . --wait=false").await?;

    api.create(service_monitor_crd()).await?;
    eventually("ServiceMonitors to be served", || api.list("/apis/monitoring.coreos.com/v1/servicemonitors"))
        .await?;
    eventually("the PodGroup CRD to go", || async {
        ensure!(api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await?.len() == 1);
        Ok(())
    })
    .await?;
    api.create(namespace("elsewhere").label("pod-security.kubernetes.io/enforce", "restricted")).await?;
    let values = "name=second,config.profiles[0].schedulerName=other,serviceMonitor.enabled=true";
    run(Tool::Helm, Some(&plane), &format!("install berth chart -n elsewhere --set {values}")).await?;
    api.get("/apis/scheduling.x-k8s.io/v1alpha1/podgroups").await?;
    api.get("/apis/monitoring.coreos.com/v1/namespaces/elsewhere/servicemonitors/second").await?;
    api.create(pod("web").scheduler("other")).await?;
    play_kubelet(&plane, "elsewhere", "second", "web").await?;
    let upgrade = format!("upgrade berth chart -n elsewhere --set {values},tlsSecretName=serving");
    run(Tool::Helm, Some(&plane), &upgrade).await?;
    run(Tool::Helm, Some(&plane), "uninstall berth -n elsewhere").await.map(drop)
}

/// Runs the Deployment's pod as a process, with its arguments, configuration and account, until it has bound
/// the pod `proof`.
async fn play_kubelet(plane: &ControlPlane, namespace: &str, name: &str, proof: &str) -> Result<()> {
    let api = plane.api();
    let deployment = api.get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}")).await?;
    let template = &deployment["spec"]["template"];
    // Admission checks the pod against the namespace's security level, and looks up its priority class.
    let replica = pod("replica").namespace(namespace).set("spec", template["spec"].clone());
    api.create(replica).await?;
    let service = api.get(&format!("/api/v1/namespaces/{namespace}/services/{name}")).await?;
    assert_eq!(service["spec"]["selector"], template["metadata"]["labels"]);

    let (container, files) = (&template["spec"]["containers"][0], Scratch::new()?);
    let config_map = text(&template["spec"]["volumes"][0]["configMap"]["name"])?;
    let config_map = api.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{config_map}")).await?;
    for (file, contents) in config_map["data"].as_object().into_iter().flatten() {
        files.write(file, text(contents)?)?;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    for argument in container["args"].as_array().into_iter().flatten() {
        let argument = text(argument)?.replace("$(POD_NAMESPACE)", namespace);
        // The harness gives the address itself.
        if !argument.starts_with("--bind-address") {
            let mount = text(&container["volumeMounts"][0]["mountPath"])?;
            command.arg(argument.replace(mount, &files.path().to_string_lossy()));
        }
    }
    let token =
        plane.service_account_token(namespace, text(&template["spec"]["serviceAccountName"])?).await?;
    let kubeconfig = files.write("kubeconfig", plane.kubeconfig_for(&plane.port().url("https"), &token))?;
    let berth =
        SchedulerCommand::berth_through(command).electing().kubeconfig(kubeconfig).start(plane).await?;

    api.wait_until_bound("default", proof).await?;
    api.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}")).await?;
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(berth.get(text(&container[probe]["httpGet"]["path"])?, None).await?.0, 200);
    }
    Ok(())
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not a string"))
}

/// It stands in for the Prometheus operator's, and takes any fields.
fn service_monitor_crd() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// `request` is a verb, a group, a resource, and perhaps a subresource and a name.
async fn may(api: &Api, namespace: &str, request: &str) -> Result<bool> {
    let fields = ["verb", "group", "resource", "subresource", "name"].into_iter().zip(request.split(','));
    let mut attributes: Value = fields.collect();
    attributes["namespace"] = namespace.into();
    let review = json!({"spec": {"user": User::Scheduler.name(), "resourceAttributes": attributes}});
    let answer = api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await?;
    Ok(answer["status"]["allowed"] == true)
}

#[tokio::test]
async fn the_role_allows_nothing_that_scheduling_does_not_need() -> Result<()> {
    let cluster = Cluster::new().await?;
    let api = &cluster.api;
    let own_lease = "update,coordination.k8s.io,leases,,berth";
    assert!(may(api, "berth-system", own_lease).await?);
    assert!(!may(api, "default", own_lease).await?);
    for request in [
        "get,,secrets",
        "list,,secrets",
        "get,,configmaps",
        "create,,pods",
        "patch,,pods",
        "update,,pods",
        "deletecollection,,pods",
        "create,,pods,exec",
        "create,,serviceaccounts,token",
        "patch,,nodes",
        "update,,nodes",
        "patch,,nodes,status",
        "delete,,nodes",
        "delete,,persistentvolumes",
        "patch,scheduling.x-k8s.io,podgroups",
        "update,coordination.k8s.io,leases,,kube-scheduler",
        "delete,coordination.k8s.io,leases,,berth",
    ] {
        assert!(!may(api, "berth-system", request).await?, "{request}");
    }
    Ok(())
}
