//! Values that the policy writes as text: rates, durations, sizes, zones and addresses.
//!
//! No error here repeats the text, since a misplaced `${VAR}` could have put a secret in it.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;

/// Implements `Deserialize` through `FromStr`, and `JsonSchema` as given.
macro_rules! written_as_text {
    ($type:ty, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.trim().parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use written_as_text;

const LONGEST_WAIT: Duration = Duration::from_secs(30 * 24 * 3600);

/// So many in a period, with a burst of the same size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// How many.
    pub count: NonZeroU32,
    /// In how long.
    pub period: Duration,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a rate such as 600/min, 10/s, 1000/hour or 50/10s";
        let text = text.replace([' ', '_'], "").to_lowercase();
        let (count, period) = text.split_once('/').ok_or(EXPECTED)?;
        let count: u64 = count.parse().map_err(|_| EXPECTED)?;
        let count = u32::try_from(count).ok().and_then(NonZeroU32::new);
        let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let Wait(period) = format!("{one}{period}").parse().map_err(|_| EXPECTED)?;
        Ok(Self { count: count.ok_or("a rate's count is from 1 to 4294967295")?, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.as_millis() {
            1000 => write!(f, "{}/s", self.count),
            60_000 => write!(f, "{}/min", self.count),
            3_600_000 => write!(f, "{}/hour", self.count),
            86_400_000 => write!(f, "{}/day", self.count),
            _ => write!(f, "{}/{}", self.count, humantime::format_duration(self.period)),
        }
    }
}

written_as_text!(Rate, {"type": "string", "examples": ["600/min", "10/s"]});

/// A length of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait(pub Duration);

impl FromStr for Wait {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match humantime::parse_duration(text) {
            Ok(wait) if (Duration::from_millis(1)..=LONGEST_WAIT).contains(&wait) => Ok(Self(wait)),
            Ok(_) => Err("a duration is from 1ms to 30 days"),
            Err(_) => Err("expected a duration with its unit, such as 500ms, 30s or 5min"),
        }
    }
}

written_as_text!(Wait, {"type": "string", "examples": ["500ms", "30s", "5min"]});

/// How long something is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Age(pub Duration);

impl FromStr for Age {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const CENTURY: u64 = 100 * 366 * 24 * 3600;
        // `3m` is minutes to the library, and months to most who write a retention.
        if text.strip_suffix('m').is_some_and(|number| number.trim().parse::<f32>().is_ok()) {
            return Err("write `min` or `months`, whichever you mean");
        }
        let age = humantime::parse_duration(text)
            .ok()
            .filter(|age| (1..=CENTURY).contains(&age.as_secs()));
        age.map(Self).ok_or("expected from 1s to 100years, with its unit, such as 12h or 90d")
    }
}

written_as_text!(Age, {"type": "string", "examples": ["12h", "7d", "90d"]});

/// A share, from 0 to 100.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number| (0.0..=100.0).contains(number));
        number.map(Self).ok_or("expected from 0% to 100%, with the sign, such as 80%")
    }
}

written_as_text!(Percent, {"type": "string", "examples": ["80%"]});

/// A size in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteCount(pub u64);

impl FromStr for ByteCount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
        size.filter(|size| (1..=1 << 40).contains(size))
            .map(Self)
            .ok_or("expected a size such as 32MiB")
    }
}

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .iter()
            .find(|(bits, _)| self.0.trailing_zeros() >= *bits)
        {
            Some((bits, unit)) => write!(f, "{} {unit} ({} bytes)", self.0 >> bits, self.0),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

written_as_text!(ByteCount, {"type": ["string", "integer"], "examples": ["32MiB"]});

/// A time zone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a time zone such as UTC, Asia/Tokyo or +05:30";
        if !text.starts_with(['+', '-']) {
            return TimeZone::get(text).map(Self).map_err(|_| EXPECTED);
        }
        let zone = jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(text)
            .map_err(|_| EXPECTED)?;
        // Spend is summed in quarters of an hour, so a window must start on one.
        let is_aligned = zone.to_fixed_offset().is_ok_and(|offset| offset.seconds() % 900 == 0);
        is_aligned.then_some(Self(zone)).ok_or("an offset must be a multiple of 15 minutes")
    }
}

written_as_text!(Zone, {"type": "string", "examples": ["UTC", "Asia/Tokyo", "+05:30"]});

/// An address to listen on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = text.replace("localhost:", "127.0.0.1:").parse();
        address.map(Self).map_err(|_| "expected an address and port, such as 127.0.0.1:8080")
    }
}

written_as_text!(Address, {"type": "string", "examples": ["127.0.0.1:8080", "0.0.0.0:8080"]});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_rates_as_people_write_them() {
        for text in ["600/min", "600/m", "600 / Minute", "600/60s", "6_00/1min"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), "600/min", "{text}");
        }
        for text in ["600", "0/min", "-1/s", "1.5/s", "5/", "5/0s", "5/fortnight", "9999999999/s"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_rate_survives_printing(count: NonZeroU32, millis in 1..100_000_000u64) {
            let rate = Rate { count, period: Duration::from_millis(millis) };
            prop_assert_eq!(rate.to_string().parse(), Ok(rate));
        }
    }
}
