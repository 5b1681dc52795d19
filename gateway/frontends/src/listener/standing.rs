//! How long a connection may wait for a request, and whether it has a place under `max_connections`.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than the 60 s of common load balancers, so that they close first.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// How long a connection beyond `max_connections` has to ask for its 503.
const EXCESS_PATIENCE: Duration = Duration::from_secs(1);

/// Decides when an idle connection gives way to another.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seniority {
    /// It is beyond `max_connections`, and so has no place to give.
    Excess,
    /// It has had no request.
    New,
    Used,
}

pub(super) struct Standing {
    pub(super) seniority: Seniority,
    /// When the next head must have arrived.
    pub(super) deadline: Instant,
    since: Instant,
}

impl Standing {
    /// Of a connection that was just accepted. `patience` covers its handshakes and its first head.
    pub(super) fn new(patience: Duration) -> Self {
        let since = Instant::now();
        Self { seniority: Seniority::New, deadline: since + patience, since }
    }

    /// Of a connection whose request was just answered.
    pub(super) fn used() -> Self {
        Self { seniority: Seniority::Used, ..Self::new(IDLE_TIMEOUT) }
    }

    /// Leaves a new connection only the rest of its first second, in which to ask for its 503.
    pub(super) fn lose_place(&mut self) {
        self.seniority = Seniority::Excess;
        self.deadline = self.deadline.min(self.since + EXCESS_PATIENCE);
    }

    pub(super) fn is_excess(&self) -> bool {
        self.seniority == Seniority::Excess
    }
}
