//! Why a pod or a gang is pending, or where it would go.
//!
//! What would happen is always the engine's own word, from a run on a `scene`. The plugins add the detail:
//! the filters' for `misses`, the scorers' for the `ranking`. `remedies` are changes that a further run confirms.

mod gang;
mod misses;
mod pod;
mod ranking;
mod remedies;
mod scene;
mod topology;

use std::{str::FromStr, sync::Arc};

use anyhow::Context;
use berth_framework::{ObjectKey, Pod};

pub use self::scene::Simulate;
use crate::{
    config::text::printable,
    engine::Engine,
    page::{Page, count, some_of},
    simulate::{Decisions, World},
};

/// How many rows a list has at most, so that an answer fits a screen on any cluster.
const MAX_ROWS: usize = 12;

/// What is asked about, as kubectl would name it.
#[derive(Clone)]
pub enum Subject {
    Pod(String),
    Group(String),
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
        match kind.to_lowercase().split('.').next().filter(|_| !name.is_empty()) {
            Some("pod" | "pods" | "po") => Ok(Self::Pod(name.into())),
            Some("podgroup" | "podgroups" | "pg" | "pgs") => Ok(Self::Group(name.into())),
            _ => Err("name a pod or podgroup/NAME, not a workload, and give the namespace with -n"),
        }
    }
}

pub struct Question<'a> {
    pub subject: &'a Subject,
    pub namespace: &'a str,
    /// How many nodes to name, among the best or the nearest misses.
    pub top: usize,
    /// Whether the other pending pods take their turns first.
    pub in_turn: bool,
}

pub fn explain(question: &Question, mut world: World, simulate: &Simulate) -> anyhow::Result<Page> {
    let mut page = Page::default();
    let empty = simulate(&World::default())?.engine;
    let take_turns = |page: &mut Page, world: &mut World, in_question: &dyn Fn(&Pod) -> bool| {
        if question.in_turn {
            let placed = count(scene::play_others(world, in_question, simulate)?, "other pending pod");
            page.line(format!("After placing {placed}:"));
        }
        anyhow::Ok(())
    };
    let group = match question.subject {
        Subject::Group(name) => find_group(&world, &empty, question.namespace, name)?,
        Subject::Pod(name) => {
            let pod = find_pod(&world, question.namespace, name)?;
            let Some(group) = empty.group_for(&pod).filter(|_| scene::is_pending(&pod)) else {
                take_turns(&mut page, &mut world, &|other| other.uid == pod.uid)?;
                return pod::explain(&mut page, pod, world, simulate, question.top).map(|()| page);
            };
            page.line(format!("Pod {pod} is pending, and starts only with its PodGroup."));
            group
        }
    };
    let is_member = |pod: &Pod| empty.group_for(pod).as_ref() == Some(&group);
    take_turns(&mut page, &mut world, &is_member)?;
    let members: Vec<_> = world.pods.iter().filter(|pod| is_member(pod)).cloned().collect();
    gang::explain(&mut page, &group, &members, world, simulate, question.top).map(|()| page)
}

/// A group's name may end in `@` and its API. That can be left out, unless another group has the bare name.
fn find_group(world: &World, engine: &Engine, namespace: &str, name: &str) -> anyhow::Result<ObjectKey> {
    let pods = world.pods.iter().filter(|pod| pod.namespace().as_str() == namespace);
    let groups = pods.filter_map(|pod| engine.group_for(pod));
    let named = groups.filter(|it| *it.name == *name || it.name.split('@').next() == Some(name));
    named.min().with_context(|| printable(&format!("no pod is a member of PodGroup {namespace}/{name}")))
}

fn find_pod(world: &World, namespace: &str, name: &str) -> anyhow::Result<Arc<Pod>> {
    let found = world.pods.iter().find(|pod| *pod.name == *name && pod.namespace().as_str() == namespace);
    found.cloned().with_context(|| {
        let alike: Vec<_> = world.pods.iter().filter(|pod| pod.name.starts_with(name)).collect();
        let hint = match alike.as_slice() {
            [] => String::new(),
            _ => format!(", but there is {}", some_of(alike.iter(), 3)),
        };
        printable(&format!("there is no pod {name} in the namespace {namespace}{hint}"))
    })
}

fn write_victims(page: &mut Page, Decisions { evicted, .. }: &Decisions) {
    if evicted.is_empty() {
        return;
    }
    page.heading(format!("Preemption would evict {}", count(evicted.len(), "pod")));
    let rows = evicted
        .iter()
        .map(|it| [it.victim.to_string(), it.victim.shape.priority.to_string(), it.node.to_string()]);
    write_rows(page, ["POD", "PRIORITY", "NODE"], rows);
}

fn write_rows<const N: usize>(
    page: &mut Page,
    head: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) {
    let more = rows.len().saturating_sub(MAX_ROWS);
    page.table([head.map(String::from)].into_iter().chain(rows.take(MAX_ROWS)));
    if more > 0 {
        page.line(format!("  and {more} more"));
    }
}
