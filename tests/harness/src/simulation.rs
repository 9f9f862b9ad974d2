//! Running `berth simulate`, and the questions that tests ask of its report. Pods are in `default`.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::objects::{configuration, list};
use crate::process::output_of;
use crate::scratch::Scratch;

pub struct Report(Value);

impl Report {
    /// `berth` is the executable's path.
    pub fn of(berth: &str, objects: &[Value], profiles: &Value) -> Result<Self> {
        let (files, mut command) = (Scratch::new()?, Command::new(berth));
        command.args(["simulate", "-o", "json", "--config"]);
        command.arg(files.write("config.json", configuration(profiles).to_string())?);
        command.arg(files.write("objects.json", list(objects).to_string())?);
        Ok(Self(serde_json::from_str(&output_of(&mut command)?)?))
    }

    #[track_caller]
    pub fn node(&self, pod: &str) -> &str {
        self.field("placements", pod, "node")
    }

    #[track_caller]
    pub fn on(&self, pod: &str, node: &str) -> &Self {
        assert_eq!(self.node(pod), node, "{pod}");
        self
    }

    #[track_caller]
    pub fn refused(&self, pod: &str, why: &str) -> &Self {
        let message = self.field("unschedulable", pod, "message");
        assert!(message.contains(why), "{pod}: {message}");
        self
    }

    pub fn count_on(&self, node: &str) -> usize {
        self.entries("placements").iter().filter(|it| it["node"] == node).count()
    }

    pub fn victims(&self) -> Vec<&str> {
        let evictions = self.entries("evictions").iter();
        evictions.map(|it| it["pod"].as_str().unwrap().trim_start_matches("default/")).collect()
    }

    fn entries(&self, list: &str) -> &[Value] {
        self.0[list].as_array().unwrap()
    }

    #[track_caller]
    fn field(&self, list: &str, pod: &str, field: &str) -> &str {
        let entry = self.entries(list).iter().find(|it| it["pod"] == format!("default/{pod}"));
        let Some(entry) = entry else { panic!("{pod} is not under {list}: {:#}", self.0) };
        entry[field].as_str().unwrap()
    }
}
