//! Reports on usage, the same for the command line and both listeners.

mod call;
mod call_pages;
pub mod csv;
mod dimension;
mod figures;
mod from_charges;
mod from_sums;
mod question;
mod selection;
pub mod series;
pub(crate) mod store;

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;
use usher_store::Store;
use utoipa::ToSchema;

pub use self::call::ListedCall;
pub use self::call_pages::CallPages;
pub(crate) use self::dimension::passes;
pub use self::dimension::{Dimension, Filters, dimensions};
pub use self::figures::{Figures, Group, cost};
pub use self::question::{Answer, Question, Step, Steps, TooManyRows};
pub use self::selection::{Bound, Selection, SelectionQuery, window};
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
    /// Dearest first, or in order of time when grouped by day or month.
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
        selection: Selection,
    ) -> anyhow::Result<Self> {
        Self::build_at_most(usize::MAX, store, asked, selection).await
    }

    /// Fails with [`TooManyRows`] before it takes the memory for more.
    pub async fn build_at_most(
        max_rows: usize,
        store: &Store,
        asked: &[Dimension],
        Selection { window, zone, filters }: Selection,
    ) -> anyhow::Result<Self> {
        let by = Dimension::qualified(asked);
        let step = [(Dimension::Day, Step::Day), (Dimension::Month, Step::Month)]
            .into_iter()
            .find_map(|(dimension, step)| by.contains(&dimension).then_some(step));
        let named = by.iter().filter(|dimension| !dimension.is_time()).cloned().collect();
        let mut question = Question::new(named, filters, window);
        question.steps = step.map(|step| Steps { step, zone: zone.clone() });
        question.max_rows = question.max_rows.min(max_rows);

        let mut rows = Vec::new();
        for (names, steps) in store.totals(question).await? {
            for (start_ms, totals) in steps {
                let start = zone.to_datetime(Timestamp::from_millisecond(start_ms)?);
                let mut names = names.iter();
                let name = |dimension: &Dimension| match dimension {
                    Dimension::Day => start.date().to_string(),
                    Dimension::Month => start.strftime("%Y-%m").to_string(),
                    _ => names.next().cloned().unwrap_or_default(),
                };
                rows.push((Vec::from_iter(by.iter().map(name)), totals));
            }
        }
        rows.sort_by(|(one, _), (other, _)| one.cmp(other));
        if step.is_none() {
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
}
