//! A list of pods or nodes, taken apart while it is still arriving.

use super::{
    field,
    schema::{self, Fields, Type},
    take_field, take_varint, write_value,
};

/// The envelope's second field, which holds the list.
const CONTENT_KEY: u64 = 2 << 3 | 2;

/// Yields a list's metadata and then each of its items, as JSON.
#[derive(Default)]
pub struct ListReader {
    /// Once the envelope is open: the list's fields, and how many of its bytes are still to come.
    content: Option<(Fields, usize)>,
}

impl ListReader {
    /// Takes the next part off the front of `input`. `None` if that holds no whole part, or a damaged one.
    pub fn next_part(&mut self, input: &mut &[u8]) -> Option<String> {
        let (fields, left) = match &mut self.content {
            Some(content) => content,
            unopened => unopened.insert(open(input)?),
        };
        loop {
            let mut rest = *input;
            let (tag, value) = take_field(&mut rest)?;
            let still_left = left.checked_sub(input.len() - rest.len())?;
            let mut json = Vec::with_capacity(value.bytes.len());
            if let Some(&(_, _, kind)) = fields.iter().find(|(known, ..)| *known == tag) {
                write_value(value, if let Type::List(item) = kind { *item } else { kind }, &mut json)?;
            }
            (*input, *left) = (rest, still_left);
            if !json.is_empty() {
                return String::from_utf8(json).ok();
            }
        }
    }

    /// If the input ends before this holds, the list was cut short or damaged.
    pub fn is_done(&self) -> bool {
        matches!(self.content, Some((_, 0)))
    }
}

fn open(input: &mut &[u8]) -> Option<(Fields, usize)> {
    let mut rest = input.strip_prefix(b"k8s\0")?;
    let (_, type_meta) = take_field(&mut rest)?;
    let fields = schema::of_kind(field(type_meta.bytes, 2)?.bytes)?;
    take_varint(&mut rest).filter(|key| *key == CONTENT_KEY)?;
    let length = take_varint(&mut rest)?.try_into().ok()?;
    *input = rest;
    Some((fields, length))
}
