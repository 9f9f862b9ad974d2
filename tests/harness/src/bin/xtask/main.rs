//! `cargo xtask`: Berth on a real control plane, with nothing to install first.

mod bench;
mod cargo;
mod demo;
mod image;
mod soak;
mod table;

use std::process::ExitCode;

use clap::Parser;

/// Runs Berth on a real etcd and kube-apiserver.
///
/// The servers are fetched once, unless BERTH_TEST_BIN names a folder that has them.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Schedule a mixed workload, and show where pods went and why some wait
    Demo(demo::Args),
    /// Compare Berth's speed, CPU and memory with kube-scheduler's
    Bench(bench::Args),
    /// Mix faults with churn, and check every bind and Berth's memory
    Soak(soak::Args),
    /// Build the Dockerfile with buildah, and have the image schedule a pod with in-cluster credentials
    Image(image::Args),
    /// The benchmark's bind-only client, which has its own process so that it can be measured
    #[command(hide = true)]
    BindOnly(bench::bind_only::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(args) => demo::run(args).await,
        Task::Bench(args) => bench::run(args).await,
        Task::Soak(args) => soak::run(args).await,
        Task::Image(args) => image::run(args).await,
        Task::BindOnly(args) => bench::bind_only::run(args).await,
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
