//! Text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use usher_policies::Usd;

/// `println!` that returns an error instead of panicking when the reader has gone.
macro_rules! say {
    ($($argument:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($argument)*)))
            .map_err(anyhow::Error::from)
    };
}
pub(crate) use say;

/// Aligned columns with no borders. A heading that starts with `>` is aligned to the right.
pub(crate) fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()),
    );
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Callers choose some of what is shown, and must not be able to drive the terminal with it.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// `1 call`, `2 calls`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The start of a text, on one line.
pub(crate) fn excerpt(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 60;
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(SHOWN_CHARACTERS).collect()
}

pub(crate) fn dollars(cost: Option<Usd>) -> String {
    cost.map_or_else(|| "unpriced".to_owned(), |cost| format!("${cost}"))
}
