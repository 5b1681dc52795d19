//! Times as the store keeps them, in milliseconds since 1970.

use std::time::Duration;

use jiff::Timestamp;

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn ms_after(wait: Duration) -> i64 {
    now_ms().saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

pub fn time_until(time_ms: i64) -> Duration {
    Duration::from_millis(time_ms.saturating_sub(now_ms()).try_into().unwrap_or(0))
}

/// The time that was `age` ago.
pub fn ago_ms(age: Duration) -> i64 {
    now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
