//! Berth with two more plugins. `config.yaml` enables them.

mod approval;
mod cheapest;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    berth::Command::new()
        .with_plugin("Cheapest", cheapest::Cheapest::new)
        .with_plugin("Approval", approval::Approval::new)
        .run()
}
