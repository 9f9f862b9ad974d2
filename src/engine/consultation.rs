//! Cycles that park while an extender is asked, and start again with its answer.

use std::sync::Arc;

use berth_framework::{
    Interest, NodeSet, NodeView, Nomination, Pod, Point, Review, Task, Uid, Vetted, runtime::Diagnosis,
};

use super::{
    Action, Answer, Engine, TaskId,
    cycle::Trial,
    queue::Unit,
    setback::{Setback, SetbackKind},
};

/// How many nominations an extender gets to choose from.
pub(super) const CHOICES_TO_VET: usize = 100;

/// What has been asked about one pod during its present attempt.
#[derive(Default)]
pub(super) struct Consultation {
    awaiting: Option<TaskId>,
    /// The engine's count of events when the first question was asked.
    began_at_event: Option<u64>,
    review: Option<Result<Review, String>>,
    /// The victims that were proposed for each node.
    proposed: Vetted,
    vetted: Option<Result<Vetted, String>>,
}

impl Engine {
    pub(super) fn interest_in(&self, pod: &Pod) -> Option<Interest> {
        let extender = self.profiles[self.profile_of(pod)?].extender.as_ref()?;
        extender.call(|it| it.interest(pod)).ok().flatten()
    }

    /// A pod whose extender is busy waits its turn before any work is done for it.
    pub(super) fn wait_for_lane(&self, pod: &Pod) -> Result<(), Setback> {
        let Some(interest) = self.interest_in(pod) else { return Ok(()) };
        match self.consultations.get(&pod.uid) {
            Some(Consultation { awaiting: Some(_), .. }) => Err(Setback::parked(None)),
            None if !self.lanes.has_room(interest.lane) => Err(Setback::parked(Some(interest.lane))),
            _ => Ok(()),
        }
    }

    /// A group's trial cannot park half-way, so every member is asked about first. The question covers every
    /// node, since a member may fit one only once its siblings are placed.
    pub(super) fn review_members(&mut self, members: &[Arc<Pod>]) -> Result<(), Setback> {
        let mut outcome = Ok(());
        for pod in members {
            let Some(interest) = self.interest_in(pod) else { continue };
            let asked =
                self.wait_for_lane(pod).and_then(|()| match self.consultations.contains_key(&pod.uid) {
                    false if interest.reviews => Err(self.ask_for_review(pod, &self.cache.nodes().clone())),
                    _ => Ok(()),
                });
            match asked {
                Err(setback) if setback.kind != SetbackKind::Parked(None) => return Err(setback),
                asked => outcome = outcome.and(asked),
            }
        }
        outcome
    }

    /// Narrows the nodes to those that the extenders approve. `None` if none has a say.
    pub(super) fn apply_review(
        &mut self,
        trial: &Trial,
        fitting: &NodeSet,
    ) -> Result<Option<NodeSet>, Setback> {
        if fitting.is_empty() || !self.interest_in(&trial.pod).is_some_and(|it| it.reviews) {
            return Ok(None);
        }
        let review = match self.consultations.get(&trial.pod.uid).and_then(|it| it.review.as_ref()) {
            Some(Ok(review)) => review,
            Some(Err(error)) => return Err(Setback::error(error.clone())),
            None => return Err(self.ask_for_review(&trial.pod, fitting)),
        };
        let verdict = |node| review.of(self.cache.view(node));
        let mut approved = fitting.clone();
        approved.retain(|node| verdict(node).is_some_and(Result::is_ok));
        if approved.is_empty() && fitting.iter().any(|node| verdict(node).is_none()) {
            // The cluster has moved on, and the pod now fits nodes that nobody was asked about.
            return Err(self.ask_for_review(&trial.pod, fitting));
        }
        Ok(Some(approved))
    }

    /// Whether the cluster has changed since an extender was asked, so that a wake-up may have been missed.
    pub(super) fn answer_is_stale(&self, pod: &Pod) -> bool {
        self.consultations
            .get(&pod.uid)
            .and_then(|it| it.began_at_event)
            .is_some_and(|began| began != self.events)
    }

    pub(super) fn review_of(&self, pod: &Pod) -> Option<&Review> {
        self.consultations.get(&pod.uid)?.review.as_ref()?.as_ref().ok()
    }

    /// Counts the nodes that passed every filter, and that an extender then refused.
    pub(super) fn add_extenders_causes(&self, pod: &Pod, refused: &NodeSet, diagnosis: &mut Diagnosis) {
        let Some(review) = self.review_of(pod) else { return };
        let causes = refused.iter().filter_map(|node| review.of(self.cache.view(node))?.as_ref().err());
        causes.for_each(|cause| diagnosis.count(cause, 1));
        let extender = self.profile_of(pod).and_then(|at| self.profiles[at].extender.as_ref());
        diagnosis.plugins.extend(extender.map(|hook| hook.plugin.clone()));
    }

