//! The other processes on this store: replicas on PostgreSQL, or the two that overlap in an upgrade.
//!
//! They meet only in the store. A process that has SQLite to itself does none of this.

mod fencing;
pub(crate) mod listing;
mod locks;
mod messages;
mod pulse;
mod silence;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::locks::Lock;
use self::locks::Locks;
pub(crate) use self::messages::Message;
pub(crate) use self::pulse::{join, keep_in_touch};
use crate::audit::Audit;
use crate::sealer::Sealer;
use crate::store::{Replica, ReplicaState, Store};

pub(crate) struct Peers {
    /// Names this process. An older one's sorts first.
    pub(crate) id: String,
    store: Arc<dyn Store>,
    are_possible: AtomicBool,
    /// Held while this process joins others or parts from them, and while it expects one.
    company: tokio::sync::Mutex<()>,
    /// With this one, as the store last listed them.
    listed: watch::Sender<Vec<Replica>>,
    is_store_up: AtomicBool,
    /// When the last beat that the store took was sent.
    last_beat: Mutex<Instant>,
    locks: Mutex<Locks>,
    /// Told when a lock has been let go.
    unlocked: tokio::sync::Notify,
    sealer: Sealer,
}

impl Peers {
    pub(crate) fn new(id: String, store: Arc<dyn Store>, audit: &Audit) -> anyhow::Result<Self> {
        Ok(Self {
            id,
            store,
            are_possible: AtomicBool::new(false),
            company: tokio::sync::Mutex::default(),
            listed: watch::Sender::default(),
            is_store_up: AtomicBool::new(true),
            last_beat: Mutex::new(Instant::now()),
            locks: Mutex::default(),
            unlocked: tokio::sync::Notify::new(),
            sealer: Sealer::new(audit, "messages")?,
        })
    }

    /// Whether another process may be serving from the same store.
    pub(crate) fn are_possible(&self) -> bool {
        self.are_possible.load(SeqCst)
    }

    pub(crate) fn is_store_up(&self) -> bool {
        self.is_store_up.load(SeqCst)
    }

    /// Whether this process does the chores that one must do for all. For a moment there may be
    /// two such processes, or none.
    pub(crate) fn is_leader(&self) -> bool {
        let listed = self.listed.borrow();
        let first = listed.iter().find(|replica| replica.state == ReplicaState::Live);
        !self.are_possible() || first.is_some_and(|first| first.id == self.id)
    }

    pub(crate) fn count(&self, state: ReplicaState) -> usize {
        match self.are_possible() {
            true => self.listed.borrow().iter().filter(|replica| replica.state == state).count(),
            false => (state == ReplicaState::Live).into(),
        }
    }

    /// Resolves once the replica `id` has stopped or died.
    pub(crate) async fn gone(&self, id: &str) {
        let is_it = |replica: &Replica| replica.id == id && replica.state != ReplicaState::Dead;
        let mut listed = self.listed.subscribe();
        // It may have joined since the list was read, or have left a last message.
        while listed.changed().await.is_ok() && listed.borrow().iter().any(is_it) {}
        drop(listed.changed().await);
    }
}
