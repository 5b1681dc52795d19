//! Places at an agent's endpoints, and the queue for them. A freed place goes straight to the first
//! call that can use it. Senders take turns, so none can keep the others out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Member;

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
    turn: oneshot::Sender<Seat>,
}

/// A call's place at an endpoint, until it is dropped.
pub struct Seat {
    queue: Arc<Queue>,
    load: Arc<Load>,
}

fn cap(member: &Member) -> u32 {
    member.site.max_concurrent.unwrap_or(u32::MAX)
}

pub(super) fn is_free(member: &Member) -> bool {
    member.load.get() < cap(member)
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
        suited: &[&Member],
        size: usize,
        wait: Duration,
    ) -> Option<Seat> {
        let turn = {
            let mut waiters = self.0.lock();
            let free = suited.iter().filter(|member| is_free(member));
            if let Some(member) = free.min_by_key(|member| member.load.get()) {
                member.load.0.fetch_add(1, Relaxed);
                return Some(Seat { queue: Arc::clone(self), load: Arc::clone(&member.load) });
            }
            waiters.retain(|waiter| !waiter.turn.is_closed());
            let (seat, turn) = oneshot::channel();
            let suited = suited.iter().map(|member| (Arc::clone(&member.load), cap(member)));
            let place = fair_place(waiters.iter().map(|waiter| &*waiter.sender), sender);
            waiters.insert(
                place,
                Waiter { sender: sender.to_owned(), suited: suited.collect(), turn: seat },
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

impl Seat {
    pub(super) fn is_at(&self, load: &Arc<Load>) -> bool {
        Arc::ptr_eq(&self.load, load)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut waiters = self.queue.0.lock();
        waiters.retain(|waiter| !waiter.turn.is_closed());
        let fits = |(load, cap): &(Arc<Load>, u32)| self.is_at(load) && load.get() <= *cap;
        let next = waiters.iter().position(|waiter| waiter.suited.iter().any(fits));
        let Some(next) = next.and_then(|position| waiters.remove(position)) else {
            self.load.0.fetch_sub(1, Relaxed);
            return;
        };
        // If that call has just left, the seat is dropped again, and needs the lock.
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
