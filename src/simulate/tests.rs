//! The loader's admission and controllers, against the real ones.

use std::{collections::BTreeMap, process::Command};

use anyhow::{Result, ensure};
use berth_framework::{Kind, Labels, List, Needs, Pod};
use berth_harness::{ControlPlane, Process, Scratch, Tool, User, eventually};
use serde_json::Value;

use super::{Loader, World, workloads::owner};

const MANIFESTS: &str = include_str!("tests/manifests.yaml");
/// Their values are hashes and UIDs, which no simulation can know.
const OPAQUE_LABELS: [&str; 3] = ["pod-template-hash", "controller-revision-hash", "controller-uid"];

/// All that scheduling reads of each pod, under the name of its workload.
fn pods_by_owner(world: &World) -> BTreeMap<String, Vec<String>> {
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    for pod in &world.pods {
        let (kind, name) = owner(pod).unwrap_or(("Pod", &pod.name));
        let described = pods.entry(format!("{kind} {}/{name}", pod.namespace())).or_default();
        described.push(describe(pod));
        described.sort();
    }
    pods
}

fn describe(pod: &Pod) -> String {
    let mut shape = (*pod.shape).clone();
    let controller = shape.controller.take().map(|it| (it.api_version, it.kind));
    let labels = shape.labels.iter().map(|(key, value)| {
        let is_opaque = OPAQUE_LABELS.iter().any(|opaque| key.ends_with(opaque));
        (key.clone(), if is_opaque { "".into() } else { value.clone() })
    });
    shape.labels = Labels::from(Some(labels.collect()));
    let mut tolerations: Vec<_> = shape.tolerations.iter().cloned().collect();
    tolerations.sort_by_key(|it| format!("{it:?}"));
    shape.tolerations = List::from(tolerations).into();
    format!("{controller:?} {shape:?} {:?} {:?}", pod.own_labels, pod.volumes)
}

#[tokio::test]
async fn manifests_become_the_pods_that_a_real_cluster_makes_of_them() -> Result<()> {
    let files = Scratch::new()?;
    let mut loader = Loader::new(&Needs::default());
    loader.read(&[files.write("manifests.yaml", MANIFESTS)?])?;
    let simulated = loader.finish()?;
    assert_eq!(simulated.pods.len(), 21);

    let plane = ControlPlane::start().await?;
    let mut controllers = Command::new(Tool::KubeControllerManager.path().await?);
    let _controllers =
        Process::spawn(controllers.arg("--kubeconfig").arg(plane.kubeconfig(User::Admin)).args([
            "--controllers=deployment,replicaset,statefulset,daemonset,job",
            "--leader-elect=false",
            "--secure-port=0",
        ]))?;
    let list: Value = serde_saphyr::from_str(MANIFESTS)?;
    let [classes, workloads] = [true, false].map(|has_no_pods| {
        let items = list["items"].as_array().into_iter().flatten();
        items.filter(move |it| has_no_pods == (it["kind"] != "Pod" && it["spec"]["template"].is_null()))
    });
    for object in classes {
        plane.api().create(object.clone()).await?;
    }
    // Admission learns of classes and ranges through watches of its own.
    eventually("admission to know the classes", || async {
        let probe = list["items"].as_array().and_then(|it| it.last()).cloned().unwrap_or_default();
        let stored = plane.api().create(probe).await?;
        plane.api().delete(&berth_harness::path_of(&stored)?).await?;
        let requests = &stored["spec"]["containers"][0]["resources"]["requests"];
        ensure!(stored["spec"]["priority"] == 5 && requests.is_object(), "the probe is {stored}");
        Ok(())
    })
    .await?;
    for object in workloads {
        plane.api().create(object.clone()).await?;
    }

    let real = eventually("the controllers to make every pod", || async {
        let mut loader = Loader::new(&Needs::default());
        for pod in plane.api().list("/api/v1/pods").await? {
            loader.add_live(Kind::POD, "", "", &pod.to_string());
        }
        let world = loader.finish()?;
        ensure!(world.pods.len() >= simulated.pods.len(), "there are {}", world.pods.len());
        Ok(pods_by_owner(&world))
    })
    .await?;
    let simulated = pods_by_owner(&simulated);
    assert_eq!(Vec::from_iter(simulated.keys()), Vec::from_iter(real.keys()));
    simulated.iter().for_each(|(owner, pods)| assert_eq!(*pods, real[owner], "{owner}"));
    Ok(())
}
