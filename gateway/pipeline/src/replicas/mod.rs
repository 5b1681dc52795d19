//! The other processes on this store: replicas on PostgreSQL, or the two that overlap in an upgrade.
//!
//! They meet only in the store. A process that has SQLite to itself does none of this.

pub mod listing;
mod locks;
mod messages;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;
use usher_ledger::Sealer;
use usher_ledger::audit::Audit;
use usher_store::{Replica, ReplicaState, Store};

pub use self::locks::Lock;
use self::locks::Locks;
pub use self::messages::PeerMessage;

pub struct Peers {
    /// Names this process. An older one's sorts first.
    pub id: String,
    store: Arc<Store>,
    pub(crate) are_possible: AtomicBool,
    /// Held while this process joins others or parts from them, and while it expects one.
    pub(crate) membership: tokio::sync::Mutex<()>,
    /// With this one, as the store last listed them.
    pub(crate) listed: watch::Sender<Vec<Replica>>,
    pub(crate) is_store_up: AtomicBool,
    /// Whether other replicas reach the store, and this one does not.
    pub(crate) is_cut_off: AtomicBool,
    /// When the last heartbeat that the store took was sent.
    pub(crate) last_heartbeat: Mutex<Instant>,
    locks: Mutex<Locks>,
    /// Told when a lock has been let go.
    unlocked: tokio::sync::Notify,
    sealer: Sealer,
}

impl Peers {
    pub fn new(id: String, store: Arc<Store>, audit: &Audit) -> anyhow::Result<Self> {
        Ok(Self {
            id,
            store,
            are_possible: AtomicBool::new(false),
            membership: tokio::sync::Mutex::default(),
            listed: watch::Sender::default(),
            is_store_up: AtomicBool::new(true),
            is_cut_off: AtomicBool::new(false),
            last_heartbeat: Mutex::new(Instant::now()),
            locks: Mutex::default(),
            unlocked: tokio::sync::Notify::new(),
            sealer: Sealer::new(audit, "messages")?,
        })
    }

    /// Whether another process may be serving from the same store.
    pub fn are_possible(&self) -> bool {
        self.are_possible.load(SeqCst)
    }

    pub fn is_store_up(&self) -> bool {
        self.is_store_up.load(SeqCst)
    }

    /// Whether this process does the upkeep that one must do for all. For a moment there may be
    /// two such processes, or none.
    pub fn is_leader(&self) -> bool {
        let listed = self.listed.borrow();
        let first = listed.iter().find(|replica| replica.state == ReplicaState::Live);
        !self.are_possible() || first.is_some_and(|first| first.id == self.id)
    }

    pub fn count(&self, state: ReplicaState) -> usize {
        match self.are_possible() {
            true => self.listed.borrow().iter().filter(|replica| replica.state == state).count(),
            false => (state == ReplicaState::Live).into(),
        }
    }

    /// Resolves once the replica `id` has stopped or died.
    pub async fn gone(&self, id: &str) {
        let is_it = |replica: &Replica| replica.id == id && replica.state != ReplicaState::Dead;
        let mut listed = self.listed.subscribe();
        // It may have joined since the list was read, or have left a last message.
        while listed.changed().await.is_ok() && listed.borrow().iter().any(is_it) {}
        drop(listed.changed().await);
    }
}
