//! Rate limits and budgets: the counters that outlive any one policy.

mod admission;
mod ask;
mod bucket;
mod clock;
mod counter;
mod gauge;
mod hold;
mod lease;
mod leasing;
#[cfg(test)]
mod leasing_tests;
mod limiter;
mod local;
mod pacer;
mod parents;
mod queue;
mod refusal;
mod renewal_queue;
mod scopes;
mod sizing;
mod spend;
mod state;
#[cfg(test)]
mod tests;
mod verdict;
mod waiting;
#[cfg(test)]
mod waiting_tests;

pub use self::ask::{Ask, Input, Origin, Output};
pub use self::bucket::Bucket;
pub use self::clock::{Clock, SystemClock};
pub use self::gauge::{Gauge, Gauges};
pub use self::hold::{Fence, Hold, Release, Slot};
pub use self::lease::{Balance, Decide, Lease, LeaseStore};
pub use self::limiter::Limiter;
pub use self::local::LocalLimiter;
pub use self::refusal::{Refusal, Shortfall, Unit};
pub use self::sizing::{LARGEST_ANSWER, SHORTEST_USEFUL_CAP};
pub use self::spend::{LedgerPosition, Settlement, SpendSource, Standing};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
