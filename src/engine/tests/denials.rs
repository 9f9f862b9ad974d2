//! Bindings that are denied, in a dry run or for real.

use std::{cell::RefCell, future::ready, rc::Rc, sync::Arc};

use berth_framework::{Bind, BindOutcome, Cycle, Denial, Hooks, NoArgs, Plugin, Pod, Sym, Task};
use berth_harness::{ZONE_LABEL, node, pod, pod_group};

use super::rig::{Rig, ranked};
use crate::{
    Command,
    engine::{Action, Change},
};

type DenialRule = dyn Fn(&str, &str) -> bool;

/// Denies in a dry run each Binding whose pod name and node name its rule accepts.
#[derive(Clone)]
struct Policy(Rc<DenialRule>);

impl Plugin for Policy {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.bind()
    }
}

impl Bind for Policy {
    fn bind(&self, _: &mut Cycle, _: &Sym) -> Option<Task<BindOutcome>> {
        None
    }

    fn dry_run(&self, bindings: &[(Arc<Pod>, Sym)]) -> Option<Task<Vec<Denial>>> {
        let denials = bindings.iter().filter(|(pod, node)| (self.0)(&pod.name, node));
        Some(Box::pin(ready(
            denials.map(|(pod, _)| Denial { pod: pod.uid.clone(), message: "no".into() }).collect(),
        )))
    }
}

fn create_policy_rig(is_denied: impl Fn(&str, &str) -> bool + 'static) -> Rig {
    let plugin = Policy(Rc::new(is_denied));
    let command = Command::new().with_plugin("Policy", move |NoArgs {}, _| Ok(plugin.clone()));
    Rig::with(command, "{plugins: {bind: {enabled: [{name: Policy}]}}}")
}

/// With a list of denied pod names, node names and `pod@node` pairs, which a test can change.
fn create_rig(denied: &[&'static str]) -> (Rig, Rc<RefCell<Vec<&'static str>>>) {
    let denied = Rc::new(RefCell::new(denied.to_vec()));
    let list = denied.clone();
    let is_denied = move |pod: &str, node: &str| {
        [pod, node, &format!("{pod}@{node}")].iter().any(|it| list.borrow().contains(it))
    };
    (create_policy_rig(is_denied), denied)
}

fn wait_for_backoffs(rig: &mut Rig, count: usize) -> &mut Rig {
    (0..count).for_each(|_| _ = rig.run().wait(10));
    rig
}

#[test]
fn a_gang_with_a_denied_member_binds_none_until_the_policy_changes() {
    let (mut rig, policy) = create_rig(&["m2"]);
    rig.put(node("n1")).put(node("n2")).put(pod_group("g", 3));
    ["m1", "m2", "m3"].iter().for_each(|name| _ = rig.put(pod(name).group("g")));
    assert!(wait_for_backoffs(&mut rig, 5).bound.is_empty() && !rig.has_room("m1"));
    assert!(
        rig.why("m1").ends_with("with default/m2: the pod's Binding would be denied: no"),
        "{}",
        rig.why("m1")
    );
    policy.take();
    assert_eq!(rig.wait(10).bound.len(), 3);
}

#[test]
fn a_gang_leaves_a_denied_node_and_its_domain() {
    let (mut rig, _) = create_rig(&["a1"]);
    for name in ["a1", "a2", "b1", "b2", "b3"] {
        rig.put(node(name).zone(&name[..1]));
    }
    rig.put(pod_group("g", 2).within(ZONE_LABEL))
        .put(ranked("m1", 0, 4).group("g"))
        .put(ranked("m2", 0, 4).group("g"));
    assert!(rig.run().bound.is_empty(), "the tightest zone is tried first");
    assert_eq!(rig.wait(1).bound.iter().filter(|(_, node)| node.starts_with('b')).count(), 2);
}

#[test]
fn members_swap_nodes_if_only_one_pairing_is_denied() {
    for pairing in ["m1@n1", "m1@n2", "m2@n1", "m2@n2"] {
        let (mut rig, _) = create_rig(&[pairing]);
        rig.put(node("n1")).put(node("n2").allocatable("cpu", "5")).put(pod_group("g", 2));
        rig.put(ranked("m1", 0, 4).group("g")).put(ranked("m2", 0, 4).group("g"));
        assert_eq!(wait_for_backoffs(&mut rig, 1).bound.len(), 2, "{pairing}");
    }
}

#[test]
fn a_pod_goes_through_the_nodes_that_fit_before_it_returns_to_a_denied_one() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(node("large").allocatable("cpu", "64")).put(node("small")).put(ranked("p", 0, 2));
    for expected in ["large", "small", "large", "small"] {
        let snapshot = rig.wait(10).engine.snapshot();
        assert_eq!(&*snapshot.view(snapshot.placement("default/p").unwrap().node).node().name, expected);
        rig.end_bind("p", BindOutcome::Failed("denied".into()));
    }
}

