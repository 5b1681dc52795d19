//! How much of a rate limit is left.

use std::time::Duration;

/// The state of a rate limit, for `x-ratelimit-*` headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gauge {
    /// The size of a full burst.
    pub limit: u32,
    /// How much of it is left.
    pub remaining: u32,
    /// How long until it is full again.
    pub reset: Duration,
}

/// The tightest limits that a request met.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gauges {
    /// On requests.
    pub requests: Option<Gauge>,
    /// On tokens.
    pub tokens: Option<Gauge>,
}

impl Gauges {
    /// Keeps whichever of each kind has less left.
    pub fn merge(&mut self, other: Self) {
        let tighter =
            |a: Option<Gauge>, b: Option<Gauge>| a.into_iter().chain(b).min_by_key(|g| g.remaining);
        self.requests = tighter(self.requests, other.requests);
        self.tokens = tighter(self.tokens, other.tokens);
    }
}
