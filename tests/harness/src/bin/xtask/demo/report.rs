//! Where the demo's pods went, and why some wait.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_harness::{Api, ZONE_LABEL, refusal_of};
use serde_json::Value;

use super::scene::{App, GPU};
use crate::table;

#[derive(Default)]
pub struct Outcome {
    pods_by_node: BTreeMap<String, Vec<String>>,
    pods_by_refusal: BTreeMap<String, Vec<String>>,
}

impl Outcome {
    /// Fails until the pods that fit are bound and the others have been refused.
    pub async fn read(api: &Api, apps: &[App]) -> Result<Self> {
        let mut outcome = Self::default();
        for app in apps {
            let mut placed = 0;
            for pod in api.list(&format!("/api/v1/pods?labelSelector=app={}", app.name)).await? {
                let name = text(&pod["metadata"]["name"]);
                if let Some(node) = pod["spec"]["nodeName"].as_str() {
                    placed += 1;
                    outcome.pods_by_node.entry(node.to_owned()).or_default().push(name);
                } else {
                    let refusal = refusal_of(&pod).with_context(|| format!("{name} has had no answer"))?;
                    outcome.pods_by_refusal.entry(refusal.to_owned()).or_default().push(name);
                }
            }
            ensure!(placed == app.fitting, "{placed} pods of {} are bound, not {}", app.name, app.fitting);
        }
        Ok(outcome)
    }

    pub fn print(&self, nodes: &[Value], apps: &[App]) {
        let app_row = |app: &App| {
            [app.name.to_owned(), format!("{}/{}", app.fitting, app.replicas), app.wants.to_owned()]
        };
        table::print("What was asked for", ["APP", "PLACED", "WANTS"], apps.iter().map(app_row));

        let node_row = |node: &Value| {
            let (name, room) = (text(&node["metadata"]["name"]), &node["status"]["allocatable"]);
            let pods = self.pods_by_node.get(&name).map_or("-".to_owned(), |pods| pods.join(" "));
            [name, text(&node["metadata"]["labels"][ZONE_LABEL]), text(&room["cpu"]), text(&room[GPU]), pods]
        };
        table::print("Where pods went", ["NODE", "ZONE", "CPUS", "GPUS", "PODS"], nodes.iter().map(node_row));

        let refusals = self.pods_by_refusal.iter().map(|(refusal, pods)| {
            let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
            [format!("{}{others}", pods[0]), refusal.clone()]
        });
        table::print("Why some wait", ["PODS", "REASON"], refusals);
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").to_owned()
}
