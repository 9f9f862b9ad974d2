//! The scheduling cycle: one pod, from PreFilter to the choice of a node.

use std::{rc::Rc, sync::Arc};

use berth_framework::{
    CycleState, Feasible, NodeId, NodeSet, Pod, Point, Shape, Sym, Uid,
    runtime::{Diagnosis, Failure, Filters, Profile},
};

use super::{
    Engine, Note,
    consultation::bonus,
    denials::avoid_denied_nodes,
    setback::{Retry, Setback},
};

/// However small a share of the nodes a profile asks for, this many are scored if they fit.
const MIN_NODES_TO_SCORE: usize = 100;

/// One attempt to place one pod.
pub(super) struct Trial {
    pub pod: Arc<Pod>,
    pub profile: Rc<Profile>,
    pub state: CycleState,
}

/// What a hook sees of a trial. A macro, so that the engine's other fields stay free to borrow.
macro_rules! cycle {
    ($engine:expr, $trial:expr) => {
        &mut berth_framework::Cycle { pod: &$trial.pod, snapshot: &$engine.cache, state: &mut $trial.state }
    };
}
pub(super) use cycle;

/// What a pod's group adds to its cycle.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    pub bounds: Option<&'a Bounds>,
    /// The node to take if it fits.
    pub wish: Option<NodeId>,
    /// Whether to take the node with the least room, whatever the scores.
    pub packs: bool,
    /// The priority to try the pod with, in place of its own.
    pub priority: Option<i32>,
}

/// The nodes that a group's members may use.
pub(super) struct Bounds {
    pub nodes: NodeSet,
    /// The phrase for the other nodes.
    pub outside: Sym,
    /// By [`NodeId::index`]: a node is used only if none with an earlier turn fits. It may be empty.
    pub turns: Vec<u32>,
}

impl Bounds {
    pub fn from_node(node: NodeId) -> Self {
        let outside = "node(s) were not the one planned for the pod".into();
        Self { nodes: NodeSet::from_iter([node]), outside, turns: Vec::new() }
    }
}

/// Why a cycle gave a pod no room.
pub(super) struct Stop {
    pub setback: Setback,
    /// If no node fitted.
    pub misfits: Option<Box<Misfits>>,
}

pub(super) struct Misfits {
    pub trial: Trial,
    pub filters: Filters,
    pub diagnosis: Diagnosis,
}

impl From<Setback> for Stop {
    fn from(setback: Setback) -> Self {
        Self { setback, misfits: None }
    }
}

impl Engine {
    pub(super) fn try_pod(&mut self, uid: &Uid) {
        match self.place_alone(uid, None, true) {
            Ok(()) => self.take_off(uid),
            Err(setback) => self.set_back(uid, &setback, self.now),
        }
    }

    /// Takes a pod through Permit, or else PostFilter. On success it is in flight, but no other pod has been told.
    pub(super) fn place_alone(
        &mut self,
        uid: &Uid,
        bounds: Option<&Bounds>,
        may_preempt: bool,
    ) -> Result<(), Setback> {
        // The room that was made for the pod comes before any other.
        let wish = self.cache.nomination(uid).map(|it| it.node);
        match self.run_cycle(uid, Scope { bounds, wish, ..Scope::default() }) {
            Ok(()) => self.permit(uid),
            Err(Stop { setback, misfits: Some(mut misfits) }) if may_preempt => {
                Err(self.no_node_fits(&mut misfits, setback))
            }
            Err(stop) => Err(stop.setback),
        }
    }

    /// Takes a pod through Reserve.
    pub(super) fn run_cycle(&mut self, uid: &Uid, scope: Scope) -> Result<(), Stop> {
        let mut trial = self.begin_trial(uid, scope.priority)?;
        self.cycles += 1;
        self.observer.note(Note::CycleStarted);
        let filters = trial.profile.pre_filter(cycle!(self, trial));
        let status = filters.as_ref().ok().and_then(Filters::refused).map(|failure| failure.refusal.code());
        let mut filters = self.point_ended(&trial.profile, Point::PreFilter, filters, status)?;
        if let Some(Bounds { nodes, outside, .. }) = scope.bounds {
            filters.confine(nodes, outside);
        }
        let fitting = filters.fitting(&self.cache);
        let passed = self.point_ended(&trial.profile, Point::Filter, fitting, None)?;
        let mut fitting = self.apply_review(&trial, &passed)?.unwrap_or_else(|| passed.clone());
        if fitting.is_empty() {
            return Err(self.diagnose(trial, filters, &passed)?);
        }
        avoid_denied_nodes(&mut fitting, &self.find_nodes_denied_to(uid));
        self.narrow(&mut fitting, &trial.pod, scope);
        self.sample(&mut fitting, trial.profile.percentage_of_nodes_to_score);
        let node = self.best_node(&mut trial, &fitting.into())?;
        Ok(self.reserve(trial, node)?)
    }

