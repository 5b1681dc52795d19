//! The connections that are waiting for a request, and which of them gives way to a new one.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A new connection's first request may still be on its way for this long.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct IdleConnections {
    /// Dropping a sender evicts its connection.
    waiting: Mutex<BTreeMap<Wait, oneshot::Sender<()>>>,
    waits_begun: AtomicU64,
}

/// Those that have had no request come first, and among each kind the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wait {
    is_used: bool,
    number: u64,
    since: Instant,
}

struct Registration<'a>(&'a IdleConnections, Wait);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

impl IdleConnections {
    /// Lists a connection while this is awaited, and resolves when it must close. `is_used` says
    /// whether it has had a request.
    pub(super) async fn evicted(&self, is_used: bool) {
        let wait =
            Wait { is_used, number: self.waits_begun.fetch_add(1, Relaxed), since: Instant::now() };
        let (sender, evicted) = oneshot::channel();
        self.waiting.lock().insert(wait, sender);
        let _registration = Registration(self, wait);
        _ = evicted.await;
    }

    /// Returns false if no connection is idle.
    pub(super) fn evict_one(&self) -> bool {
        let mut waiting = self.waiting.lock();
        let Some((&first, _)) = waiting.first_key_value() else { return false };
        let used = waiting.range(Wait { is_used: true, number: 0, ..first }..).next();
        let is_older =
            |used: &Wait| used.number < first.number && first.since.elapsed() < FIRST_REQUEST_TIME;
        let victim = used.map(|(used, _)| *used).filter(is_older).unwrap_or(first);
        waiting.remove(&victim).is_some()
    }
}
