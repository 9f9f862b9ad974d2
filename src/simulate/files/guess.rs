//! Finds a pod or a node in a JSON list without parsing it, since parsing a dump twice takes half as long again.
//!
//! The items of a list open alike, so one should end where its opening comes next. The guess proves itself:
//! no JSON object starts with another, so text that decodes as one object is the whole item.

use berth_framework::Kind;
use memchr::memmem;

use super::{json::SPACE, window::CHUNK};

/// As kubectl writes it.
const OPENING: [&str; 8] = ["{", r#""apiVersion""#, ":", r#""v1""#, ",", r#""kind""#, ":", r#"""#];

/// The kind of the item that the text starts with, and what is probably its text.
pub fn first_item(text: &str) -> Option<(Kind, &str)> {
    let rest =
        OPENING.iter().try_fold(text, |rest, token| rest.trim_start_matches(SPACE).strip_prefix(token))?;
    let is_named = |kind: &Kind| rest.strip_prefix(kind.kind).is_some_and(|rest| rest.starts_with('"'));
    let kind = [Kind::POD, Kind::NODE].into_iter().find(is_named)?;
    let (opening, rest) = text.as_bytes().split_at(text.len() - rest.len());
    let end = opening.len() + memmem::find(&rest[..rest.len().min(CHUNK)], opening)?;
    Some((kind, text[..end].trim_end_matches(SPACE).strip_suffix(',')?.trim_end_matches(SPACE)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_or_a_node_is_found_if_an_item_of_the_core_group_follows() {
        let item = |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}});
        for (kind, expected) in [("Pod", Some(Kind::POD)), ("Node", Some(Kind::NODE)), ("PodTemplate", None)]
        {
            let list = json!([item(kind), item("Service")]);
            for text in [format!("{list}"), format!("{list:#}")] {
                let found = first_item(text[1..].trim_start());
                let found = found.map(|(kind, json)| (kind, serde_json::from_str::<Value>(json).unwrap()));
                assert_eq!(found, expected.map(|expected| (expected, item(kind))), "{text}");
            }
        }
        assert_eq!(first_item(&format!("{}]", item("Pod"))), None);
    }
}
