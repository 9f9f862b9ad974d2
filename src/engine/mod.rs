//! The scheduler proper. Changes and the time go in; actions and the next deadline come out.
//!
//! It does no I/O, reads no clock and names no plugin, so the daemon, `simulate` and the tests all run it.
//!
//! A pod's way leads through `intake` and `admission` into the `queue`, then through the `cycle` (with its
//! `gang`, if it has one) into `flight` and `binding`. A `setback` sends it back, until a `wake`-up.

mod admission;
mod binding;
mod consultation;
mod cycle;
mod denials;
mod evictions;
mod flight;
mod gang;
mod inquiry;
mod intake;
mod lanes;
mod observer;
mod preemption;
mod protocol;
mod queue;
mod recall;
mod relist;
mod reload;
mod setback;
#[cfg(test)]
mod tests;
mod timers;
mod wake;

use std::{
    collections::{BTreeSet, VecDeque},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use berth_framework::{Cache, Host, ObjectKey, Pending, Pod, Request, Sym, Uid, runtime::Profile};
use foldhash::HashMap;

use self::{
    consultation::Consultation,
    denials::DeniedNodes,
    evictions::Evictions,
    flight::Flight,
    gang::{Launch, Record},
    lanes::Lanes,
    queue::Queue,
    queue::Unit,
    relist::Lists,
    reload::Retired,
    timers::Timers,
};
pub use self::{
    gang::GroupState,
    inquiry::Inquiry,
    observer::{Note, Observer},
    protocol::{Action, Answer, Change, Eviction, Feed, GroupEviction, Source, Status, TaskId},
    queue::{Backoff, QueueName},
};

pub struct Settings {
    pub backoff: Backoff,
    /// For breaking ties between nodes.
    pub seed: u64,
    /// Whether the first profile takes the pods that name no profile of ours.
    pub takes_every_pod: bool,
}

pub struct Engine {
    settings: Settings,
    /// Those in force, and then the retired ones.
    profiles: Vec<Rc<Profile>>,
    retired: Retired,
    host: Host,
    observer: Box<dyn Observer>,
    now: Instant,
    rng: fastrand::Rng,
    actions: Vec<Action>,
    stopping: bool,

    cache: Cache,
    lists: Lists,
    /// Our pods that are not bound yet, in flight or not.
    candidates: HashMap<Uid, Box<Candidate>>,
    /// Pods that have finished or wait for another scheduler. They are kept so that a reload needs no list.
    bystanders: HashMap<Uid, Arc<Pod>>,
    arrivals: u64,
    records: HashMap<ObjectKey, Record>,
    group_statuses: Timers<ObjectKey>,
    queue: Queue,
    /// Counts the cycles that were run. It stands in for a clock where a search needs a bound.
    cycles: u64,
    /// Where the next search starts, for a profile that scores only a share of the nodes.
    sampling_start: usize,
    consultations: HashMap<Uid, Consultation>,
    lanes: Lanes,
    /// Counts the events that were announced, to tell whether an extender's answer may be out of date.
    events: u64,

    flights: HashMap<Uid, Flight>,
    launches: HashMap<ObjectKey, Launch>,
    /// The launches that the next step advances.
    changed_launches: BTreeSet<ObjectKey>,
    denied_nodes: HashMap<Unit, DeniedNodes>,
    evictions: Evictions,
    /// Pods whose Bind is next, once the window has room.
    ready: VecDeque<Uid>,
    binds_under_way: usize,
    window: usize,
    tasks: HashMap<TaskId, Unit>,
    tasks_started: u64,
    /// For pods in flight and for launches.
    deadlines: Timers<Unit>,
    slow_flights: Timers<Uid>,
    /// For pods whose message has changed, and is yet to be written.
    rewordings: Timers<Uid>,
}

/// A pod of ours that has no node yet.
struct Candidate {
    pod: Arc<Pod>,
    /// A position in `profiles`.
    profile: usize,
    unit: Unit,
    arrival: u64,
    failures: u32,
    refused_binds: u8,
    last_refused_bind: Option<Instant>,
    /// Whether a Bind of it, or the dry run of one, has been refused.
    was_denied: bool,
    first_attempt: Option<Instant>,
    claim: Option<Claim>,
    /// Once set, `claim` no longer follows the pod's `nominatedNodeName`.
    has_written_nomination: bool,
    /// Why it waits, as last reported.
    pending: Option<Pending>,
}

impl Candidate {
    fn nominated_node(&self) -> Option<&Sym> {
        self.claim.as_ref()?.nomination()
    }

    /// Says whether that changed its nominated node.
    fn nominate(&mut self, node: Option<Sym>) -> bool {
        let changed = self.nominated_node() != node.as_ref();
        self.claim = node.map(Claim::Nomination);
        changed
    }
}

/// Room on a node that is kept for a pending pod.
#[derive(Clone, PartialEq)]
enum Claim {
    Nomination(Sym),
    /// For a group that has waited long. It is not written, since autoscalers add no node for a nominated pod.
    Hold(Sym),
}

impl Claim {
    fn node(&self) -> &Sym {
        let (Self::Nomination(node) | Self::Hold(node)) = self;
        node
    }

    fn nomination(&self) -> Option<&Sym> {
        matches!(self, Self::Nomination(_)).then(|| self.node())
    }
}

impl Engine {
    /// Nothing is scheduled until every [`Feed`] that the profiles need has been listed once.
    pub fn new(
        profiles: Vec<Profile>,
        host: Host,
        settings: Settings,
        observer: Box<dyn Observer>,
        now: Instant,
    ) -> Self {
        Self {
            profiles: profiles.into_iter().map(Rc::new).collect(),
            retired: Retired::default(),
            rng: fastrand::Rng::with_seed(settings.seed),
            lists: Lists::awaiting(Feed::all(&host.needs()).map(Feed::source)),
            cache: Cache::new(&host.needs()),
            queue: Queue::new(settings.backoff),
            settings,
            host,
            observer,
            now,
            actions: Vec::new(),
            stopping: false,
            candidates: HashMap::default(),
            bystanders: HashMap::default(),
            arrivals: 0,
            records: HashMap::default(),
            group_statuses: Timers::default(),
            cycles: 0,
            sampling_start: 0,
            consultations: HashMap::default(),
            lanes: Lanes::default(),
            events: 0,
            flights: HashMap::default(),
            launches: HashMap::default(),
            changed_launches: BTreeSet::new(),
            denied_nodes: HashMap::default(),
            evictions: Evictions::default(),
            ready: VecDeque::new(),
            binds_under_way: 0,
            window: usize::MAX,
            tasks: HashMap::default(),
            tasks_started: 0,
            deadlines: Timers::default(),
            slow_flights: Timers::default(),
            rewordings: Timers::default(),
        }
    }

    pub fn apply(&mut self, change: Change, now: Instant) {
        self.now = now;
        self.lists.note(&change);
        match change {
            Change::Pod(pod) => self.pod_changed(pod),
            Change::PodGone(uid) => self.pod_gone(&uid),
            Change::Node(node) => self.node_changed(*node),
            Change::NodeGone(name) => self.node_gone(&name),
            Change::Object(view, key, object) => self.object_changed(view, &key, object),
            Change::ListStarted(source) => self.list_started(source),
            Change::ListEnded(source) => self.list_ended(source),
            Change::Prepared(task, outcome) => match self.tasks.remove(&task) {
                Some(Unit::Pod(uid)) => self.pre_bind_ended(&uid, outcome),
                Some(Unit::Group(key)) => self.confirmation_ended(&key, outcome),
                None => {}
            },
            Change::Answered(task, answer) => self.answered(task, answer),
            Change::DryRunEnded(task, denials) => self.finish_dry_run(task, denials),
            Change::BindEnded(task, outcome) => self.bind_ended(task, outcome),
            Change::EvictionFailed(victim) => self.eviction_failed(&victim),
            Change::Window(window) => self.window = window,
            Change::Stop => self.stopping = true,
            Change::Nothing => {}
        }
    }

    /// Does what is due, and tries at most one pod or group. Says whether another step could do more.
    pub fn step(&mut self, now: Instant) -> bool {
        self.now = now;
        let requests = self.host.take_requests();
        let had_requests = !requests.is_empty();
        requests.into_iter().for_each(|request| self.grant(request));
        while let Some(unit) = self.deadlines.pop_due(now) {
            match unit {
                Unit::Pod(uid) => self.flight_deadline_passed(&uid),
                Unit::Group(key) => self.launch_timed_out(&key),
            }
        }
        while let Some(uid) = self.slow_flights.pop_due(now) {
            self.flight_is_slow(&uid);
        }
        while let Some(uid) = self.evictions.deadlines.pop_due(now) {
            self.handle_victim_deadline(&uid);
        }
        while let Some(unit) = self.queue.pop_due(now) {
            self.retry(&unit);
        }
        if !self.lists.are_current() {
            if self.stopping {
                self.finish_committed_launches();
            }
            return had_requests;
        }
        self.resume_group_evictions();
        while let Some(key) = self.group_statuses.pop_due(now) {
            self.publish_group(&key);
        }
        while let Some(uid) = self.rewordings.pop_due(now) {
            self.tell(&uid);
        }
        self.advance_launches();
        self.send_binds();
        self.update_stragglers();
        // Sending a Bind, or moving a pod to a new profile, can change a launch too.
        self.advance_launches();
        let unit = (self.window_has_room() && !self.stopping)
            .then(|| self.queue.pop(|lane| self.lanes.has_room(lane)))
            .flatten();
        match &unit {
            Some(Unit::Pod(uid)) => self.try_pod(uid),
            Some(Unit::Group(key)) => self.try_group(key),
            None => {}
        }
        self.advance_launches();
        self.send_binds();
        had_requests || unit.is_some()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        self.observer.note(Note::Depths(QueueName::ALL.map(|queue| self.queue.depth(queue))));
        std::mem::take(&mut self.actions)
    }

    /// When to step again, if no change comes first.
    pub fn next_deadline(&self) -> Option<Instant> {
        let statuses = self.group_statuses.next().into_iter().chain(self.rewordings.next());
        let status = statuses.min().filter(|_| self.lists.are_current());
        [
            self.deadlines.next(),
            self.slow_flights.next(),
            self.evictions.deadlines.next(),
            self.queue.next_due(),
            status,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// Whether stopping now could leave a gang half bound, or a bind's outcome unknown.
    pub fn is_binding(&self) -> bool {
        self.binds_under_way > 0
            || !self.ready.is_empty()
            || !self.lanes.is_idle()
            || self.launches.values().any(Launch::is_binding)
            || self.flights.values().any(Flight::may_be_bound)
    }

    pub fn snapshot(&self) -> &Cache {
        &self.cache
    }

    /// Whether any pod holds room without being bound.
    pub fn has_flights(&self) -> bool {
        !self.flights.is_empty()
    }

    /// Our pods that are not bound, in order of arrival, each with why it waits if that is known.
    pub fn unbound(&self) -> Vec<(&Pod, Option<&Pending>)> {
        let mut candidates: Vec<_> = self.candidates.values().collect();
        candidates.sort_unstable_by_key(|candidate| candidate.arrival);
        candidates.into_iter().map(|candidate| (&*candidate.pod, candidate.pending.as_ref())).collect()
    }

    fn grant(&mut self, request: Request) {
        match request {
            Request::Allow { pod, plugin } => self.allow(&pod, &plugin),
            Request::Reject { pod, plugin, message } => self.reject(&pod, &plugin, message),
            Request::Wake(pod) => {
                if let Some(unit) = self.candidates.get(&pod).map(|candidate| candidate.unit.clone()) {
                    self.wake_unit(&unit, "ForceActivate");
                }
            }
            Request::Record { pod, profile, event } => {
                self.actions.push(Action::Record { pod, profile, event })
            }
        }
    }

    fn start_task(&mut self, owner: Unit) -> TaskId {
        self.tasks_started += 1;
        self.tasks.insert(TaskId(self.tasks_started), owner);
        TaskId(self.tasks_started)
    }

    fn cancel_task(&mut self, task: TaskId) {
        if self.tasks.remove(&task).is_some() {
            self.actions.push(Action::Cancel(task));
        }
    }
}
