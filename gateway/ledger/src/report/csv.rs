//! Reports and calls as CSV, in which a name stays text.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};
use usher_policies::Tags;

use super::{Figures, ListedCall, Report};
use crate::attempts::CorrectedAttempt;
use crate::totals::Totals;

/// Excel reads a file as UTF-8 only if it starts with this.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

impl Report {
    pub fn to_csv(&self) -> Result<String> {
        let headings = self.by.iter().map(ToString::to_string);
        let figures = fields(Figures::from(&Totals::default()))?.into_iter().map(|(name, _)| name);
        let mut rows = vec![headings.chain(figures).collect()];
        for (names, totals) in &self.rows {
            let figures = fields(Figures::from(totals))?.into_values().map(cell);
            rows.push(names.iter().map(|name| text_cell(name)).chain(figures).collect());
        }
        write(rows)
    }
}

/// The line above the pages of [`call_rows`].
pub fn call_headings() -> Result<String> {
    write([fields(ListedCall::default())?.into_iter().map(|(name, _)| name).collect()])
}

pub fn call_rows(calls: &[CorrectedAttempt]) -> Result<String> {
    let row = |call: &CorrectedAttempt| {
        let mut fields = fields(ListedCall::from(call))?;
        fields["tags"] = Tags::to_string(&call.record.tags).into();
        Ok(fields.into_values().map(cell).collect())
    };
    write(calls.iter().map(row).collect::<Result<Vec<_>>>()?)
}

fn fields(row: impl Serialize) -> Result<Map<String, Value>> {
    match serde_json::to_value(row)? {
        Value::Object(fields) => Ok(fields),
        _ => anyhow::bail!("a row is not an object"),
    }
}

fn write(rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| csv.write_record(row))?;
    Ok(String::from_utf8(csv.into_inner()?)?)
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text_cell(&text),
        other => other.to_string(),
    }
}

/// A spreadsheet would run a name that starts like a formula.
fn text_cell(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    let text = text.replace(|c: char| c.is_control() && !c.is_ascii_whitespace(), "\u{fffd}");
    format!("{}{text}", if is_formula { "'" } else { "" })
}
