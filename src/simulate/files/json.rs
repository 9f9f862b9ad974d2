//! Reads JSON one object at a time, even within a list, so that a dump may be larger than memory.
//!
//! Only the punctuation of the outermost object and of its `items` is read here. serde_json has the rest.

use anyhow::{anyhow, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Fault, Header, Implied, Outline, Sink, Window, cause, guess, visit, visit_text};

/// Several times what etcd can store, even when it is indented.
const MAX_OBJECT_BYTES: usize = 16 << 20;
pub const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// Hands over the objects of as many JSON documents as come next, and says how many documents that was.
pub fn read(window: &mut Window, sink: &mut dyn Sink) -> anyhow::Result<usize> {
    let mut documents = 0;
    while opens_document(window)? {
        Reader { window, document: documents, sink }.read_document()?;
        documents += 1;
    }
    Ok(documents)
}

/// YAML's flow style opens with a brace too, but seldom quotes its keys.
fn opens_document(window: &mut Window) -> anyhow::Result<bool> {
    loop {
        let mut marks = window.text().chars().filter(|it| !SPACE.contains(it));
        match [marks.next(), marks.next()] {
            [_, None] if !window.has_ended() && window.text().len() <= MAX_OBJECT_BYTES => window.widen()?,
            marks => return Ok(marks == [Some('{'), Some('"')]),
        }
    }
}

struct Reader<'r, 'w> {
    window: &'r mut Window<'w>,
    document: usize,
    sink: &'r mut dyn Sink,
}

/// An item that does not say what it is, in a list that has not said so yet. Or any item after one such.
struct Held {
    index: usize,
    line: u64,
    json: String,
}

impl Reader<'_, '_> {
    fn read_document(&mut self) -> anyhow::Result<()> {
        self.expect(&['{'])?;
        let (document, line) = (self.document, self.window.line());
        let header = |members: &str| {
            let json = format!("{{{members}}}");
            let outline = serde_json::from_str::<Outline>(&json).map_err(|error| anyhow!(cause(&error)));
            outline.and_then(|it| it.header()).map_err(|error| Fault::from(error).at(document, line))
        };
        let (mut members, mut held) = (String::new(), None::<Vec<Held>>);
        loop {
            let key = self.raw()?;
            self.expect(&[':'])?;
            if key == r#""items""# && self.peek()? == Some('[') {
                self.read_items(&header(&members)?, held.get_or_insert_default())?;
            } else {
                let comma = if members.is_empty() { "" } else { "," };
                members.extend([comma, &key, ":", &self.raw()?]);
                ensure!(members.len() <= MAX_OBJECT_BYTES, too_large(line));
            }
            if self.expect(&[',', '}'])? == '}' {
                break;
            }
        }
        let Some(held) = held else {
            let visited = visit_text(&format!("{{{members}}}"), Implied::default(), self.sink);
            return visited.map_err(|fault| fault.at(document, line));
        };
        let list = header(&members)?;
        held.into_iter().try_for_each(|Held { index, line, json }| {
            visit_text(&json, implied(&list), self.sink)
                .map_err(|fault| fault.of_item(index).at(document, line))
        })
    }

    fn read_items(&mut self, list: &Header, held: &mut Vec<Held>) -> anyhow::Result<()> {
        self.expect(&['['])?;
        if self.peek()? == Some(']') {
            return self.expect(&[']']).map(drop);
        }
        for index in 0.. {
            self.peek()?;
            match guess::first_item(self.window.text()).filter(|_| held.is_empty()) {
                Some((kind, json)) if self.sink.take_if_sound(kind, json) => self.window.pass(json.len()),
                _ => self.read_item(index, list, held)?,
            }
            if self.expect(&[',', ']'])? == ']' {
                break;
            }
        }
        Ok(())
    }

    fn read_item(&mut self, index: usize, list: &Header, held: &mut Vec<Held>) -> anyhow::Result<()> {
        let line = self.window.line();
        let visited = take(self.window, |text| {
            let (item, json) = first::<Outline>(text)?;
            let is_known = item.is_typed() || (list.api_version.is_some() && list.kind.is_some());
            if is_known && held.is_empty() {
                return Ok((json.len(), visit(json, &item, implied(list), self.sink)));
            }
            held.push(Held { index, line, json: json.into() });
            Ok((json.len(), Ok(())))
        });
        visited?.map_err(|fault| fault.of_item(index).at(self.document, line))
    }

    fn raw(&mut self) -> anyhow::Result<String> {
        self.peek()?;
        take(self.window, |text| first::<&RawValue>(text).map(|(_, json)| (json.len(), json.into())))
    }

    /// Passes any white space.
    fn peek(&mut self) -> anyhow::Result<Option<char>> {
        loop {
            let text = self.window.text();
            self.window.pass(text.len() - text.trim_start_matches(SPACE).len());
            match self.window.text().chars().next() {
                None if !self.window.has_ended() => self.window.widen()?,
                next => return Ok(next),
            }
        }
    }

    fn expect(&mut self, marks: &[char]) -> anyhow::Result<char> {
        let problem = match self.peek()? {
            Some(mark) if marks.contains(&mark) => {
                self.window.pass(1);
                return Ok(mark);
            }
            Some(_) => {
                let quoted: Vec<_> = marks.iter().map(|mark| format!("`{mark}`")).collect();
                format!("expected {}", quoted.join(" or "))
            }
            None => ENDS_TOO_SOON.into(),
        };
        Err(anyhow!("line {}, column {}: {problem}", self.window.line(), self.window.column()))
    }
}

const ENDS_TOO_SOON: &str = "the file ends too soon";

fn implied(list: &Header) -> Implied<'_> {
    Implied::by(list.api_version.as_deref().unwrap_or_default(), list.kind.as_deref().unwrap_or_default())
}

/// The value that the text starts with, and its text.
fn first<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, &'a str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    // With no value at all, this gives the error for a text that ends too soon.
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, &text[..values.byte_offset()]))
}

/// Widens the window until `parse` has enough, and passes the length that it returns.
fn take<T>(
    window: &mut Window,
    mut parse: impl FnMut(&str) -> serde_json::Result<(usize, T)>,
) -> anyhow::Result<T> {
    loop {
        let mut text = window.text();
        if !window.has_ended() {
            // Half a number would read as another number, or as a mistake.
            text = text.trim_end_matches(|it| matches!(it, '0'..='9' | '+' | '-' | '.' | 'e' | 'E'));
        }
        match parse(text) {
            Ok((length, value)) => {
                window.pass(length);
                return Ok(value);
            }
            Err(error) if error.is_eof() && !window.has_ended() => {
                ensure!(window.text().len() <= MAX_OBJECT_BYTES, too_large(window.line()));
                window.widen()?;
            }
            Err(error) => {
                let line = window.line() + error.line().saturating_sub(1) as u64;
                let column = if error.line() > 1 {
                    error.column()
                } else {
                    window.column() + error.column().max(1) - 1
                };
                let problem = if error.is_eof() { ENDS_TOO_SOON.into() } else { cause(&error) };
                return Err(anyhow!("line {line}, column {column}: {problem}"));
            }
        }
    }
}

fn too_large(line: u64) -> String {
    format!("line {line}: an object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20)
}
