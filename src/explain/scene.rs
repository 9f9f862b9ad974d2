//! The cluster with only the pods in question pending, so that a run tries no other.

use std::sync::Arc;

use berth_framework::{Phase, Pod};
use foldhash::{HashMap, HashSet};

use crate::{
    engine::Engine,
    page::{Page, count},
    simulate::{Decisions, Simulation, World},
};

/// Makes a new engine, with new plugins.
pub type Simulate<'a> = dyn Fn(&World) -> anyhow::Result<Simulation> + 'a;

#[derive(Clone)]
pub struct Scene<'a> {
    pub world: World,
    /// The other pending pods. Those that are nominated keep their room.
    others: Vec<Arc<Pod>>,
    simulate: &'a Simulate<'a>,
}

pub fn is_pending(pod: &Pod) -> bool {
    pod.node_name.is_none() && pod.phase == Phase::Live && !pod.terminating
}

/// Runs the whole queue, and keeps what it did for other pods before it placed one that is in question.
/// Returns how many it placed.
pub fn play_others(
    world: &mut World,
    in_question: impl Fn(&Pod) -> bool,
    simulate: &Simulate,
) -> anyhow::Result<usize> {
    let Decisions { placed, evicted } = simulate(world)?.settle()?;
    let earlier = placed.iter().take_while(|(pod, _)| !in_question(pod));
    let nodes: HashMap<_, _> = earlier.map(|(pod, node)| (&pod.uid, node)).collect();
    let victims =
        evicted.iter().filter(|it| nodes.contains_key(&it.preemptor.uid) && !in_question(&it.victim));
    let victims: HashSet<_> = victims.map(|it| &it.victim.uid).collect();
    world.pods.retain(|pod| {
        !victims.contains(&pod.uid) && (!is_pending(pod) || in_question(pod) || nodes.contains_key(&pod.uid))
    });
    for pod in &mut world.pods {
        if let Some(&node) = nodes.get(&pod.uid) {
            *pod = Arc::new(Pod { node_name: Some(node.clone()), nominated_node: None, ..Pod::clone(pod) });
        }
    }
    Ok(nodes.len())
}

impl<'a> Scene<'a> {
    pub fn new(mut world: World, in_question: impl Fn(&Pod) -> bool, simulate: &'a Simulate<'a>) -> Self {
        let others = world.pods.extract_if(.., |pod| is_pending(pod) && !in_question(pod)).collect();
        Self { world, others, simulate }
    }

    /// No pod has been tried yet.
    pub fn stage(&self) -> anyhow::Result<Simulation> {
        let mut simulation = (self.simulate)(&self.world)?;
        self.others.iter().for_each(|other| simulation.engine.keep_room_for(other));
        Ok(simulation)
    }

    /// Says where the answer may differ from what the pod's own scheduler does.
    pub fn write_caveats(&self, page: &mut Page, pod: &Pod, engine: &Engine) {
        let (profile, scheduler) = (&engine.profile_for(pod).name, &pod.shape.scheduler_name);
        let mut caveats = Vec::new();
        if profile != scheduler {
            caveats.push(format!(
                "Its scheduler is {scheduler}. This answer is from Berth's profile {profile}."
            ));
        }
        if !self.others.is_empty() {
            let others = count(self.others.len(), "other pending pod");
            caveats.push(format!(
                "The cluster has {others}, left out here, which could take the room first: try --in-turn."
            ));
        }
        if !caveats.is_empty() {
            page.heading("Note");
            page.table(caveats.iter().map(|caveat| [caveat]));
        }
    }
}
