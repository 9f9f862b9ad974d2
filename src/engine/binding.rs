//! Bind and PostBind, and the window that keeps the engine only a little ahead of the API server.

use berth_framework::{
    BindOutcome, Point, Refusal, Sym, Task, Uid,
    runtime::{Failure, read_bind_outcome},
};

use super::{
    Action, Engine, Note, TaskId,
    cycle::cycle,
    flight::{Flight, Stage},
    lanes::RETRY_LANE,
    queue::Unit,
    setback::{Setback, failed_scheduling},
};

impl Engine {
    /// Running further ahead would make decisions stale, and put an urgent pod behind a backlog.
    pub(super) fn window_has_room(&self) -> bool {
        self.ready.len() + self.binds_under_way + self.window_held_by_launches() < self.window
    }

    pub(super) fn line_up(&mut self, uid: &Uid) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        if matches!(std::mem::replace(&mut flight.stage, Stage::Prepared), Stage::Held) {
            self.cache.set_waiting(&flight.trial.pod, false);
            self.observer.note(Note::PermitWaitEnded { result: "Success", started: flight.started });
        }
        let (pod, is_retry) = (flight.trial.pod.clone(), flight.doubts > 0);
        let extenders = self.interest_in(&pod).filter(|it| it.binds).map(|it| it.lane);
        match extenders.or(is_retry.then_some(RETRY_LANE)) {
            Some(lane) => self.lanes.line_up(uid, lane),
            None => self.ready.push_back(uid.clone()),
        }
    }

    pub(super) fn send_binds(&mut self) {
        self.send_binds_of(|_| true);
    }

    /// For an engine that stops before a list ends. A half-bound gang is worse than a decision that has aged.
    pub(super) fn finish_committed_launches(&mut self) {
        let members = self.committed_members();
        self.send_binds_of(|uid| members.contains(uid));
    }

    fn send_binds_of(&mut self, may_go: impl Fn(&Uid) -> bool) {
        while let Some((uid, lane)) = self.lanes.next_bind(&may_go) {
            self.send_bind(&uid, Some(lane));
        }
        while self.binds_under_way < self.window
            && let Some(uid) = self.ready.iter().position(&may_go).and_then(|at| self.ready.remove(at))
        {
            self.send_bind(&uid, None);
        }
    }

    fn send_bind(&mut self, uid: &Uid, lane: Option<u64>) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        flight.stage_started = self.now;
        let (pod, profile) = (flight.trial.pod.clone(), flight.trial.profile.clone());
        let in_doubt = flight.doubts > 0;
        let mut binders = profile.bind.iter().filter_map(|hook| {
            let task = hook.call(|it| match &flight.recalled {
                Some(cause) => it.settle(cycle!(self, flight.trial), &flight.node, cause),
                None => it.bind(cycle!(self, flight.trial), &flight.node),
            });
            task.map(|task| Some((hook.plugin.clone(), task?))).transpose()
        });
        let binder = binders.next().or_else(|| self.read_back_recalled_bind(uid).map(Ok));
        let setback = match binder {
            Some(Ok((plugin, task))) => {
                let id = self.start_task(Unit::Pod(uid.clone()));
                if let Some(flight) = self.flights.get_mut(uid) {
                    (flight.stage, flight.last_binder) = (Stage::Binding(id), Some(plugin));
                }
                match lane {
                    Some(lane) => self.lanes.enter(id, lane),
                    None => self.binds_under_way += 1,
                }
                return self.actions.push(Action::Bind {
                    id,
                    pod,
                    task,
                    in_window: lane.is_none(),
                    in_doubt,
                });
            }
            Some(Err(failure)) => Setback::at(Point::Bind, failure),
            None => Setback::error("every Bind plugin skipped the pod".into()),
        };
        if in_doubt { self.doubt(uid, setback) } else { self.fail(uid, setback) }
    }

    /// For a recalled flight whose Bind plugins leave `settle` to the engine.
    fn read_back_recalled_bind(&self, uid: &Uid) -> Option<(Sym, Task<BindOutcome>)> {
        let Flight { trial, node, recalled, last_binder, .. } = self.flights.get(uid)?;
        let (cause, plugin) = recalled.clone().zip(last_binder.clone())?;
        let (client, pod, node) = (self.host.client().cloned(), trial.pod.clone(), node.clone());
        let task = async move {
            match client {
                Some(client) => read_bind_outcome(&client, &pod, &node, cause).await,
                None => BindOutcome::Failed(cause),
            }
        };
        Some((plugin, Box::pin(task)))
    }

    pub(super) fn bind_ended(&mut self, task: TaskId, outcome: BindOutcome) {
        if !self.lanes.leave(task) {
            self.binds_under_way = self.binds_under_way.saturating_sub(1);
        }
        let Some(Unit::Pod(uid)) = self.tasks.remove(&task) else { return };
        let Some(flight @ Flight { stage: Stage::Binding(_), last_binder: Some(plugin), .. }) =
            self.flights.get(&uid)
        else {
            return;
        };
        let setback = |message| Setback::at(Point::Bind, Failure::new(plugin, Refusal::Error(message)));
        if outcome != BindOutcome::Bound {
            self.observer.note(flight.stage_ended(Point::Bind, "Error"));
        }
        match outcome {
            BindOutcome::Bound => self.complete(&uid),
            BindOutcome::Failed(message) => self.fail(&uid, setback(message)),
            BindOutcome::Unknown(message) => self.doubt(&uid, setback(message)),
        }
    }

    /// The watch shows a pod as bound. It may be ahead of the reply to our Bind, or that reply may be lost.
    pub(super) fn seen_bound(&mut self, uid: &Uid, node: &Sym) {
        match self.flights.get(uid) {
            Some(flight) if flight.may_be_bound() && flight.node == *node => self.complete(uid),
            Some(_) => self.abandon_flight(uid),
            None => {}
        }
    }

    /// Keeps the room and tries again later. The pod's status is left alone, since it may say that it is bound.
    fn doubt(&mut self, uid: &Uid, setback: Setback) {
        let Some(flight) = self.flights.get_mut(uid) else { return };
        flight.stage = Stage::Doubtful;
        flight.doubts = flight.doubts.saturating_add(1);
        let retry_at = self.now.checked_add(self.settings.backoff.after(flight.doubts));
        self.deadlines.set(Unit::Pod(uid.clone()), retry_at.unwrap_or(self.now));
        if flight.doubts == 1 {
            let event = failed_scheduling(format!(
                "{}; keeping its room on {} and retrying",
                setback.message, flight.node
            ));
            let (pod, profile) = (flight.trial.pod.clone(), flight.trial.profile.name.clone());
            self.actions.push(Action::Record { pod, profile, event });
        }
    }

    /// The pod stays in the cache as it was assumed, until the watch brings the bound version.
    fn complete(&mut self, uid: &Uid) {
        let Some(mut flight) = self.land(uid) else { return };
        let (pod, profile, started) =
            (flight.trial.pod.clone(), flight.trial.profile.clone(), flight.started);
        self.observer.note(flight.stage_ended(Point::Bind, "Success"));
        self.observer.note(Note::AttemptEnded { profile: &profile.name, result: "scheduled", started });
        if let Some(candidate) = self.candidates.get(uid) {
            let first_attempt = candidate.first_attempt.unwrap_or(started);
            self.observer
                .note(Note::PodBound { attempts: candidate.failures.saturating_add(1), first_attempt });
        }
        self.withdraw(uid, Some(&flight.node));
        self.actions.push(Action::Bound {
            pod: pod.clone(),
            profile: profile.name.clone(),
            node: flight.node.clone(),
        });
        flight.stage_started = self.now;
        for hook in &profile.post_bind {
            let task = hook.call(|it| it.post_bind(cycle!(self, flight.trial), &flight.node));
            self.actions.extend(task.ok().flatten().map(Action::Inform));
        }
        self.observer.note(flight.stage_ended(Point::PostBind, "Success"));
        self.update_bound_role(&pod);
        if let Unit::Group(key) = &flight.unit {
            self.member_left(key, &pod, None);
        }
    }
}
