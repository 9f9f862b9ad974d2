//! Rewrites pods and nodes from Kubernetes' protobuf as JSON, with only the fields that the wire structs read.
//!
//! Protobuf spares the API server a tenth of the cost of a bind. Going through JSON keeps one decoder for both.

mod list;
mod schema;
#[cfg(test)]
mod tests;

use std::io::Write;

use k8s_openapi::jiff::Timestamp;

pub use self::list::ListReader;
use self::schema::{Fields, Type};

/// A pod, a node or a Status. `None` if it is none of these, or is cut short.
pub fn object_to_json(protobuf: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::with_capacity(protobuf.len());
    write_object(protobuf, &mut json).map(|()| json)
}

/// One frame of a watch, as one line.
pub fn event_to_json(frame: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::with_capacity(frame.len());
    json.extend(br#"{"type":"#);
    write_text(field(frame, 1)?.bytes, &mut json)?;
    json.extend(br#","object":"#);
    write_object(field(field(frame, 2)?.bytes, 1)?.bytes, &mut json)?;
    json.extend(b"}\n");
    Some(json)
}

/// A field's content: `number` for a varint, and `bytes` for anything else.
#[derive(Clone, Copy, Default)]
struct Value<'a> {
    number: u64,
    bytes: &'a [u8],
}

#[inline]
fn take_varint(input: &mut &[u8]) -> Option<u64> {
    if let [short @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Some((*short).into());
    }
    let length = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(input.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[inline]
fn take_field<'a>(input: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = take_varint(input)?;
    let (number, length) = match key & 7 {
        0 => (take_varint(input)?, 0),
        1 => (0, 8),
        2 => (0, take_varint(input)?.try_into().ok()?),
        5 => (0, 4),
        _ => return None,
    };
    Some((key >> 3, Value { number, bytes: input.split_off(..length)? }))
}

/// An absent field reads as zero and empty.
fn field(mut message: &[u8], wanted: u64) -> Option<Value<'_>> {
    while !message.is_empty() {
        let (tag, value) = take_field(&mut message)?;
        if tag == wanted {
            return Some(value);
        }
    }
    Some(Value::default())
}

fn write_object(protobuf: &[u8], json: &mut Vec<u8>) -> Option<()> {
    let envelope = protobuf.strip_prefix(b"k8s\0")?;
    let kind = field(field(envelope, 1)?.bytes, 2)?.bytes;
    json.extend(br#"{"apiVersion":"v1","kind":"#);
    write_text(kind, json)?;
    json.push(b',');
    write_fields(field(envelope, 2)?.bytes, schema::of_kind(kind)?, json)?;
    close(json, b'}');
    Some(())
}

/// Each is followed by a comma. Kubernetes writes a list's or a map's entries one after another.
fn write_fields(mut message: &[u8], fields: Fields, json: &mut Vec<u8>) -> Option<()> {
    let mut open: Option<(u64, u8)> = None;
    while !message.is_empty() {
        let (tag, value) = take_field(&mut message)?;
        let Some(&(_, name, kind)) = fields.iter().find(|(known, ..)| *known == tag) else { continue };
        if let Some((_, bracket)) = open.take_if(|(other, _)| *other != tag) {
            close(json, bracket);
            json.push(b',');
        }
        let brackets = match kind {
            // Protobuf has these even when they are unset.
            Type::Text | Type::Time if value.bytes.is_empty() => continue,
            Type::Inline(fields) => {
                write_fields(value.bytes, fields, json)?;
                continue;
            }
            Type::List(_) => Some(*b"[]"),
            Type::Map(_) => Some(*b"{}"),
            _ => None,
        };
        if open.is_none() {
            json.push(b'"');
            json.extend(name.as_bytes());
            json.extend(b"\":");
            json.extend(brackets.map(|[opening, _]| opening));
            open = brackets.map(|[_, closing]| (tag, closing));
        }
        write_value(value, kind, json)?;
        json.push(b',');
    }
    if let Some((_, bracket)) = open {
        close(json, bracket);
        json.push(b',');
    }
    Some(())
}

/// For a list or a map, one entry.
fn write_value(value: Value, kind: Type, json: &mut Vec<u8>) -> Option<()> {
    match kind {
        Type::Text => write_text(value.bytes, json),
        Type::Quantity => write_text(field(value.bytes, 1)?.bytes, json),
        Type::Number => serde_json::to_writer(json, &(value.number as i64)).ok(),
        Type::Bool => serde_json::to_writer(json, &(value.number != 0)).ok(),
        Type::Time => {
            let time = Timestamp::from_second(field(value.bytes, 1)?.number as i64).unwrap_or_default();
            write!(json, "\"{time}\"").ok()
        }
        Type::Message(fields) | Type::Inline(fields) => {
            json.push(b'{');
            write_fields(value.bytes, fields, json).map(|()| close(json, b'}'))
        }
        Type::List(item) => write_value(value, *item, json),
        Type::Map(item) => {
            write_text(field(value.bytes, 1)?.bytes, json)?;
            json.push(b':');
            write_value(field(value.bytes, 2)?, *item, json)
        }
    }
}

fn write_text(bytes: &[u8], json: &mut Vec<u8>) -> Option<()> {
    if bytes
        .iter()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~') & !matches!(byte, b'"' | b'\\'))
    {
        json.push(b'"');
        json.extend(bytes);
        json.push(b'"');
        return Some(());
    }
    serde_json::to_writer(json, &String::from_utf8_lossy(bytes)).ok()
}

fn close(json: &mut Vec<u8>, bracket: u8) {
    json.pop_if(|last| *last == b',');
    json.push(bracket);
}
