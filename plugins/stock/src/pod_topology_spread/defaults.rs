//! Constraints for pods that have none. They spread a pod among the others of its Services and controller.

use berth_framework::{
    Cache, Event, Handle, Inclusion, InvalidArgs, Kind, Labels, List, Pod, Requirement, Selector,
    SpreadConstraint, Sym, Watched, WhenUnsatisfiable,
};
use serde::Deserialize;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    default_constraints: List<SpreadConstraint>,
    defaulting_type: DefaultingType,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
enum DefaultingType {
    #[default]
    System,
    List,
}

pub struct Defaults {
    pub constraints: List<SpreadConstraint>,
    pub are_systems: bool,
}

impl Defaults {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let are_systems = args.defaulting_type == DefaultingType::System;
        if are_systems && !args.default_constraints.is_empty() {
            return Err(InvalidArgs::new(
                "defaultConstraints",
                "has no effect unless defaultingType is List",
            ));
        }
        validate(&args.default_constraints)?;
        handle.show_arg("defaultingType", format!("{:?}", args.defaulting_type));
        let constraints = if are_systems {
            vec![soft(HOSTNAME, 3), soft(ZONE, 5)].into()
        } else {
            args.default_constraints
        };
        if !constraints.is_empty() {
            handle.watch::<Service>();
            handle.watch::<ReplicationController>();
            handle.watch::<ReplicaSet>();
            handle.watch::<StatefulSet>();
        }
        Ok(Self { constraints, are_systems })
    }
}

fn soft(key: &str, max_skew: i32) -> SpreadConstraint {
    SpreadConstraint {
        max_skew,
        topology_key: key.into(),
        when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
        label_selector: None,
        match_label_keys: List::default(),
        min_domains: None,
        node_affinity_policy: None,
        node_taints_policy: None,
    }
}

fn validate(constraints: &[SpreadConstraint]) -> Result<(), InvalidArgs> {
    for (i, it) in constraints.iter().enumerate() {
        let repeats = |earlier: &SpreadConstraint| {
            earlier.topology_key == it.topology_key && earlier.when_unsatisfiable == it.when_unsatisfiable
        };
        let faults = [
            (it.max_skew < 1, "maxSkew", "must be 1 or more"),
            (it.topology_key.is_empty(), "topologyKey", "must name a node label"),
            (constraints[..i].iter().any(repeats), "topologyKey", "repeats an earlier constraint"),
            (
                it.when_unsatisfiable == WhenUnsatisfiable::Unknown,
                "whenUnsatisfiable",
                "must be DoNotSchedule or ScheduleAnyway",
            ),
            (
                it.node_affinity_policy == Some(Inclusion::Unknown),
                "nodeAffinityPolicy",
                "must be Honor or Ignore",
            ),
            (
                it.node_taints_policy == Some(Inclusion::Unknown),
                "nodeTaintsPolicy",
                "must be Honor or Ignore",
            ),
            (
                it.label_selector.is_some(),
                "labelSelector",
                "must be left out: it comes from each pod's Services and controller",
            ),
        ];
        if let Some((_, field, problem)) = faults.into_iter().find(|(faulty, ..)| *faulty) {
            return Err(InvalidArgs::new(format!("defaultConstraints[{i}].{field}"), problem));
        }
    }
    Ok(())
}

/// Selects the pods that share this pod's Services and its controller, if it has any.
pub fn selector(pod: &Pod, snapshot: &Cache) -> Option<Selector> {
    let namespace = pod.namespace();
    let of_controller =
        pod.shape.controller.as_ref().and_then(|owner| match (&*owner.api_version, &*owner.kind) {
            ("v1", "ReplicationController") => {
                snapshot.object(namespace, &owner.name).map(|ReplicationController(it)| it)
            }
            ("apps/v1", "ReplicaSet") => snapshot.object(namespace, &owner.name).map(|ReplicaSet(it)| it),
            ("apps/v1", "StatefulSet") => snapshot.object(namespace, &owner.name).map(|StatefulSet(it)| it),
            _ => None,
        });
    let of_services = snapshot.objects_in(namespace).map(|(_, Service(it))| it).filter(|it| it.matches(pod));
    let mut combined = of_services.cloned().reduce(|all, next| all.and(&next));
    // A ReplicationController's labels replace those of Services. That shows once it stops selecting the pod.
    let replaces = pod.shape.controller.as_ref().is_some_and(|owner| &*owner.kind == "ReplicationController");
    if let Some(own) = of_controller.filter(|_| replaces) {
        let kept = |it: &&Requirement| own.requirements().iter().all(|other| other.key != it.key);
        combined = combined.map(|all| all.requirements().iter().filter(kept).cloned().collect());
    }
    let combined = combined.into_iter().chain(of_controller.cloned()).reduce(|all, next| all.and(&next));
    combined.filter(|selector| !selector.is_empty())
}

/// The namespace in which an event may have changed what [`selector`] returns.
pub fn affected_namespace<'a>(event: &Event<'a>) -> Option<&'a Sym> {
    let key = (event.object::<Service>())
        .or(event.object::<ReplicationController>())
        .or(event.object::<ReplicaSet>())
        .or(event.object::<StatefulSet>());
    key.map(|key| &key.namespace)
}

#[derive(Deserialize)]
struct Selecting<S> {
    spec: Option<Spec<S>>,
}

#[derive(Deserialize)]
struct Spec<S> {
    selector: Option<S>,
}

/// Declares a view that holds only the kind's `spec.selector`, which the API writes in the given form.
macro_rules! selector_view {
    ($kind:ident, $group:literal, $plural:literal, $form:ty) => {
        #[derive(PartialEq)]
        struct $kind(Selector);

        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let selector = Selecting::<$form>::deserialize(input)?.spec.and_then(|spec| spec.selector);
                Ok(Self(selector.unwrap_or_default().into()))
            }
        }

        impl Watched for $kind {
            const KIND: Kind =
                Kind { group: $group, version: "v1", kind: stringify!($kind), plural: $plural };
        }
    };
}

selector_view!(Service, "", "services", Labels);
selector_view!(ReplicationController, "", "replicationcontrollers", Labels);
selector_view!(ReplicaSet, "apps", "replicasets", Selector);
selector_view!(StatefulSet, "apps", "statefulsets", Selector);
