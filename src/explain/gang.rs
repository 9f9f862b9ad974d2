//! A group: how many of its members fit, where, and what stops the rest.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use berth_framework::{ObjectKey, Phase, Pod, Sym};
use foldhash::HashSet;

use super::{
    pod::survey,
    remedies::{self, Goal},
    scene::{Scene, Simulate, is_pending},
    write_rows, write_victims,
};
use crate::{
    engine::{Change, Engine},
    page::{Page, count, some_of},
    simulate::World,
};

/// Members that differ are explained apart, up to this many kinds of them.
const MAX_KINDS: usize = 3;

type Seat = (Arc<Pod>, Sym);

pub fn explain(
    page: &mut Page,
    group: &ObjectKey,
    members: &[Arc<Pod>],
    world: World,
    simulate: &Simulate,
    top: usize,
) -> anyhow::Result<()> {
    let live = members.iter().filter(|pod| pod.phase == Phase::Live && !pod.terminating);
    let bound: Vec<Seat> = live.filter_map(|pod| Some((pod.clone(), pod.node_name.clone()?))).collect();
    let pending: Vec<_> = members.iter().filter(|pod| is_pending(pod)).collect();
    let Some(first) = pending.first() else {
        page.heading(format!("PodGroup {group} has no pending member, and {} on a node.", bound.len()));
        write_seats(page, "Members on a node", &bound);
        return Ok(());
    };
    let uids: HashSet<_> = pending.iter().map(|pod| &pod.uid).collect();
    let scene = Scene::new(world, |pod| uids.contains(&pod.uid), simulate);
    let mut simulation = scene.stage()?;
    let quorum = simulation.engine.quorum_of(group);
    let decisions = simulation.settle()?;
    let engine = &mut simulation.engine;

    let starts = !decisions.placed.is_empty();
    let seats = if starts { decisions.placed.clone() } else { seats_of_trial(engine, group) };
    let verdict = match (starts, decisions.evicted.is_empty()) {
        (true, true) => "can start",
        (true, false) => "can start by preempting",
        (false, _) if bound.is_empty() => "cannot start",
        (false, _) => "cannot grow",
    };
    let needs = quorum.map(|it| format!("it needs {}; ", count(it, "member"))).unwrap_or_default();
    let placed = if bound.is_empty() { String::new() } else { format!("{} on a node; ", bound.len()) };
    let was_tried = starts || engine.trial_of(group).is_some();
    let fit = if was_tried { format!(", of which {} would fit", seats.len()) } else { String::new() };
    page.heading(format!("PodGroup {group} {verdict}: {needs}{placed}{} pending{fit}.", pending.len()));
    write_seats(page, "Members on a node", &bound);
    write_seats(page, "Members that fit", &seats);
    write_victims(page, &decisions);

    let seated: HashSet<_> = seats.iter().map(|(pod, _)| &pod.uid).collect();
    let mut kinds = Vec::<(Vec<Arc<Pod>>, Option<Sym>)>::new();
    for (pod, why) in engine.unbound().into_iter().filter(|(pod, _)| !seated.contains(&pod.uid)) {
        let pod = Arc::new(pod.clone());
        match kinds.iter_mut().find(|(alike, _)| alike[0].shape == pod.shape) {
            Some((alike, _)) => alike.push(pod),
            None => kinds.push((vec![pod], why.map(|it| it.message.clone()))),
        }
    }
    // The rest are judged with the room taken that their siblings found.
    for (pod, node) in seats.iter().filter(|_| !starts) {
        let seated = Pod { node_name: Some(node.clone()), ..Pod::clone(pod) };
        engine.apply(Change::Pod(seated.into()), Instant::now());
    }
    let mut first_misses = None;
    for (alike, message) in kinds.iter().take(MAX_KINDS) {
        page.heading(format!("What stops {}", some_of(alike.iter().map(|pod| &pod.name), 3)));
        page.table(message.iter().map(|it| [it.as_str()]));
        if let Ok((None, misses)) = survey(&alike[0], engine) {
            misses.write_reasons(page);
            misses.write_nearest(page, top);
            first_misses.get_or_insert((&alike[0], misses));
        }
    }
    if kinds.len() > MAX_KINDS {
        page.heading(format!("Not shown: {} of member.", count(kinds.len() - MAX_KINDS, "more kind")));
    }
    if let Some((pod, misses)) = first_misses {
        let short = quorum.unwrap_or(0).saturating_sub(bound.len() + seats.len());
        let (placements, lacking) =
            if starts { (pending.len(), pending.len() - seats.len()) } else { (1, short) };
        let whom = if starts || short == 0 { "the rest" } else { "it" };
        remedies::write(page, &scene, &misses, &Goal { pod, placements, lacking: lacking.max(1), whom })?;
    }
    scene.write_caveats(page, first, engine);
    Ok(())
}

fn seats_of_trial(engine: &Engine, group: &ObjectKey) -> Vec<Seat> {
    let trial = engine.trial_of(group).unwrap_or_default();
    trial.iter().filter_map(|(pod, node)| Some((pod.clone(), node.clone()?))).collect()
}

fn write_seats(page: &mut Page, heading: &str, seats: &[Seat]) {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    seats.iter().for_each(|(pod, node)| by_node.entry(node).or_default().push(&pod.name));
    if !seats.is_empty() {
        page.heading(heading);
        let rows = by_node.iter().map(|(node, names)| [node.to_string(), some_of(names.iter(), 4)]);
        write_rows(page, ["NODE", "MEMBERS"], rows);
    }
}
