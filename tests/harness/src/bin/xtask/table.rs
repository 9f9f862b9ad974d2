//! The one look of every table.

use comfy_table::{ContentArrangement, Table, presets};

const WIDTH: u16 = 110;

/// Prints a titled table, unless it has no rows.
pub fn print<const N: usize>(title: &str, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH)
        .set_header(header)
        .add_rows(rows);
    if !table.is_empty() {
        println!("\n{title}\n\n{}", table.trim_fmt());
    }
}