#[test]
fn nobody_is_evicted_for_a_denied_pod_or_gang_or_from_a_denied_node() {
    for group in ["", "g"] {
        let (mut rig, policy) = create_rig(&["p"]);
        rig.put(node("n1")).put(ranked("cheap", 0, 4).on_node("n1"));
        rig.put(node("n2")).put(ranked("costly", 1, 4).on_node("n2"));
        rig.put(pod_group("g", 1)).put(ranked("p", 9, 4).group(group));
        assert!(wait_for_backoffs(&mut rig, 5).evicted.is_empty());
        assert_eq!(
            (rig.why("p").as_str(), rig.nomination_of("p")),
            ("SchedulerError: the pod's Binding would be denied: no", None)
        );
        policy.replace(vec!["n1"]);
        assert_eq!(wait_for_backoffs(&mut rig, 2).evicted, ["costly"]);
        assert_eq!(rig.drain().wait(1).node_of("p"), Some("n2"));
    }
}

#[test]
fn evictions_are_dropped_if_the_preemptor_is_deleted_during_its_dry_run() {
    let (mut rig, _) = create_rig(&[]);
    let victim = ranked("victim", 0, 4).on_node("n1");
    let (_, actions) = rig.put(node("n1")).put(victim).put(ranked("p", 9, 4)).step();
    let id = actions.iter().find_map(|it| if let Action::DryRun { id, .. } = it { Some(*id) } else { None });
    rig.delete(pod("p")).apply(Change::DryRunEnded(id.unwrap(), Vec::new())).run();
    assert!(rig.evicted.is_empty());
    assert_eq!(rig.put(ranked("next", 9, 4)).run().evicted, ["victim"]);
}

#[test]
fn without_a_dry_run_a_pod_whose_bind_was_refused_evicts_nobody_for_five_minutes() {
    let mut rig = Rig::new();
    rig.binds_succeed = false;
    rig.put(node("n1")).put(ranked("p", 9, 4)).run().end_bind("p", BindOutcome::Failed("denied".into()));
    rig.put(ranked("victim", 0, 4).on_node("n1"));
    assert!(wait_for_backoffs(&mut rig, 29).evicted.is_empty());
    assert_eq!(wait_for_backoffs(&mut rig, 2).evicted, ["victim"]);
}

#[test]
fn one_dry_run_records_every_denied_node() {
    let mut rig = create_policy_rig(|_, node| node.starts_with("denied"));
    for index in 0..64 {
        rig.put(node(&format!("denied{index}")).allocatable("cpu", "5"));
        rig.put(node(&format!("allowed{index}"))).put(ranked(&format!("m{index}"), 0, 4).group("g"));
    }
    rig.put(pod_group("g", 64));
    rig.wait_until(30, |it| it.bound.len() == 64);
}

#[test]
fn a_gang_retries_another_domain_after_a_transient_denial() {
    let has_denied = std::cell::Cell::new(false);
    let mut rig = create_policy_rig(move |_, node| {
        node == "a1" || (node.starts_with('b') && !has_denied.replace(true))
    });
    for name in ["a1", "a2", "b1", "b2"] {
        rig.put(node(name).zone(&name[..1]));
    }
    rig.put(pod_group("g", 2).within(ZONE_LABEL))
        .put(ranked("m1", 0, 4).group("g"))
        .put(ranked("m2", 0, 4).group("g"));
    rig.wait_until(120, |it| it.bound.len() == 2);
}

#[test]
fn a_gang_starts_if_each_role_is_denied_the_other_roles_nodes() {
    let mut rig = create_policy_rig(|pod, node| pod[..1] != node[..1]);
    for index in 0..4 {
        rig.put(node(&format!("a{index}"))).put(node(&format!("b{index}")));
        rig.put(ranked(&format!("a{index}"), 0, 4).group("g"))
            .put(ranked(&format!("b{index}"), 0, 4).group("g"));
    }
    rig.put(pod_group("g", 8));
    rig.wait_until(300, |it| it.bound.len() == 8);
}

#[test]
fn a_preempting_gang_swaps_nodes_if_only_one_pairing_is_denied() {
    for pairing in ["m1@n1", "m1@n2", "m2@n1", "m2@n2"] {
        let (mut rig, _) = create_rig(&[pairing]);
        rig.put(node("n1")).put(node("n2")).put(pod_group("g", 2));
        rig.put(ranked("v1", 0, 4).on_node("n1")).put(ranked("v2", 1, 4).on_node("n2"));
        rig.put(ranked("m1", 9, 4).group("g")).put(ranked("m2", 9, 4).group("g"));
        rig.wait_until(10, |it| it.evicted.len() == 2);
    }
}
