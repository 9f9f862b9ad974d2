//! The subcommands that describe a configuration, or what one may hold.

use std::{collections::BTreeMap, path::PathBuf};

use berth_framework::{Host, Point, Registry, runtime::Enabled};
use serde_json::{Value, json};

use super::{Command, defaults};
use crate::{
    config::{Config, Resolved, Verb, point_key},
    page::{Page, count},
};

/// A longer list of plugins goes on in the next row.
const LIST_WIDTH: usize = 90;

#[derive(clap::Args)]
pub struct Options {
    /// KubeSchedulerConfiguration, in YAML or JSON [default: the default profile]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The same as --config
    #[arg(conflicts_with = "config")]
    file: Option<PathBuf>,
}

pub fn run(command: &Command, options: &Options) -> anyhow::Result<()> {
    let path = options.config.as_deref().or(options.file.as_deref());
    let config = Config::load(path)?;
    // Exactly what the daemon does at start-up.
    let profiles = command.profiles(&config, &Host::default())?;
    let mut page = Page::default();
    let name = path.map_or("The default configuration".into(), |it| it.display().to_string());
    page.line(format!("{name} is valid, with {}.", count(profiles.len(), "profile")));
    for profile in config.resolved(&command.registry, defaults::PLUGINS)? {
        write_profile(&mut page, &profile);
        write_args(&mut page, &profile, &command.registry);
    }
    let extenders =
        config.extenders(|it| Ok(Verb::ALL.map(|verb| Some([format!("{verb:?}"), it.url(verb)?]))))?;
    if !extenders.is_empty() {
        page.heading("Extenders, for every profile");
        page.table(extenders.into_iter().flatten().flatten());
    }
    page.print()
}

fn write_profile(page: &mut Page, profile: &Resolved) {
    let share = match profile.percentage_of_nodes_to_score {
        0 | 100 => "every node".into(),
        percentage => format!("{percentage}% of the nodes"),
    };
    page.heading(format!("Profile {}, which scores {share}", profile.name));
    page.table(Point::ALL.into_iter().flat_map(|point| {
        let entry = |it: &Enabled| match point {
            Point::Score => format!("{}={}", it.name, it.weight),
            _ => it.name.to_string(),
        };
        let keys = [point_key(point)].into_iter().chain(std::iter::repeat(String::new()));
        keys.zip(wrapped(profile.running_at(point).into_iter().map(entry))).map(<[_; 2]>::from)
    }));
}

/// Each arg has a row, even one that has no value.
fn write_args(page: &mut Page, profile: &Resolved, registry: &Registry) {
    let mut rows = Vec::new();
    for (plugin, schema) in registry.schemas() {
        let Some(args) = profile.args.get(plugin) else { continue };
        let is_on = profile.enabled.values().flatten().any(|it| *it.name == *plugin);
        let mut fields = BTreeMap::new();
        if is_on {
            fields.extend(arg_names(&schema).map(|name| (name.clone(), "-".into())));
        }
        flatten(args, "", &mut fields);
        let name = format!("{plugin}{}", if is_on { "" } else { " (off)" });
        let names = [name].into_iter().chain(std::iter::repeat(String::new()));
        rows.extend(names.zip(fields).map(|(name, (path, value))| [name, format!("{path}: {value}")]));
    }
    if !rows.is_empty() {
        page.heading(format!("Args in profile {}, defaults included", profile.name));
        page.table(rows);
    }
}

fn arg_names(schema: &Value) -> impl Iterator<Item = &String> {
    schema["properties"].as_object().into_iter().flat_map(|it| it.keys())
}

fn flatten(args: &Value, prefix: &str, fields: &mut BTreeMap<String, String>) {
    for (name, value) in args.as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        if value.as_object().is_some_and(|it| !it.is_empty()) {
            fields.remove(&path);
            flatten(value, &format!("{path}."), fields);
        } else {
            fields.insert(path, value.as_str().map_or_else(|| value.to_string(), String::from));
        }
    }
}

fn wrapped(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LIST_WIDTH => *line += &format!(" {word}"),
            _ => lines.push(word),
        }
    }
    if lines.is_empty() { vec!["-".into()] } else { lines }
}

pub fn list_plugins(Command { registry }: &Command) -> anyhow::Result<()> {
    let mut rows = vec![["PLUGIN", "DEFAULT", "RUNS AT"].map(String::from)];
    for (name, schema) in registry.schemas() {
        let default = defaults::PLUGINS.iter().find(|it| it.name == name);
        let built = registry.build(name, json!({}), &Host::default().handle(&name.into(), &name.into()));
        let points =
            built.and_then(Result::ok).map(|it| Point::ALL.into_iter().filter(move |&at| it.implements(at)));
        let points: Option<Vec<_>> = points.map(Iterator::collect);
        let state = match default {
            Some(it) if points.iter().flatten().any(|&at| at == Point::Score) => {
                format!("on, weight {}", it.weight)
            }
            Some(_) => "on".into(),
            None => "off".into(),
        };
        let points = points.map(|it| it.into_iter().map(point_key).collect::<Vec<_>>().join(" "));
        rows.push([name.into(), state, points.unwrap_or("(known once it has args)".into())]);
        let args: Vec<_> = arg_names(&schema).cloned().collect();
        rows.extend(
            (!args.is_empty()).then(|| [String::new(), String::new(), format!("args: {}", args.join(" "))]),
        );
    }
    let mut page = Page::default();
    page.table(rows);
    page.print()
}
