//! The keys made at run time, held in memory so that no request waits for the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::sync::Mutex;
use usher_policies::{KeyHash, Policy};
use usher_store::{Store, StoredKey};

/// How long a request with an unknown key may wait to learn whether it was made a moment ago.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct StoredKeys {
    store: Arc<Store>,
    keys: ArcSwap<HashMap<KeyHash, Arc<StoredKey>>>,
    /// When the store was last asked, and the revision that it had.
    last_read: Mutex<Option<(Instant, i64)>>,
}

impl StoredKeys {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, keys: ArcSwap::default(), last_read: Mutex::new(None) }
    }

    pub(crate) async fn find(&self, hash: &KeyHash) -> Option<Arc<StoredKey>> {
        if !self.keys.load().contains_key(hash) {
            tokio::time::timeout(LOOKUP_TIMEOUT, self.refresh()).await.ok()?.ok()?;
        }
        self.keys.load().get(hash).cloned()
    }

    /// The working keys whose callers are in `current` and not in `next`, in words.
    pub fn ended_by(&self, current: &Policy, next: &Policy) -> Vec<String> {
        let now = Timestamp::now();
        let describe = |key: &Arc<StoredKey>| {
            let caller = key.caller_in(current).filter(|_| key.state(now) == "active")?;
            let name = key.name.as_ref().unwrap_or(&key.id);
            let is_removed = next.caller_by_id(caller.id(), caller.name()).is_none();
            is_removed.then(|| format!("the key `{name}` of caller `{}`", caller.name()))
        };
        let mut ended: Vec<_> = self.keys.load().values().filter_map(describe).collect();
        ended.sort();
        ended
    }

    /// Catches up with the store. Callers that wait together share one read, so a flood of bad
    /// keys costs the store one small query at a time.
    pub async fn refresh(&self) -> anyhow::Result<()> {
        let asked = Instant::now();
        let mut last_read = self.last_read.lock().await;
        if last_read.is_some_and(|(began, _)| began > asked) {
            return Ok(());
        }
        let (began, revision) = (Instant::now(), self.store.revisions().await?.keys);
        if last_read.is_none_or(|(_, known)| known != revision) {
            let keys = self.store.keys().await?.into_iter().map(|key| (key.hash, Arc::new(key)));
            self.keys.store(Arc::new(keys.collect()));
        }
        *last_read = Some((began, revision));
        Ok(())
    }
}
