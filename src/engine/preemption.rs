//! What follows when no node fits: PostFilter, and the nomination and evictions that it asks for.

use std::sync::Arc;

use berth_framework::{
    Event, NodeId, Nomination, Placement, Pod, Point, PostFiltered, Sym,
    runtime::{Attempt, Diagnosis, Failure},
};

use super::{
    Engine, Note,
    consultation::CHOICES_TO_VET,
    cycle::{Misfits, Trial, cycle},
    queue::Unit,
    setback::Setback,
};

/// The first success, or else each plugin's refusal. The outer `Err` is a plugin's error.
type PostFilterResult = Result<Result<PostFiltered, Vec<Failure>>, Failure>;

impl Engine {
    pub(super) fn no_node_fits(&mut self, misfits: &mut Misfits, mut setback: Setback) -> Setback {
        let trial = &misfits.trial;
        if trial.profile.post_filter.is_empty() || self.cache.nodes().is_empty() {
            // Nothing else would ever end a nomination that has not worked.
            return Setback { renominated: self.renominate(&trial.pod, None), ..setback };
        }
        let nominated = self.cache.nomination(&trial.pod.uid).map(|it| it.node);
        let nominated = nominated.filter(|&node| self.cache.nodes().contains(node));
        let choices = if self.interest_in(&trial.pod).is_some_and(|it| it.vets) { CHOICES_TO_VET } else { 1 };
        let (outcome, includes_denied) = self.post_filter_avoiding_denials(misfits, nominated, choices);
        let Misfits { trial, filters, diagnosis } = misfits;
        if includes_denied && matches!(outcome, Ok(Ok(PostFiltered::Nominate(_)))) {
            self.forget_denials(&trial.pod.uid);
        }
        setback.plugins.extend(filters.objectors());
        let status = matches!(outcome, Ok(Err(_))).then_some("Unschedulable");
        match self.point_ended(&trial.profile, Point::PostFilter, outcome, status) {
            Ok(Ok(PostFiltered::KeepWaiting)) => {}
            Ok(Ok(PostFiltered::Nominate(nominations))) => match self.vet(&trial.pod, nominations) {
                Ok(nomination) => setback.renominated = self.preempt(&trial.pod, nomination),
                Err(parked_or_failed) => setback = parked_or_failed,
            },
            Ok(Err(refusals)) => {
                let remarks: Vec<_> =
                    refusals.iter().map(|it| it.refusal.message()).filter(|it| !it.is_empty()).collect();
                if !remarks.is_empty() {
                    setback.message = format!("{} {}", setback.message, remarks.join(", "));
                }
                setback.plugins.extend(refusals.into_iter().map(|it| it.plugin));
                setback.renominated = self.preempt(&trial.pod, None);
            }
            Err(error) => setback = Setback::error(format!("{} {}", diagnosis, error.message)),
        }
        setback
    }

    /// Considers the nodes on which a Binding was denied only if no other will do, and says whether it did.
    pub(super) fn post_filter_avoiding_denials(
        &self,
        Misfits { trial, filters, diagnosis }: &mut Misfits,
        nominated: Option<NodeId>,
        choices: usize,
    ) -> (PostFilterResult, bool) {
        let denied = self.find_nodes_denied_to(&trial.pod.uid);
        let mut search = |diagnosis: &Diagnosis| {
            self.post_filter(trial, &Attempt { filters, diagnosis, nominated, choices, gangs: &self.gangs() })
        };
        if !denied.is_empty() {
            let resolvable = diagnosis.resolvable.clone();
            denied.iter().for_each(|&node| diagnosis.resolvable.set(node, false));
            let outcome = search(diagnosis);
            diagnosis.resolvable = resolvable;
            if !matches!(outcome, Ok(Err(_))) {
                return (outcome, false);
            }
        }
        (search(diagnosis), !denied.is_empty())
    }

    pub(super) fn post_filter(&self, trial: &mut Trial, attempt: &Attempt) -> PostFilterResult {
        let mut refusals = Vec::new();
        for hook in &trial.profile.clone().post_filter {
            match hook.ask(|it| it.post_filter(cycle!(self, trial), attempt)) {
                Ok(PostFiltered::Nominate(mut nominations)) => {
                    nominations.retain(|it| !attempt.gangs.split_by(&it.victims));
                    return Ok(Ok(PostFiltered::Nominate(nominations)));
                }
                Ok(waiting) => return Ok(Ok(waiting)),
                Err(failure) if failure.is_error() => return Err(failure),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Ok(Err(refusals))
    }

    /// Carries out a nomination, or drops the pod's old one. Says whether its nominated node changed.
    fn preempt(&mut self, pod: &Arc<Pod>, nomination: Option<Nomination>) -> bool {
        let victims = nomination.iter().flat_map(|it| &it.victims).filter(|it| !self.cache.is_preempted(it));
        self.observer.note(Note::Preempted { victims: victims.count() });
        let Some(Nomination { node, victims, .. }) = nomination else {
            return self.renominate(pod, None);
        };
        let renominated = self.renominate(pod, Some(self.node_name(node)));
        self.drop_outranked_nominations(&Placement { pod: pod.clone(), node });
        self.evict(victims.into_iter().map(|victim| (victim, pod.clone())).collect());
        renominated
    }

    /// The pods whose nomination must be looked at again, since it may have come good or gone bad.
    pub(super) fn nominees_affected_by(&self, event: &Event) -> Vec<Unit> {
        let unit = |pod: &Arc<Pod>| Some(self.candidates.get(&pod.uid)?.unit.clone());
        let node = match *event {
            Event::NodeRemoved => {
                let stranded = self.cache.nominations().filter(|it| !self.cache.nodes().contains(it.node));
                return stranded.filter_map(|it| unit(&it.pod)).collect();
            }
            Event::NodeUpdated { id: node, .. }
            | Event::Pod { node, old: None, .. }
            | Event::Pod { node, new: None, .. } => self.cache.view(node),
            _ => return Vec::new(),
        };
        let is_departure = matches!(event, Event::Pod { new: None, .. });
        let has_to_wait =
            |nominee: &Pod| self.cache.victims_of(&nominee.uid).any(|victim| victim.node == node.id());
        node.nominees().iter().filter(|it| !(is_departure && has_to_wait(it))).filter_map(unit).collect()
    }

    pub(super) fn renominate(&mut self, pod: &Arc<Pod>, node: Option<Sym>) -> bool {
        self.nominate(pod, node.as_ref());
        let changed = self.candidates.get_mut(&pod.uid).is_some_and(|candidate| candidate.nominate(node));
        if changed {
            self.call_off_evictions(&pod.uid);
        }
        changed
    }

    /// Our nominees of lower priority can no longer count on the node, and look for another.
    pub(super) fn drop_outranked_nominations(&mut self, Placement { pod, node }: &Placement) {
        let unit_of = |pod: &Pod| self.candidates.get(&pod.uid).map(|candidate| candidate.unit.clone());
        let nominees = self.cache.view(*node).nominees().iter();
        let outranked = nominees.filter(|other| other.shape.priority < pod.shape.priority);
        let outranked = outranked.filter_map(|other| Some((other.clone(), unit_of(other)?)));
        for (other, unit) in
            outranked.filter(|(_, unit)| Some(unit) != unit_of(pod).as_ref()).collect::<Vec<_>>()
        {
            if self.renominate(&other, None) {
                self.write_status(&other.uid);
            }
            self.wake_unit(&unit, "NominationCleared");
        }
    }
}
