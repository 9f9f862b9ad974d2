use std::process::ExitCode;

use berth::{
    Command,
    plugins::{CrossNodePreemption, NodeResourcesAllocatable, PodState, QosSort},
};

fn main() -> ExitCode {
    Command::new()
        .with_plugin(CrossNodePreemption::NAME, CrossNodePreemption::new)
        .with_plugin(NodeResourcesAllocatable::NAME, NodeResourcesAllocatable::new)
        .with_plugin(PodState::NAME, PodState::new)
        .with_plugin(QosSort::NAME, QosSort::new)
        .run()
}
