//! The part of a file's text that is being parsed, so that the whole need not be in memory.

use std::io::Read;

use anyhow::{Context, ensure};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// How much is read at a time, at least.
pub const CHUNK: usize = 128 << 10;
const MAX_CHUNK: usize = 4 << 20;

/// Reads UTF-8, or whatever a byte-order mark says.
pub struct Window<'a> {
    source: &'a mut dyn Read,
    bytes: Vec<u8>,
    decoder: Decoder,
    text: String,
    /// How much of `text` has been passed.
    passed: usize,
    has_ended: bool,
    line: u64,
    column: usize,
}

impl<'a> Window<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        let (bytes, text, decoder) = (Vec::new(), String::new(), UTF_8.new_decoder());
        Self { source, bytes, decoder, text, passed: 0, has_ended: false, line: 1, column: 1 }
    }

    /// What has been read and not passed.
    pub fn text(&self) -> &str {
        &self.text[self.passed..]
    }

    /// Whether the text reaches to the end of the file.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Where the text starts, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Likewise, in bytes.
    pub fn column(&self) -> usize {
        self.column
    }

    pub fn pass(&mut self, length: usize) {
        let passed = &self.text.as_bytes()[self.passed..][..length];
        self.line += newlines(passed);
        self.column = memchr::memrchr(b'\n', passed).map_or(self.column + length, |at| length - at);
        self.passed += length;
    }

    /// Reads on. A long text grows by more, so that it is not parsed again too often.
    pub fn widen(&mut self) -> anyhow::Result<()> {
        self.text.drain(..self.passed);
        self.passed = 0;
        let wanted = self.text.len().clamp(CHUNK, MAX_CHUNK);
        self.bytes.clear();
        self.source.take(wanted as u64).read_to_end(&mut self.bytes).context("cannot read the file")?;
        self.has_ended = self.bytes.len() < wanted;

        let room = self.decoder.max_utf8_buffer_length_without_replacement(self.bytes.len());
        self.text.try_reserve_exact(room.unwrap_or(usize::MAX)).context("cannot read the file")?;
        let (result, _) =
            self.decoder.decode_to_string_without_replacement(&self.bytes, &mut self.text, self.has_ended);
        ensure!(
            result == DecoderResult::InputEmpty,
            "line {} is not valid {}: save the file as UTF-8",
            self.line + newlines(self.text.as_bytes()),
            self.decoder.encoding().name()
        );
        Ok(())
    }

    /// All that has not been passed, unless that is more than `limit` bytes.
    pub fn into_rest(mut self, limit: u64) -> anyhow::Result<Option<String>> {
        while self.text().len() as u64 <= limit {
            if self.has_ended {
                self.text.drain(..self.passed);
                return Ok(Some(self.text));
            }
            self.widen()?;
        }
        Ok(None)
    }
}

fn newlines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
