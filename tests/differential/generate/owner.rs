//! Services and controllers, whose selectors decide how pods without spread constraints are spread.

use serde_json::{Value, json};

use super::pod::{APPS, LABELS, REPLICA_LABELS};
use super::{Dice, NAMESPACES, without_nulls};

pub const KINDS: [&str; 4] = ["Service", "ReplicationController", "ReplicaSet", "StatefulSet"];

/// A Service or controller that is named after an app, and mostly selects it.
pub fn owner(dice: &mut Dice) -> Value {
    let (kind, app) = (dice.pick(&KINDS), dice.pick(&APPS));
    let namespace = dice.pick(&[NAMESPACES[0], NAMESPACES[0], NAMESPACES[0], NAMESPACES[1], NAMESPACES[2]]);
    let (key, values) = dice.pick(&[LABELS[0], LABELS[1], LABELS[2], REPLICA_LABELS[0]]);
    let mut labels = if dice.chance(80) { json!({"app": app}) } else { json!({}) };
    if labels["app"].is_null() || dice.chance(25) {
        labels[key] = dice.pick(values).into();
    }
    let mut owner = selecting(kind, namespace, app, &labels);
    if kind == "Service" && dice.chance(10) {
        owner["spec"]["selector"] = Value::Null;
    } else if kind.ends_with("Set") && labels["app"] == app && dice.chance(35) {
        let apps = [app, dice.pick(&APPS)];
        owner["spec"]["selector"] =
            json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
    }
    without_nulls(owner)
}

/// A Service or controller that selects pods with these labels.
pub fn selecting(kind: &str, namespace: &str, name: &str, labels: &Value) -> Value {
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
    let spec = match kind {
        "Service" => json!({"clusterIP": "None", "ipFamilyPolicy": "SingleStack", "selector": labels}),
        "ReplicationController" => json!({"selector": labels, "template": template}),
        _ => json!({"selector": {"matchLabels": labels}, "template": template}),
    };
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": api_version(kind), "kind": kind, "metadata": metadata, "spec": spec})
}

/// A pod's reference to an owner, which may be missing, of a kind that does not count, or not its controller.
pub(super) fn reference(dice: &mut Dice, app: &str) -> Value {
    let kind = dice.pick(&[KINDS[1], KINDS[2], KINDS[2], KINDS[3], KINDS[3], "DaemonSet"]);
    let mut reference = controlled_by(kind, app);
    reference["controller"] = dice.chance(92).into();
    reference
}

pub fn controlled_by(kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version(kind), "kind": kind, "name": name, "uid": name, "controller": true})
}

fn api_version(kind: &str) -> &'static str {
    if kind.ends_with("Set") { "apps/v1" } else { "v1" }
}
