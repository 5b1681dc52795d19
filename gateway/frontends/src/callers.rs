//! Each caller's share of the connections, of the I/O threads' time, and of the store's readers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::yield_now;
use usher_fair::{FairPool, Reservation};
use usher_pipeline::Error;

/// A caller with more requests in flight than this could fill the I/O threads' queue.
const UNPACED_REQUESTS: u64 = 32;
/// What is stored can be counted only once it has been read, so few reads run at once.
const READS_AT_ONCE: usize = 4;

#[derive(Default)]
pub(crate) struct CallerShares {
    connections: FairPool,
    /// For the requests that may start in one round of the I/O threads.
    starts: Semaphores,
    reads: Arc<Semaphores>,
}

/// One request's place in its caller's share of the connections.
pub(crate) struct Place {
    caller: Arc<str>,
    reads: Arc<Semaphores>,
    _reservation: Reservation,
}

/// One for each caller, for as long as it is in use.
#[derive(Default)]
struct Semaphores(Mutex<HashMap<Arc<str>, Weak<Semaphore>>>);

impl Semaphores {
    async fn acquire(&self, caller: &Arc<str>, permits: usize) -> Option<OwnedSemaphorePermit> {
        let own = {
            let mut all = self.0.lock();
            all.get(caller).and_then(Weak::upgrade).unwrap_or_else(|| {
                let own = Arc::new(Semaphore::new(permits));
                all.retain(|_, other| other.strong_count() > 0);
                all.insert(Arc::clone(caller), Arc::downgrade(&own));
                own
            })
        };
        own.acquire_owned().await.ok()
    }
}

impl CallerShares {
    /// Takes a place for one request, and waits for its turn to start.
    pub(crate) async fn admit(
        &self,
        caller: &Arc<str>,
        max_connections: usize,
    ) -> Result<Place, Error> {
        let share = self.connections.share(caller);
        let mut reservation = share.reservation();
        if !reservation.resize(1, max_connections as u64) {
            return Err(Error::Unavailable("this caller has as many connections as it may"));
        }
        if share.in_use() > UNPACED_REQUESTS {
            let _turn =
                self.starts.acquire(caller, 2 * Handle::current().metrics().num_workers()).await;
            // The runtime polls its sockets, and runs what else is ready, before it comes back here.
            yield_now().await;
        }
        Ok(Place {
            caller: Arc::clone(caller),
            reads: Arc::clone(&self.reads),
            _reservation: reservation,
        })
    }
}

impl Place {
    pub(crate) async fn turn_to_read(&self) -> Option<OwnedSemaphorePermit> {
        self.reads.acquire(&self.caller, READS_AT_ONCE).await
    }
}
