//! What a report asks of the store.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use usher_policies::{Calendar, Period, Window};
use utoipa::ToSchema;

use crate::totals::{BUCKET_MS, Totals, bucket_of};

/// Totals of the calls in `window` that pass every filter.
#[derive(Clone)]
pub struct Question {
    /// Any but [`Dimension::Day`], which is asked for with `steps`.
    pub by: Vec<Dimension>,
    pub filters: Filters,
    pub window: Window,
    pub steps: Option<Steps>,
}

/// An empty name stands for none, such as no team.
pub type Filters = Vec<(Dimension, String)>;

/// For each group's names, the totals of each step by its start, or of all time under 0.
pub type Answer = HashMap<Vec<String>, BTreeMap<i64, Totals>>;

/// What a report can be grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Agent,
    Model,
    Caller,
    Team,
    Skill,
    Stage,
    Day,
}

impl Dimension {
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Model => "model",
            Self::Caller => "caller",
            Self::Team => "team",
            Self::Skill => "skill",
            Self::Stage => "stage",
            Self::Day => "day",
        }
    }

    /// Each once, with the agent before a skill, since skills of different agents may share a name.
    pub(super) fn qualified(asked: &[Self]) -> Vec<Self> {
        let mut by = Vec::new();
        for dimension in asked {
            let agent = (*dimension == Self::Skill).then_some(Self::Agent);
            for dimension in agent.into_iter().chain([*dimension]) {
                if !by.contains(&dimension) {
                    by.push(dimension);
                }
            }
        }
        by
    }
}

/// The length of one point of a series.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Quarter,
    Hour,
    Day,
    Week,
    Month,
}

/// Time cut into steps, as one zone's clocks show them.
#[derive(Clone)]
pub struct Steps {
    pub step: Step,
    pub zone: TimeZone,
}

impl Steps {
    /// The step that holds `at_ms`.
    pub fn around(&self, at_ms: i64) -> anyhow::Result<std::ops::Range<i64>> {
        let period = match self.step {
            Step::Quarter => return Ok(bucket_of(at_ms)..bucket_of(at_ms) + BUCKET_MS),
            Step::Hour => Period::Hour,
            Step::Day => Period::Day,
            Step::Week => Period::Week,
            Step::Month => Period::Month,
        };
        let window = Calendar { period, zone: self.zone.clone() }
            .window(Timestamp::from_millisecond(at_ms)?);
        Ok(window.start.as_millisecond()..window.end.as_millisecond())
    }
}

/// One end of a range: a whole local day, or an instant.
#[derive(Debug, Clone, Copy)]
pub enum Bound {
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
pub fn window(from: Option<Bound>, to: Option<Bound>, zone: &TimeZone) -> anyhow::Result<Window> {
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
