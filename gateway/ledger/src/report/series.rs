//! Usage over time, for charts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use usher_policies::Window;
use usher_store::Store;
use utoipa::ToSchema;

use super::store::ReportStore;
use super::{Dimension, Figures, Group, Question, Selection, Step, Steps};
use crate::totals::{BUCKET_MS, Totals, bucket_of};

/// As many as a chart can tell apart by colour.
const GROUPS: usize = 7;
const MAX_POINTS: usize = 1000;
const HOUR_MS: i64 = 4 * BUCKET_MS;
const SHORTEST_SPAN_MS: i64 = 3 * HOUR_MS;

/// What picks the groups that are shown.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    #[default]
    Cost,
    Tokens,
    Requests,
    Errors,
}

/// Usage over time. The range is cut to the time from the first call ever until now.
#[derive(Serialize, ToSchema)]
pub struct Series {
    step: Step,
    /// The start of each step, with the zone's offset.
    times: Vec<String>,
    /// Each step's figures for all groups, shown or not.
    total: Vec<Figures>,
    /// The seven largest groups.
    groups: Vec<GroupSeries>,
}

#[derive(Serialize, ToSchema)]
struct GroupSeries {
    #[serde(flatten)]
    group: Group,
    points: Vec<Figures>,
}

#[derive(Debug, thiserror::Error)]
#[error("that is more than {MAX_POINTS} points; ask for a longer step or a shorter range")]
pub struct TooManyPoints;

impl Series {
    pub async fn build(
        store: &Store,
        Selection { window, zone, filters }: Selection,
        split: Option<Dimension>,
        rank: Rank,
        step: Option<Step>,
    ) -> anyhow::Result<Self> {
        let timeline = Timeline::new(window, zone, store.first_use().await?, step)?;
        let Timeline { steps, starts } = &timeline;

        let points = |totals: Option<BTreeMap<i64, Totals>>| {
            let totals = totals.unwrap_or_default();
            let point = |start| totals.get(start).unwrap_or(&Totals::default()).into();
            starts.iter().map(point).collect::<Vec<Figures>>()
        };
        let by = Dimension::qualified(split.as_slice());
        let whole = Question::new(by.clone(), filters, window);
        let over_time = Question { steps: Some(steps.clone()), ..whole.clone() };
        let mut groups = Vec::new();
        if split.is_some() {
            let largest = largest(store, whole, rank).await?;
            let only = Some(largest.iter().cloned().collect());
            let mut answer = store.totals(Question { only, ..over_time.clone() }).await?;
            groups.extend(largest.iter().map(|names| GroupSeries {
                group: Group::new(&by, names),
                points: points(answer.remove(names)),
            }));
        }
        // Read last, so that under traffic it is never less than its parts.
        let total = store.totals(Question { by: Vec::new(), ..over_time }).await?;
        let total = points(total.into_values().next());
        Ok(Self { step: steps.step, times: timeline.times()?, total, groups })
    }
}

/// The steps of a chart.
pub struct Timeline {
    pub steps: Steps,
    pub starts: Vec<i64>,
}

impl Timeline {
    /// `window` is cut to the time from `first_ms` until now. The default step suits what is left.
    pub fn new(
        window: Window,
        zone: TimeZone,
        first_ms: Option<i64>,
        step: Option<Step>,
    ) -> anyhow::Result<Self> {
        let now = bucket_of(Timestamp::now().as_millisecond()) + BUCKET_MS;
        let end = window.end.as_millisecond().min(now);
        let first_ms = first_ms.unwrap_or(end).min(end - SHORTEST_SPAN_MS);
        let start = window.start.as_millisecond().max(first_ms);
        let steps = Steps { step: step.unwrap_or_else(|| step_for(end - start)), zone };
        Ok(Self { starts: starts(&steps, start, end)?, steps })
    }

    /// The start of each step, with the zone's offset.
    pub fn times(&self) -> anyhow::Result<Vec<String>> {
        let local = |start: &i64| {
            let time = Timestamp::from_millisecond(*start)?;
            Ok(time.display_with_offset(self.steps.zone.to_offset(time)).to_string())
        };
        self.starts.iter().map(local).collect()
    }
}

fn step_for(span_ms: i64) -> Step {
    match span_ms / HOUR_MS {
        ..=12 => Step::Quarter,
        13..=96 => Step::Hour,
        97..=2400 => Step::Day,
        2401..=17_500 => Step::Week,
        _ => Step::Month,
    }
}

fn starts(steps: &Steps, mut time: i64, end: i64) -> anyhow::Result<Vec<i64>> {
    let mut starts = Vec::new();
    while time < end {
        anyhow::ensure!(starts.len() < MAX_POINTS, TooManyPoints);
        let step = steps.around(time)?;
        starts.push(step.start);
        time = step.end;
    }
    Ok(starts)
}

async fn largest(
    store: &Store,
    question: Question,
    rank: Rank,
) -> anyhow::Result<Vec<Vec<String>>> {
    let size = |totals: &Totals| match rank {
        Rank::Cost => totals.cost_nanos,
        Rank::Tokens => totals.input_tokens.saturating_add(totals.output_tokens),
        Rank::Requests => totals.requests,
        Rank::Errors => totals.errors,
    };
    let groups = store.totals(question).await?.into_iter();
    let mut ranked: Vec<_> =
        groups.map(|(names, steps)| (Reverse(size(&Totals::sum(steps.values()))), names)).collect();
    ranked.sort();
    Ok(ranked.into_iter().take(GROUPS).map(|(_, names)| names).collect())
}
