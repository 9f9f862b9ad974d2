//! A rig with two plugins that do as each pod tells them.

use std::{cell::RefCell, rc::Rc, time::Duration};

use berth_framework::{runtime::Attempt, *};
use berth_harness::node;

use super::rig::Rig;
use crate::Command;

/// A plugin at every point. It logs its calls, and does what the pod's label of its own name says.
#[derive(Clone)]
struct Puppet {
    name: &'static str,
    log: Rc<RefCell<Vec<String>>>,
    handle: Rc<RefCell<Option<Handle>>>,
}

impl Puppet {
    fn told(&self, cycle: &Cycle, order: &str) -> bool {
        cycle.pod.label(&self.name.into()).is_some_and(|value| **value == *order)
    }

    fn visit(&self, cycle: &Cycle, point: &str) -> Outcome {
        self.log.borrow_mut().push(format!("{}.{point}", self.name));
        assert!(!self.told(cycle, &format!("panic-{point}")), "as told");
        if self.told(cycle, &format!("refuse-{point}")) {
            Err(Refusal::Unschedulable("as told".into()))
        } else {
            Ok(())
        }
    }

    fn handle(&self) -> Handle {
        self.handle.borrow().clone().unwrap()
    }
}

impl Plugin for Puppet {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().post_filter().score().reserve().permit().pre_bind().bind().post_bind()
    }
}

impl Filter for Puppet {
    type State = bool;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<bool>> {
        cycle.state.insert(7u8);
        self.visit(cycle, "pre_filter").map(|()| PreFiltered::AllNodes(self.told(cycle, "panic-filter")))
    }

    fn filter(&self, panics: &bool, _: NodeView) -> Result<(), Misfit> {
        assert!(!panics, "as told");
        Ok(())
    }
}

impl PostFilter for Puppet {
    fn post_filter(&self, cycle: &mut Cycle, attempt: &Attempt) -> Outcome<PostFiltered> {
        self.visit(cycle, "post_filter")?;
        let node = attempt.diagnosis.resolvable.iter().next().filter(|_| self.told(cycle, "preempt"));
        let node = node.ok_or(Refusal::Unschedulable(format!("{} cannot help", self.name)))?;
        Ok(PostFiltered::Nominate(vec![Nomination {
            budget_violations: 0,
            node,
            victims: cycle.snapshot.view(node).pods().cloned().collect(),
        }]))
    }
}

impl Score for Puppet {
    type State = i64;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<i64>, String> {
        self.visit(cycle, "pre_score").map_err(|refusal| refusal.message().to_owned())?;
        Ok(Some(if self.told(cycle, "overscore") { 101 } else { 0 }))
    }

    fn score(&self, score: &i64, _: NodeView) -> i64 {
        *score
    }
}

impl Reserve for Puppet {
    fn reserve(&self, cycle: &mut Cycle, _: &Sym) -> Outcome {
        self.visit(cycle, "reserve")
    }

    fn unreserve(&self, cycle: &mut Cycle, _: &Sym) {
        self.visit(cycle, "unreserve").unwrap();
    }
}

impl Permit for Puppet {
    fn permit(&self, cycle: &mut Cycle, _: &Sym) -> Outcome<Permitted> {
        self.visit(cycle, "permit")?;
        Ok(if self.told(cycle, "wait") { Permitted::Wait(Duration::from_secs(30)) } else { Permitted::Now })
    }
}

impl PreBind for Puppet {
    fn pre_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<Outcome>> {
        self.visit(cycle, "pre_bind").unwrap();
        self.told(cycle, "prepare").then(|| Box::pin(async { Ok(()) }) as _)
    }

    fn pins_pod(&self, cycle: &mut Cycle, _: &Sym) -> bool {
        self.told(cycle, "pin")
    }
}

impl Bind for Puppet {
    fn bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<BindOutcome>> {
        self.visit(cycle, "bind").unwrap();
        self.told(cycle, "bind").then(|| Box::pin(async { BindOutcome::Bound }) as _)
    }
}

impl PostBind for Puppet {
    fn post_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<()>> {
        assert_eq!(cycle.state.get(), Some(&7u8));
        self.visit(cycle, "post_bind").unwrap();
        None
    }
}

pub struct Stage {
    pub rig: Rig,
    puppets: [Puppet; 2],
}

impl Stage {
    /// Puppets `a` and `b`, ahead of DefaultBinder, and the nodes named, with 4 CPUs each.
    pub fn new(nodes: &[&str]) -> Self {
        let log = Rc::<RefCell<_>>::default();
        let puppets = ["a", "b"].map(|name| Puppet { name, log: log.clone(), handle: Rc::default() });
        let command = puppets.clone().into_iter().fold(Command::new(), |command, puppet| {
            command.with_plugin(puppet.name, move |NoArgs {}, handle| {
                puppet.handle.replace(Some(handle.clone()));
                Ok(puppet.clone())
            })
        });
        let both = "{enabled: [{name: a}, {name: b}]}";
        let mut rig = Rig::with(command, &format!("{{plugins: {{multiPoint: {both}, bind: {both}}}}}"));
        nodes.iter().for_each(|name| _ = rig.put(node(name)));
        Self { rig, puppets }
    }

    pub fn handle(&self, puppet: usize) -> Handle {
        self.puppets[puppet].handle()
    }

    /// The calls since the last look, from the first at this point on.
    pub fn calls_from(&self, point: &str) -> String {
        let calls =
            self.puppets[0].log.take().into_iter().skip_while(|call| !call.ends_with(&format!(".{point}")));
        calls.collect::<Vec<_>>().join(" ")
    }
}
