use berth_framework::{
    self as framework, Cache, Cycle, Event, Failed, Feasible, Filter, Handle, Hooks, InvalidArgs, Misfit,
    NodeSelector, NodeSelectorTerm, NodeSet, NodeView, Obstacle, Operator, Outcome, Plugin, Pod, PreFiltered,
    Refusal, Score, Sym, WakeUp, normalize,
};
use serde::Deserialize;

use crate::node_labels::{obstacle, unmet, unmet_of_closest_term};

/// Applies a pod's `nodeSelector` and node affinity, and an affinity that the profile adds to every pod.
pub struct NodeAffinity {
    added: framework::NodeAffinity,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Args {
    added_affinity: Option<framework::NodeAffinity>,
}

impl NodeAffinity {
    pub fn new(args: Args, _: &Handle) -> Result<Self, InvalidArgs> {
        let added = args.added_affinity.unwrap_or_default();
        for (i, term) in added.required.iter().flat_map(|selector| &selector.terms).enumerate() {
            let path = "addedAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
            validate(term, &format!("{path}[{i}]"))?;
        }
        for (i, preferred) in added.preferred.iter().enumerate() {
            let path = format!("addedAffinity.preferredDuringSchedulingIgnoredDuringExecution[{i}]");
            InvalidArgs::check_range(format!("{path}.weight"), preferred.weight.into(), 0..=i64::MAX)?;
            validate(&preferred.preference, &format!("{path}.preference"))?;
        }
        Ok(Self { added })
    }
}

fn validate(term: &NodeSelectorTerm, path: &str) -> Result<(), InvalidArgs> {
    for (i, requirement) in term.match_expressions.iter().enumerate() {
        let problem = match (requirement.operator, &*requirement.values) {
            (Operator::Unknown, _) => "the operator must be In, NotIn, Exists, DoesNotExist, Gt or Lt",
            (Operator::In | Operator::NotIn, []) => "In and NotIn need at least one value",
            (Operator::Exists | Operator::DoesNotExist, [_, ..]) => "Exists and DoesNotExist take no values",
            (Operator::Gt | Operator::Lt, [value]) if value.parse::<i64>().is_ok() => continue,
            (Operator::Gt | Operator::Lt, _) => "Gt and Lt need exactly one whole number",
            _ => continue,
        };
        return Err(InvalidArgs::new(format!("{path}.matchExpressions[{i}]"), problem));
    }
    let valid = |field: &framework::Requirement| {
        &*field.key == "metadata.name"
            && matches!(field.operator, Operator::In | Operator::NotIn)
            && field.values.len() == 1
    };
    match term.match_fields.iter().position(|field| !valid(field)) {
        Some(i) => Err(InvalidArgs::new(
            format!("{path}.matchFields[{i}]"),
            "use the key metadata.name, the operator In or NotIn, and exactly one value",
        )),
        None => Ok(()),
    }
}

impl Plugin for NodeAffinity {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.rechecked_filter().score().wake_up()
    }
}

/// The nodes that each source of requirements allows, where it has any.
#[derive(Clone)]
pub struct Allowed {
    by_profile: Option<NodeSet>,
    by_pod: Option<NodeSet>,
}

impl NodeAffinity {
    fn allowed(&self, pod: &Pod, snapshot: &Cache) -> Allowed {
        Allowed {
            by_profile: self.added.required.as_ref().map(|selector| snapshot.nodes_selected(selector)),
            by_pod: snapshot.nodes_required_by(&pod.shape),
        }
    }
}

impl Filter for NodeAffinity {
    type State = Allowed;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Allowed>> {
        let allowed = self.allowed(cycle.pod, cycle.snapshot);
        if allowed.by_profile.is_none() && allowed.by_pod.is_none() {
            return Ok(PreFiltered::Skip);
        }
        match cycle.pod.shape.node_affinity.required.as_ref().and_then(named_nodes) {
            None => Ok(PreFiltered::AllNodes(allowed)),
            Some(names) if names.is_empty() => {
                Err(Refusal::UnschedulableAndUnresolvable("pod affinity terms conflict".into()))
            }
            Some(names) => {
                let nodes = names.into_iter().filter_map(|name| cycle.snapshot.node_id(name));
                Ok(PreFiltered::Only(allowed, nodes.collect()))
            }
        }
    }

