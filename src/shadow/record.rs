//! Puts verdicts in the log and in metrics.

use std::collections::BTreeSet;

use berth_framework::Sym;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

use super::{Bind, Objection, Verdict};

const RANKS: [f64; 9] = [1.0, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0, 300.0, 1000.0];

pub struct Record {
    pub registry: Registry,
    placements: IntCounterVec,
    objections: IntCounterVec,
    ranks: HistogramVec,
}

impl Record {
    pub fn new(profiles: &[Sym]) -> prometheus::Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("berth").subsystem("shadow");
        let placements = opts("placements_total", "Pods that another scheduler bound, by Berth's verdict.");
        let objections = opts("objections_total", "Infeasible placements, by the plugin that objects.");
        let ranks = opts("rank", "Where Berth ranks the node of a feasible placement. The best is 1.");
        let record = Self {
            registry: Registry::new(),
            placements: IntCounterVec::new(placements, &["profile", "verdict"])?,
            objections: IntCounterVec::new(objections, &["profile", "plugin"])?,
            ranks: HistogramVec::new(HistogramOpts::from(ranks).buckets(RANKS.into()), &["profile"])?,
        };
        record.registry.register(Box::new(record.placements.clone()))?;
        record.registry.register(Box::new(record.objections.clone()))?;
        record.registry.register(Box::new(record.ranks.clone()))?;
        #[cfg(target_os = "linux")]
        record.registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        // A series that starts at zero lets `rate` see its first increase.
        for profile in profiles {
            for verdict in ["feasible", "infeasible", "unsure", "error"] {
                record.placements.with_label_values(&[profile, verdict]);
            }
        }
        Ok(record)
    }

    pub(super) fn note(&self, Bind { pod, node, profile, .. }: &Bind, verdict: &Verdict) {
        let (pod, node, profile) = (pod.to_string(), node.as_str(), profile.as_str());
        let label = match verdict {
            Verdict::Feasible { rank, feasible, score, best_score, best } => {
                tracing::info!(
                    pod,
                    node,
                    rank,
                    feasible,
                    score,
                    best = best.as_str(),
                    best_score,
                    "feasible placement"
                );
                self.ranks.with_label_values(&[profile]).observe(*rank as f64);
                "feasible"
            }
            Verdict::Infeasible(objections) => {
                tracing::warn!(pod, node, why = words(objections), "infeasible placement");
                for plugin in objections.iter().map(|(plugin, _)| plugin).collect::<BTreeSet<_>>() {
                    self.objections.with_label_values(&[profile, plugin]).inc();
                }
                "infeasible"
            }
            Verdict::Unsure(objections) => {
                tracing::info!(pod, node, why = words(objections), "unsure of a placement seen out of order");
                "unsure"
            }
            Verdict::Error(error) => {
                tracing::warn!(pod, node, error, "cannot judge a placement");
                "error"
            }
        };
        self.placements.with_label_values(&[profile, label]).inc();
    }
}

fn words(objections: &[Objection]) -> String {
    objections.iter().map(|(plugin, words)| format!("{plugin}: {words}")).collect::<Vec<_>>().join("; ")
}
