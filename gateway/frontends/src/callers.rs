//! Each caller's share of the connections, and of the I/O threads' time.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::yield_now;
use usher_fair::{FairPool, Reservation};
use usher_pipeline::Error;

/// A caller with more requests in flight than this could fill the I/O threads' queue.
const UNPACED_REQUESTS: u64 = 32;

#[derive(Default)]
pub(crate) struct CallerShares {
    connections: FairPool,
    /// For each busy caller: how many of its requests may start in one round of the I/O threads.
    rounds: Mutex<HashMap<Arc<str>, Weak<Semaphore>>>,
}

impl CallerShares {
    /// Takes a place for one request, and waits for its turn to start.
    pub(crate) async fn admit(
        &self,
        caller: &Arc<str>,
        max_connections: usize,
    ) -> Result<Reservation, Error> {
        let share = self.connections.share(caller);
        let mut place = share.reservation();
        if !place.resize(1, max_connections as u64) {
            return Err(Error::Unavailable("this caller has as many connections as it may"));
        }
        if share.in_use() > UNPACED_REQUESTS {
            let round = self.round_of(caller);
            let _turn = round.acquire().await;
            // The runtime polls its sockets, and runs what else is ready, before it comes back here.
            yield_now().await;
        }
        Ok(place)
    }

    fn round_of(&self, caller: &Arc<str>) -> Arc<Semaphore> {
        let mut rounds = self.rounds.lock();
        rounds.get(caller).and_then(Weak::upgrade).unwrap_or_else(|| {
            let round = Arc::new(Semaphore::new(2 * Handle::current().metrics().num_workers()));
            rounds.retain(|_, round| round.strong_count() > 0);
            rounds.insert(Arc::clone(caller), Arc::downgrade(&round));
            round
        })
    }
}
