//! A leaky bucket that can refund, for limits whose true amount is known only afterwards.

use std::time::Duration;

use usher_policies::Rate;

use crate::Gauge;

/// It stores what is used, not what is left, so a new rate keeps the count.
#[derive(Debug, Default)]
pub struct Bucket {
    used: f64,
    updated: Duration,
}

fn capacity(rate: Rate) -> f64 {
    f64::from(rate.count.get())
}

fn time_to_drain(amount: f64, rate: Rate) -> Duration {
    let seconds = amount.max(0.0) / capacity(rate) * rate.period.as_secs_f64();
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl Bucket {
    /// A bucket with `used` already taken, for a count that is kept elsewhere, such as in Redis.
    pub fn holding(used: f64) -> Self {
        Self { used, ..Self::default() }
    }

    pub(crate) fn drain(&mut self, rate: Rate, now: Duration) {
        let periods = now.saturating_sub(self.updated).div_duration_f64(rate.period);
        self.used = (self.used - periods * capacity(rate)).max(0.0);
        self.updated = now;
    }

    /// How long until `amount` fits, or `None` if it fits now.
    pub fn wait_for(&self, amount: u64, rate: Rate) -> Option<Duration> {
        let excess = self.used + amount as f64 - capacity(rate);
        (excess > 0.0).then(|| time_to_drain(excess, rate))
    }

    /// Takes `amount`, even beyond the capacity. The debt then delays later calls.
    pub(crate) fn take(&mut self, amount: u64) {
        self.used += amount as f64;
    }

    pub(crate) fn refund(&mut self, amount: u64) {
        self.used = (self.used - amount as f64).max(0.0);
    }

    /// Its state, for the rate limit headers.
    pub fn gauge(&self, rate: Rate) -> Gauge {
        let remaining = (capacity(rate) - self.used) as u32;
        Gauge { limit: rate.count.get(), remaining, reset: time_to_drain(self.used, rate) }
    }
}