    #[inline(always)]
    fn filter(&self, allowed: &Allowed, node: NodeView) -> Result<(), Misfit> {
        let holds = |nodes: &Option<NodeSet>| nodes.as_ref().is_none_or(|nodes| nodes.contains(node.id()));
        Misfit::unresolvable("node(s) didn't match scheduler-enforced node affinity")
            .unless(holds(&allowed.by_profile))?;
        Misfit::unresolvable("node(s) didn't match Pod's node affinity/selector")
            .unless(holds(&allowed.by_pod))
    }

    fn divisions(&self, allowed: &Allowed) -> Option<Vec<NodeSet>> {
        Some(allowed.by_profile.iter().chain(&allowed.by_pod).cloned().collect())
    }

    fn explain(&self, _: &Allowed, node: NodeView, Failed { pod, .. }: Failed) -> Vec<Obstacle> {
        let (node, mut obstacles) = (node.node(), Vec::new());
        for wanted in self.added.required.iter().flat_map(|it| unmet_of_closest_term(it, node)) {
            obstacles.push(obstacle("the profile's addedAffinity", wanted, node));
        }
        for wanted in unmet(pod.shape.node_selector.requirements(), node) {
            let (advice, key) = (format!("drop {wanted} from its nodeSelector"), wanted.key.clone());
            obstacles.push(obstacle("nodeSelector", wanted, node).or_change_pod(advice, move |pod| {
                let kept = pod.node_selector.requirements().iter().filter(|it| it.key != key);
                pod.node_selector = kept.cloned().collect();
            }));
        }
        for wanted in pod.shape.node_affinity.required.iter().flat_map(|it| unmet_of_closest_term(it, node)) {
            let advice = "drop its required node affinity";
            let obstacle = obstacle("node affinity", wanted, node);
            obstacles.push(obstacle.or_change_pod(advice, |pod| pod.node_affinity.required = None));
        }
        obstacles
    }
}

/// The names that a selector can match, if each of its terms names its node, as a DaemonSet's pods do.
fn named_nodes(selector: &NodeSelector) -> Option<Vec<&Sym>> {
    let mut names = Vec::new();
    for term in &selector.terms {
        let mut lists =
            term.match_fields.iter().filter(|it| it.operator == Operator::In).map(|it| &it.values);
        let first = lists.next()?;
        names.extend(first.iter().filter(|name| lists.clone().all(|list| list.contains(name))));
    }
    (!selector.terms.is_empty()).then_some(names)
}

impl Score for NodeAffinity {
    type State = Vec<(i64, NodeSet)>;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Self::State>, String> {
        let own = &cycle.pod.shape.node_affinity.preferred;
        // The API server lets a bound for Gt or Lt through that is no number. kube-scheduler fails the pod too.
        for (i, term) in own.iter().enumerate() {
            validate(&term.preference, "preference")
                .map_err(|invalid| format!("preferred node affinity term {i}: {invalid}"))?;
        }
        let terms = own.iter().chain(&self.added.preferred);
        let preferred: Vec<_> =
            terms.map(|term| (term.weight.into(), cycle.snapshot.nodes_matching(&term.preference))).collect();
        Ok((!preferred.is_empty()).then_some(preferred))
    }

    #[inline(always)]
    fn score(&self, preferred: &Self::State, node: NodeView) -> i64 {
        preferred.iter().map(|(weight, nodes)| weight * i64::from(nodes.contains(node.id()))).sum()
    }

    fn normalize(&self, _: &Self::State, scores: &mut [i64]) {
        normalize::by_range(scores, |score, _, highest| normalize::share_of_highest(score, highest));
    }
}

impl WakeUp for NodeAffinity {
    fn notices(&self, event: &Event) -> bool {
        event.changes_node(|node| &node.labels)
    }

    fn could_cure(&self, event: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        matches!(event, Event::NodeUpdated { id, .. } if self.filter(&self.allowed(pod, snapshot), snapshot.view(*id)).is_ok())
    }
}
