//! Remembers routing choices that text alone cannot repeat: a judge's, a cheaper agent's taking
//! over, and which agent made a tool call.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quick_cache::sync::Cache;
use usher_ledger::{Choice, Entry, Ledger};
use usher_store::Store;

/// Far more than are made while the journal is on its way to the store.
const RECENT: usize = 50_000;
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct StickyRoutes {
    recent: Cache<String, String>,
    store: Arc<Store>,
    ledger: Arc<Ledger>,
}

impl StickyRoutes {
    pub(crate) fn new(store: Arc<Store>, ledger: Arc<Ledger>) -> Self {
        Self { recent: Cache::new(RECENT), store, ledger }
    }

    pub(crate) fn remember(&self, key: String, target: String) {
        self.recent.insert(key.clone(), target.clone());
        self.ledger.append(Entry::Choice(Choice {
            key,
            target,
            at_ms: Timestamp::now().as_millisecond(),
        }));
    }

    /// The first of `keys` that has a choice, and that choice. Without the store, a request is
    /// still routed, by what is recent or by its text.
    pub(crate) async fn recall(&self, mut keys: Vec<String>) -> Option<(usize, String)> {
        let recent = keys
            .iter()
            .enumerate()
            .find_map(|(position, key)| Some((position, self.recent.get(key)?)));
        keys.truncate(recent.as_ref().map_or(keys.len(), |(position, _)| *position));
        if keys.is_empty() {
            return recent;
        }
        let stored = tokio::time::timeout(LOOKUP_TIMEOUT, self.store.choices(keys))
            .await
            .ok()
            .and_then(Result::ok);
        stored
            .into_iter()
            .flatten()
            .enumerate()
            .find_map(|(position, target)| Some((position, target?)))
            .or(recent)
    }
}
