//! `matches`, `find` and `findAll`, with Go's syntax and a charge for compiling and for searching.
//!
//! The engine is a PikeVM: its time is the product of its state count and the text's length, and so is known
//! before the search.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use cel::{
    Env, ExecutionError,
    common::{
        types::{CelBool, CelInt, CelList, CelString, INT_TYPE, STRING_TYPE},
        value::Val,
    },
};
use foldhash::HashMap;
use regex_automata::{
    Input,
    nfa::thompson::{Config, WhichCaptures, pikevm::PikeVM},
    util::iter::Searcher,
};

use super::{Declared, collect_strings, failed};
use crate::selector::cost::{self, ELEMENT_COST};

const MAX_COMPILED_BYTES: usize = 2 << 20;
const COMPILE_COST: usize = 200;
const PATTERN_BYTE_COST: usize = 10;
/// The table that compiles classes with non-ASCII characters, such as `.`.
const UTF8_TABLE_COST: usize = 1_000;
/// `\p{L}` has hundreds of ranges.
const UNICODE_CLASS_COST: usize = 2_000;
/// Case folding visits each code point of a class.
const CASE_FOLDING_COST: usize = 250_000;

/// Between evaluations. A selector uses the same patterns on every device, and most devices have equal attributes.
const MAX_CACHED_BYTES: usize = 1 << 20;
/// What an entry of the cache takes beyond its text.
const ENTRY_BYTES: usize = 64;

struct Regex {
    engine: PikeVM,
    /// What `matches` returned for each text.
    results: RefCell<HashMap<String, bool>>,
}

thread_local! {
    static COMPILED: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
    static CACHED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// After an evaluation. One that `was_interrupted` keeps nothing, so that repeating it gets no further.
pub fn trim_cache(was_interrupted: bool) {
    if was_interrupted || CACHED_BYTES.get() > MAX_CACHED_BYTES {
        COMPILED.take();
        CACHED_BYTES.set(0);
    }
}

fn count_cached_bytes(bytes: usize) {
    CACHED_BYTES.set(CACHED_BYTES.get().saturating_add(bytes + ENTRY_BYTES));
}

pub fn declare_functions(env: &mut Env) -> Declared {
    declare!(env, "matches"(STRING_TYPE, STRING_TYPE), |text: CelString, pattern: CelString| {
        is_match(text, pattern)?
    });
    declare!(env, CelString."matches"(STRING_TYPE), |text: CelString, pattern: CelString| {
        is_match(text, pattern)?
    });
    declare!(env, CelString."find"(STRING_TYPE), |text: CelString, pattern: CelString| {
        CelString::from(find_matches(text, pattern, 1)?.concat())
    });
    declare!(env, CelString."findAll"(STRING_TYPE), |text: CelString, pattern: CelString| {
        find_all(text, pattern, -1)?
    });
    declare!(env, CelString."findAll"(STRING_TYPE, INT_TYPE), |text: CelString, pattern: CelString, limit: CelInt| {
        find_all(text, pattern, **limit)?
    });
    Ok(())
}

fn is_match(text: &str, pattern: &str) -> Result<CelBool, ExecutionError> {
    let regex = get_regex(pattern)?;
    if let Some(&is_match) = regex.results.borrow().get(text) {
        return Ok(is_match.into());
    }
    let is_match = !find_matches(text, pattern, 1)?.is_empty();
    count_cached_bytes(text.len());
    regex.results.borrow_mut().insert(text.into(), is_match);
    Ok(is_match.into())
}

/// A negative `limit` is no limit.
fn find_all(text: &str, pattern: &str, limit: i64) -> Result<CelList<'static>, ExecutionError> {
    find_matches(text, pattern, limit.try_into().unwrap_or(usize::MAX)).map(collect_strings)
}

fn find_matches<'a>(text: &'a str, pattern: &str, limit: usize) -> Result<Vec<&'a str>, ExecutionError> {
    let regex = &get_regex(pattern)?.engine;
    let state_count = regex.get_nfa().states().len();
    let (mut cache, mut searcher, mut matches) =
        (regex.create_cache(), Searcher::new(Input::new(text)), Vec::new());
    while matches.len() < limit {
        // Each search may read all the remaining text.
        let length = searcher.input().get_span().len() + 2;
        cost::charge(state_count.saturating_mul(length) / 2 + ELEMENT_COST)?;
        let found = searcher.try_advance(|input| Ok(regex.find(&mut cache, input.clone())));
        let Some(found) = found.map_err(failed("regex"))? else { break };
        matches.extend(text.get(found.range()));
    }
    Ok(matches)
}

