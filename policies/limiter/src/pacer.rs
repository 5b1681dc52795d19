//! The request rate of the pace step, on governor. Its checks only consume, which is all that
//! pacing needs.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::middleware::StateInformationMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use usher_policies::Rate;

use crate::{Clock, Gauge};

struct Elapsed(Arc<dyn Clock>);

impl governor::clock::Clock for Elapsed {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub(crate) struct Pacer {
    pub(crate) rate: Rate,
    limiter: RateLimiter<NotKeyed, InMemoryState, Elapsed, StateInformationMiddleware>,
}

impl Pacer {
    /// A pacer at `rate` that starts with as much used as `previous` had.
    pub(crate) fn new(rate: Rate, clock: &Arc<dyn Clock>, previous: Option<Self>) -> Self {
        let quota = Quota::with_period(rate.period / rate.count.get())
            .unwrap_or(Quota::per_second(NonZeroU32::MAX));
        let clock = Elapsed(Arc::clone(clock));
        let limiter =
            RateLimiter::new(quota.allow_burst(rate.count), InMemoryState::default(), clock);
        // governor tells its state only in the result of a check, which itself takes one.
        let used = previous.map_or(0, |previous| match previous.take() {
            Ok(gauge) => gauge.limit.saturating_sub(gauge.remaining + 1),
            Err((gauge, _)) => gauge.limit,
        });
        if let Some(used) = NonZeroU32::new(used) {
            drop(limiter.check_n(used.min(rate.count)));
        }
        Self { rate, limiter }
    }

    /// Takes one request, or says how long until one is free.
    pub(crate) fn take(&self) -> Result<Gauge, (Gauge, Duration)> {
        let limit = self.rate.count.get();
        let gauge = |remaining: u32| {
            let reset = self.rate.period / limit * limit.saturating_sub(remaining);
            Gauge { limit, remaining, reset }
        };
        match self.limiter.check() {
            Ok(state) => Ok(gauge(state.remaining_burst_capacity())),
            Err(refused) => {
                Err((gauge(0), refused.wait_time_from(self.limiter.clock().0.elapsed())))
            }
        }
    }
}
