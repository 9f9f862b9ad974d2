//! The engine on its own, with a hand-wound clock and tasks that end when a test says so.

mod contracts;
mod cross_node;
mod denials;
mod gang_preemption;
mod gang_topology;
mod gangs;
mod min_resources;
mod preemption;
mod queueing;
mod randomized;
mod recall;
mod reload;
mod rig;
mod stage;
mod started_gangs;
mod victims;
mod warm_and_cold;
