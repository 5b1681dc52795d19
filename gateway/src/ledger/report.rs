//! Usage reports, the same for the command line and the admin API.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};
use usher_policies::{Usd, Window};

use super::totals::{BUCKET_MS, Totals};
use crate::store::Store;

/// What a report can be grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Dimension {
    Agent,
    Caller,
    Team,
    Skill,
    Stage,
    Day,
}

impl Dimension {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Caller => "caller",
            Self::Team => "team",
            Self::Skill => "skill",
            Self::Stage => "stage",
            Self::Day => "day",
        }
    }
}

/// One end of a range: a whole local day, or an instant.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Bound {
    Day(Date),
    Instant(Timestamp),
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a day such as 2026-12-01, or a time such as 2026-12-01T09:15:00Z";
        if !text.contains(':') {
            return text.parse().map(Self::Day).map_err(|_| EXPECTED);
        }
        match text.parse::<Timestamp>().map_err(|_| EXPECTED)? {
            time if time.as_nanosecond() % (i128::from(BUCKET_MS) * 1_000_000) == 0 => {
                Ok(Self::Instant(time))
            }
            _ => Err("usage is summed in quarters of an hour, so a time must be on one"),
        }
    }
}

/// From the start of `from` to the end of `to`.
pub(crate) fn window(
    from: Option<Bound>,
    to: Option<Bound>,
    zone: &TimeZone,
) -> anyhow::Result<Window> {
    let start_of = |day: Date| day.to_zoned_datetime(zone.clone()).map(|start| start.timestamp());
    let start = match from {
        Some(Bound::Day(day)) => start_of(day)?,
        Some(Bound::Instant(time)) => time,
        None => Window::FOREVER.start,
    };
    let end = match to {
        Some(Bound::Day(day)) => start_of(day.tomorrow()?)?,
        Some(Bound::Instant(time)) => time,
        None => Window::FOREVER.end,
    };
    anyhow::ensure!(start < end, "the range ends before it starts");
    Ok(Window { start, end })
}

pub(crate) struct Report {
    pub(crate) by: Vec<Dimension>,
    /// Each group's names, in the order of `by`, and its totals.
    pub(crate) rows: Vec<(Vec<String>, Totals)>,
}

impl Report {
    pub(crate) async fn build(
        store: &dyn Store,
        asked: &[Dimension],
        window: Window,
        zone: &TimeZone,
    ) -> anyhow::Result<Self> {
        // Skills of different agents may share a name.
        let with_agent = |dimension: &Dimension| match dimension {
            Dimension::Skill => vec![Dimension::Agent, Dimension::Skill],
            other => vec![*other],
        };
        let mut by = Vec::new();
        for dimension in asked.iter().flat_map(with_agent) {
            if !by.contains(&dimension) {
                by.push(dimension);
            }
        }

        let groups: BTreeMap<_, _> = store.totals(by.clone(), window, zone.clone()).await?;
        let mut rows: Vec<_> = groups.into_iter().collect();
        if !by.contains(&Dimension::Day) {
            rows.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.cost_nanos));
        }
        Ok(Self { by, rows })
    }

    pub(crate) fn total(&self) -> Totals {
        let mut total = Totals::default();
        self.rows.iter().for_each(|(_, totals)| total.add(totals.clone()));
        total
    }

    pub(crate) fn to_json(&self) -> Value {
        let row = |(names, totals): &(Vec<String>, Totals)| {
            let name =
                |name: &String| if name.is_empty() { Value::Null } else { name.as_str().into() };
            let names =
                self.by.iter().map(|dimension| dimension.name()).zip(names.iter().map(name));
            object(names.chain(figures(totals)))
        };
        json!({"rows": self.rows.iter().map(row).collect::<Vec<_>>(), "total": object(figures(&self.total()))})
    }
}

fn object(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Map<String, Value> {
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The cost of a group, which is unknown if none of its calls had a price.
pub(crate) fn cost(totals: &Totals) -> Option<Usd> {
    (totals.unpriced == 0 || totals.unpriced < totals.attempts)
        .then_some(Usd::from_nanos(totals.cost_nanos))
}

/// A row's figures, by the names that JSON and CSV give them.
pub(crate) fn figures(totals: &Totals) -> [(&'static str, Value); 13] {
    [
        ("requests", totals.requests.into()),
        ("input_tokens", totals.input_tokens.into()),
        ("output_tokens", totals.output_tokens.into()),
        ("cost_usd", json!(cost(totals))),
        ("cached_input_tokens", totals.cached_input_tokens.into()),
        ("cache_write_tokens", totals.cache_write_tokens.into()),
        ("attempts", totals.attempts.into()),
        ("errors", totals.errors.into()),
        ("estimated", totals.estimated.into()),
        ("unpriced", totals.unpriced.into()),
        ("p50_ms", totals.latency.percentile_ms(50).into()),
        ("p95_ms", totals.latency.percentile_ms(95).into()),
        ("p99_ms", totals.latency.percentile_ms(99).into()),
    ]
}
