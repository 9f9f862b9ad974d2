//! What Berth counts and times, for Prometheus.

mod scheduling;
mod vitals;
mod writes;

use prometheus::{Registry, core::Collector};

pub use self::{
    scheduling::Metrics,
    vitals::{Reload, Vitals},
    writes::WriteMetrics,
};

fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
