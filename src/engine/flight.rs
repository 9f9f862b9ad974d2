//! A pod that has room but is not bound yet: Reserve, Permit, PreBind, and the way back from each.

use std::time::{Duration, Instant};

use berth_framework::{
    Event, NodeId, Outcome, Permitted, Point, Refusal, Sym, Uid,
    runtime::{Failure, Profile},
};

use super::{
    Action, Engine, Note, TaskId,
    cycle::{Trial, cycle},
    queue::Unit,
    setback::{Retry, Setback},
};

/// A pod that is still in Permit or PreBind after this long gets its `nominatedNodeName`. Quicker ones are
/// spared that write.
const NOMINATE_AFTER: Duration = Duration::from_secs(1);
/// After this many refused Binds, about half a minute, a pod has no more claim on its room.
const MAX_CLAIMS: u8 = 6;
const MAX_PERMIT_WAIT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Flight {
    pub trial: Trial,
    pub node: Sym,
    pub unit: Unit,
    pub stage: Stage,
    pub started: Instant,
    pub stage_started: Instant,
    pub prepared_its_node: bool,
    /// The plugin that sent the latest Bind.
    pub last_binder: Option<Sym>,
    /// How many Binds have ended with an unknown outcome.
    pub doubts: u32,
    /// Why it should not be bound after all, if that came out too late to release its room.
    pub recalled: Option<String>,
}

pub(super) enum Stage {
    /// Held by these Permit plugins, each until its deadline.
    Waiting(Vec<(Sym, Instant)>),
    /// Running the PreBind at this position.
    PreBinding(usize, TaskId),
    /// Waiting, as at Permit, for the rest of its group.
    Held,
    /// Waiting for room in the window or in its lane.
    Prepared,
    Binding(TaskId),
    /// Waiting to retry a Bind that may have gone through.
    Doubtful,
}

impl Flight {
    /// Once a Bind has been sent, only the API server can say whether the room is free.
    pub fn may_be_bound(&self) -> bool {
        self.doubts > 0 || matches!(self.stage, Stage::Binding(_))
    }

    pub fn stage_ended(&self, point: Point, status: &'static str) -> Note<'_> {
        Note::PointEnded {
            profile: &self.trial.profile.name,
            point,
            status,
            started: Some(self.stage_started),
        }
    }
}

impl Engine {
    /// Assumes the pod onto the node, and runs Reserve.
    pub(super) fn reserve(&mut self, mut trial: Trial, node: NodeId) -> Result<(), Setback> {
        let node = self.node_name(node);
        let (uid, profile) = (trial.pod.uid.clone(), trial.profile.clone());
        self.cache.place(trial.pod.clone(), &node);
        self.cache.nominate(&uid, None);
        let reserved =
            profile.reserve.iter().try_for_each(|hook| hook.ask(|it| it.reserve(cycle!(self, trial), &node)));
        let reserved = self.point_ended(&trial.profile, Point::Reserve, reserved, None);
        let unit =
            self.candidates.get(&uid).map_or(Unit::Pod(uid.clone()), |candidate| candidate.unit.clone());
        self.flights.insert(
            uid.clone(),
            Flight {
                trial,
                node,
                unit,
                stage: Stage::Waiting(Vec::new()),
                started: self.now,
                stage_started: self.now,
                prepared_its_node: false,
                last_binder: None,
                doubts: 0,
                recalled: None,
            },
        );
        reserved.inspect_err(|_| drop(self.unreserve(&uid, false)))
    }

    /// Runs Permit for a pod that has just been reserved. A denial unreserves it.
    pub(super) fn permit(&mut self, uid: &Uid) -> Result<(), Setback> {
        let Some(Flight { trial, node, stage, .. }) = self.flights.get_mut(uid) else { return Ok(()) };
        let (profile, mut holds) = (trial.profile.clone(), Vec::new());
        let permitted = profile.permit.iter().try_for_each(|hook| {
            if let Permitted::Wait(timeout) = hook.ask(|it| it.permit(cycle!(self, trial), node))? {
                holds.push((hook.plugin.clone(), self.now + timeout.min(MAX_PERMIT_WAIT)));
            }
            Ok(())
        });
        let waits = !holds.is_empty();
        *stage = Stage::Waiting(holds);
        self.cache.set_waiting(&trial.pod, waits);
        let permitted = self.point_ended(&profile, Point::Permit, permitted, waits.then_some("Wait"));
        permitted.inspect_err(|_| drop(self.unreserve(uid, false)))
    }

