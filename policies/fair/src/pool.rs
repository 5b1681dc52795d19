//! A bounded amount, of which each caller must leave some free for the others.
//!
//! The rule is the dynamic threshold of switches' buffers (Choudhury and Hahne, 1998). It needs no
//! list of callers and takes nothing back, and callers who all want more end up with equal shares.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

/// A caller may hold this many times what is free, so a lone one gets eight ninths of a pool.
const HELD_PER_FREE: u64 = 8;

/// Whether a caller may hold `own`, if all callers then hold `used` of `capacity`.
pub fn fits_share(own: u64, used: u64, capacity: u64) -> bool {
    capacity.checked_sub(used).is_some_and(|free| free >= own / HELD_PER_FREE)
}

/// Counts what callers hold. Its capacity comes with each request for more, since a reload may
/// change that. A clone is the same pool.
#[derive(Debug, Clone, Default)]
pub struct FairPool {
    used: Arc<AtomicU64>,
    callers: Arc<Mutex<HashMap<Arc<str>, Arc<AtomicU64>>>>,
}

/// One caller's part of a pool.
#[derive(Debug, Clone)]
pub struct Share {
    used: Arc<AtomicU64>,
    own: Arc<AtomicU64>,
}

/// An amount that is held until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    share: Share,
    amount: u64,
}

impl FairPool {
    /// The share of `caller`.
    pub fn share(&self, caller: &str) -> Share {
        let mut callers = self.callers.lock();
        let own = callers.get(caller).cloned().unwrap_or_else(|| {
            // Callers that hold nothing make room before the map would grow.
            if callers.len() == callers.capacity() {
                callers.retain(|_, own| Arc::strong_count(own) > 1);
            }
            Arc::clone(callers.entry(caller.into()).or_default())
        });
        Share { used: Arc::clone(&self.used), own }
    }

    /// What all callers hold.
    pub fn in_use(&self) -> u64 {
        self.used.load(Relaxed)
    }
}

impl Share {
    /// A reservation of nothing, which can grow.
    pub fn reservation(&self) -> Reservation {
        Reservation { share: self.clone(), amount: 0 }
    }

    /// Holds `amount` whatever the capacity, for what already exists and cannot be refused.
    pub fn overdraw(&self, amount: u64) -> Reservation {
        self.used.fetch_add(amount, Relaxed);
        self.own.fetch_add(amount, Relaxed);
        Reservation { share: self.clone(), amount }
    }

    /// What its caller holds.
    pub fn in_use(&self) -> u64 {
        self.own.load(Relaxed)
    }

    /// Whether its caller is within its share of `capacity`.
    pub fn has_room(&self, capacity: u64) -> bool {
        fits_share(self.in_use(), self.used.load(Relaxed), capacity)
    }
}

impl Reservation {
    /// What it holds.
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// Whose it is.
    pub fn share(&self) -> &Share {
        &self.share
    }

    /// Returns false, and stays as it is, if its caller's share has no room for `amount`.
    ///
    /// The only reservation in a pool may fill it, or else the largest could never be made.
    #[must_use]
    pub fn resize(&mut self, amount: u64, capacity: u64) -> bool {
        let Share { used, own } = &self.share;
        if amount > self.amount {
            let more = amount - self.amount;
            let grow = |before: u64| {
                let after = before.checked_add(more)?;
                let is_alone = before == self.amount;
                let own = if is_alone { 0 } else { own.load(Relaxed).saturating_add(more) };
                fits_share(own, after, capacity).then_some(after)
            };
            if used.fetch_update(Relaxed, Relaxed, grow).is_err() {
                return false;
            }
            own.fetch_add(more, Relaxed);
        } else if amount < self.amount {
            own.fetch_sub(self.amount - amount, Relaxed);
            used.fetch_sub(self.amount - amount, Relaxed);
        }
        self.amount = amount;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        _ = self.resize(0, 0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn take(pool: &FairPool, caller: &str, amount: u64, capacity: u64) -> Option<Reservation> {
        let mut reservation = pool.share(caller).reservation();
        reservation.resize(amount, capacity).then_some(reservation)
    }

    #[test]
    fn a_lone_caller_gets_eight_ninths_and_another_still_gets_in() {
        let pool = FairPool::default();
        let flood = Vec::from_iter(std::iter::from_fn(|| take(&pool, "flood", 1, 900)));
        assert_eq!(flood.len(), 800);
        assert!(take(&pool, "polite", 80, 900).is_some());
    }

    #[test]
    fn callers_who_all_want_more_end_up_even() {
        let pool = FairPool::default();
        let mut first = Vec::from_iter(std::iter::from_fn(|| take(&pool, "first", 1, 1700)));
        let mut second = Vec::new();
        for _ in 0..2000 {
            first.pop();
            first.extend(take(&pool, "first", 1, 1700));
            second.extend(take(&pool, "second", 1, 1700));
        }
        assert!(first.len().abs_diff(second.len()) <= 16, "{} {}", first.len(), second.len());
    }

    #[test]
    fn callers_that_hold_nothing_are_forgotten() {
        let pool = FairPool::default();
        let _held = take(&pool, "holder", 5, 10);
        (0..10_000).for_each(|number| drop(pool.share(&number.to_string())));
        assert!(pool.callers.lock().len() < 100 && pool.share("holder").in_use() == 5);
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn the_capacity_holds_and_all_comes_back(
            steps in prop::collection::vec((0..9_usize, 0..1200_u64), 0..100),
        ) {
            let pool = FairPool::default();
            let mut held = Vec::from_iter((0..9).map(|n| pool.share(["a", "b", "c"][n % 3]).reservation()));
            for (position, amount) in steps {
                let is_less = amount <= held[position].amount();
                prop_assert!(held[position].resize(amount, 1000) || !is_less);
                prop_assert!(pool.in_use() <= 1000);
                prop_assert_eq!(pool.in_use(), held.iter().map(Reservation::amount).sum::<u64>());
            }
            drop(held);
            prop_assert_eq!(pool.in_use() + pool.share("a").in_use(), 0);
        }
    }
}
