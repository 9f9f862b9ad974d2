//! Objects that kube-scheduler 1.34 evaluates wrongly, each with an equivalent that it evaluates as the API
//! documents. kube-scheduler gets the equivalent and Berth the original, so their decisions must be equal.

use serde_json::{Value, json};

/// A label that no selector uses.
const PLACEHOLDER_LABEL: &str = "example.com/placeholder";

/// Every pod meets it. kube-scheduler takes an empty selector in a spread constraint or a PodDisruptionBudget to
/// match no pod.
fn build_pod_requirement() -> Value {
    json!({"key": "example.com/absent", "operator": "DoesNotExist"})
}

/// Every namespace meets it. kube-scheduler takes a `namespaceSelector` with only `NotIn` and `DoesNotExist` to
/// match every namespace: see https://github.com/kubernetes/kubernetes/issues/141526.
fn build_namespace_requirement() -> Value {
    json!({"key": "kubernetes.io/metadata.name", "operator": "Exists"})
}

/// Converts a pod that is to be scheduled.
pub fn convert_probe(probe: &Value) -> Value {
    let mut probe = probe.clone();
    let constraints = probe.pointer_mut("/spec/topologySpreadConstraints").and_then(Value::as_array_mut);
    for selector in constraints.into_iter().flatten().filter_map(|it| it.get_mut("labelSelector")) {
        add_requirement(selector, build_pod_requirement());
    }
    visit_fields(&mut probe, &|name, selector| {
        if name == "namespaceSelector" && selector.get("matchExpressions").is_some() {
            add_requirement(selector, build_namespace_requirement());
        }
    });
    probe
}

pub fn convert_budget(mut budget: Value) -> Value {
    if let Some(selector) = budget.pointer_mut("/spec/selector") {
        add_requirement(selector, build_pod_requirement());
    }
    budget
}

/// kube-scheduler takes no PodDisruptionBudget to cover a pod without labels.
pub fn convert_running_pod(mut pod: Value) -> Value {
    pod["metadata"]["labels"][PLACEHOLDER_LABEL] = "".into();
    pod
}

/// Undoes any of the conversions, in an object as the API server has stored it.
pub fn restore_original(object: &mut Value) {
    let added = [build_pod_requirement(), build_namespace_requirement()];
    visit_fields(object, &|name, value| match (name, value) {
        ("matchExpressions", Value::Array(requirements)) => requirements.retain(|it| !added.contains(it)),
        ("labels", Value::Object(labels)) => _ = labels.remove(PLACEHOLDER_LABEL),
        _ => {}
    });
}

fn add_requirement(selector: &mut Value, requirement: Value) {
    let existing = selector["matchExpressions"].as_array().cloned().unwrap_or_default();
    selector["matchExpressions"] = existing.into_iter().chain([requirement]).collect();
}

/// Calls `visit` with the name and the value of every field, at any depth.
fn visit_fields(value: &mut Value, visit: &impl Fn(&str, &mut Value)) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            visit(name, field);
            visit_fields(field, visit);
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_fields(item, visit)),
        _ => {}
    }
}