    /// Makes the pod's reservation known to the pods that wait, and sends it on its way.
    pub(super) fn take_off(&mut self, uid: &Uid) {
        let Some(placement) = self.cache.placement(uid).cloned() else { return };
        self.consultations.remove(uid);
        self.announce(&Event::Pod { node: placement.node, old: None, new: Some(&placement.pod) });
        let nominated = self.candidates.get(uid).and_then(|it| self.cache.node_id(it.nominated_node()?));
        if let Some(node) = nominated.filter(|&node| node != placement.node) {
            self.announce(&Event::Pod { node, old: Some(&placement.pod), new: None });
        }
        self.rewordings.clear(uid);
        self.call_off_evictions(uid);
        self.proceed_if_allowed(uid);
        let is_slow = |flight: &&Flight| matches!(flight.stage, Stage::Waiting(_) | Stage::PreBinding(..));
        let Some(flight) = self.flights.get(uid).filter(is_slow) else { return };
        self.slow_flights.set(uid.clone(), self.now + NOMINATE_AFTER);
        // A group is tried again after any failure. A lone pod is only if an event could have changed the result.
        if let (Unit::Pod(_), Some(candidate)) = (&flight.unit, self.candidates.get(uid)) {
            let Profile { permit, pre_bind, .. } = &*flight.trial.profile;
            let may_reject = |plugin: &Sym| {
                permit.iter().any(|it| it.plugin == *plugin) || pre_bind.iter().any(|it| it.plugin == *plugin)
            };
            let wakers = self.wakers(candidate.profile, may_reject).collect();
            self.queue.record_events(&flight.unit, wakers);
        }
    }

    /// Autoscalers leave a nominated node alone, and the nomination outlasts a restart.
    pub(super) fn flight_is_slow(&mut self, uid: &Uid) {
        let Some(flight) = self.flights.get(uid).filter(|flight| !flight.may_be_bound()) else { return };
        let node = Some(flight.node.clone());
        if self.candidates.get_mut(uid).is_some_and(|it| it.nominate(node)) {
            self.write_status(uid);
        }
    }

    pub(super) fn allow(&mut self, uid: &Uid, plugin: &Sym) {
        let Some(Flight { stage: Stage::Waiting(holds), started, .. }) = self.flights.get_mut(uid) else {
            return;
        };
        holds.retain(|(holder, _)| holder != plugin);
        if holds.is_empty() {
            self.observer.note(Note::PermitWaitEnded { result: "Success", started: *started });
        }
        self.proceed_if_allowed(uid);
    }

    pub(super) fn reject(&mut self, uid: &Uid, plugin: &Sym, message: String) {
        let Some(Flight { stage: Stage::Waiting(_) | Stage::Held, started, .. }) = self.flights.get(uid)
        else {
            return;
        };
        self.observer.note(Note::PermitWaitEnded { result: "Unschedulable", started: *started });
        self.fail(uid, Setback::at(Point::Permit, Failure::new(plugin, Refusal::Unschedulable(message))));
    }

    pub(super) fn flight_deadline_passed(&mut self, uid: &Uid) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        match &flight.stage {
            Stage::Waiting(holds) => {
                let Some((plugin, deadline)) = holds.iter().min_by_key(|(_, deadline)| deadline).cloned()
                else {
                    return;
                };
                let message = format!("timed out after waiting {:?}", deadline - flight.started);
                self.reject(uid, &plugin, message);
            }
            _ => self.line_up(uid),
        }
    }

