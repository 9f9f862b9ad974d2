//! The `berth` binary against a real API server.
//!
//! Each kind of object has its own watch, so a test whose outcome needs several kinds to be seen together
//! creates them before it starts Berth.

mod admission;
mod availability;
mod binding;
mod cluster;
mod daemon;
mod devices;
mod explain;
mod extenders;
mod faults;
mod filters;
mod gang_preemption;
mod gang_progress;
mod gang_recovery;
mod gangs;
mod install;
mod metrics;
mod mock_extender;
mod monitoring;
mod neighbours;
mod oddities;
mod panics;
mod planning;
mod pod_groups;
mod pods;
mod pool;
mod preemption;
mod profiles;
mod reload;
mod scores;
mod shadow;
mod victims;
mod volume_wake_ups;
mod volumes;
mod wake_ups;
