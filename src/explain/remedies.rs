//! The smallest changes that would let a pod or a gang run. Plugins propose them, and the engine has the last word.

use std::sync::Arc;

use berth_framework::{Cure, Edit, Node, Pod, Shape, Sym};
use foldhash::HashSet;

use super::{
    misses::{Miss, Misses},
    scene::{Scene, is_pending},
};
use crate::{
    page::{Page, count, some_of},
    simulate::World,
};

const MAX_SHOWN: usize = 5;
/// Each takes a run of the engine.
const MAX_TRIED: usize = 10;
/// A change with more parts than this is no longer small.
const MAX_STEPS: usize = 4;

pub struct Goal<'a> {
    /// The pod that the misses are about. A change to it applies to the pending pods like it too.
    pub pod: &'a Pod,
    /// How many pods a run must place, evicting none.
    pub placements: usize,
    /// How many more pods must find room for that.
    pub lacking: usize,
    /// Who would run then, in words.
    pub whom: &'static str,
}

/// Cures to apply together, each with the node that it was proposed for.
type Plan<'a> = Vec<(&'a Sym, &'a Cure)>;

pub fn write(page: &mut Page, scene: &Scene, misses: &Misses, goal: &Goal) -> anyhow::Result<()> {
    let mut remedies = Vec::new();
    if let Some(nodes) = once_leavers_are_gone(scene, goal)? {
        remedies.push(("wait for the pods that are terminating to leave".to_owned(), nodes));
    }
    for plan in plans(misses, goal.lacking).iter().take(MAX_TRIED) {
        if remedies.len() < MAX_SHOWN
            && let Some(nodes) = confirm(&edited(scene, plan, &goal.pod.shape), goal)?
        {
            let steps: Vec<_> = plan.iter().map(|(_, cure)| cure.advice.as_str()).collect();
            remedies.push((steps.join(", and "), nodes));
        }
    }
    let roomless = |miss: &&Miss| miss.findings.iter().all(|it| it.evictions_could_help);
    if let Some(Miss { node, .. }) = misses.nodes.iter().find(roomless)
        && let Some(copies) = copies_needed(scene, node, goal)?
    {
        remedies.push((format!("add {} like {node}", count(copies, "node")), Vec::new()));
    }
    if remedies.is_empty() {
        page.heading(format!("No small change was found that would let {} run.", goal.whom));
        return Ok(());
    }
    page.heading(format!(
        "Any one of these would let {} run, evicting nobody (confirmed by running the engine)",
        goal.whom
    ));
    page.table(remedies.into_iter().map(|(advice, nodes)| match nodes.as_slice() {
        [] => [advice],
        [only] if advice.split(' ').any(|word| word == only.as_str()) => [advice],
        _ => [format!("{advice} (runs on {})", some_of(nodes.iter(), 3))],
    }));
    Ok(())
}

/// For each set of failed rules, at its nearest node: one plan that changes the pod wherever that can be done,
/// and one that changes the cluster.
fn plans(misses: &Misses, lacking: usize) -> Vec<Plan<'_>> {
    let (mut plans, mut rules_seen) = (Vec::new(), Vec::<Vec<_>>::new());
    for miss in &misses.nodes {
        let rules: Vec<_> = miss.findings.iter().map(|it| &it.obstacle.rule).collect();
        // A nearer node that fails only some of these rules takes a smaller change.
        if plans.len() < MAX_TRIED
            && !rules_seen.iter().any(|seen| seen.iter().all(|rule| rules.contains(rule)))
            && let [Some(to_pod), Some(to_cluster)] = [true, false].map(|to_pod| plan_for(miss, to_pod))
        {
            plans.extend([to_pod, to_cluster]);
            rules_seen.push(rules);
        }
    }
    // One more node may not be enough for a gang.
    plans
        .push(misses.nodes.iter().filter_map(|miss| plan_for(miss, false)).take(lacking).flatten().collect());
    let mut advice_seen = HashSet::default();
    plans.retain(|plan| {
        let advice = Vec::from_iter(plan.iter().map(|(_, cure)| cure.advice.clone()));
        (1..=MAX_STEPS).contains(&plan.len()) && advice_seen.insert(advice)
    });
    plans.sort_by_key(Vec::len);
    plans
}

