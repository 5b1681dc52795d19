//! Reports on usage, the same for the command line and both listeners.

mod call;
mod figures;
mod from_records;
mod from_sums;
mod question;
mod selection;
pub mod series;
pub(crate) mod store;

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use usher_store::Store;
use utoipa::ToSchema;

pub use self::call::ListedCall;
pub use self::figures::{Figures, Group, cost};
pub use self::question::{Answer, Bound, Dimension, Filters, Question, Step, Steps, window};
pub use self::selection::{Selection, SelectionQuery, dimensions};
use self::store::ReportStore;
use crate::totals::Totals;

pub struct Report {
    pub by: Vec<Dimension>,
    /// Each group's names, in the order of `by`, and its totals.
    pub rows: Vec<(Vec<String>, Totals)>,
}

/// Usage by group.
#[derive(Serialize, ToSchema)]
pub struct Usage {
    /// Dearest first, or in order of time when grouped by day.
    pub rows: Vec<UsageRow>,
    pub total: Figures,
}

#[derive(Serialize, ToSchema)]
pub struct UsageRow {
    #[serde(flatten)]
    group: Group,
    #[serde(flatten)]
    figures: Figures,
}

impl Report {
    pub async fn build(
        store: &Store,
        asked: &[Dimension],
        Selection { window, zone, filters }: Selection,
    ) -> anyhow::Result<Self> {
        let by = Dimension::qualified(asked);
        let day_column = by.iter().position(|dimension| *dimension == Dimension::Day);
        let question = Question {
            by: by.iter().copied().filter(|dimension| *dimension != Dimension::Day).collect(),
            filters,
            window,
            steps: day_column.map(|_| Steps { step: Step::Day, zone: zone.clone() }),
        };
        let mut rows = Vec::new();
        for (names, steps) in store.totals(question).await? {
            for (start_ms, totals) in steps {
                let mut names = names.clone();
                if let Some(column) = day_column {
                    let day = zone.to_datetime(Timestamp::from_millisecond(start_ms)?).date();
                    names.insert(column, day.to_string());
                }
                rows.push((names, totals));
            }
        }
        rows.sort_by(|(one, _), (other, _)| one.cmp(other));
        if day_column.is_none() {
            rows.sort_by_key(|(_, totals)| Reverse(totals.cost_nanos));
        }
        Ok(Self { by, rows })
    }

    pub fn total(&self) -> Totals {
        Totals::sum(self.rows.iter().map(|(_, totals)| totals))
    }

    pub fn usage(&self) -> Usage {
        let row = |(names, totals): &(Vec<String>, Totals)| UsageRow {
            group: Group::new(&self.by, names),
            figures: totals.into(),
        };
        Usage { rows: self.rows.iter().map(row).collect(), total: (&self.total()).into() }
    }

    pub fn to_csv(&self) -> anyhow::Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let columns = |totals: &Totals| {
            serde_json::to_value(Figures::from(totals))
                .and_then(serde_json::from_value::<serde_json::Map<_, _>>)
        };
        let headings = self.by.iter().map(|dimension| dimension.name().to_owned());
        csv.write_record(
            headings.chain(columns(&Totals::default())?.into_iter().map(|(name, _)| name)),
        )?;
        for (names, totals) in &self.rows {
            let figures = columns(totals)?.into_values().map(figure_cell);
            csv.write_record(names.iter().map(|name| text_cell(name)).chain(figures))?;
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }
}

/// A spreadsheet would run a name that starts like a formula.
fn text_cell(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

fn figure_cell(figure: Value) -> String {
    match figure {
        Value::Null => String::new(),
        Value::String(decimal) => decimal,
        number => number.to_string(),
    }
}
