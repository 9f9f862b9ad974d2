use berth_framework::{Cache, Hooks, Plugin, QueueSort, Queued, Rank};

/// Higher priority first; then whichever has waited longer since it arrived or last failed.
pub struct PrioritySort;

impl Plugin for PrioritySort {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.queue_sort()
    }
}

impl QueueSort for PrioritySort {
    fn rank(&self, queued: &Queued, _: &Cache) -> Rank {
        [-i64::from(queued.pod.shape.priority), queued.turn, 0, 0]
    }
}
