//! What a simulation came to, as data, as JSON and as a table of every pod.

pub mod screen;
mod usage;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Arc,
};

use berth_framework::{Pod, Sym};
use serde::{Serialize, Serializer};

use self::usage::Usage;
use super::{Decisions, World};
use crate::{
    config::text::printable,
    engine::{Engine, Eviction},
};

/// Where the pending pods went, in the order of their placing.
#[derive(Serialize)]
pub struct Report {
    placements: Vec<Placed>,
    unschedulable: Vec<Unschedulable>,
    evictions: Vec<Evicted>,
    usage: Usage,
    skipped: BTreeMap<String, usize>,
    replaced: usize,
}

#[derive(Serialize)]
struct Placed {
    #[serde(serialize_with = "displayed")]
    pod: Arc<Pod>,
    #[serde(serialize_with = "displayed")]
    node: Sym,
    /// Where it ran before a drain or a new plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
}

#[derive(Serialize)]
struct Unschedulable {
    pod: String,
    #[serde(serialize_with = "displayed")]
    message: Sym,
    #[serde(skip)]
    owner: String,
}

#[derive(Serialize)]
struct Evicted {
    #[serde(serialize_with = "displayed")]
    pod: Arc<Pod>,
    #[serde(serialize_with = "displayed")]
    node: Sym,
    #[serde(serialize_with = "displayed")]
    preemptor: Arc<Pod>,
}

fn displayed<S: Serializer>(value: &impl std::fmt::Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}

impl Report {
    /// Of an engine that has played the world to its end.
    pub fn new(world: &World, engine: &Engine, Decisions { placed, evicted }: Decisions) -> Self {
        let placements = placed.into_iter().map(|(pod, node)| Placed {
            from: world.former_nodes.get(&pod.uid).map(Sym::to_string),
            pod,
            node,
        });
        let unschedulable = engine.unbound().into_iter().map(|(pod, pending)| Unschedulable {
            pod: pod.to_string(),
            owner: screen::owner(pod),
            message: pending
                .map_or_else(|| "still waiting when the simulation ended".into(), |it| it.message.clone()),
        });
        let evictions = (evicted.into_iter()).map(|Eviction { victim, node, preemptor, .. }| Evicted {
            pod: victim,
            node,
            preemptor,
        });
        Self {
            placements: placements.collect(),
            unschedulable: unschedulable.collect(),
            evictions: evictions.collect(),
            usage: Usage::of(world, engine.snapshot()),
            skipped: world.skipped.clone(),
            replaced: world.replaced,
        }
    }

    /// How many pods found no place.
    pub fn pending(&self) -> usize {
        self.unschedulable.len()
    }

    /// The report of a second configuration goes under `compared`.
    pub fn write_json(&self, compared: Option<&Self>, out: &mut impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Both<'a> {
            #[serde(flatten)]
            first: &'a Report,
            #[serde(skip_serializing_if = "Option::is_none")]
            compared: Option<&'a Report>,
        }
        serde_json::to_writer(&mut *out, &Both { first: self, compared })?;
        writeln!(out)
    }

    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let placed = self.placements.iter().map(|it| [it.pod.to_string(), it.node.to_string()]);
        write_section(out, ["POD", "NODE"], placed)?;
        let evicted = self.evictions.iter().map(|it| [it.pod.to_string(), it.preemptor.to_string()]);
        write_section(out, ["EVICTED", "FOR"], evicted)?;
        let pending = self.unschedulable.iter().map(|it| [it.pod.clone(), it.message.to_string()]);
        write_section(out, ["PENDING", "WHY"], pending)?;
        writeln!(out, "{}", screen::headline(self))
    }
}

fn write_section(
    out: &mut impl Write,
    heading: [&str; 2],
    rows: impl Iterator<Item = [String; 2]>,
) -> io::Result<()> {
    // A file's names are not validated, so they may hold escape sequences.
    let rows = rows.map(|row| row.map(|text| printable(&text)));
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    let width = rows.iter().map(|[first, _]| first.chars().count()).max().unwrap_or(0).min(100);
    rows.iter().try_for_each(|[first, second]| writeln!(out, "{first:width$}   {second}"))?;
    writeln!(out)
}
