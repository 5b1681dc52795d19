//! The range and filters of a report, as a command line or a URL's query gives them.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;
use usher_policies::{Window, Zone};
use utoipa::IntoParams;

use super::dimension::TAG_PREFIX;
use super::{Dimension, Filters};
use crate::totals::BUCKET_MS;

#[derive(Clone)]
pub struct Selection {
    pub window: Window,
    pub zone: TimeZone,
    pub filters: Filters,
}

impl Selection {
    /// Refuses a range that sums cannot answer. Lists take any.
    pub fn for_sums(self) -> Result<Self, &'static str> {
        let is_edge = |time: Timestamp| {
            [Timestamp::MIN, Timestamp::MAX].contains(&time)
                || time.as_nanosecond() % (i128::from(BUCKET_MS) * 1_000_000) == 0
        };
        let is_summed = is_edge(self.window.start) && is_edge(self.window.end);
        is_summed
            .then_some(self)
            .ok_or("usage is summed in quarters of an hour, so a time must be on one")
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
        let bound = match text.contains(':') {
            true => text.parse().map(Self::Instant),
            false => text.parse().map(Self::Day),
        };
        bound.map_err(
            |_| "expected a day such as 2026-12-01, or a time such as 2026-12-01T09:15:00Z",
        )
    }
}

/// From the start of `from` to the end of `to`. A day beyond any call's is the start or the end of time.
pub fn window(from: Option<Bound>, to: Option<Bound>, zone: &TimeZone) -> anyhow::Result<Window> {
    let start_of = |day: Date| match day.to_zoned_datetime(zone.clone()) {
        _ if day.year() < 1970 => Timestamp::MIN,
        start => start.map_or(Timestamp::MAX, |start| start.timestamp()),
    };
    let start = match from {
        Some(Bound::Day(day)) => start_of(day),
        Some(Bound::Instant(time)) => time,
        None => Timestamp::MIN,
    };
    let end = match to {
        Some(Bound::Day(day)) => day.tomorrow().map_or(Timestamp::MAX, start_of),
        Some(Bound::Instant(time)) => time,
        None => Timestamp::MAX,
    };
    anyhow::ensure!(start < end, "the range ends before it starts");
    Ok(Window { start, end })
}

/// An empty name selects the calls that have none, such as no team.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SelectionQuery {
    /// The first day, such as 2026-12-01, or a time. For sums, that must be on a quarter of an hour.
    from: Option<String>,
    /// The last day, or the time at which the range ends.
    to: Option<String>,
    /// The zone that days are counted in. The default is the policy's.
    timezone: Option<String>,
    agent: Option<String>,
    model: Option<String>,
    skill: Option<String>,
    stage: Option<String>,
    caller: Option<String>,
    team: Option<String>,
    user: Option<String>,
    key: Option<String>,
    /// A tag's value, with its name in place of NAME. There may be several.
    #[serde(flatten)]
    #[param(rename = "tag:NAME", value_type = Option<String>)]
    others: BTreeMap<String, String>,
}

impl SelectionQuery {
    /// The name under which the API's description lists a parameter.
    pub fn described_name(name: &str) -> &str {
        if name.starts_with(TAG_PREFIX) { "tag:NAME" } else { name }
    }

    pub fn resolve(self, default_zone: &TimeZone) -> Result<Selection, String> {
        let zone = parsed::<Zone>("timezone", self.timezone)?;
        let zone = zone.map_or_else(|| default_zone.clone(), |zone| zone.0);
        let window = window(parsed("from", self.from)?, parsed("to", self.to)?, &zone);
        let named = [
            (Dimension::Agent, self.agent),
            (Dimension::Model, self.model),
            (Dimension::Skill, self.skill),
            (Dimension::Stage, self.stage),
            (Dimension::Caller, self.caller),
            (Dimension::Team, self.team),
            (Dimension::User, self.user),
            (Dimension::Key, self.key),
        ];
        let mut filters: Filters =
            named.into_iter().filter_map(|(by, name)| Some((by, name?))).collect();
        for (tag, value) in self.others.into_iter().filter(|(name, _)| name.starts_with(TAG_PREFIX))
        {
            filters.push((tag.parse()?, value));
        }
        Ok(Selection { window: window.map_err(|error| error.to_string())?, zone, filters })
    }
}

fn parsed<T: FromStr<Err = &'static str>>(
    name: &str,
    text: Option<String>,
) -> Result<Option<T>, String> {
    text.map(|text| text.parse().map_err(|cause| format!("`{name}`: {cause}"))).transpose()
}