    fn proceed_if_allowed(&mut self, uid: &Uid) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        let Stage::Waiting(holds) = &flight.stage else { return };
        match holds.iter().map(|(_, deadline)| *deadline).min() {
            Some(deadline) => self.deadlines.set(Unit::Pod(uid.clone()), deadline),
            None => {
                flight.stage_started = self.now;
                self.deadlines.clear(&Unit::Pod(uid.clone()));
                self.cache.set_waiting(&flight.trial.pod, false);
                self.pre_bind_from(uid, 0);
            }
        }
    }

    fn pre_bind_from(&mut self, uid: &Uid, first: usize) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        let profile = flight.trial.profile.clone();
        let mut tasks = profile.pre_bind.iter().enumerate().skip(first).filter_map(|(position, hook)| {
            let task = hook.call(|it| it.pre_bind(cycle!(self, flight.trial), &flight.node));
            task.map(|task| Some((position, task?))).transpose()
        });
        match tasks.next() {
            Some(Ok((position, task))) => {
                let id = self.start_task(Unit::Pod(uid.clone()));
                self.set_stage(uid, Stage::PreBinding(position, id));
                self.actions.push(Action::Prepare { id, task });
            }
            Some(Err(failure)) => self.pre_binds_ended(uid, Err(failure)),
            None => self.pre_binds_ended(uid, Ok(())),
        }
    }

    pub(super) fn pre_bind_ended(&mut self, uid: &Uid, outcome: Outcome) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        let Stage::PreBinding(position, _) = flight.stage else { return };
        flight.prepared_its_node = true;
        let plugin = flight.trial.profile.pre_bind[position].plugin.clone();
        match outcome {
            Ok(()) => self.pre_bind_from(uid, position + 1),
            Err(refusal) => self.pre_binds_ended(uid, Err(Failure { plugin, refusal })),
        }
    }

    fn pre_binds_ended(&mut self, uid: &Uid, outcome: Result<(), Failure>) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        let status = outcome.as_ref().map_or_else(|failure| failure.refusal.code(), |()| "Success");
        self.observer.note(flight.stage_ended(Point::PreBind, status));
        match (outcome, flight.unit.clone()) {
            (Err(failure), _) => self.fail(uid, Setback::at(Point::PreBind, failure)),
            (Ok(()), Unit::Pod(_)) => self.line_up(uid),
            (Ok(()), Unit::Group(key)) => {
                flight.stage = Stage::Held;
                self.cache.set_waiting(&flight.trial.pod, true);
                self.member_prepared(&key, uid);
            }
        }
    }

    pub(super) fn set_stage(&mut self, uid: &Uid, stage: Stage) {
        if let Some(flight) = self.flights.get_mut(uid) {
            flight.stage = stage;
        }
    }

    /// Gives the pod's room back, and has it tried again.
    pub(super) fn fail(&mut self, uid: &Uid, mut setback: Setback) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        let is_pinned = flight.trial.profile.clone().pre_bind.iter().any(|hook| {
            hook.call(|it| it.pins_pod(cycle!(self, flight.trial), &flight.node)).unwrap_or(false)
        });
        let Some(flight) = self.flights.get(uid) else { return };
        let is_refused = flight.may_be_bound() && flight.recalled.is_none();
        let (node, was_prepared) = (flight.node.clone(), flight.prepared_its_node);
        let is_committed = matches!(&flight.unit, Unit::Group(key) if self.is_committed(key));
        let retry = if self.queue.was_woken(&flight.unit) {
            Retry::AfterBackoff
        } else {
            Retry::OnWakeUpAfterBackoff
        };
        if let Some(candidate) = self.candidates.get_mut(uid) {
            // After a refused Bind, the node stays nominated if it was prepared or vacated for the pod, or if
            // the pod's gang needs it.
            let is_needed = was_prepared || is_committed || candidate.nominated_node() == Some(&node);
            if is_refused {
                candidate.refused_binds = candidate.refused_binds.saturating_add(1);
                candidate.last_refused_bind = Some(self.now);
            }
            let stays = (is_pinned || (is_refused && is_needed)) && candidate.refused_binds <= MAX_CLAIMS;
            setback.renominated = candidate.nominate(stays.then(|| node.clone()));
        }
        if is_refused {
            self.record_denial(uid, node);
        }
        setback.retry = setback.retry.max(retry);
        let Some(flight) = self.unreserve(uid, true) else { return };
        match &flight.unit {
            Unit::Pod(_) => self.set_back(uid, &setback, flight.started),
            Unit::Group(key) => {
                self.report(uid, &setback, flight.started);
                self.member_left(key, &flight.trial.pod, Some(&setback));
            }
        }
        // Changes were missed while the pod was in flight, and some of them matter to its place in the queue.
        if self.candidates.get(uid).is_some_and(|it| !it.pod.schedules_like(&flight.trial.pod)) {
            self.admit(uid, "UnschedulablePodUpdate");
        }
    }

    /// Ends the flight of a pod that is gone, or that someone else has bound.
    pub(super) fn abandon_flight(&mut self, uid: &Uid) {
        let Some(flight) = self.unreserve(uid, true) else { return };
        if let Unit::Group(key) = &flight.unit {
            self.leave_group(uid);
            self.member_left(key, &flight.trial.pod, None);
        }
    }

    /// Runs every Unreserve and frees the room. Waiting pods hear of that only if they heard of the reservation.
    pub(super) fn unreserve(&mut self, uid: &Uid, took_off: bool) -> Option<Flight> {
        let mut flight = self.land(uid)?;
        for hook in flight.trial.profile.clone().reserve.iter().rev() {
            // A panic here has been logged, and must not keep the other plugins from cleaning up.
            hook.call(|it| it.unreserve(cycle!(self, flight.trial), &flight.node)).ok();
        }
        let placement = self.cache.unplace(uid);
        if let Some(candidate) = self.candidates.get(uid) {
            self.cache.nominate(uid, candidate.claim.as_ref().map(|claim| (&candidate.pod, claim.node())));
        }
        self.announce_departure(placement.filter(|_| took_off));
        Some(flight)
    }

    /// Takes a flight off the books, with its timer and its task.
    pub(super) fn land(&mut self, uid: &Uid) -> Option<Flight> {
        let flight = self.flights.remove(uid)?;
        self.slow_flights.clear(uid);
        self.deadlines.clear(&Unit::Pod(uid.clone()));
        self.cache.set_waiting(&flight.trial.pod, false);
        match flight.stage {
            Stage::PreBinding(_, task) => self.cancel_task(task),
            Stage::Binding(task) => drop(self.tasks.remove(&task)),
            Stage::Prepared => {
                self.ready.retain(|other| other != uid);
                self.lanes.withdraw(uid);
            }
            Stage::Waiting(_) | Stage::Held | Stage::Doubtful => {}
        }
        Some(flight)
    }
}
