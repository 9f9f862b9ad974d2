//! The cost of one evaluation. A unit stands for at most about 40 ns and 16 bytes.
//!
//! The interpreter's functions are plain function pointers, so the meter is thread-local.

use std::cell::Cell;

use cel::{
    ExecutionError,
    common::{
        types::{CelBytes, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};

use super::{
    device::Domains,
    library::{Version, url::Url},
};

/// The API server admits a selector whose estimated worst case is 1,000,000 of its own units.
pub const MAX_COST: usize = 2_000_000;
/// One element of a list or a map, or the content of an optional.
pub const ELEMENT_COST: usize = 4;
pub const BYTES_PER_UNIT: usize = 8;
/// The result of `lists.range` is charged only after it is built.
pub const MAX_RANGE_SIZE: usize = MAX_COST / ELEMENT_COST / 2;
/// The table of a map.
const MAP_COST: usize = 16;
const PARSE_COST_PER_BYTE: usize = 100;
/// `-1` is ambiguous in the grammar, so the parser simulates both readings through every enclosing rule.
const PARSE_COST_PER_NEGATION: usize = 3_000;

thread_local! {
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// Returns the result of `evaluate` and its cost, which is above [`MAX_COST`] if it was interrupted.
pub fn run_metered<T>(evaluate: impl FnOnce() -> T) -> (T, usize) {
    SPENT.set(0);
    (evaluate(), SPENT.get())
}

/// The error is one that `||`, `&&`, `all` and `exists` do not absorb.
pub fn charge(cost: usize) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(cost));
    if SPENT.get() <= MAX_COST { Ok(()) } else { Err(ExecutionError::Interrupted) }
}

/// Ends the evaluation as one that is over the limit.
pub fn exhaust() -> ExecutionError {
    SPENT.set(usize::MAX);
    ExecutionError::Interrupted
}

/// Any minus sign may be a negation, unless it directly follows a name or a number.
pub fn estimate_parsing(expression: &str) -> usize {
    let prefixes = expression.match_indices('-').map(|(index, _)| &expression[..index]);
    let negations = prefixes.filter(|it| !it.ends_with(char::is_alphanumeric) || it.ends_with("in"));
    expression.len() * PARSE_COST_PER_BYTE + negations.count() * PARSE_COST_PER_NEGATION
}

/// The cost of copying, comparing or printing `value`. Values share nothing, so measuring one takes no longer
/// than building it did.
pub fn measure_value(value: &dyn Val) -> usize {
    let measure_element = |element: &dyn Val| ELEMENT_COST + measure_value(element);
    if let Some(text) = value.downcast_ref::<CelString>() {
        text.len().div_ceil(BYTES_PER_UNIT)
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|element| measure_element(&**element)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.inner().iter();
        MAP_COST
            + entries
                .map(|(key, value)| measure_element(key.inner()) + measure_element(&**value))
                .sum::<usize>()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.inner().map_or(0, measure_element)
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.len().div_ceil(BYTES_PER_UNIT)
    } else if let Some(domains) = value.downcast_ref::<Domains>() {
        measure_value(&domains.0)
    } else if let Some(version) = value.downcast_ref::<Version>() {
        version.label_len()
    } else if let Some(url) = value.downcast_ref::<Url>() {
        // `getQuery` can build an entry of a map from three bytes.
        url.text_len() * ELEMENT_COST
    } else {
        0
    }
}

/// The element count of a list or a map, the byte count of a string, and otherwise 0.
pub fn get_length(value: &dyn Val) -> usize {
    match value.downcast_ref::<CelString>() {
        Some(text) => text.len(),
        None => value.as_sizer().map_or(0, |sizer| *sizer.size() as usize),
    }
}

/// Bounds the cost of a call from its arguments, of which the target is the first.
pub type Estimator = fn(&[CowVal]) -> usize;

/// For each function that costs more than reading its arguments and copying them once.
pub fn find_estimator(function: &str) -> Option<Estimator> {
    fn length(arguments: &[CowVal], index: usize) -> usize {
        arguments.get(index).map_or(0, |value| get_length(value.as_ref()))
    }
    fn size(arguments: &[CowVal], index: usize) -> usize {
        arguments.get(index).map_or(0, |value| measure_value(value.as_ref()))
    }
    Some(match function {
        "replace" => |it| (count_occurrences(it) + 1).saturating_mul(1 + size(it, 2)),
        "split" => |it| (count_occurrences(it) + 1) * 2 * ELEMENT_COST,
        "join" => |it| length(it, 0).saturating_mul(size(it, 1)),
        // A double prints as up to 410 bytes, and a nested list is copied once for each level.
        "format" => |it| size(it, 1).saturating_mul(128),
        // For strings this is a naive search over 4-byte characters.
        "indexOf" | "lastIndexOf" => |it| length(it, 0).saturating_mul(1 + size(it, 1)) / 2,
        "distinct" => |it| length(it, 0).saturating_mul(size(it, 0)) / (2 * ELEMENT_COST),
        "sort" | "@sortByAssociatedKeys" => |it| (size(it, 0) + size(it, 1)) * 4,
        "sets.contains" | "sets.equivalent" | "sets.intersects" => {
            |it| length(it, 0).saturating_mul(size(it, 1)) / 2
        }
        // These parsers take several units for each byte.
        "semver" | "isSemver" | "duration" | "timestamp" | "url" | "isURL" | "quantity" | "isQuantity" => {
            |it| length(it, 0) * ELEMENT_COST
        }
        _ => return None,
    })
}

/// How often the second argument occurs in the first, if both are strings.
fn count_occurrences(arguments: &[CowVal]) -> usize {
    let get_text = |index: usize| arguments.get(index)?.downcast_ref::<CelString>();
    match get_text(0).zip(get_text(1)) {
        Some((text, needle)) if needle.is_empty() => text.len(),
        Some((text, needle)) => text.matches(needle.inner()).count(),
        None => 0,
    }
}
