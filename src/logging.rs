//! Log output: its flags, its format and what it leaves out.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The flags that control logging.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct LogOptions {
    /// Format of the log, which goes to standard error
    #[arg(long = "logging-format", value_name = "FORMAT", value_enum, default_value_t, global = true)]
    pub format: LogFormat,

    /// Log verbosity: 0-2 info, 3-4 debug, 5 and above trace
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0, global = true)]
    pub verbosity: u32,
}

/// How a log record is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Starts logging to standard error, unless the program that embeds Berth has its own subscriber.
pub fn init(options: &LogOptions) {
    // Reporting a failed write to standard error on standard error would panic.
    let output = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let output = match options.format {
        LogFormat::Text => output.with_ansi(wants_colour()).boxed(),
        LogFormat::Json => output.with_ansi(false).json().flatten_event(true).boxed(),
    };
    let _ = tracing_subscriber::registry().with(output).with(filter(options.verbosity)).try_init();
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn filter(verbosity: u32) -> Targets {
    let ours = match verbosity {
        0..=2 => LevelFilter::INFO,
        3..=4 => LevelFilter::DEBUG,
        5.. => LevelFilter::TRACE,
    };
    Targets::new()
        .with_default(LevelFilter::WARN)
        // Targets match by prefix, so this covers the plugin crates too.
        .with_target("berth", ours)
        // It warns with whole response bodies, which may hold pods' environments.
        .with_target("kube_client", LevelFilter::OFF)
        // The informers report the same errors, and know which are harmless.
        .with_target("kube_runtime", LevelFilter::ERROR)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tracing::Level;

    use super::*;

    #[test]
    fn verbosity_applies_to_our_crates_alone() {
        for (verbosity, debug, trace) in
            [(0, false, false), (2, false, false), (3, true, false), (5, true, true)]
        {
            let filter = filter(verbosity);
            assert!(filter.would_enable("berth::server", &Level::INFO));
            assert_eq!(filter.would_enable("berth_stock::ports", &Level::DEBUG), debug);
            assert_eq!(filter.would_enable("berth", &Level::TRACE), trace);
            assert!(filter.would_enable("hyper", &Level::WARN));
            assert!(!filter.would_enable("hyper", &Level::INFO));
            assert!(!filter.would_enable("kube_client::client", &Level::ERROR));
        }
    }

    #[test]
    fn takes_verbosity_in_each_of_kube_schedulers_spellings() {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            log: LogOptions,
        }
        for line in ["berth -v 4", "berth -v=4", "berth -v4", "berth --v=4", "berth --v 4"] {
            assert_eq!(Flags::try_parse_from(line.split(' ')).unwrap().log.verbosity, 4, "{line}");
        }
    }
}
