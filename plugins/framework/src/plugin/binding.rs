use std::{pin::Pin, sync::Arc, time::Duration};

use crate::{Cycle, Outcome, Pod, Sym, Uid};

/// Work that runs off the engine's thread. Its output comes back to the engine.
///
/// It may be dropped unfinished if its pod goes away, and a simulation never runs it.
pub type Task<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Reserve and Unreserve: a plugin's own bookkeeping for a pod that has been given a node.
pub trait Reserve {
    /// The snapshot already shows the pod on the node. `Err` takes it off again.
    fn reserve(&self, cycle: &mut Cycle, node: &Sym) -> Outcome;

    /// Runs for every plugin, in reverse order, if any Reserve or anything later fails. It must be
    /// idempotent, and may run without its Reserve.
    fn unreserve(&self, cycle: &mut Cycle, node: &Sym);
}

/// The last word before binding starts.
pub trait Permit {
    /// Runs after every Reserve. `Err` denies the pod, and frees its room.
    fn permit(&self, cycle: &mut Cycle, node: &Sym) -> Outcome<Permitted>;
}

/// A Permit's consent.
pub enum Permitted {
    /// This plugin has no objection. Others may still hold the pod.
    Now,
    /// The pod keeps its room until [`Handle::allow`](crate::Handle::allow). A rejection or this
    /// timeout, which is at most 15 minutes, denies it.
    Wait(Duration),
}

/// Prepares the node for a pod. All must pass, one after another, before the pod is bound.
pub trait PreBind {
    /// `None` if there is nothing to do.
    fn pre_bind(&self, cycle: &mut Cycle, node: &Sym) -> Option<Task<Outcome>>;

    /// Asked when an attempt fails, before Unreserve: whether this plugin's writes have left the pod unable to
    /// run on another node. Such a pod stays nominated to `node`.
    fn pins_pod(&self, _cycle: &mut Cycle, _node: &Sym) -> bool {
        false
    }
}

/// Tells the API server the pod's node. The first plugin that does not skip binds.
pub trait Bind {
    /// `None` skips to the next plugin. Called again after [`BindOutcome::Unknown`].
    fn bind(&self, cycle: &mut Cycle, node: &Sym) -> Option<Task<BindOutcome>>;

    /// Finds out what became of a Bind with an unknown outcome, without binding. It is called in place of a
    /// retry once the node no longer suits the pod, for the given cause. `None` skips to the next plugin, and
    /// after the last Berth reads the pod from the API server.
    fn settle(&self, _cycle: &mut Cycle, _node: &Sym, _cause: &str) -> Option<Task<BindOutcome>> {
        None
    }

    /// Finds out, without binding, which of these pods could not be bound to their nodes. It is called before a
    /// gang's first Bind and before an eviction, and the task must end by itself. `None` skips to the next
    /// plugin, and after the last the Bindings are taken to be allowed.
    fn dry_run(&self, _bindings: &[(Arc<Pod>, Sym)]) -> Option<Task<Vec<Denial>>> {
        None
    }
}

/// A Binding that failed its [dry run](Bind::dry_run).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// The pod that would not be bound.
    pub pod: Uid,
    /// The cause, for the pod's owner.
    pub message: String,
}

/// What is known of a Bind once its task has ended. Each text is the cause, for the pod's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindOutcome {
    /// The API server has the pod on this node.
    Bound,
    /// The pod is certainly not bound, so its room is released.
    Failed(String),
    /// The pod may be bound, so it keeps its room until a retry or the watch settles it.
    Unknown(String),
}

/// Learns that a pod was bound.
pub trait PostBind {
    /// Nothing waits for the task, and it cannot undo the bind.
    fn post_bind(&self, cycle: &mut Cycle, node: &Sym) -> Option<Task<()>>;
}
