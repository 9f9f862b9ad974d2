//! Label selectors as kubectl's `-l` takes them.

use anyhow::{Context, ensure};
use berth_framework::{Operator, Requirement, Selector, Sym};

pub fn parse(text: &str) -> anyhow::Result<Selector> {
    let mut within_set = false;
    let ends_requirement = |character| {
        within_set = character == '(' || (within_set && character != ')');
        character == ',' && !within_set
    };
    text.split(ends_requirement).map(requirement).collect()
}

fn requirement(text: &str) -> anyhow::Result<Requirement> {
    let text = text.trim();
    let (key, operator, values) = if let Some((head, set)) = text.split_once('(') {
        let values = set.strip_suffix(')').context("a `(` has no `)`")?.split(',').collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In, values),
            [key, "notin"] => (key, Operator::NotIn, values),
            _ => anyhow::bail!("write `KEY in (A,B)` or `KEY notin (A,B)`"),
        }
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = text.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (text, Operator::Exists, Vec::new())
    };
    ensure!(!key.trim().is_empty(), "a label's key is missing");
    let values = values.into_iter().map(word).collect::<anyhow::Result<_>>()?;
    Ok(Requirement { key: word(key)?, operator, values })
}

fn word(text: &str) -> anyhow::Result<Sym> {
    let text = text.trim();
    let is_valid = text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
    ensure!(is_valid, "{text:?} cannot be part of a label");
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use berth_framework::Labels;

    use super::*;

    #[test]
    fn every_form_of_requirement_is_read() {
        let labels: Labels = serde_json::from_str(r#"{"pool": "gpu", "example.com/zone": "b"}"#).unwrap();
        let matches = |text| parse(text).unwrap().matches(&labels);
        for text in ["pool", "!spot", "pool=gpu", "pool == gpu,spot!=yes", "example.com/zone in (a, b), pool"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["spot", "!pool", "pool=", "pool!=gpu", "pool,spot", "example.com/zone notin (a,b)"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in ["", "a,", "=b", "a=b=c", "a in (b", "a within (b)", "a b", "a>1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
