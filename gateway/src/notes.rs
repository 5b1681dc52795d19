//! What one request leaves for a later one: tasks, conversations and the results of keyed requests.
//!
//! A note goes through the journal, like a charge, so no request waits for the store's writer.
//! Until it is stored, it is read from memory. Among replicas, a reply waits for its notes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use usher_policies::limiter::{LedgerPosition, Lessor};

use crate::ledger::{Entry, FOLD_INTERVAL, Ledger};
use crate::path::{Error, Failure};
use crate::replicas::Peers;
use crate::store::{Store, TaskFilter, TaskPage};

/// With this much waiting for the store, work that would add more is refused.
const MAX_UNSTORED_BYTES: usize = 256 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const STORE_IS_DOWN: &str = "the store is not answering";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    /// A hash of whose it is and what it is about.
    pub(crate) key: String,
    /// JSON.
    pub(crate) value: Arc<str>,
    pub(crate) at_ms: i64,
    pub(crate) expires_ms: i64,
    pub(crate) listing: Option<Listing>,
}

/// What a task is listed by.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) owner: String,
    pub(crate) context: String,
    pub(crate) state: String,
}

impl Note {
    pub(crate) fn new(key: String, value: &impl Serialize, lifetime: Duration) -> Self {
        let (value, at_ms) =
            (serde_json::to_string(value).unwrap_or_default(), Timestamp::now().as_millisecond());
        Self {
            key,
            value: value.into(),
            at_ms,
            expires_ms: at_ms + lifetime.as_millis() as i64,
            listing: None,
        }
    }
}

pub(crate) struct Notes {
    store: Arc<dyn Store>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    unstored: Mutex<Unstored>,
}

#[derive(Default)]
struct Unstored {
    notes: HashMap<String, (LedgerPosition, Note)>,
    bytes: usize,
}

impl Notes {
    pub(crate) fn new(store: Arc<dyn Store>, ledger: Arc<Ledger>, peers: Arc<Peers>) -> Self {
        Self { store, ledger, peers, unstored: Mutex::default() }
    }

    pub(crate) fn check_room(&self) -> Result<(), Error> {
        let has_room = self.unstored.lock().bytes < MAX_UNSTORED_BYTES;
        has_room.then_some(()).ok_or(Error::Unavailable(STORE_IS_DOWN))
    }

    pub(crate) fn put(&self, note: Note) {
        // Under the lock, so that the journal and memory agree on which is the latest.
        let unstored = &mut *self.unstored.lock();
        let position = self.ledger.note(Entry::Note(note.clone()));
        unstored.bytes += note.value.len();
        let replaced = unstored.notes.insert(note.key.clone(), (position, note));
        unstored.bytes -= replaced.map_or(0, |(_, note)| note.value.len());
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let now_ms = Timestamp::now().as_millisecond();
        // Once it is stored, another replica may have replaced it.
        let is_latest = |position| !self.peers.are_possible() || position > self.ledger.stored();
        let recent = self.unstored.lock().notes.get(key).cloned();
        let value = match recent.filter(|(position, _)| is_latest(*position)) {
            Some((_, note)) => (note.expires_ms > now_ms).then_some(note.value),
            None => bounded(self.store.note(key.to_owned(), now_ms)).await?.map(Arc::from),
        };
        let decode =
            |value: Arc<str>| serde_json::from_str(&value).map_err(|_| unreadable("note", key));
        value.map(decode).transpose()
    }

    /// Waits until any other replica can read the notes and choices so far, and says whether it can.
    pub(crate) async fn share(&self) -> bool {
        !self.peers.are_possible() || Box::pin(self.ledger.share()).await
    }

    pub(crate) async fn tasks(&self, filter: TaskFilter) -> Result<TaskPage, Error> {
        bounded(async {
            self.ledger.flush().await?;
            self.store.a2a_tasks(filter).await
        })
        .await
    }

    pub(crate) async fn keep_releasing(&self) {
        loop {
            let stored = self.ledger.stored();
            tokio::time::sleep(5 * FOLD_INTERVAL).await;
            let unstored = &mut *self.unstored.lock();
            unstored.notes.retain(|_, (position, _)| *position > stored);
            unstored.bytes = unstored.notes.values().map(|(_, note)| note.value.len()).sum();
        }
    }
}

/// The error for a stored record that cannot be decoded, which must never pass for one that is absent.
/// The decoder's own message is left out, since it may quote a caller's text.
pub(crate) fn unreadable(kind: &str, id: &str) -> Error {
    tracing::error!(kind, id, "a stored record cannot be read");
    Failure::new(500, "unreadable_record", format!("the stored {kind} `{id}` cannot be read"))
        .into()
}

/// Waits for the store, but not for long.
pub(crate) async fn bounded<T>(read: impl Future<Output = anyhow::Result<T>>) -> Result<T, Error> {
    timeout(READ_TIMEOUT, read)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or(Error::Unavailable(STORE_IS_DOWN))
}
