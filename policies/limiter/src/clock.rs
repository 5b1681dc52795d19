//! A clock that tests can move.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// A wall clock and a monotonic clock.
pub trait Clock: Send + Sync {
    /// The wall clock, for budget windows.
    fn now(&self) -> Timestamp;

    /// Time since some fixed moment, for rates. It never goes back.
    fn elapsed(&self) -> Duration;
}

/// The real clock.
#[derive(Debug)]
pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}
