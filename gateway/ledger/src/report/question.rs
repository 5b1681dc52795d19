//! What a report asks of the store.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use usher_policies::{Calendar, Period, Window};
use utoipa::ToSchema;

use super::{Dimension, Filters};
use crate::totals::{BUCKET_MS, Totals, bucket_of};

/// The most rows of an operator's report.
const MAX_ROWS: usize = 500_000;

/// Totals of the calls in `window` that pass every filter.
#[derive(Clone)]
pub struct Question {
    /// Any but days and months, which are asked for with `steps`.
    pub by: Vec<Dimension>,
    pub filters: Filters,
    pub window: Window,
    pub steps: Option<Steps>,
    /// The names of the groups that are wanted, if not all are.
    pub only: Option<HashSet<Vec<String>>>,
    pub max_rows: usize,
}

/// For each group's names, the totals of each step by its start, or of all time under 0.
pub type Answer = HashMap<Vec<String>, BTreeMap<i64, Totals>>;

#[derive(Debug, thiserror::Error)]
#[error("that is more than {0} rows; group by less, filter, or take a shorter range")]
pub struct TooManyRows(pub(super) usize);

impl Question {
    pub fn new(by: Vec<Dimension>, filters: Filters, window: Window) -> Self {
        Self { by, filters, window, steps: None, only: None, max_rows: MAX_ROWS }
    }

    pub(super) fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        self.by.iter().chain(self.filters.iter().map(|(dimension, _)| dimension))
    }

    pub(super) fn range_ms(&self) -> Range<i64> {
        self.window.start.as_millisecond()..self.window.end.as_millisecond()
    }

    pub(super) fn wants(&self, group: &[String]) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(group))
    }
}

/// Finds the step that holds a time. Times come mostly in order, so it caches the last step.
pub(super) struct StepFinder<'a> {
    steps: Option<&'a Steps>,
    last: Range<i64>,
}

impl<'a> StepFinder<'a> {
    pub(super) fn new(question: &'a Question) -> Self {
        Self { steps: question.steps.as_ref(), last: 0..0 }
    }

    pub(super) fn step_of(&mut self, time: i64) -> anyhow::Result<i64> {
        if let Some(steps) = self.steps.filter(|_| !self.last.contains(&time)) {
            self.last = steps.around(time)?;
        }
        Ok(self.last.start)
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
    pub fn around(&self, at_ms: i64) -> anyhow::Result<Range<i64>> {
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
