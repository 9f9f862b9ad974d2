//! A report that fits 80 columns and 40 lines, however large the cluster.
//!
//! It has colours, which the writer strips where they are not wanted.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
    mem,
};

use anstyle::{AnsiColor, Style};
use berth_framework::Pod;
use foldhash::HashMap;

use super::{
    Report,
    usage::{Resource, Share, Usage, is_gpu},
};
use crate::{config::text::printable, simulate::workloads};

const WIDTH: usize = 80;
const NAME_WIDTH: usize = 40;
const MESSAGE_LINES: usize = 3;
const MAX_RESOURCES: usize = 5;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const TIGHT: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default();

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let style = if report.pending() > 0 { BAD.bold() } else { GOOD.bold() };
    writeln!(out, "{style}{}{style:#}", headline(report))?;

    let placed = grouped(report.placements.iter().map(|it| (owner(&it.pod), &*it.node)));
    write_groups(out, ["PLACED", "ON"], &placed, 5, |nodes| vec![list(nodes, "nodes")])?;
    let evicted = grouped(report.evictions.iter().map(|it| (owner(&it.pod), owner(&it.preemptor))));
    write_groups(out, ["EVICTED", "FOR"], &evicted, 2, |preemptors| vec![list(preemptors, "workloads")])?;
    write_pending(out, "PENDING", report, 3)?;

    let usage = &report.usage;
    writeln!(out, "\n{BOLD}{}{BOLD:#}", nodes(usage))?;
    let resources = shown(usage);
    let width = resources.iter().map(|it| fit(&it.name, 20).chars().count()).max().unwrap_or(0);
    for Resource { name, all, .. } in resources {
        let [requested, allocatable] = [all.requested, all.allocatable].map(|it| amount(name, it));
        let stranded = match usage.stranded_gpus {
            stranded @ 1.. if is_gpu(name) => format!(", {stranded} stranded"),
            _ => String::new(),
        };
        writeln!(out, "{:width$}  {}  {requested} of {allocatable}{stranded}", fit(name, 20), bar(*all))?;
    }
    write_notes(out, report)
}

/// The reports of two configurations, each with its name, side by side.
pub fn write_comparison(sides: [(&str, &Report); 2], out: &mut impl Write) -> io::Result<()> {
    let [left, right] = sides.map(|(name, _)| fit(name, 27));
    writeln!(out, "{BOLD}{:22}{left:27}  {right}{BOLD:#}", "")?;
    let reports = sides.map(|(_, report)| report);
    let mut row = |label: &str, cell: &dyn Fn(&Report) -> String| {
        let [left, right] = reports.map(cell);
        writeln!(out, "{label:22}{left:27}  {right}")
    };
    row("Placed", &|it| it.placements.len().to_string())?;
    row("Pending", &|it| it.pending().to_string())?;
    row("Evicted", &|it| it.evictions.len().to_string())?;
    row("Nodes in use", &|it| format!("{} of {}", it.usage.nodes_in_use, it.usage.nodes))?;
    if reports[0].usage.resources.iter().any(|it| is_gpu(&it.name)) {
        row("Stranded GPUs", &|it| it.usage.stranded_gpus.to_string())?;
    }

    writeln!(out, "\n{BOLD}On the nodes in use{BOLD:#}")?;
    for Resource { name, .. } in shown(&reports[0].usage) {
        let [left, right] = reports.map(|report| {
            let resource = report.usage.resources.iter().find(|it| it.name == *name);
            bar(resource.map(|it| it.on_nodes_in_use).unwrap_or_default())
        });
        writeln!(out, "{:22}{left}    {right}", fit(name, 20))?;
    }
    for (name, report) in sides {
        write_pending(out, &format!("PENDING with {name}"), report, 2)?;
    }
    write_notes(out, reports[0])
}

pub(super) fn headline(report: &Report) -> String {
    let moved = report.placements.iter().filter(|it| it.from.as_ref().is_some_and(|from| *from != *it.node));
    let moved = match moved.count() {
        0 => String::new(),
        moved => format!(" ({moved} moved)"),
    };
    let (placed, pending, evicted) = (report.placements.len(), report.pending(), report.evictions.len());
    format!("{placed} placed{moved}, {pending} pending, {evicted} evicted")
}

/// What the pod is listed under.
pub(super) fn owner(pod: &Pod) -> String {
    let (kind, name) = workloads::owner(pod).unwrap_or(("Pod", &pod.name));
    format!("{kind} {}/{name}", pod.namespace())
}

