//! Device allocation, through `berth simulate`.

mod allocation;
mod limits;
mod newer;

use berth_harness::{
    Object, Pod, Report,
    devices::{CLASS, class},
    node, pod,
};
use serde_json::{Value, json};

/// The path of a claim's only request.
const ASK: &str = "spec.devices.requests.0.exactly";

/// Manifests, beginning with the class and the nodes `n1` and `n2`.
struct Scene {
    objects: Vec<Value>,
    profiles: Value,
}

impl Scene {
    fn new() -> Self {
        let objects = vec![class(CLASS).into(), node("n1").zone("a").into(), node("n2").zone("b").into()];
        Self { objects, profiles: json!([{"schedulerName": "berth"}]) }
    }

    fn with(mut self, objects: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.objects.extend(objects.into_iter().map(Into::into));
        self
    }

    /// Adds each claim, and a pod of the same name that uses it.
    fn asking(self, claims: impl IntoIterator<Item = Object<()>>) -> Self {
        claims.into_iter().map(Value::from).fold(self, |scene, claim| {
            let name = claim["metadata"]["name"].as_str().unwrap().to_owned();
            scene.with([claim]).with([pod(&name).device_claim(&name)])
        })
    }

    fn profiles(self, profiles: Value) -> Self {
        Self { profiles, ..self }
    }

    fn run(self) -> Report {
        Report::of(env!("CARGO_BIN_EXE_berth"), &self.objects, &self.profiles).unwrap()
    }
}

fn pods(count: usize) -> impl Iterator<Item = Object<Pod>> {
    (0..count).map(|index| pod(&format!("pod-{index}")))
}

/// Devices with one more field each.
fn each_with(mut devices: Vec<Value>, field: &str, value: Value) -> Vec<Value> {
    devices.iter_mut().for_each(|device| device[field] = value.clone());
    devices
}
