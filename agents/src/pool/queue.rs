//! Permits for an agent's endpoints, and the queue for them. A freed permit goes straight to the first
//! call that can use it. Senders take turns, so none can keep the others out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Endpoint;

/// One endpoint's calls in flight. It changes only under its queue's lock.
#[derive(Default)]
pub(super) struct Load(AtomicU32);

impl Load {
    pub(super) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Queue(Mutex<VecDeque<Waiter>>);

struct Waiter {
    sender: String,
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

/// Where a sender's next call goes: after as many of everyone else's as it will then have.
fn fair_place<'a>(
    mut waiting: impl ExactSizeIterator<Item = &'a str> + Clone,
    sender: &str,
) -> usize {
    let (own, end) = (waiting.clone().filter(|name| *name == sender).count(), waiting.len());
    let mut counts = HashMap::<&str, usize>::new();
    let is_beyond = |name| {
        let count = *counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        count > own + 1 && counts.get(sender).copied().unwrap_or(0) == own
    };
    waiting.position(is_beyond).unwrap_or(end)
}

/// The last call of the sender with the most waiting. The newcomer loses a tie.
fn place_to_shed<'a>(waiting: impl Iterator<Item = &'a str>, newcomer: &str) -> usize {
    let mut counts = HashMap::<&str, usize>::new();
    let ranked = waiting.enumerate().map(|(place, name)| {
        let count = *counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        (count, name == newcomer, place)
    });
    ranked.max().map_or(0, |(_, _, place)| place)
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.0.lock().iter().filter(|waiter| !waiter.turn.is_closed()).count()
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
            let place = fair_place(waiters.iter().map(|waiter| &*waiter.sender), sender);
            waiters.insert(
                place,
                Waiter { sender: sender.to_owned(), suited: suited.collect(), turn: permit },
            );
            if waiters.len() > size {
                let place = place_to_shed(waiters.iter().map(|waiter| &*waiter.sender), sender);
                waiters.remove(place);
            }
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
        let next = waiters.iter().position(|waiter| waiter.suited.iter().any(fits));
        let Some(next) = next.and_then(|position| waiters.remove(position)) else {
            self.load.0.fetch_sub(1, Relaxed);
            return;
        };
        // If that call has just left, the permit is dropped again, and needs the lock.
        drop(waiters);
        drop(next.turn.send(Self { queue: Arc::clone(&self.queue), load: Arc::clone(&self.load) }));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn senders_take_turns_and_each_keeps_its_own_order() {
        let mut queue = Vec::new();
        for call in ["a1", "a2", "a3", "b1", "b2", "c1", "a4"] {
            let place = super::fair_place(queue.iter().map(|call: &&str| &call[..1]), &call[..1]);
            queue.insert(place, call);
        }
        assert_eq!(queue, ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]);
    }

    #[test]
    fn the_sender_with_the_most_waiting_is_shed_wherever_it_stands() {
        assert_eq!(super::place_to_shed(["a", "c", "d", "a", "b"].into_iter(), "d"), 3);
        assert_eq!(super::place_to_shed(["a", "b", "b", "a"].into_iter(), "b"), 2);
    }
}