fn plan_for(miss: &Miss, to_pod: bool) -> Option<Plan<'_>> {
    let steps = miss.findings.iter().map(|finding| {
        let cures = &finding.obstacle.cures;
        let preferred = cures.iter().find(|cure| matches!(cure.edit, Edit::Pod(_)) == to_pod);
        Some((&miss.node, preferred.or(cures.first())?))
    });
    let (mut plan, mut advice_seen) = (steps.collect::<Option<Plan>>()?, HashSet::default());
    // Replicas that repel each other fail two rules, and one removal cures both.
    plan.retain(|&(_, cure)| advice_seen.insert(&cure.advice));
    Some(plan)
}

fn edited<'a>(scene: &Scene<'a>, plan: &Plan, shape: &Shape) -> Scene<'a> {
    let (mut scene, mut new_shape) = (scene.clone(), shape.clone());
    let world = &mut scene.world;
    for (node, cure) in plan {
        match &cure.edit {
            Edit::Pod(edit) => edit(&mut new_shape),
            Edit::Node(edit) => world.nodes.iter_mut().filter(|it| it.name == **node).for_each(&**edit),
            Edit::Remove(gone) => world.pods.retain(|pod| gone.iter().all(|it| it.uid != pod.uid)),
        }
    }
    for pod in world.pods.iter_mut().filter(|pod| is_pending(pod) && *pod.shape == *shape) {
        Arc::make_mut(pod).shape = new_shape.clone().into();
    }
    scene
}

fn once_leavers_are_gone(scene: &Scene, goal: &Goal) -> anyhow::Result<Option<Vec<Sym>>> {
    let mut later = scene.clone();
    later.world.pods.retain(|pod| !pod.terminating);
    if later.world.pods.len() == scene.world.pods.len() { Ok(None) } else { confirm(&later, goal) }
}

/// The fewest copies of the node that reach the goal, if one for each pod that lacks room does.
fn copies_needed(scene: &Scene, node: &Sym, goal: &Goal) -> anyhow::Result<Option<usize>> {
    let suffice = |copies| {
        let mut grown = scene.clone();
        add_copies(&mut grown.world, node, copies);
        anyhow::Ok(confirm(&grown, goal)?.is_some())
    };
    let (mut too_few, mut enough) = (0, goal.lacking);
    if !suffice(enough)? {
        return Ok(None);
    }
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        *(if suffice(middle)? { &mut enough } else { &mut too_few }) = middle;
    }
    Ok(Some(enough))
}

/// Each has the node's daemons and no other pod.
fn add_copies(world: &mut World, node: &Sym, copies: usize) {
    let Some(model) = world.nodes.iter().find(|it| it.name == *node).cloned() else { return };
    let daemons = world.pods.iter().filter(|pod| pod.node_name.as_ref() == Some(node) && pod.is_daemon());
    let daemons: Vec<_> = daemons.cloned().collect();
    for number in 0..copies {
        // No real name has a slash.
        let name = Sym::from(format!("{node}/{number}"));
        world.pods.extend(daemons.iter().map(|pod| {
            let uid = format!("{}/{name}", pod.uid).into();
            Arc::new(Pod { uid, node_name: Some(name.clone()), ..Pod::clone(pod) })
        }));
        let labels = model.labels.with(&"kubernetes.io/hostname".into(), Some(&name));
        world.nodes.push(Node { name, labels, ..model.clone() });
    }
}

/// The nodes that a run uses, if it reaches the goal.
fn confirm(scene: &Scene, goal: &Goal) -> anyhow::Result<Option<Vec<Sym>>> {
    let decisions = scene.stage()?.settle()?;
    let reached = decisions.placed.len() >= goal.placements && decisions.evicted.is_empty();
    let mut nodes: Vec<_> = decisions.placed.into_iter().map(|(_, node)| node).collect();
    nodes.sort();
    nodes.dedup();
    Ok(reached.then_some(nodes))
}
