//! The engine's doings, under kube-scheduler's metric names, labels and buckets.

use std::{collections::HashMap, time::Instant};

use berth_framework::Sym;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::{Collector, MetricVec, MetricVecBuilder},
    exponential_buckets,
};

use super::add;
use crate::engine::{GroupState, Note, Observer, QueueName};

/// Attempts from this many on share one label value, which bounds the number of series.
const MANY_ATTEMPTS: u32 = 15;

pub struct Metrics {
    registry: Registry,
    /// When the last note of a cycle was made.
    lap: Instant,
    pending_pods: Vec<IntGauge>,
    incoming_pods: IntCounterVec,
    attempts: IntCounterVec,
    attempt_duration: HistogramVec,
    point_duration: HistogramVec,
    permit_wait: HistogramVec,
    pod_duration: HistogramVec,
    attempts_per_pod: Histogram,
    preemption_attempts: IntCounter,
    preemption_victims: Histogram,
    groups: Vec<IntGauge>,
    group_wait: Histogram,
    group_rollbacks: IntCounter,
}

impl Metrics {
    pub fn new(profiles: &[Sym]) -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("scheduler");
        let counter =
            |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(opts(name, help), labels));
        let histogram = |name, help, (first, buckets), labels: &[&str]| {
            let opts =
                HistogramOpts::from(opts(name, help)).buckets(exponential_buckets(first, 2.0, buckets)?);
            add(&registry, HistogramVec::new(opts, labels))
        };
        let unlabelled: &[&str] = &[];
        let pending =
            IntGaugeVec::new(opts("pending_pods", "Pods that wait for a node, by queue."), &["queue"]);
        let pending = add(&registry, pending)?;
        let groups = add(&registry, IntGaugeVec::new(opts("pod_groups", "Gangs, by state."), &["state"]))?;
        let metrics = Self {
            lap: Instant::now(),
            pending_pods: QueueName::ALL.map(|queue| pending.with_label_values(&[queue.label()])).into(),
            incoming_pods: counter(
                "queue_incoming_pods_total",
                "Pods that entered a queue, by cause.",
                &["event", "queue"],
            )?,
            attempts: counter(
                "schedule_attempts_total",
                "Attempts to schedule a pod, by result.",
                &["profile", "result"],
            )?,
            attempt_duration: histogram(
                "scheduling_attempt_duration_seconds",
                "Time that one attempt took, binding included.",
                (0.001, 15),
                &["profile", "result"],
            )?,
            point_duration: histogram(
                "framework_extension_point_duration_seconds",
                "Time that all plugins of one extension point took.",
                (0.0001, 12),
                &["extension_point", "profile", "status"],
            )?,
            permit_wait: histogram(
                "permit_wait_duration_seconds",
                "Time that a pod waited at Permit.",
                (0.001, 15),
                &["result"],
            )?,
            pod_duration: histogram(
                "pod_scheduling_sli_duration_seconds",
                "Time from a pod's first attempt until it was bound.",
                (0.01, 20),
                &["attempts"],
            )?,
            attempts_per_pod: histogram(
                "pod_scheduling_attempts",
                "Attempts that a bound pod needed.",
                (1.0, 5),
                &[],
            )?
            .with_label_values(unlabelled),
            preemption_attempts: counter(
                "preemption_attempts_total",
                "Attempts to make room for a pod.",
                &[],
            )?
            .with_label_values(unlabelled),
            preemption_victims: histogram(
                "preemption_victims",
                "Pods evicted by one preemption.",
                (1.0, 7),
                &[],
            )?
            .with_label_values(unlabelled),
            groups: GroupState::ALL.map(|state| groups.with_label_values(&[state.label()])).into(),
            group_wait: histogram(
                "pod_group_wait_duration_seconds",
                "Time from a gang's first trial until its quorum was bound.",
                (0.01, 24),
                &[],
            )?
            .with_label_values(unlabelled),
            group_rollbacks: counter(
                "pod_group_rollbacks_total",
                "Gangs that had room and gave it back.",
                &[],
            )?
            .with_label_values(unlabelled),
            registry: registry.clone(),
        };
        metrics.keep_to(profiles);
        Ok(metrics)
    }

    pub fn registry(&self) -> Registry {
        self.registry.clone()
    }

    fn keep_to(&self, profiles: &[Sym]) {
        drop_other_profiles(&self.attempts, profiles);
        drop_other_profiles(&self.attempt_duration, profiles);
        drop_other_profiles(&self.point_duration, profiles);
        // A series that starts at zero lets `rate` see its first increase.
        for profile in profiles {
            for result in ["scheduled", "unschedulable", "error"] {
                self.attempts.with_label_values(&[profile, result]);
            }
        }
    }
}

/// Otherwise every name that a reload has ever brought would keep its series.
fn drop_other_profiles<T: MetricVecBuilder>(metric: &MetricVec<T>, profiles: &[Sym]) {
    for series in metric.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: HashMap<_, _> =
            series.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
        if labels.get("profile").is_some_and(|name| profiles.iter().all(|profile| **profile != **name)) {
            metric.remove(&labels).ok();
        }
    }
}

impl Observer for Metrics {
    fn note(&mut self, note: Note) {
        let since = |start: Instant| start.elapsed().as_secs_f64();
        match note {
            Note::CycleStarted => self.lap = Instant::now(),
            Note::PointEnded { profile, point, status, started } => {
                let start = started.unwrap_or_else(|| std::mem::replace(&mut self.lap, Instant::now()));
                self.point_duration.with_label_values(&[point.name(), profile, status]).observe(since(start));
            }
            Note::AttemptEnded { profile, result, started } => {
                self.attempts.with_label_values(&[profile, result]).inc();
                self.attempt_duration.with_label_values(&[profile, result]).observe(since(started));
            }
            Note::PermitWaitEnded { result, started } => {
                self.permit_wait.with_label_values(&[result]).observe(since(started))
            }
            Note::PodBound { attempts, first_attempt } => {
                let label =
                    if attempts < MANY_ATTEMPTS { attempts.to_string() } else { format!("{MANY_ATTEMPTS}+") };
                self.pod_duration.with_label_values(&[label]).observe(since(first_attempt));
                self.attempts_per_pod.observe(attempts.into());
            }
            Note::Enqueued { queue, cause, pods } => {
                self.incoming_pods.with_label_values(&[cause, queue.label()]).inc_by(pods as u64)
            }
            Note::Depths(depths) => {
                self.pending_pods.iter().zip(depths).for_each(|(gauge, pods)| gauge.set(pods as i64))
            }
            Note::Profiles(profiles) => self.keep_to(profiles),
            Note::GroupMoved { from, to } => {
                from.into_iter().for_each(|state| self.groups[state as usize].dec());
                to.into_iter().for_each(|state| self.groups[state as usize].inc());
            }
            Note::GroupBound { waiting_since } => self.group_wait.observe(since(waiting_since)),
            Note::GroupRolledBack => self.group_rollbacks.inc(),
            Note::Preempted { victims } => {
                self.preemption_attempts.inc();
                if victims > 0 {
                    self.preemption_victims.observe(victims as f64);
                }
            }
        }
    }
}
