//! A pod that is placed, or that is pending and in no group.

use std::sync::Arc;

use anyhow::anyhow;
use berth_framework::{Phase, Pod, Sym, runtime::Failure};

use super::{
    misses::Misses,
    ranking::Ranking,
    remedies::{self, Goal},
    scene::{Scene, Simulate},
    topology::Confinement,
    write_victims,
};
use crate::{
    engine::Engine,
    page::{Page, count},
    simulate::World,
};

pub fn explain(
    page: &mut Page,
    pod: Arc<Pod>,
    mut world: World,
    simulate: &Simulate,
    top: usize,
) -> anyhow::Result<()> {
    if pod.phase != Phase::Live || (pod.terminating && pod.node_name.is_none()) {
        let state = if pod.phase == Phase::Live { "is being deleted" } else { "has finished" };
        page.line(format!("Pod {pod} {state}: it needs no node, and takes up no room."));
        return Ok(());
    }
    let unbound = Arc::new(Pod { node_name: None, terminating: false, ..Pod::clone(&pod) });
    world.pods.retain(|other| other.uid != pod.uid);
    world.pods.push(unbound.clone());
    let scene = Scene::new(world, |other| other.uid == pod.uid, simulate);
    let mut simulation = scene.stage()?;
    let engine = &simulation.engine;
    if let Some(node) = &pod.node_name {
        placed(page, &unbound, node, engine, top).map_err(|failure| anyhow!("{failure}"))?;
        scene.write_caveats(page, &pod, engine);
        return Ok(());
    }
    let awaited = awaited(&pod, engine);
    // A plugin's error is in the engine's message too.
    let (ranking, misses) =
        survey(&pod, engine).map_or((None, None), |(ranking, misses)| (ranking, Some(misses)));
    let fits = share_of_nodes(ranking.as_ref(), engine);

    let decisions = simulation.settle()?;
    let message =
        simulation.engine.unbound().first().and_then(|(_, pending)| Some((*pending)?.message.clone()));
    let chosen = decisions.placed.first().map(|(_, node)| node);
    page.line(match chosen {
        Some(node) if decisions.evicted.is_empty() => {
            format!("Pod {pod} can run: it fits {fits}, and would go to {node}.")
        }
        Some(node) => format!("Pod {pod} is pending: it fits {fits}, but would preempt and go to {node}."),
        None if ranking.is_some() => {
            format!("Pod {pod} is pending, although it passes the filters on {fits}.")
        }
        None => format!("Pod {pod} is pending: it fits {fits}."),
    });
    awaited.into_iter().for_each(|line| page.line(line));
    match (&ranking, &misses, chosen) {
        (Some(ranking), _, Some(node)) => ranking.write(page, top, node, "(chosen)"),
        (None, Some(misses), _) => {
            misses.write_reasons(page);
            misses.write_nearest(page, top);
            write_victims(page, &decisions);
            remedies::write(
                page,
                &scene,
                misses,
                &Goal { pod: &pod, placements: 1, lacking: 1, whom: "it" },
            )?;
        }
        _ => {}
    }
    if let Some(message) = message {
        page.heading("The scheduler's message");
        page.table([[message.as_str()]]);
    }
    scene.write_caveats(page, &pod, &simulation.engine);
    Ok(())
}

pub fn survey(pod: &Arc<Pod>, engine: &Engine) -> Result<(Option<Ranking>, Misses), Failure> {
    let (mut inquiry, snapshot) = (engine.inquire(pod)?, engine.snapshot());
    let confinement = Confinement::of(pod, engine);
    let misses = Misses::among(&snapshot.nodes().to_vec(), &inquiry.filters, confinement.as_ref(), snapshot)?;
    Ok((Ranking::new(&mut inquiry, confinement.as_ref(), snapshot)?, misses))
}

fn share_of_nodes(ranking: Option<&Ranking>, engine: &Engine) -> String {
    format!("{} of {}", ranking.map_or(0, Ranking::len), count(engine.snapshot().nodes().len(), "node"))
}

fn awaited(pod: &Pod, engine: &Engine) -> Option<String> {
    let node = engine.snapshot().view(engine.snapshot().node_id(pod.nominated_node.as_ref()?)?);
    let leaving = count(node.terminating_pods(), "pod");
    Some(format!("It is nominated to {}, which has {leaving} on the way out.", node.node().name))
}

/// The engine knows the pod as pending, so it is judged as if it were placed now.
fn placed(page: &mut Page, pod: &Arc<Pod>, node: &Sym, engine: &Engine, top: usize) -> Result<(), Failure> {
    let (mut inquiry, snapshot) = (engine.inquire(pod)?, engine.snapshot());
    let confinement = Confinement::of(pod, engine);
    let ranking = Ranking::new(&mut inquiry, confinement.as_ref(), snapshot)?;
    let fits = share_of_nodes(ranking.as_ref(), engine);
    let start = format!("Pod {pod} is on {node}. Placed afresh, it would fit {fits}");
    match (ranking.as_ref().and_then(|it| it.rank(node)), snapshot.node_id(node)) {
        (Some(rank), _) => page.line(format!("{start}, and {node} would rank {rank}.")),
        (None, None) => page.line(format!("{start}. There is no node {node}.")),
        (None, Some(id)) => {
            page.line(format!("{start}, but not {node}:"));
            Misses::among(&[id], &inquiry.filters, confinement.as_ref(), snapshot)?.write_all(page);
        }
    }
    ranking.inspect(|ranking| ranking.write(page, top, node, "(its node)"));
    Ok(())
}
