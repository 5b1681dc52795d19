//! Pauses between tries.

use std::time::Duration;

/// Doubles with each `round`, up to `most`. The jitter keeps tasks that failed together apart.
pub(crate) fn backoff(first: Duration, most: Duration, round: u32) -> Duration {
    first.saturating_mul(1 << round.min(16)).min(most).mul_f32(0.75 + 0.25 * fastrand::f32())
}
