//! A plugin that implements every extension point, and panics at the one that a pod is named after.

use std::time::Duration;

use berth::framework::{runtime::Attempt, *};

/// Pods with this prefix are each a group of one.
const GROUP_PREFIX: &str = "group-";

pub struct Panicky;

/// The message of the panic at `point`.
pub fn format_panic(point: &str) -> String {
    format!("injected panic at {point}.")
}

fn panic_if_named(name: &str, point: &str) {
    assert!(name != point, "{}", format_panic(point));
}

/// Panics in the hook for the name `point`, and in the returned task for `point-task`.
fn make_task<T: 'static>(name: &str, point: &str) -> Option<Task<T>> {
    panic_if_named(name, point);
    let message = (name.strip_suffix("-task") == Some(point)).then(|| format_panic(name))?;
    Some(Box::pin(async move { panic!("{message}") }))
}

impl Panicky {
    pub fn new(_: NoArgs, handle: &Handle) -> Result<Self, InvalidArgs> {
        handle.index::<PanickyIndex>();
        Ok(Self)
    }
}

impl Plugin for Panicky {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        let hooks = hooks.pre_enqueue().queue_sort().wake_up().grouping().filter().post_filter().score();
        hooks.reserve().permit().pre_bind().bind().post_bind()
    }
}

#[derive(Default)]
struct PanickyIndex;

impl Index for PanickyIndex {
    fn update(&mut self, update: &Update, _: &Cache) {
        if let Update::PodPlaced(pod, _) = update {
            panic_if_named(&pod.name, "index");
        }
    }
}

impl PreEnqueue for Panicky {
    fn pre_enqueue(&self, pod: &Pod, _: &Cache) -> Result<(), String> {
        panic_if_named(&pod.name, "pre-enqueue");
        Ok(())
    }
}

impl QueueSort for Panicky {
    fn rank(&self, queued: &Queued, _: &Cache) -> Rank {
        panic_if_named(&queued.pod.name, "rank");
        [0, queued.turn, 0, 0]
    }
}

impl WakeUp for Panicky {
    fn notices(&self, event: &Event) -> bool {
        event.pods().for_each(|pod| panic_if_named(&pod.name, "notices"));
        matches!(event, Event::NodeUpdated { .. })
    }

    fn could_cure(&self, _: &Event, pod: &Pod, _: &Cache) -> bool {
        panic_if_named(&pod.name, "could-cure");
        false
    }
}

/// It rejects the pods `could-cure` and `describe` on nodes without the label `ready`.
impl Filter for Panicky {
    type State = Box<str>;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Box<str>>> {
        panic_if_named(&cycle.pod.name, "pre-filter");
        Ok(PreFiltered::AllNodes(cycle.pod.name.clone()))
    }

    fn filter(&self, name: &Box<str>, node: NodeView) -> Result<(), Misfit> {
        panic_if_named(name, "filter");
        let is_ready = node.node().label(&"ready".into()).is_some();
        Misfit::unresolvable("node(s) were not ready")
            .unless(is_ready || !matches!(&**name, "could-cure" | "describe"))
    }

    fn divisions(&self, name: &Box<str>) -> Option<Vec<NodeSet>> {
        panic_if_named(name, "divisions");
        None
    }

    fn describe(&self, name: &Box<str>, misfit: Misfit) -> Vec<String> {
        panic_if_named(name, "describe");
        vec![misfit.text.into()]
    }

    fn add_pod(&self, name: &mut Box<str>, _: &Pod, _: NodeId, _: &Cache) {
        panic_if_named(name, "add-pod");
    }

    fn remove_pod(&self, name: &mut Box<str>, _: &Pod, _: NodeId, _: &Cache) {
        panic_if_named(name, "remove-pod");
    }

    fn room_needed(&self, name: &Box<str>) -> Vec<(ResourceId, i64)> {
        panic_if_named(name, "room-needed");
        Vec::new()
    }

    fn crowds<'a>(&self, name: &Box<str>, _: &'a Cache) -> Vec<Crowd<'a>> {
        panic_if_named(name, "crowds");
        Vec::new()
    }
}

impl PostFilter for Panicky {
    fn post_filter(&self, cycle: &mut Cycle, _: &Attempt) -> Outcome<PostFiltered> {
        panic_if_named(&cycle.pod.name, "post-filter");
        Err(Refusal::Unschedulable(String::new()))
    }
}

impl Score for Panicky {
    type State = Box<str>;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Box<str>>, String> {
        panic_if_named(&cycle.pod.name, "pre-score");
        Ok(Some(cycle.pod.name.clone()))
    }

    fn score(&self, name: &Box<str>, _: NodeView) -> i64 {
        panic_if_named(name, "score");
        0
    }

    fn normalize(&self, name: &Box<str>, _: &mut [i64]) {
        panic_if_named(name, "normalize");
    }
}

impl Reserve for Panicky {
    fn reserve(&self, cycle: &mut Cycle, _: &Sym) -> Outcome {
        panic_if_named(&cycle.pod.name, "reserve");
        Ok(())
    }

    fn unreserve(&self, _: &mut Cycle, _: &Sym) {
        panic!("{}", format_panic("unreserve"));
    }
}

impl Permit for Panicky {
    fn permit(&self, cycle: &mut Cycle, _: &Sym) -> Outcome<Permitted> {
        panic_if_named(&cycle.pod.name, "permit");
        Ok(Permitted::Now)
    }
}

impl PreBind for Panicky {
    fn pre_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<Outcome>> {
        make_task(&cycle.pod.name, "pre-bind")
    }
}

impl Bind for Panicky {
    fn bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<BindOutcome>> {
        make_task(&cycle.pod.name, "bind")
    }

    fn settle(&self, _: &mut Cycle, _: &Sym, _: &str) -> Option<Task<BindOutcome>> {
        panic!("{}", format_panic("settle"));
    }
}

impl PostBind for Panicky {
    fn post_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<()>> {
        make_task(&cycle.pod.name, "post-bind")
    }
}

impl Grouping for Panicky {
    fn group_of(&self, pod: &Pod) -> Option<Sym> {
        panic_if_named(&pod.name, "group-of");
        pod.name.starts_with(GROUP_PREFIX).then(|| (*pod.name).into())
    }

    fn terms(&self, group: &ObjectKey, _: &Cache) -> Result<GroupTerms, String> {
        panic_if_named(&group.name, "group-terms");
        Ok(GroupTerms { quorum: 1, timeout: Duration::from_secs(600), ..GroupTerms::default() })
    }

    fn admit(&self, group: &ObjectKey, _: &dyn Fn(&Pod) -> bool, _: &Cache) -> Result<(), String> {
        panic_if_named(&group.name, "group-admit");
        Ok(())
    }

    fn confirm(&self, group: &ObjectKey, _: &Cache) -> Option<Task<Result<(), String>>> {
        make_task(&group.name, "group-confirm")
    }

    fn group_in(&self, event: &Event) -> Option<ObjectKey> {
        if let Event::Object { key, .. } = event {
            panic_if_named(&key.name, "group-in");
        }
        None
    }

    fn status(&self, group: &ObjectKey, _: &Progress, _: &Cache) -> Option<ObjectStatus> {
        panic_if_named(&group.name, "group-status");
        None
    }
}
