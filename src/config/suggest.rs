//! Turns an unknown word into advice.

/// The share of its letters that a word must have in common with a choice to pass for a slip of the pen.
const MIN_SIMILARITY: f64 = 0.65;

/// Says that `word` is not a known `what`, and offers the closest choice, or else all of them.
pub fn unknown(what: &str, word: &str, choices: &[&str]) -> String {
    let advice = match (closest(word, choices), choices) {
        (Some(choice), _) => format!("did you mean `{choice}`?"),
        (None, []) => "nothing can be set here".into(),
        (None, _) => format!("use {}", one_of(choices)),
    };
    format!("unknown {what} `{word}`: {advice}")
}

/// Like "`a`, `b` or `c`".
pub fn one_of(choices: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = choices.iter().map(|choice| format!("`{}`", choice.as_ref())).collect();
    match quoted.as_slice() {
        [first @ .., last] if !first.is_empty() => format!("{} or {last}", first.join(", ")),
        _ => quoted.concat(),
    }
}

/// Rewrites serde's complaints, which is all that we get from a plugin's args, for people who edit YAML.
pub fn reword_serde(problem: &str) -> String {
    reword_unknown(problem).or_else(|| reword_expected(problem)).unwrap_or_else(|| problem.into())
}

fn reword_unknown(problem: &str) -> Option<String> {
    let (what, rest) = match problem.split_once(" `")? {
        ("unknown field", rest) => ("field", rest),
        ("unknown variant", rest) => ("value", rest),
        _ => return None,
    };
    let (word, expected) =
        rest.rsplit_once("`, expected ").or_else(|| rest.rsplit_once("`, there are no "))?;
    let choices: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    Some(unknown(what, word, &choices))
}

fn reword_expected(problem: &str) -> Option<String> {
    let (found, rust_type) = problem.rsplit_once(", expected ")?;
    let expected = match rust_type {
        "i32" => "a whole number of 32 bits",
        "i64" => "a whole number",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number within this field's range",
        "f32" | "f64" => "a number",
        "string or map" => "a string",
        "a sequence" => "a list",
        _ if rust_type.starts_with("struct ") => "a map",
        _ => return None,
    };
    Some(format!("{found}, expected {expected}"))
}

fn closest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let lowered = || choices.iter().map(|choice| (*choice, choice.to_lowercase()));
    // Words of very different lengths cannot be close, and comparing them is costly.
    let misspelt = lowered()
        .filter(|(_, lower)| word.len() <= 2 * lower.len())
        .map(|(choice, lower)| (choice, strsim::normalized_damerau_levenshtein(&word, &lower)))
        .filter(|(_, similarity)| *similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let mut overlapping = lowered().filter(|(_, lower)| lower.contains(&word) || word.starts_with(lower));
    let sole_overlap = overlapping.next().filter(|_| overlapping.next().is_none());
    misspelt.map(|(choice, _)| choice).or(sole_overlap.map(|(choice, _)| choice))
}
