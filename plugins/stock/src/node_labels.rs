//! Puts into words which requirements on its labels a node fails.

use berth_framework::{Labelled, Node, NodeSelector, Obstacle, Operator, Requirement, Sym};

/// The requirements that the node fails. Those on `metadata.name` are about its name.
pub fn unmet<'a>(requirements: &'a [Requirement], node: &'a Node) -> impl Iterator<Item = &'a Requirement> {
    requirements.iter().filter(|it| !it.accepts(value_of(it, node)))
}

/// What the node fails of the term that it comes closest to meeting.
pub fn unmet_of_closest_term<'a>(selector: &'a NodeSelector, node: &'a Node) -> Vec<&'a Requirement> {
    let terms = selector.terms.iter().filter(|it| it.match_expressions.len() + it.match_fields.len() > 0);
    let failed = terms.map(|it| unmet(&it.match_expressions, node).chain(unmet(&it.match_fields, node)));
    failed.map(Vec::from_iter).min_by_key(Vec::len).unwrap_or_default()
}

/// `source` says who wants it, as in "nodeSelector".
pub fn obstacle(source: &str, requirement: &Requirement, node: &Node) -> Obstacle {
    let (key, name) = (requirement.key.clone(), &node.name);
    let obstacle = Obstacle::new(format!("{source} wants {requirement}"));
    let obstacle = match value_of(requirement, node) {
        _ if is_name(requirement) => return obstacle,
        Some(value) => obstacle.found(format!("node has {key}={value}")),
        None => obstacle.found("node lacks the label"),
    };
    // These state facts about a machine, which a new label would not change.
    if key.contains("kubernetes.io/") && !key.starts_with("node-role.") {
        return obstacle;
    }
    let (advice, value) = match (requirement.operator, requirement.values.first()) {
        (Operator::In, Some(value)) => (format!("label {name} {key}={value}"), Some(value.clone())),
        (Operator::Exists, _) => (format!("label {name} {key}="), Some(Sym::default())),
        (Operator::NotIn | Operator::DoesNotExist, _) => {
            (format!("remove the label {key} from {name}"), None)
        }
        _ => return obstacle,
    };
    obstacle.or_change_node(advice, move |node| node.labels = node.labels.with(&key, value.as_ref()))
}

fn is_name(requirement: &Requirement) -> bool {
    &*requirement.key == "metadata.name"
}

fn value_of<'a>(requirement: &Requirement, node: &'a Node) -> Option<&'a Sym> {
    if is_name(requirement) { Some(&node.name) } else { node.label(&requirement.key) }
}
