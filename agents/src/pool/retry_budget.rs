//! Keeps retries to a fraction of requests, so that an outage is not multiplied.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The retries that a caller may make in a burst.
const RESERVE: f64 = 10.0;
const EARNED_PER_REQUEST: f64 = 0.2;
const EARNED_PER_SECOND: f64 = 1.0;

/// One agent's. Each caller has its own, so that none can spend another's.
#[derive(Default)]
pub struct RetryBudget(Mutex<HashMap<String, Debt>>);

struct Debt {
    retries: f64,
    since: Instant,
}

impl Debt {
    fn left(&self) -> f64 {
        (self.retries - self.since.elapsed().as_secs_f64() * EARNED_PER_SECOND).max(0.0)
    }
}

impl RetryBudget {
    /// Notes a request's first attempt.
    pub fn deposit(&self, caller: &str) {
        if let Some(debt) = self.0.lock().get_mut(caller) {
            debt.retries -= EARNED_PER_REQUEST;
        }
    }

    /// Takes one retry, if there is one.
    pub fn withdraw(&self, caller: &str) -> bool {
        let mut debts = self.0.lock();
        debts.retain(|_, debt| debt.left() > 0.0);
        let retries = debts.get(caller).map_or(0.0, Debt::left) + 1.0;
        if retries <= RESERVE {
            debts.insert(caller.to_owned(), Debt { retries, since: Instant::now() });
        }
        retries <= RESERVE
    }
}
