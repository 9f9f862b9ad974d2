//! Text for a terminal. What goes in may come from a file or a cluster, so it is made safe to print.

use std::io::{self, Write};

use crate::config::text::printable;

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += printable(text.as_ref()).trim_end();
        self.0.push('\n');
    }

    /// A line, set off from what came before.
    pub fn heading(&mut self, text: impl AsRef<str>) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.line(text);
    }

    /// Indented rows, with their columns lined up.
    pub fn table(&mut self, rows: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>) {
        let rows = rows.into_iter().map(|row| row.into_iter().map(|cell| printable(cell.as_ref())).collect());
        let rows: Vec<Vec<_>> = rows.collect();
        let width =
            |column| rows.iter().filter_map(|row| Some(row.get::<usize>(column)?.chars().count())).max();
        let widths: Vec<_> = (0..).map_while(width).collect();
        for row in &rows {
            let cells = row.iter().zip(&widths);
            let padded =
                cells.map(|(cell, width)| format!("  {cell}{}", " ".repeat(width - cell.chars().count())));
            self.line(padded.collect::<String>());
        }
    }

    pub fn print(&self) -> anyhow::Result<()> {
        print(&self.0)
    }
}

/// A reader that has seen enough, as `head` has, is no error.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Like "1 node" or "2 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Like "a, b, c and 2 more".
pub fn some_of(names: impl ExactSizeIterator<Item = impl ToString>, shown: usize) -> String {
    let more = names.len().saturating_sub(shown);
    let names = names.take(shown).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { names } else { format!("{names} and {more} more") }
}
