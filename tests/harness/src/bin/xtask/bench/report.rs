//! The benchmark's figures, and Berth's ratios beside their targets.

use anyhow::Result;

use crate::table;

pub const RATE: &str = "pods/s";
pub const CPU: &str = "CPU ms/pod";
pub const MEMORY: &str = "peak MiB";
pub const START: &str = "start to first bind, ms";
pub const P99: &str = "create to bind p99, ms";
pub const SIMULATED: &str = "simulate, CPU µs/pod";
pub const SIMULATED_NET: &str = "simulate, net of loading";
pub const GANG: &str = "ms, net of loading";
const TOO_BRIEF: &str = "too brief to measure";

/// Values under their labels. Less is better, except of [`RATE`].
pub type Figures = Vec<(&'static str, f64)>;
pub type Targets = &'static [(&'static str, Target)];

#[derive(Clone, Copy)]
pub enum Target {
    /// This many times better than kube-scheduler.
    Better(f64),
    PercentOfBindOnly(f64),
    AtMost(f64),
}

#[derive(Clone, Copy, Debug)]
pub enum Column {
    Berth,
    KubeScheduler,
    BindOnly,
}

/// What one workload measured, and what it could not.
pub struct Results {
    name: String,
    targets: Targets,
    rows: Vec<(&'static str, [Option<f64>; 3])>,
    pub failed: bool,
}

impl Results {
    pub fn new(name: impl Into<String>, targets: Targets) -> Self {
        Self { name: name.into(), targets, rows: Vec::new(), failed: false }
    }

    pub fn record(&mut self, column: Column, figures: Result<Figures>) {
        let figures = match figures {
            Ok(figures) => figures,
            Err(error) => return self.fail(&error.context(format!("measuring {column:?}"))),
        };
        let shown: Vec<_> =
            figures.iter().map(|(label, value)| format!("{label}: {}", number(*value))).collect();
        eprintln!("  {}, {column:?}: {}", self.name, shown.join("; "));
        for (label, value) in figures {
            let row = self.rows.iter().position(|row| row.0 == label).unwrap_or_else(|| {
                self.rows.push((label, [None; 3]));
                self.rows.len() - 1
            });
            self.rows[row].1[column as usize] = Some(value);
        }
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        eprintln!("  {} FAILED: {error:#}", self.name);
        self.failed = true;
    }

    fn lines(&self) -> impl Iterator<Item = [String; 6]> {
        let measured = self.rows.iter().map(|&(label, values)| {
            let target = self.targets.iter().find(|it| it.0 == label).map(|it| it.1);
            let [berth, peer, bind_only] = values.map(|value| value.map(number).unwrap_or_default());
            [self.name.clone(), label.into(), berth, peer, bind_only, verdict(label, values, target)]
        });
        measured.chain(self.failed.then(|| [&self.name, "FAILED", "", "", "", ""].map(String::from)))
    }
}

pub fn print(title: &str, results: &[Results]) {
    let header = ["WORKLOAD", "FIGURE", "BERTH", "KUBE", "BIND-ONLY", "RATIO"];
    table::print(title, header, results.iter().flat_map(Results::lines));
}

/// Three significant digits, or the whole part.
fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

fn verdict(label: &str, [berth, peer, bind_only]: [Option<f64>; 3], target: Option<Target>) -> String {
    let Some(berth) = berth else { return String::new() };
    let better = if let Some(Target::Better(times)) = target { Some(times) } else { None };
    let against_peer = peer.map(|peer| match label {
        RATE => judged(berth / peer, better, times),
        _ if berth > peer => judged(peer / berth, better, fraction) + ", WORSE",
        _ => judged(peer / berth, better, fraction),
    });
    let otherwise = match target {
        Some(Target::PercentOfBindOnly(share)) => {
            bind_only.map(|limit| judged(100.0 * berth / limit, Some(share), |it| format!("{it}%")))
        }
        Some(Target::AtMost(_)) if berth <= 0.0 => Some(TOO_BRIEF.to_owned()),
        Some(Target::AtMost(limit)) => Some(format!("{} {limit}", meets(berth <= limit))),
        _ => None,
    };
    against_peer.into_iter().chain(otherwise).collect::<Vec<_>>().join(", ")
}

/// `advantage` is how many times better Berth did.
fn judged(advantage: f64, target: Option<f64>, show: fn(f64) -> String) -> String {
    if !advantage.is_finite() || advantage <= 0.0 {
        return TOO_BRIEF.to_owned();
    }
    // Rounded down, so that a near miss never reads as the target itself.
    let shown = show((advantage * 10.0).floor() / 10.0);
    match target {
        Some(target) => format!("{shown} ({} {})", meets(advantage >= target), show(target)),
        None => shown,
    }
}

fn meets(met: bool) -> &'static str {
    if met { "meets" } else { "MISSES" }
}

fn times(advantage: f64) -> String {
    format!("{advantage}x")
}

fn fraction(advantage: f64) -> String {
    format!("1/{advantage}")
}

#[cfg(test)]
mod tests {
    use super::Target::*;
    use super::*;

    #[test]
    fn ratios_stand_beside_their_targets() {
        let pair = |berth, peer| [Some(berth), Some(peer), Some(10.0)];
        assert_eq!(verdict(RATE, pair(6.0, 2.0), Some(Better(3.0))), "3x (meets 3x)");
        assert_eq!(verdict(RATE, pair(8.0, 2.0), Some(PercentOfBindOnly(90.0))), "4x, 80% (MISSES 90%)");
        assert_eq!(verdict(CPU, pair(1.0, 5.99), Some(Better(6.0))), "1/5.9 (MISSES 1/6)");
        assert_eq!(verdict(CPU, pair(2.0, 1.0), None), "1/0.5, WORSE");
        assert_eq!(verdict(CPU, pair(0.0, 1.0), Some(Better(6.0))), "too brief to measure");
        assert_eq!(verdict(GANG, [Some(51.0), None, None], Some(AtMost(50.0))), "MISSES 50");
    }
}
