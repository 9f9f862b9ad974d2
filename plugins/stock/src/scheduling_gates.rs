use berth_framework::{Cache, Event, Hooks, Plugin, Pod, PreEnqueue, WakeUp};

/// Holds a pod until its `schedulingGates` are gone.
pub struct SchedulingGates;

impl Plugin for SchedulingGates {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.pre_enqueue().wake_up()
    }
}

impl PreEnqueue for SchedulingGates {
    fn pre_enqueue(&self, pod: &Pod, _: &Cache) -> Result<(), String> {
        match &*pod.shape.gates {
            [] => Ok(()),
            gates => Err(format!("waiting for scheduling gates: {gates:?}")),
        }
    }
}

impl WakeUp for SchedulingGates {
    fn notices(&self, _: &Event) -> bool {
        false
    }
}
