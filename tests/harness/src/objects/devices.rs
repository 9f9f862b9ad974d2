//! Builders for `resource.k8s.io` objects, around one driver and one class.

use serde_json::{Value, json};

use super::{Object, Pod};

pub const DRIVER: &str = "gpu.example.com";
pub const CLASS: &str = "gpu";
pub const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
const VERSION: &str = "resource.k8s.io/v1";

/// A class of all the devices of [`DRIVER`].
pub fn class(name: &str) -> Object<()> {
    Object::new(VERSION, "DeviceClass", name)
        .push("spec.selectors", cel(&format!("device.driver == '{DRIVER}'")))
}

/// A whole pool in one slice. It does not say yet which nodes can reach it.
pub fn pool(name: &str, devices: impl IntoIterator<Item = Value>) -> Object<()> {
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "pool": pool, "devices": Value::from_iter(devices)});
    Object::new(VERSION, "ResourceSlice", name).set("spec", spec)
}

/// A node's own pool, named after it.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Object<()> {
    pool(node, devices).set("spec.nodeName", node)
}

/// Devices named `gpu-0` and so on, two to a NUMA node.
pub fn gpus(count: usize, model: &str) -> Vec<Value> {
    let gpu = |index| {
        json!({
            "name": format!("gpu-{index}"),
            "attributes": {"model": {"string": model}, "index": {"int": index}, "numa": {"int": index / 2}},
            "capacity": {"memory": {"value": "40Gi"}},
        })
    };
    (0..count).map(gpu).collect()
}

/// A claim in `default` with one request, named `gpu`, for devices of [`CLASS`].
pub fn claim(name: &str, count: usize) -> Object<()> {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": CLASS, "count": count}});
    Object::new(VERSION, "ResourceClaim", name).namespace("default").push("spec.devices.requests", request)
}

/// A template with the name and the spec of a claim.
pub fn template(claim: Object<()>) -> Object<()> {
    let spec = json!({"spec": claim.json["spec"]});
    claim.set("kind", "ResourceClaimTemplate").set("spec", spec)
}

/// A selector, in which `ATTR` stands for the attributes of [`DRIVER`].
pub fn cel(expression: &str) -> Value {
    json!({"cel": {"expression": expression.replace("ATTR", &format!("device.attributes['{DRIVER}']"))}})
}

/// An expression that doubles a list 28 times. The API server's cost estimate admits it.
pub fn build_doubling_expression() -> String {
    let doubled = (0..28).rfold("list28.size() > 0".to_owned(), |body, index| {
        format!("cel.bind(list{}, list{index} + list{index}, {body})", index + 1)
    });
    format!("cel.bind(list0, [1], {doubled})")
}

/// The status of a claim that has these devices of a node's own pool.
pub fn allocated(node: &str, devices: &[&str]) -> Value {
    let result = |device| json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": device});
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let results: Value = devices.iter().map(result).collect();
    json!({"allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}})
}

impl Object<Pod> {
    pub fn device_claim(self, name: &str) -> Self {
        self.push("spec.resourceClaims", json!({"name": name, "resourceClaimName": name}))
    }

    pub fn device_template(self, name: &str) -> Self {
        self.push("spec.resourceClaims", json!({"name": name, "resourceClaimTemplateName": name}))
    }
}
