//! What goes into the engine and what comes out.

use std::{any::TypeId, sync::Arc};

use berth_framework::{
    BindOutcome, Denial, Needs, Node, Object, ObjectKey, ObjectStatus, Outcome, Pending, Pod, PodEvent,
    Review, Sym, Task, Uid, Vetted, Watch,
};
use k8s_openapi::jiff::Timestamp;

pub enum Change {
    Pod(Arc<Pod>),
    PodGone(Uid),
    Node(Box<Node>),
    NodeGone(Sym),
    /// A watched object, or `None` if it is gone.
    Object(TypeId, ObjectKey, Option<Arc<dyn Object>>),
    /// Everything that exists of a source follows. What has not come by `ListEnded` is gone.
    ListStarted(Source),
    ListEnded(Source),
    /// The output of an [`Action::Prepare`].
    Prepared(TaskId, Outcome),
    /// The output of an [`Action::Ask`].
    Answered(TaskId, Answer),
    /// The output of an [`Action::DryRun`].
    DryRunEnded(TaskId, Vec<Denial>),
    /// The output of an [`Action::Bind`].
    BindEnded(TaskId, BindOutcome),
    /// The victim of an [`Action::Evict`] is staying.
    EvictionFailed(Uid),
    /// How many pods may be on their way through Bind at once.
    Window(usize),
    /// Try no more pods.
    Stop,
    /// Only makes the engine take a step.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Pods,
    Nodes,
    Objects(TypeId),
}

/// A kind of object that the engine needs, and how to turn one into a [`Change`].
#[derive(Clone, Copy)]
pub enum Feed {
    Pods,
    Nodes,
    Objects(Watch),
}

impl Feed {
    pub fn all(needs: &Needs) -> impl Iterator<Item = Self> {
        [Self::Pods, Self::Nodes].into_iter().chain(needs.watches.iter().copied().map(Self::Objects))
    }

    pub fn source(self) -> Source {
        match self {
            Self::Pods => Source::Pods,
            Self::Nodes => Source::Nodes,
            Self::Objects(watch) => Source::Objects(watch.view),
        }
    }

    pub fn kind(self) -> berth_framework::Kind {
        match self {
            Self::Pods => berth_framework::Kind::POD,
            Self::Nodes => berth_framework::Kind::NODE,
            Self::Objects(watch) => watch.kind,
        }
    }

    pub fn present(
        self,
        namespace: &str,
        name: &str,
        json: &str,
        needs: &Needs,
    ) -> serde_json::Result<Change> {
        Ok(match self {
            Self::Pods => Change::Pod(Pod::from_json(json, needs)?.into()),
            Self::Nodes => Change::Node(Node::from_json(json, needs)?.into()),
            Self::Objects(watch) => {
                Change::Object(watch.view, key(watch, namespace, name), Some((watch.decode)(json)?))
            }
        })
    }

    pub fn gone(self, namespace: &str, name: &str, uid: &str) -> Change {
        match self {
            Self::Pods => Change::PodGone(uid.into()),
            Self::Nodes => Change::NodeGone(name.into()),
            Self::Objects(watch) => Change::Object(watch.view, key(watch, namespace, name), None),
        }
    }
}

fn key(watch: Watch, namespace: &str, name: &str) -> ObjectKey {
    let namespace = match (watch.namespaced, namespace) {
        (false, _) => "",
        (true, "") => "default",
        (true, given) => given,
    };
    ObjectKey { namespace: namespace.into(), name: name.into() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId(pub(super) u64);

pub enum Answer {
    Review(Result<Review, String>),
    Vetted(Result<Vetted, String>),
}

pub enum Action {
    /// A question for extenders, which changes nothing. Always answer with [`Change::Answered`].
    Ask {
        id: TaskId,
        task: Task<Answer>,
    },
    /// Of Bindings. Answer with [`Change::DryRunEnded`].
    DryRun {
        id: TaskId,
        task: Task<Vec<Denial>>,
    },
    /// A PreBind, or a group's last check. Answer with [`Change::Prepared`].
    Prepare {
        id: TaskId,
        task: Task<Outcome>,
    },
    /// The engine no longer wants the output of a `DryRun`, a `Prepare`, or a `Bind` that has not been started. A
    /// `Bind` is answered all the same.
    Cancel(TaskId),
    /// Always answer with [`Change::BindEnded`]: the window stays narrower until then.
    Bind {
        id: TaskId,
        pod: Arc<Pod>,
        task: Task<BindOutcome>,
        in_window: bool,
        /// Whether an earlier Bind of the pod may have gone through.
        in_doubt: bool,
    },
    /// A PostBind, whose end nothing waits for.
    Inform(Task<()>),
    Bound {
        pod: Arc<Pod>,
        profile: Sym,
        node: Sym,
    },
    /// The pod's status should change. It replaces any earlier one that has not been written.
    Status(Status),
    /// The pod no longer waits, so an unwritten status is void.
    Settled(Uid),
    /// A group's status should change.
    ObjectStatus(ObjectStatus),
    Evict(Eviction),
    /// The evictions for this pod are no longer needed. Answer [`Change::EvictionFailed`] for each that is dropped.
    CallOff(Uid),
    Record {
        pod: Arc<Pod>,
        profile: Sym,
        event: PodEvent,
    },
}

pub struct Status {
    pub pod: Arc<Pod>,
    /// `None` leaves the `PodScheduled` condition as it is.
    pub pending: Option<Pending>,
    pub nominated_node: Option<Sym>,
}

pub struct Eviction {
    pub victim: Arc<Pod>,
    pub node: Sym,
    /// The victim itself, if an earlier leader began the eviction.
    pub preemptor: Arc<Pod>,
    pub profile: Sym,
    /// Set if the victim's gang is evicted whole. Such an eviction is not called off.
    pub group: Option<GroupEviction>,
}

/// What is recorded on every member of a gang before any is deleted, so that another leader can finish.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GroupEviction {
    pub key: ObjectKey,
    /// The creation time of the newest victim. Later members are replacements.
    pub cutoff: Timestamp,
}