/// The largest group first, then in order of appearance.
fn grouped<T>(items: impl Iterator<Item = (String, T)>) -> Vec<(String, Vec<T>)> {
    let mut groups = HashMap::<_, (_, Vec<_>)>::default();
    for (position, (name, item)) in items.enumerate() {
        groups.entry(name).or_insert((position, Vec::new())).1.push(item);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_unstable_by_key(|(_, (position, items))| (Reverse(items.len()), *position));
    groups.into_iter().map(|(name, (_, items))| (name, items)).collect()
}

/// `describe` gives the rest of a group's line, and any lines to go under it.
fn write_groups<T>(
    out: &mut impl Write,
    [title, last_column]: [&str; 2],
    groups: &[(String, Vec<T>)],
    most: usize,
    describe: impl Fn(&[T]) -> Vec<String>,
) -> io::Result<()> {
    let mut line = |style: Style, text: String| writeln!(out, "{style}{}{style:#}", text.trim_end());
    if !groups.is_empty() {
        line(Style::new(), String::new())?;
        line(BOLD, format!("{:NAME_WIDTH$} {:>6}  {last_column}", fit(title, NAME_WIDTH), "PODS"))?;
    }
    let (listed, others) = groups.split_at(most.min(groups.len()));
    for (name, items) in listed {
        let mut lines = describe(items).into_iter();
        let (name, rest) = (fit(name, NAME_WIDTH), lines.next().unwrap_or_default());
        line(Style::new(), format!("{name:NAME_WIDTH$} {:>6}  {rest}", items.len()))?;
        lines.try_for_each(|text| line(Style::new(), format!("  {text}")))?;
    }
    if !others.is_empty() {
        let pods: usize = others.iter().map(|(_, items)| items.len()).sum();
        line(
            DIM,
            format!("{:NAME_WIDTH$} {pods:>6}  -o table lists every pod", format!("{} more", others.len())),
        )?;
    }
    Ok(())
}

fn write_pending(out: &mut impl Write, title: &str, report: &Report, most: usize) -> io::Result<()> {
    let pending = grouped(report.unschedulable.iter().map(|it| (it.owner.clone(), &*it.message)));
    write_groups(out, [title, ""], &pending, most, |messages| {
        // Why evictions would not help either is seldom the news.
        let message = messages.first().and_then(|it| it.split(" preemption: ").next()).unwrap_or_default();
        [String::new()].into_iter().chain(wrapped(message)).collect()
    })
}

fn write_notes(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let mut notes = Vec::new();
    if report.replaced > 0 {
        notes.push(format!("Existing pods that the manifests replace: {}", report.replaced));
    }
    if !report.skipped.is_empty() {
        let mut kinds: Vec<_> = report.skipped.iter().collect();
        kinds.sort_by_key(|(_, count)| Reverse(**count));
        let kinds: Vec<_> = kinds.into_iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        notes.extend(wrapped(&format!("Skipped: {}", kinds.join(", "))));
    }
    notes.iter().enumerate().try_for_each(|(position, note)| {
        writeln!(out, "{}{DIM}{note}{DIM:#}", if position == 0 { "\n" } else { "" })
    })
}

fn nodes(usage: &Usage) -> String {
    let mut text = format!("{} of {} nodes in use", usage.nodes_in_use, usage.nodes);
    if ![0, usage.nodes_in_use].contains(&usage.nodes_in_use_before) {
        text += &format!(" ({} before)", usage.nodes_in_use_before);
    }
    let details = [(usage.added_nodes, "added"), (usage.cordoned_nodes, "more cordoned")];
    for (count, what) in details.into_iter().filter(|(count, _)| *count > 0) {
        text += &format!("; {count} {what}");
    }
    text
}

/// The resources that are worth a line.
fn shown(usage: &Usage) -> Vec<&Resource> {
    let matters = |it: &&Resource| {
        it.all.requested > 0 || is_gpu(&it.name) || matches!(&*it.name, "cpu" | "memory" | "pods")
    };
    usage.resources.iter().filter(matters).take(MAX_RESOURCES).collect()
}

/// 25 columns, with the percentage.
fn bar(Share { requested, allocatable }: Share) -> String {
    const CELLS: usize = 20;
    let percent = (i128::from(requested) * 100).checked_div(allocatable.into()).unwrap_or(0).clamp(0, 999);
    let filled = ((percent as usize * CELLS + 50) / 100).min(CELLS);
    let style = if percent < 90 { GOOD } else { TIGHT };
    format!("{style}{}{style:#}{DIM}{}{DIM:#} {percent:3}%", "█".repeat(filled), "░".repeat(CELLS - filled))
}

fn amount(resource: &str, amount: i64) -> String {
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    let (unit, suffix) = match resource {
        "cpu" => (1000, ""),
        _ if is_bytes => {
            let units = [(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi")];
            units.into_iter().find(|(unit, _)| amount >= *unit).unwrap_or((1, ""))
        }
        _ => (1i64, ""),
    };
    format!("{}{suffix}", format!("{:.1}", amount as f64 / unit as f64).trim_end_matches(".0"))
}

/// Each name with how often it comes, or how many `plural` there are if those do not fit.
fn list(names: &[impl AsRef<str>], plural: &str) -> String {
    const ROOM: usize = WIDTH - NAME_WIDTH - 9;
    let mut counts = BTreeMap::<&str, usize>::new();
    names.iter().for_each(|name| *counts.entry(name.as_ref()).or_default() += 1);
    let entries = counts.iter().map(|(name, count)| match count {
        _ if counts.len() == 1 || *count == 1 => name.to_string(),
        _ => format!("{name} ({count})"),
    });
    match entries.collect::<Vec<_>>().join(", ") {
        text if text.len() <= ROOM || counts.len() == 1 => fit(&text, ROOM),
        _ => format!("{} {plural}", counts.len()),
    }
}

fn wrapped(text: &str) -> Vec<String> {
    const ROOM: usize = WIDTH - 2;
    let mut lines = Vec::<String>::new();
    // A count stays with what it counts.
    let mut previous = ' ';
    let is_break = |next| !mem::replace(&mut previous, next).is_ascii_digit() && next == ' ';
    for word in text.split(is_break) {
        let is_last = lines.len() == MESSAGE_LINES;
        match lines.last_mut() {
            Some(line) if is_last || line.len() + word.len() < ROOM => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines.iter().map(|line| fit(line, ROOM)).collect()
}

/// Makes a user's text safe for a terminal, and cuts it to a width.
fn fit(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= width { text } else { text.chars().take(width - 1).chain(['…']).collect() }
}
