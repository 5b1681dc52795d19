//! Records each version of the policy that comes into force, and who applied it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use usher_store::PolicyVersion;

use super::PolicyKeeper;

/// What may wait for a failing store.
const MAX_UNSTORED: usize = 100;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const STORE_WAIT: Duration = Duration::from_secs(2);

/// Who applied a version, and why.
pub struct Author {
    pub name: String,
    /// What the audit log calls it.
    pub action: &'static str,
    pub note: Option<String>,
}

impl Author {
    pub(super) fn file() -> Self {
        Self { name: "file".to_owned(), action: "policy.load", note: None }
    }
}

#[derive(Default)]
pub(super) struct History {
    unstored: Mutex<VecDeque<Unstored>>,
    added: tokio::sync::Notify,
    emptied: tokio::sync::Notify,
}

/// A version, and what the audit log is to say of it.
#[derive(Clone)]
struct Unstored {
    version: PolicyVersion,
    action: &'static str,
    removed_limits: Vec<String>,
}

impl PolicyKeeper {
    /// Adds the policy in force to the history, unless it is the latest there.
    pub(super) async fn remember(self: &Arc<Self>, author: Author, removed_limits: Vec<String>) {
        let snapshot = self.services.snapshot();
        let version = PolicyVersion {
            number: 0,
            version: snapshot.policy.version.to_string(),
            at_ms: Timestamp::now().as_millisecond(),
            author: author.name,
            note: author.note,
            text: self.masked(snapshot).await.unwrap_or_default(),
        };
        let mut unstored = self.history.unstored.lock();
        if unstored.len() < MAX_UNSTORED {
            unstored.push_back(Unstored { version, action: author.action, removed_limits });
        }
        self.history.added.notify_one();
    }

    /// Waits a moment for the versions so far to reach the store.
    pub async fn history_stored(&self) {
        let emptied = self.history.emptied.notified();
        if !self.history.unstored.lock().is_empty() {
            drop(tokio::time::timeout(STORE_WAIT, emptied).await);
        }
    }

    /// Stores each version, and what it does to callers.
    pub async fn keep_history(&self) {
        tokio::join!(self.keep_versions(), self.keep_roster());
    }

    /// Failures need no report here, since the ledger's writer meets the same ones.
    async fn keep_versions(&self) {
        loop {
            match self.store_versions().await {
                Ok(()) => {
                    self.history.emptied.notify_waiters();
                    self.history.added.notified().await;
                }
                Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn store_versions(&self) -> anyhow::Result<()> {
        let oldest = || self.history.unstored.lock().front().cloned();
        while let Some(Unstored { version, action, removed_limits }) = oldest() {
            let author = version.author.clone();
            let mut detail = json!({"version": version.version, "note": version.note});
            if !removed_limits.is_empty() {
                detail["removed_limits"] = removed_limits.into();
            }
            if self.services.store.add_version(version).await? {
                self.services.audit.record(&author, action, &detail).await;
            }
            self.history.unstored.lock().pop_front();
        }
        Ok(())
    }
}
