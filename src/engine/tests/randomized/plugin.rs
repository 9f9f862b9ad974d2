//! A plugin that waits where a pod's label says so, and records what the engine reserves and binds.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    future::{pending, ready},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use berth_framework::*;

/// Its value is `Permit` or `PreBind`.
pub const WAIT_LABEL: &str = "wait";

#[derive(Default)]
pub struct Calls {
    pub handle: Option<Handle>,
    /// Node names by pod name, from Reserve until Unreserve or PostBind.
    pub reserved: BTreeMap<String, String>,
    pub at_permit: BTreeSet<String>,
    /// The pods whose latest Bind task only reads the outcome of an earlier one.
    pub settling: BTreeSet<String>,
    /// The pods of each dry run since the last step.
    pub dry_runs: Vec<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct RecordingPlugin(pub Rc<RefCell<Calls>>);

fn waits_at(cycle: &Cycle, point: &str) -> bool {
    cycle.pod.label(&WAIT_LABEL.into()).is_some_and(|value| **value == *point)
}

impl Plugin for RecordingPlugin {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.reserve().permit().pre_bind().bind().post_bind()
    }
}

impl Reserve for RecordingPlugin {
    fn reserve(&self, cycle: &mut Cycle, node: &Sym) -> Outcome {
        let previous = self.0.borrow_mut().reserved.insert(cycle.pod.name.to_string(), node.to_string());
        previous.map_or(Ok(()), |_| Err(Refusal::Error("reserved twice".into())))
    }

    fn unreserve(&self, cycle: &mut Cycle, _: &Sym) {
        let mut calls = self.0.borrow_mut();
        calls.reserved.remove(&*cycle.pod.name);
        calls.at_permit.remove(&*cycle.pod.name);
    }
}

impl Permit for RecordingPlugin {
    fn permit(&self, cycle: &mut Cycle, _: &Sym) -> Outcome<Permitted> {
        if !waits_at(cycle, "Permit") {
            return Ok(Permitted::Now);
        }
        self.0.borrow_mut().at_permit.insert(cycle.pod.name.to_string());
        Ok(Permitted::Wait(Duration::from_secs(6)))
    }
}

impl PreBind for RecordingPlugin {
    fn pre_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<Outcome>> {
        waits_at(cycle, "PreBind").then(|| Box::pin(pending()) as _)
    }
}

impl Bind for RecordingPlugin {
    fn bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<BindOutcome>> {
        self.0.borrow_mut().settling.remove(&*cycle.pod.name);
        Some(Box::pin(pending()))
    }

    fn settle(&self, cycle: &mut Cycle, _: &Sym, _: &str) -> Option<Task<BindOutcome>> {
        self.0.borrow_mut().settling.insert(cycle.pod.name.to_string());
        Some(Box::pin(pending()))
    }

    fn dry_run(&self, bindings: &[(Arc<Pod>, Sym)]) -> Option<Task<Vec<Denial>>> {
        self.0.borrow_mut().dry_runs.push(bindings.iter().map(|(pod, _)| pod.name.to_string()).collect());
        Some(Box::pin(ready(Vec::new())))
    }
}

impl PostBind for RecordingPlugin {
    fn post_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<()>> {
        self.0.borrow_mut().reserved.remove(&*cycle.pod.name);
        None
    }
}
