//! Budget windows, computed from the clock and the zone. No job resets anything.

use std::fmt;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How often a budget starts afresh.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    /// On the hour.
    Hour,
    /// At midnight.
    Day,
    /// On Monday.
    Week,
    /// On the first of the month.
    Month,
    /// Never.
    Lifetime,
}

impl Period {
    /// Its name in the policy.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Lifetime => "lifetime",
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hour => "an hour",
            Self::Day => "a day",
            Self::Week => "a week",
            Self::Month => "a month",
            Self::Lifetime => "in all",
        })
    }
}

/// A period in a time zone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Calendar {
    /// The length of a window.
    pub period: Period,
    /// The zone whose midnight starts a day.
    pub zone: TimeZone,
}

/// From `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// The first instant.
    pub start: Timestamp,
    /// The first instant of the next window.
    pub end: Timestamp,
}

impl Window {
    /// All of time.
    pub const FOREVER: Self = Self { start: Timestamp::MIN, end: Timestamp::MAX };

    /// Whether `time` is in this window.
    pub fn contains(&self, time: Timestamp) -> bool {
        self.start <= time && time < self.end
    }
}

impl Calendar {
    /// The window that `time` is in.
    pub fn window(&self, time: Timestamp) -> Window {
        // Only the edges of the year 9999 can fail, and there the strictest answer will do.
        self.try_window(time).unwrap_or(Window::FOREVER)
    }

    fn try_window(&self, time: Timestamp) -> Result<Window, jiff::Error> {
        let local = self.zone.to_datetime(time);
        let today = local.date();
        let (first_day, length) = match self.period {
            Period::Lifetime => return Ok(Window::FOREVER),
            Period::Hour => {
                let seconds = 60 * i64::from(local.minute()) + i64::from(local.second());
                let start =
                    time.checked_sub(SignedDuration::new(seconds, local.subsec_nanosecond()))?;
                return Ok(Window { start, end: start.checked_add(1.hour())? });
            }
            Period::Day => (today, 1.day()),
            Period::Week => {
                (today.checked_sub(today.weekday().to_monday_zero_offset().days())?, 1.week())
            }
            Period::Month => (today.first_of_month(), 1.month()),
        };
        let start_of =
            |day: Date| day.to_zoned_datetime(self.zone.clone()).map(|start| start.timestamp());
        Ok(Window { start: start_of(first_day)?, end: start_of(first_day.checked_add(length)?)? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn window(period: Period, zone: &str, time: &str) -> String {
        let window =
            Calendar { period, zone: TimeZone::get(zone).unwrap() }.window(time.parse().unwrap());
        format!("{} {}", window.start, window.end)
    }

    #[test]
    fn windows_follow_the_local_calendar() {
        let hour = window(Period::Hour, "Asia/Kolkata", "2026-06-01T10:10:00Z");
        assert_eq!(hour, "2026-06-01T09:30:00Z 2026-06-01T10:30:00Z");
        let short_day = window(Period::Day, "America/New_York", "2026-03-08T12:00:00Z");
        assert_eq!(short_day, "2026-03-08T05:00:00Z 2026-03-09T04:00:00Z");
        let week = window(Period::Week, "UTC", "2026-12-27T23:59:59Z");
        assert_eq!(week, "2026-12-21T00:00:00Z 2026-12-28T00:00:00Z");
        let month = window(Period::Month, "Asia/Tokyo", "2026-12-31T15:00:00Z");
        assert_eq!(month, "2026-12-31T15:00:00Z 2027-01-31T15:00:00Z");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn windows_tile_time_on_quarter_hours(
            period in select(&[Period::Hour, Period::Day, Period::Week, Period::Month]),
            zone in select(&["UTC", "America/Santiago", "Asia/Kathmandu", "Europe/Berlin", "America/Havana"]),
            second in 1_700_000_000..2_000_000_000_i64,
        ) {
            let calendar = Calendar { period, zone: TimeZone::get(zone).unwrap() };
            let time = Timestamp::new(second, 5).unwrap();
            let window = calendar.window(time);
            prop_assert!(window.contains(time));
            prop_assert_eq!(calendar.window(window.end).start, window.end);
            prop_assert_eq!(window.start.as_nanosecond() % 900_000_000_000, 0);
        }
    }
}
