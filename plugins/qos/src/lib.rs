//! A Berth plugin that orders the queue by priority and QoS class.

#![warn(missing_docs)]

use berth_framework::{Cache, Handle, Hooks, InvalidArgs, NoArgs, Plugin, QueueSort, Queued, Rank};

/// Higher priority first; then Guaranteed, Burstable, BestEffort; then the older pod.
pub struct QosSort;

impl QosSort {
    /// The name to register it under, which configurations use.
    pub const NAME: &str = "QOSSort";

    /// The factory. It takes no args, and has nothing watched.
    pub fn new(_: NoArgs, _: &Handle) -> Result<Self, InvalidArgs> {
        Ok(Self)
    }
}

impl Plugin for QosSort {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.queue_sort()
    }
}

impl QueueSort for QosSort {
    fn rank(&self, Queued { pod, .. }: &Queued, _: &Cache) -> Rank {
        [-i64::from(pod.shape.priority), pod.shape.qos as i64, pod.created.as_second(), 0]
    }
}
