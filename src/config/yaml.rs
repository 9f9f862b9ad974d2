//! Reads YAML as kubectl does: by turning it into JSON.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};
use serde_saphyr::{
    DuplicateKeyPolicy, Location, MessageFormatter, NonFiniteFloatPolicy, UserMessageFormatter,
};

/// Levels of nesting. The parser recurses, so this guards the stack.
pub const MAX_DEPTH: usize = 64;
/// Aliases in one file, and likewise anchors and merge keys.
const MAX_ALIASES: usize = 50_000;
/// How much text aliases may add to a file. The parser also stops at a million repeated nodes.
const MAX_ALIASED_BYTES: usize = 64 << 20;

/// The documents that are not empty. Stop at the first error: what follows it may be a fragment.
pub fn documents<'a, T: Deserialize<'a>>(
    text: &'a str,
    duplicate_keys: DuplicateKeyPolicy,
) -> impl Iterator<Item = Result<T, SyntaxError>> {
    let options = serde_saphyr::options! {
        // Only aliases can make a document outgrow its text, so only they need a budget.
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: text.len().saturating_add(MAX_ALIASED_BYTES),
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_anchors: MAX_ALIASES,
            max_merge_keys: MAX_ALIASES,
            // One template shared by hundreds of pods is ordinary use.
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        // kubectl leaves a commit hash like 1234e567 unquoted, and one of those must not fail a whole dump.
        // It is read as the text `.inf`.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
    };
    serde_saphyr::iter_from_str_with_options(text, options)
        .map(|it| it.map_err(|error| SyntaxError::new(&error, text)))
}

#[derive(Debug)]
pub struct SyntaxError {
    pub location: Option<Location>,
    pub problem: String,
}

impl SyntaxError {
    fn new(error: &serde_saphyr::Error, text: &str) -> Self {
        let mut problem = UserMessageFormatter.format_message(error.original_error()).into_owned();
        let location = error.location();
        let line = location.and_then(|at| text.lines().nth((at.line() as usize).checked_sub(1)?));
        if line.is_some_and(|line| line.contains("{{")) {
            problem += ": `{{` looks like a template, so render it first, as with `helm template`";
        } else if problem.starts_with("while scanning an anchor or alias") {
            problem += ": put a value that starts with `*` or `&` in quotes";
        }
        Self { location, problem }
    }
}

/// Any value, as JSON text, which takes a fraction of the memory of a tree.
/// Unless `KEEP_NULLS`, a key without a value counts as absent.
#[derive(Serialize)]
pub struct Json<const KEEP_NULLS: bool = false>(Box<RawValue>);

impl<const KEEP_NULLS: bool> Json<KEEP_NULLS> {
    pub fn text(&self) -> &str {
        self.0.get()
    }

    fn of<E: Error>(value: impl Serialize) -> Result<Self, E> {
        to_raw_value(&value).map(Self).map_err(E::custom)
    }
}

impl<'de, const KEEP_NULLS: bool> Deserialize<'de> for Json<KEEP_NULLS> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ToJson)
    }
}

struct ToJson<const KEEP_NULLS: bool>;

impl<'de, const KEEP_NULLS: bool> Visitor<'de> for ToJson<KEEP_NULLS> {
    type Value = Json<KEEP_NULLS>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Json::of(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        Json::of(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        Json::of(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        Json::of(value)
    }

    fn visit_i128<E: Error>(self, value: i128) -> Result<Self::Value, E> {
        Json::of(value as f64)
    }

    fn visit_u128<E: Error>(self, value: u128) -> Result<Self::Value, E> {
        Json::of(value as f64)
    }

    /// `1e3` and `2.0` are good for an integer field.
    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        let whole = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
        if whole { Json::of(value as i64) } else { Json::of(value) }
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        Json::of(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::<Self::Value>::new();
        while let Some(element) = input.next_element()? {
            elements.push(element);
        }
        Json::of(elements)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::<String, Self::Value>::new();
        while let Some(key) = input.next_key::<String>()? {
            // Were the last one to win here, a whole object would vanish without a word.
            if key == "kind" && members.contains_key(&key) {
                return Err(Error::custom("`kind` appears twice: put a line `---` between objects"));
            }
            members.insert(key, input.next_value()?);
        }
        members.retain(|_, value| KEEP_NULLS || value.text() != "null");
        Json::of(members)
    }
}
