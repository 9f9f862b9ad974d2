//! The claims that a cluster's controller would make for pods' generic ephemeral volumes.

use std::mem;

use berth_framework::Pod;
use serde_json::{Value, json};

/// A claim for each template in the pod's JSON, with its name.
pub fn claims(pod: &Pod, json: &str) -> serde_json::Result<impl Iterator<Item = (String, Value)>> {
    let has_templates = pod.volume_claims().iter().any(|claim| claim.ephemeral);
    let mut whole = if has_templates { serde_json::from_str(json)? } else { Value::Null };
    let volumes = whole.pointer_mut("/spec/volumes").and_then(Value::as_array_mut).map(mem::take);
    Ok(volumes.into_iter().flatten().filter_map(|volume| {
        let template = volume["ephemeral"].get("volumeClaimTemplate")?;
        let owner = json!({"name": pod.name, "uid": pod.uid, "controller": true});
        let metadata =
            json!({"annotations": template["metadata"]["annotations"], "ownerReferences": [owner]});
        let name = format!("{}-{}", pod.name, volume["name"].as_str()?);
        Some((name, json!({"metadata": metadata, "spec": template["spec"]})))
    }))
}