    fn begin_trial(&mut self, uid: &Uid, priority: Option<i32>) -> Result<Trial, Setback> {
        let candidate =
            self.candidates.get_mut(uid).ok_or_else(|| Setback::error("the pod is gone".into()))?;
        candidate.first_attempt.get_or_insert(self.now);
        let (mut pod, profile) = (candidate.pod.clone(), self.profiles[candidate.profile].clone());
        let ungrouped = pod.shape.native_group.is_some() && profile.grouping.is_none();
        let refusal = match pod.shape.unsupported {
            Some(field) => Some(format!("the pod uses {field}, which Berth does not support yet")),
            None => ungrouped
                .then(|| "the pod has spec.schedulingGroup, and its profile has no gang plugin".into()),
        };
        if let Some(cause) = refusal {
            return Err(Setback::no_fit(&Diagnosis::everywhere(cause, &self.cache)));
        }
        self.wait_for_lane(&pod)?;
        if let Some(priority) = priority.filter(|&it| it != pod.shape.priority) {
            Arc::make_mut(&mut pod).shape = Shape { priority, ..(*pod.shape).clone() }.into();
        }
        Ok(Trial { pod, profile, state: CycleState::default() })
    }

    /// `passed` are the nodes that only an extender refused.
    fn diagnose(&self, trial: Trial, filters: Filters, passed: &NodeSet) -> Result<Stop, Setback> {
        let broke = |failure| Setback::at(Point::Filter, failure);
        let mut diagnosis = filters.diagnose(&self.cache).map_err(broke)?;
        self.add_extenders_causes(&trial.pod, passed, &mut diagnosis);
        let mut setback = Setback::no_fit(&diagnosis);
        if let Some(group) = filters.held_by(&self.cache).map_err(broke)? {
            setback.message +=
                &format!(" Room that it could use is held for group {group}, which has waited longer.");
        }
        if self.answer_is_stale(&trial.pod) {
            setback.retry = Retry::AfterBackoff;
        }
        Ok(Stop { setback, misfits: Some(Box::new(Misfits { trial, filters, diagnosis })) })
    }

    /// Applies what comes before scores.
    fn narrow(&self, fitting: &mut NodeSet, pod: &Pod, scope: Scope) {
        fn keep_least<K: Ord>(nodes: &mut NodeSet, key: impl Fn(NodeId) -> K) {
            let least = nodes.iter().map(&key).min();
            nodes.retain(|node| Some(key(node)) == least);
        }
        if let Some(node) = scope.wish.filter(|&node| fitting.contains(node)) {
            *fitting = NodeSet::from_iter([node]);
        }
        if let Some(Bounds { turns, .. }) = scope.bounds.filter(|it| !it.turns.is_empty()) {
            keep_least(fitting, |node| turns[node.index()]);
        }
        if scope.packs {
            let requested =
                pod.shape.requests.exact.iter().map(|(name, amount)| (self.cache.resource(name), amount));
            let requested: Vec<_> = requested.collect();
            let times_over = |node, &(resource, amount): &_| {
                i128::from(self.cache.view(node).free(resource)) * 1000 / i128::from(amount)
            };
            keep_least(fitting, |node| requested.iter().map(|it| times_over(node, it)).min());
        }
    }

    /// Keeps the first nodes that fit, from a start that moves on each time.
    fn sample(&mut self, fitting: &mut NodeSet, percentage: u8) {
        if percentage == 0 {
            return;
        }
        let wanted = (self.cache.nodes().len() * usize::from(percentage) / 100).max(MIN_NODES_TO_SCORE);
        if fitting.len() <= wanted {
            return;
        }
        let mut nodes = fitting.to_vec();
        let before_start = nodes.partition_point(|node| node.index() < self.sampling_start);
        nodes.rotate_left(before_start);
        self.sampling_start = nodes[wanted].index();
        *fitting = nodes.into_iter().take(wanted).collect();
    }

    fn best_node(&mut self, trial: &mut Trial, feasible: &Feasible) -> Result<NodeId, Setback> {
        if let [only] = feasible.list() {
            return Ok(*only);
        }
        let scorers = trial.profile.pre_score(cycle!(self, trial), feasible);
        let scorers = self.point_ended(&trial.profile, Point::PreScore, scorers, None)?;
        let bonuses = self.review_of(&trial.pod).map_or_else(Vec::new, |review| {
            feasible.list().iter().map(|&node| bonus(review, self.cache.view(node))).collect()
        });
        let best = scorers.best(feasible, &bonuses, &self.cache, &mut self.rng);
        self.point_ended(&trial.profile, Point::Score, best, None)
    }

    /// Notes the end of an extension point, with `status` if it is not plain success or failure.
    pub(super) fn point_ended<T>(
        &mut self,
        profile: &Profile,
        point: Point,
        outcome: Result<T, Failure>,
        status: Option<&'static str>,
    ) -> Result<T, Setback> {
        let status =
            outcome.as_ref().map_or_else(|failure| failure.refusal.code(), |_| status.unwrap_or("Success"));
        self.observer.note(Note::PointEnded { profile: &profile.name, point, status, started: None });
        outcome.map_err(|failure| Setback::at(point, failure))
    }
}
