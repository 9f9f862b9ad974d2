//! The cost of `berth simulate`: the engine with no API server in its way.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_harness::{Api, Scratch};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::report::{Figures, SIMULATED, SIMULATED_NET};
use super::usage::{self, Cost};

const RUNS: usize = 9;

/// A cluster as a JSON List in a file.
pub struct Input {
    pub path: PathBuf,
    _files: Scratch,
}

impl Input {
    pub fn new(items: impl IntoIterator<Item = Value>) -> Result<Self> {
        let files = Scratch::new()?;
        let path = files.path().join("cluster.json");
        let mut file = BufWriter::new(File::create(&path)?);
        file.write_all(br#"{"apiVersion":"v1","kind":"List","items":["#)?;
        for (index, item) in items.into_iter().enumerate() {
            write!(file, "{}{item}", if index == 0 { "" } else { "," })?;
        }
        file.write_all(b"]}")?;
        file.flush()?;
        Ok(Self { path, _files: files })
    }

    /// Fails unless exactly so many pods are placed.
    pub fn simulate(&self, berth: &Path, config: Option<&Path>, placements: usize) -> Result<Cost> {
        #[derive(Deserialize)]
        struct Report {
            placements: Vec<IgnoredAny>,
        }
        let mut command = Command::new(berth);
        command.args(["simulate", "-o", "json"]).arg(&self.path);
        command.args(config.iter().flat_map(|path| ["--config".as_ref(), path.as_os_str()]));
        let (cost, output) = usage::of_command(&command)?;
        let report: Report =
            serde_json::from_slice(&output).context("reading the output of berth simulate")?;
        let placed = report.placements.len();
        ensure!(placed == placements, "berth simulate placed {placed} pods, not {placements}");
        Ok(cost)
    }
}

/// A cluster, and the same with a scheduling gate on each pending pod, which is then loaded and reported but
/// never tried.
pub struct Pair {
    pending: Input,
    gated: Input,
}

impl Pair {
    pub fn new(items: Vec<Value>) -> Result<Self> {
        let gate = |mut item: Value| {
            if item["kind"] == "Pod" && item["spec"]["nodeName"].is_null() {
                item["spec"]["schedulingGates"] = json!([{"name": "bench"}]);
            }
            item
        };
        Ok(Self {
            pending: Input::new(items.iter().cloned())?,
            gated: Input::new(items.into_iter().map(gate))?,
        })
    }

    /// Nodes and pods, with every field that the API server returns.
    pub async fn dump(api: &Api) -> Result<Self> {
        Self::new([api.list("/api/v1/nodes").await?, api.list("/api/v1/pods").await?].concat())
    }

    /// The median cost of a whole run, and of its excess over a gated run made just after it.
    pub fn whole_and_net(
        &self,
        berth: &Path,
        config: Option<&Path>,
        placements: usize,
        runs: usize,
        measure: fn(Cost) -> f64,
    ) -> Result<[f64; 2]> {
        let run = |_| {
            let whole = measure(self.pending.simulate(berth, config, placements)?);
            Ok((whole, whole - measure(self.gated.simulate(berth, config, 0)?)))
        };
        let (whole, net) = (0..runs).map(run).collect::<Result<_>>()?;
        Ok([whole, net].map(usage::median))
    }

    pub fn cpu_per_pod(&self, berth: &Path, pods: usize) -> Result<Figures> {
        let millis = self.whole_and_net(berth, None, pods, RUNS, |cost| cost.cpu_millis)?;
        Ok([SIMULATED, SIMULATED_NET].into_iter().zip(millis.map(|it| it * 1e3 / pods as f64)).collect())
    }
}
