//! Carries the chain across a restore. The restore's own entry names the one that it follows, so the
//! entries that were lost with the replaced store leave a gap that is signed for.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use usher_store::Store;

use super::store::AuditStore;
use super::{Audit, AuditEntry, Event, Head, PAGE};

const RESTORED: &str = "store.restore";
const FOLLOWS: &str = "follows";

impl AuditEntry {
    /// The number of the entry before this one in the chain.
    pub(super) fn follows(&self) -> i64 {
        let named = || serde_json::from_str::<Value>(&self.detail).ok()?[FOLLOWS].as_i64();
        let named = if self.action == RESTORED { named() } else { None };
        named.unwrap_or(self.seq.saturating_sub(1))
    }
}

impl Audit {
    /// Whether the log is empty, or its last entry was signed with this key.
    pub async fn has_key_of_log(&self) -> Result<bool> {
        Ok(self.last_entry().await?.is_none_or(|last| self.chain.mac_of(&last) == last.mac))
    }

    /// Signs every entry with this key, for a log whose own key is lost.
    pub async fn sign_again(&self) -> Result<()> {
        let mut head = Head::default();
        loop {
            let mut entries = self.store.audit_after(head.seq, PAGE).await?;
            if entries.is_empty() {
                return Ok(());
            }
            for entry in &mut entries {
                entry.previous = head.mac;
                entry.mac = self.chain.mac_of(entry);
                head = entry.head();
            }
            self.store.replace_audit_signatures(entries).await?;
        }
    }

    /// Appends what `other` has after this log's end, as far as that is intact. Returns false if
    /// `other` does not have this log's last entry, and so has another history.
    pub async fn take_later_entries(&self, other: &Store) -> Result<bool> {
        let Some(mut head) = self.last_entry().await?.map(|last| last.head()) else {
            return Ok(false);
        };
        let counterpart = other.audit_after(head.seq - 1, 1).await?.pop();
        if counterpart.is_none_or(|counterpart| counterpart.head() != head) {
            return Ok(false);
        }
        loop {
            let mut intact = Vec::new();
            for entry in other.audit_after(head.seq, PAGE).await? {
                let is_next = entry.follows() == head.seq && entry.previous == head.mac;
                if !is_next || self.chain.mac_of(&entry) != entry.mac {
                    break;
                }
                head = entry.head();
                intact.push(entry);
            }
            if intact.is_empty() {
                return Ok(true);
            }
            self.store.extend_audit(0, Box::new(|_| intact)).await?;
        }
    }

    /// Adds the entry of a restore, numbered after the saved head and at least `lowest_seq`. The new
    /// head is not saved, since this store is not in use yet.
    pub async fn record_restore(
        &self,
        actor: &'static str,
        mut detail: Value,
        lowest_seq: i64,
    ) -> Result<()> {
        let chain = Arc::clone(&self.chain);
        let extend = move |stored: Option<Head>| {
            let stored = stored.unwrap_or_default();
            let saved = chain.saved_head().unwrap_or_default();
            detail[FOLLOWS] = stored.seq.into();
            let Event(mut entry) = Event::new(Some(actor), RESTORED, &detail);
            entry.seq = stored.seq.max(saved.seq).saturating_add(1).max(lowest_seq);
            entry.previous = stored.mac;
            entry.mac = chain.mac_of(&entry);
            vec![entry]
        };
        self.store.extend_audit(0, Box::new(extend)).await.map(drop)
    }
}
