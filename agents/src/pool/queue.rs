//! Permits for an agent's endpoints, and the queue for them. A freed permit goes straight to the first
//! call that can use it. Senders take turns, so none can keep the others out.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use usher_fair::FairQueue;

use super::Endpoint;

/// One endpoint's calls in flight. It changes only under its queue's lock.
#[derive(Default)]
pub(super) struct Load(AtomicU32);

impl Load {
    pub(super) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

pub(super) struct Queue(Mutex<FairQueue<Waiter>>);

struct Waiter {
    /// The endpoints that would do, and their caps.
    suited: Vec<(Arc<Load>, u32)>,
    turn: oneshot::Sender<Permit>,
}

/// A call's right to an endpoint, until it is dropped.
pub struct Permit {
    queue: Arc<Queue>,
    load: Arc<Load>,
}

fn cap(endpoint: &Endpoint) -> u32 {
    endpoint.config.max_concurrent.unwrap_or(u32::MAX)
}

pub(super) fn is_free(endpoint: &Endpoint) -> bool {
    endpoint.load.get() < cap(endpoint)
}

impl Default for Queue {
    fn default() -> Self {
        Self(Mutex::new(FairQueue::new(0)))
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        let mut waiters = self.0.lock();
        waiters.retain(|waiter| !waiter.turn.is_closed());
        waiters.len()
    }

    pub(super) async fn take(
        self: &Arc<Self>,
        sender: &str,
        suited: &[&Endpoint],
        size: usize,
        wait: Duration,
    ) -> Option<Permit> {
        let turn = {
            let mut waiters = self.0.lock();
            let free = suited.iter().filter(|endpoint| is_free(endpoint));
            if let Some(endpoint) = free.min_by_key(|endpoint| endpoint.load.get()) {
                endpoint.load.0.fetch_add(1, Relaxed);
                return Some(Permit { queue: Arc::clone(self), load: Arc::clone(&endpoint.load) });
            }
            waiters.retain(|waiter| !waiter.turn.is_closed());
            let (permit, turn) = oneshot::channel();
            let suited = suited.iter().map(|endpoint| (Arc::clone(&endpoint.load), cap(endpoint)));
            waiters.set_capacity(size);
            // The call that is shed learns of that when its channel closes.
            drop(waiters.push(sender, Waiter { suited: suited.collect(), turn: permit }));
            turn
        };
        timeout(wait, turn).await.ok()?.ok()
    }
}

impl Permit {
    pub(super) fn is_at(&self, load: &Arc<Load>) -> bool {
        Arc::ptr_eq(&self.load, load)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut waiters = self.queue.0.lock();
        waiters.retain(|waiter| !waiter.turn.is_closed());
        let fits = |(load, cap): &(Arc<Load>, u32)| self.is_at(load) && load.get() <= *cap;
        let Some(next) = waiters.pop_where(|waiter| waiter.suited.iter().any(fits)) else {
            self.load.0.fetch_sub(1, Relaxed);
            return;
        };
        // If that call has just left, the permit is dropped again, and needs the lock.
        drop(waiters);
        drop(next.turn.send(Self { queue: Arc::clone(&self.queue), load: Arc::clone(&self.load) }));
    }
}
