//! The sessions that one server has with different people: how many there may be, and when they end.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::TaskTracker;

use super::Session;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The place of one session. Whoever opens the session holds the lock, so that it is opened once.
pub(super) type Slot = tokio::sync::Mutex<Option<Arc<Session>>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SessionLimits {
    pub(super) max_sessions: usize,
    /// How long a session lasts after its last call.
    pub(super) idle: Duration,
}

impl SessionLimits {
    /// A quarter is kept for other callers.
    fn max_per_caller(self) -> usize {
        (self.max_sessions * 3 / 4).max(1)
    }
}

#[derive(Debug)]
pub(super) struct Sessions {
    pub(super) limits: SessionLimits,
    /// By owner.
    entries: Mutex<HashMap<String, Entry>>,
    became_idle: Notify,
    /// Ends idle sessions, from the first reservation on.
    sweeper: OnceLock<JoinSet<()>>,
    closing: TaskTracker,
}

#[derive(Debug)]
struct Entry {
    slot: Arc<Slot>,
    caller: String,
    calls_in_flight: usize,
    last_used: Instant,
}

/// Counts as a call in flight, and so keeps its session from being ended.
pub(super) struct Reservation {
    sessions: Arc<Sessions>,
    owner: String,
    pub(super) slot: Arc<Slot>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut entries = self.sessions.entries.lock();
        let Some(entry) = entries.get_mut(&self.owner) else { return };
        entry.calls_in_flight = entry.calls_in_flight.saturating_sub(1);
        entry.last_used = Instant::now();
        if entry.calls_in_flight == 0 {
            self.sessions.became_idle.notify_waiters();
        }
    }
}

impl Sessions {
    pub(super) fn new(limits: SessionLimits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            entries: Mutex::default(),
            became_idle: Notify::new(),
            sweeper: OnceLock::new(),
            closing: TaskTracker::new(),
        })
    }

    /// The place of `owner`'s session. `None` if there is still no room for it after `patience`.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        caller: &str,
        owner: &str,
        patience: Duration,
    ) -> Option<Reservation> {
        self.sweeper.get_or_init(|| JoinSet::from_iter([sweep(Arc::downgrade(self))]));
        let deadline = Instant::now() + patience;
        loop {
            let became_idle = self.became_idle.notified();
            if let Some((reservation, evicted)) = self.try_reserve(caller, owner) {
                if let Some(slot) = evicted {
                    // Awaited so that the bound holds, and spawned so that it ends if the caller leaves.
                    drop(self.closing.spawn(async move { close(&slot).await }).await);
                }
                return Some(reservation);
            }
            timeout_at(deadline, became_idle).await.ok()?;
        }
    }

    /// Also returns the session that had to give way.
    fn try_reserve(
        self: &Arc<Self>,
        caller: &str,
        owner: &str,
    ) -> Option<(Reservation, Option<Arc<Slot>>)> {
        let mut entries = self.entries.lock();
        let mut evicted = None;
        if !entries.contains_key(owner) {
            let own = entries.values().filter(|entry| entry.caller == caller).count();
            if own >= self.limits.max_per_caller() || entries.len() >= self.limits.max_sessions {
                let victim = self.choose_victim(&entries, caller, own)?;
                evicted = entries.remove(&victim).map(|entry| entry.slot);
            }
        }
        let entry = entries.entry(owner.to_owned()).or_insert_with(|| Entry {
            slot: Arc::default(),
            caller: caller.to_owned(),
            calls_in_flight: 0,
            last_used: Instant::now(),
        });
        entry.calls_in_flight += 1;
        let reservation = Reservation {
            sessions: Arc::clone(self),
            owner: owner.to_owned(),
            slot: Arc::clone(&entry.slot),
        };
        Some((reservation, evicted))
    }

    /// The longest idle session of the caller that has most. A caller that has `own` sessions never
    /// takes one from a caller that has no more than that.
    fn choose_victim(
        &self,
        entries: &HashMap<String, Entry>,
        caller: &str,
        own: usize,
    ) -> Option<String> {
        let mut counts = HashMap::<&str, usize>::new();
        for entry in entries.values() {
            *counts.entry(&entry.caller).or_default() += 1;
        }
        let count = |entry: &Entry| counts.get(entry.caller.as_str()).copied().unwrap_or_default();
        let may_grow = own < self.limits.max_per_caller();
        let may_give_way = |entry: &Entry| {
            entry.calls_in_flight == 0
                && (entry.caller == caller || (may_grow && count(entry) > own))
        };
        let candidates = entries.iter().filter(|(_, entry)| may_give_way(entry));
        let victim =
            candidates.min_by_key(|(_, entry)| (std::cmp::Reverse(count(entry)), entry.last_used));
        victim.map(|(owner, _)| owner.clone())
    }

    pub(super) async fn close_all(&self) {
        let slots: Vec<_> = self.entries.lock().drain().map(|(_, entry)| entry.slot).collect();
        join_all(slots.iter().map(|slot| close(slot))).await;
        self.closing.close();
        self.closing.wait().await;
    }

    fn end_idle(&self) {
        self.entries.lock().retain(|_, entry| {
            let is_kept = entry.calls_in_flight > 0 || entry.last_used.elapsed() < self.limits.idle;
            if !is_kept {
                let slot = Arc::clone(&entry.slot);
                self.closing.spawn(async move { close(&slot).await });
            }
            is_kept
        });
    }
}

async fn sweep(sessions: Weak<Sessions>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(sessions) = sessions.upgrade() else { return };
        sessions.end_idle();
    }
}

pub(super) async fn close(slot: &Slot) {
    let session = slot.lock().await.take();
    if let Some(session) = session.and_then(Arc::into_inner) {
        session.close().await;
    }
}