    /// The best nomination that the extenders accept, with any victims that they add.
    pub(super) fn vet(
        &mut self,
        pod: &Arc<Pod>,
        nominations: Vec<Nomination>,
    ) -> Result<Option<Nomination>, Setback> {
        if !self.interest_in(pod).is_some_and(|it| it.vets) {
            return Ok(nominations.into_iter().next());
        }
        let name = |nomination: &Nomination| self.node_name(nomination.node);
        let uids =
            |nomination: &Nomination| nomination.victims.iter().map(|it| it.uid.clone()).collect::<Vec<_>>();
        if let Some(Consultation { proposed, vetted: Some(vetted), .. }) = self.consultations.get(&pod.uid) {
            let vetted = vetted.as_ref().map_err(|error| Setback::error(error.clone()))?;
            let unchanged = |it: &&Nomination| proposed.get(&name(it)) == Some(&uids(it));
            let accepted = |it: &Nomination| self.with_victims(it, vetted.get(&name(it))?, pod);
            let best = nominations.iter().filter(unchanged).find_map(accepted);
            if best.is_some() || nominations.iter().all(|it| unchanged(&it)) {
                return Ok(best);
            }
        }
        let proposed = nominations.iter().map(|it| (name(it), uids(it))).collect();
        self.consultations.entry(pod.uid.clone()).or_default().proposed = proposed;
        Err(self.ask(pod, |extender, engine| {
            let task = extender.vet(pod, &nominations, &engine.cache);
            Box::pin(async { Answer::Vetted(task.await) })
        }))
    }

    /// Refuses a list that spares a pod which has to go, or names one that this pod may not displace.
    fn with_victims(&self, nomination: &Nomination, victims: &[Uid], preemptor: &Pod) -> Option<Nomination> {
        let victim = |uid: &Uid| {
            let placed =
                self.cache.placement(uid).filter(|it| it.pod.shape.priority < preemptor.shape.priority)?;
            (placed.node == nomination.node || nomination.victims.contains(&placed.pod))
                .then(|| placed.pod.clone())
        };
        let complete = nomination.victims.iter().all(|needed| victims.contains(&needed.uid));
        let victims = victims.iter().map(victim).collect::<Option<_>>().filter(|_| complete)?;
        Some(Nomination { victims, ..*nomination })
    }

    fn ask_for_review(&mut self, pod: &Arc<Pod>, nodes: &NodeSet) -> Setback {
        self.ask(pod, |extender, engine| {
            let task = extender.review(pod, nodes, &engine.cache);
            Box::pin(async { Answer::Review(task.await) })
        })
    }

    fn ask(
        &mut self,
        pod: &Arc<Pod>,
        question: impl FnOnce(&dyn berth_framework::Extender, &Self) -> Task<Answer>,
    ) -> Setback {
        let extender = self.profile_of(pod).and_then(|at| self.profiles[at].extender.as_ref());
        let Some((extender, interest)) = extender.zip(self.interest_in(pod)) else {
            return Setback::error("the pod has no extender".into());
        };
        match extender.call(|it| question(&**it, self)) {
            Ok(task) => {
                let id = self.start_task(Unit::Pod(pod.uid.clone()));
                self.lanes.enter(id, interest.lane);
                let consultation = self.consultations.entry(pod.uid.clone()).or_default();
                consultation.awaiting = Some(id);
                consultation.began_at_event.get_or_insert(self.events);
                self.actions.push(Action::Ask { id, task });
                Setback::parked(None)
            }
            Err(failure) => Setback::at(Point::Filter, failure),
        }
    }

    pub(super) fn answered(&mut self, task: TaskId, answer: Answer) {
        self.lanes.leave(task);
        let Some(Unit::Pod(uid)) = self.tasks.remove(&task) else { return };
        let Some(consultation) = self.consultations.get_mut(&uid).filter(|it| it.awaiting == Some(task))
        else {
            return;
        };
        consultation.awaiting = None;
        match answer {
            Answer::Review(mut review) => {
                if let (Ok(newer), Some(Ok(older))) = (&mut review, consultation.review.take()) {
                    newer.inherit(older);
                }
                consultation.review = Some(review);
            }
            Answer::Vetted(vetted) => consultation.vetted = Some(vetted),
        }
        match self.candidates.get(&uid).map(|candidate| candidate.unit.clone()) {
            Some(Unit::Group(key)) => self.regroup(&key, None, CAUSE),
            Some(unit) => self.activate(&unit, CAUSE),
            None => {}
        }
    }
}

const CAUSE: &str = "ExtenderAnswer";

/// What the extenders add to a node's score.
pub(super) fn bonus(review: &Review, node: NodeView) -> i64 {
    review.of(node).and_then(|verdict| verdict.as_ref().ok()).map_or(0, |score| *score)
}