fn get_regex(pattern: &str) -> Result<Rc<Regex>, ExecutionError> {
    if let Some(regex) = COMPILED.with_borrow(|compiled| compiled.get(pattern).cloned()) {
        return Ok(regex);
    }
    cost::charge(COMPILE_COST + pattern.len() * PATTERN_BYTE_COST)?;
    let translated = translate_pattern(pattern);
    cost::charge(translated.len() * PATTERN_BYTE_COST + estimate_class_cost(pattern))?;
    let config =
        Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES)).which_captures(WhichCaptures::Implicit);
    let engine = match PikeVM::builder().thompson(config).build(&translated) {
        Ok(engine) => engine,
        Err(error) if error.size_limit().is_some() => return Err(cost::exhaust()),
        Err(_) => return Err(failed("regex")(format!("{pattern:?} is not a valid regular expression"))),
    };
    cost::charge(engine.get_nfa().memory_usage() / 2)?;
    count_cached_bytes(pattern.len() + engine.get_nfa().memory_usage());
    let regex = Rc::new(Regex { engine, results: RefCell::default() });
    COMPILED.with_borrow_mut(|compiled| compiled.insert(pattern.into(), regex.clone()));
    Ok(regex)
}

/// An upper bound on the cost of expanding the character classes of `pattern`, which no size limit covers.
fn estimate_class_cost(pattern: &str) -> usize {
    let count = |needles: &[&str]| needles.iter().map(|it| pattern.matches(it).count()).sum::<usize>();
    let unicode_count = count(&[r"\p", r"\P"]);
    let ignores_case = (pattern.split("(?").skip(1))
        .any(|group| group.chars().take_while(|&flag| flag != ':' && flag != ')').any(|flag| flag == 'i'));
    let exceeds_ascii =
        !pattern.is_ascii() || unicode_count + count(&[r"\x", r"\u", r"\U", r"\D", r"\S", r"\W", "[:^"]) > 0;
    let folded_count = if ignores_case && exceeds_ascii { unicode_count + count(&["["]) } else { 0 };
    let requires_table = ignores_case || exceeds_ascii || count(&[".", "[^"]) > 0;
    usize::from(requires_table) * UTF8_TABLE_COST
        + unicode_count * UNICODE_CLASS_COST
        + folded_count * CASE_FOLDING_COST
}

/// From Go's syntax, in which `\d`, `\s`, `\w` and `\b` are ASCII, `\Q` quotes, classes do not nest, and a
/// `{` that starts no repetition is a literal.
fn translate_pattern(pattern: &str) -> String {
    let (mut output, mut rest) = (String::new(), pattern);
    // The length of `output` after the `[` or `[^` of the open class.
    let mut class_start = None;
    while let Some(character) = take_char(&mut rest) {
        match character {
            '\\' => match take_char(&mut rest) {
                Some('d') => output += "[0-9]",
                Some('D') => output += "[^0-9]",
                Some('s') => output += r"[\t\n\f\r ]",
                Some('S') => output += r"[^\t\n\f\r ]",
                Some('w') => output += "[0-9A-Za-z_]",
                Some('W') => output += "[^0-9A-Za-z_]",
                Some('b') => output += r"(?-u:\b)",
                Some('B') => output += r"(?-u:\B)",
                Some('Q') => {
                    let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                    quoted.chars().for_each(|literal| push_literal(&mut output, literal));
                    rest = after;
                }
                Some(kind @ ('p' | 'P' | 'x'))
                    if rest.starts_with('{')
                        && let Some((name, after)) = rest.split_once('}') =>
                {
                    output += &format!("\\{kind}{name}}}");
                    rest = after;
                }
                Some(literal) if literal.is_ascii_punctuation() => push_literal(&mut output, literal),
                escaped => output.extend(['\\'].into_iter().chain(escaped)),
            },
            '[' if class_start.is_none() => {
                output += if rest.starts_with('^') { "[^" } else { "[" };
                rest = rest.strip_prefix('^').unwrap_or(rest);
                class_start = Some(output.len());
            }
            '[' if let Some((name, after)) = split_posix_class(rest) => {
                output.extend(["[:", name, ":]"]);
                rest = after;
            }
            ']' if class_start.is_some_and(|start| output.len() > start) => {
                output.push(']');
                class_start = None;
            }
            '{' if !starts_with_repetition(rest) => push_literal(&mut output, character),
            '[' | ']' | '&' | '~' => push_literal(&mut output, character),
            _ => output.push(character),
        }
    }
    output
}

/// Whether `text`, which follows a `{`, begins with `1}`, `1,}` or `1,2}`.
fn starts_with_repetition(text: &str) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    rest.len() < text.len()
        && rest.strip_prefix(',').map_or(rest, |it| it.trim_start_matches(is_digit)).starts_with('}')
}

/// Splits `:alpha:]rest` into `alpha` and `rest`.
fn split_posix_class(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(':')?;
    let (name, after) = text.split_at(text.find(|c: char| !c.is_ascii_lowercase() && c != '^')?);
    Some((name, after.strip_prefix(":]")?))
}

fn take_char(text: &mut &str) -> Option<char> {
    let character = text.chars().next()?;
    *text = &text[character.len_utf8()..];
    Some(character)
}

fn push_literal(output: &mut String, literal: char) {
    match literal.is_ascii_punctuation() {
        true => *output += &format!(r"\x{:02x}", u32::from(literal)),
        false => output.push(literal),
    }
}
