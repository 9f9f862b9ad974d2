//! What processes have cost, from Linux's `/proc` and GNU time.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Linux reports CPU time in hundredths of a second, whatever its own tick is.
const TICK: Duration = Duration::from_millis(10);

/// The numbers that proc(5) gives to `utime` and `cutime`. The matching system time follows each.
const OWN_USER_TIME: usize = 14;
const CHILDREN_USER_TIME: usize = 16;

/// What a command took from start to end.
pub struct Cost {
    pub millis: f64,
    pub cpu_millis: f64,
    pub peak_mebibytes: f64,
}

/// Runs a command, which must succeed, and returns its output too. `/proc` forgets a process's memory as it
/// ends, so GNU time reports that.
pub fn of_command(command: &Command) -> Result<(Cost, Vec<u8>)> {
    let (start, before) = (Instant::now(), cpu_of_finished_children()?);
    let output =
        Command::new("time").arg("--format=%M").arg(command.get_program()).args(command.get_args()).output();
    let (elapsed, output) = (start.elapsed(), output.context("starting GNU time")?);
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    let kibibytes: f64 =
        errors.lines().last().unwrap_or_default().parse().context("reading GNU time's report")?;
    let cpu_millis = millis(cpu_of_finished_children()? - before);
    Ok((Cost { millis: millis(elapsed), cpu_millis, peak_mebibytes: kibibytes / 1024.0 }, output.stdout))
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The user and system time of a running process, over all its threads.
pub fn cpu(process: u32) -> Result<Duration> {
    user_and_system_time(process, OWN_USER_TIME)
}

/// The user and system time of all our children that have been waited for.
fn cpu_of_finished_children() -> Result<Duration> {
    user_and_system_time(std::process::id(), CHILDREN_USER_TIME)
}

/// The most resident memory that a running process has had.
pub fn peak_mebibytes(process: u32) -> Result<f64> {
    let status = read(process, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM in /proc")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

fn user_and_system_time(process: u32, field: usize) -> Result<Duration> {
    let stat = read(process, "stat")?;
    // The second field is a name in brackets, which may hold spaces.
    let (_, from_third_field) = stat.rsplit_once(')').context("no process name in /proc")?;
    let times = from_third_field.split_whitespace().skip(field - 3).take(2);
    Ok(TICK * times.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

fn read(process: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{process}/{file}");
    fs::read_to_string(&path).with_context(|| format!("reading {path}"))
}
