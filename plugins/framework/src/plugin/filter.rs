use std::{rc::Rc, sync::Arc};

use crate::{
    Cache, Cycle, Failed, NodeCounts, NodeId, NodeSet, NodeView, Obstacle, Outcome, Pod, ResourceId,
    Topology, runtime::Attempt,
};

/// PreFilter and Filter. They are one trait, so that a Filter can never run without its PreFilter.
pub trait Filter: 'static {
    /// All that `filter` knows of the pod.
    type State: Clone + 'static;

    /// Runs once for each attempt, and does the work that is the same for every node. `Err` refuses all
    /// nodes.
    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Self::State>>;

    /// Judges one node. It runs for every node, so it should not allocate, and gains from being inlined.
    fn filter(&self, state: &Self::State, node: NodeView) -> Result<(), Misfit>;

    /// A short cut for a filter that tells few kinds of node apart. Nodes that are in the same ones of these
    /// sets must get the same result from [`filter`](Self::filter), which is then asked about one of them.
    fn divisions(&self, _state: &Self::State) -> Option<Vec<NodeSet>> {
        None
    }

    /// Puts a misfit into words, once no node has fitted. Each phrase is counted on its own.
    fn describe(&self, _state: &Self::State, misfit: Misfit) -> Vec<String> {
        vec![misfit.text.into()]
    }

    /// For `berth explain`: each rule that a failed node breaks, with real numbers and possible cures. It may
    /// be slow. If it gives none, the phrases of [`describe`](Self::describe) stand in.
    fn explain(&self, _state: &Self::State, _node: NodeView, _failed: Failed) -> Vec<Obstacle> {
        Vec::new()
    }

    /// Updates a clone of the state as if `other` had been placed on the node.
    fn add_pod(&self, _state: &mut Self::State, _other: &Pod, _node: NodeId, _snapshot: &Cache) {}

    /// Updates a clone of the state as if `other` had left the node.
    fn remove_pod(&self, _state: &mut Self::State, _other: &Pod, _node: NodeId, _snapshot: &Cache) {}

    /// Amounts without which no node that offers the resource passes. They let preemption skip nodes.
    fn room_needed(&self, _state: &Self::State) -> Vec<(ResourceId, i64)> {
        Vec::new()
    }

    /// For a filter that pods on other nodes can make fail: those pods, so that preemption can find them.
    fn crowds<'a>(&self, _state: &Self::State, _snapshot: &'a Cache) -> Vec<Crowd<'a>> {
        Vec::new()
    }
}

/// Pods that keep a pod out of each domain that holds too many of them.
pub struct Crowd<'a> {
    /// What the domains are.
    pub topology: Rc<Topology>,
    /// How many a domain may hold. Evictions elsewhere may lower this, but never raise it.
    pub tolerated: usize,
    /// Each pod with its node.
    pub members: Vec<(&'a Arc<Pod>, NodeId)>,
}

impl<'a> Crowd<'a> {
    /// Looks for members on the nodes that have a count.
    pub fn gather(
        topology: &Rc<Topology>,
        tolerated: usize,
        hosts: &NodeCounts,
        snapshot: &'a Cache,
        is_member: impl Fn(&Pod, NodeId) -> bool,
    ) -> Self {
        let pods = hosts.iter().flat_map(|(node, _)| snapshot.view(node).pods().map(move |pod| (pod, node)));
        let members = pods.filter(|&(pod, node)| is_member(pod, node)).collect();
        Self { topology: topology.clone(), tolerated, members }
    }
}

/// What a PreFilter leaves for its Filter to do.
pub enum PreFiltered<S> {
    /// The plugin has nothing to say about this pod.
    Skip,
    /// Each node is to be judged with this state.
    AllNodes(S),
    /// No node outside the set can fit.
    Only(S, NodeSet),
}

/// No state means that there is nothing to check.
impl<S> From<Option<S>> for PreFiltered<S> {
    fn from(state: Option<S>) -> Self {
        state.map_or(Self::Skip, Self::AllNodes)
    }
}

/// Why a pod does not fit a node. It becomes text only if the pod fits nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Misfit {
    /// Reads on from a count of nodes: "node(s) were unschedulable".
    pub text: &'static str,
    /// For the plugin's own [`Filter::describe`].
    pub detail: u64,
    /// Preemption passes over a node where this is false.
    pub evictions_could_help: bool,
}

impl Misfit {
    /// The outcome Unschedulable.
    #[inline]
    pub const fn unschedulable(text: &'static str) -> Self {
        Self { text, detail: 0, evictions_could_help: true }
    }

    /// The outcome UnschedulableAndUnresolvable.
    #[inline]
    pub const fn unresolvable(text: &'static str) -> Self {
        Self { text, detail: 0, evictions_could_help: false }
    }

    /// Passes the node if it `fits`, and fails it with this misfit otherwise.
    #[inline]
    pub fn unless(self, fits: bool) -> Result<(), Self> {
        if fits { Ok(()) } else { Err(self) }
    }

    /// Quicker than `==`. It may take the same text at two addresses for two misfits.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.text, other.text)
            && (self.detail, self.evictions_could_help) == (other.detail, other.evictions_could_help)
    }
}

/// Runs when no node fits, in order until one succeeds.
pub trait PostFilter {
    /// `Unschedulable` passes the pod to the next plugin. Its message joins the pod's.
    fn post_filter(&self, cycle: &mut Cycle, attempt: &Attempt) -> Outcome<PostFiltered>;
}

/// What a PostFilter has found for the pod. Later PostFilters do not run.
pub enum PostFiltered {
    /// Nodes on which the pod can run once the victims have left, the best first. One is enough, unless
    /// [`Attempt::choices`] asks for more.
    Nominate(Vec<Nomination>),
    /// The pod's nomination stands: its victims are still leaving.
    KeepWaiting,
}

/// A way to make room. The engine evicts the victims and keeps the room for the pod.
pub struct Nomination {
    /// Where the pod will fit.
    pub node: NodeId,
    /// They may be on other nodes too.
    pub victims: Vec<Arc<Pod>>,
    /// How many of the victims a disruption budget would forbid. Extenders are told.
    pub budget_violations: u32,
}
