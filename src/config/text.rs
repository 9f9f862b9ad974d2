//! Text on its way in from a user's file, and on its way out to their terminal.

use std::{borrow::Cow, io, io::Read};

/// Reads to the end, unless that is beyond `limit` bytes.
pub fn read_bytes(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// UTF-8, or whatever a byte-order mark says.
pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
        let encoding = encoding.name();
        return Err(io::Error::other(format!("line {line} is not valid {encoding}: save the file as UTF-8")));
    }
    Ok(text)
}

/// The number, from 1, of the line that holds this byte.
pub fn line_at(text: &str, offset: usize) -> u64 {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() as u64 + 1
}

/// Escapes what a terminal would obey or hide. A no-break space in a name is thus plain to see.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}
