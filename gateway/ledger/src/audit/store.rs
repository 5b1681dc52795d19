//! The `audit` table.

use anyhow::Result;
use async_trait::async_trait;
use usher_store::driver::{Db, Fields, LockKey, values};
use usher_store::{Page, Store};

use super::{AuditEntry, Head};

/// Makes the entries that follow the store's last.
pub type ExtendChain = Box<dyn FnOnce(Option<Head>) -> Vec<AuditEntry> + Send>;

/// The store's queries on the audit log.
#[async_trait]
pub trait AuditStore {
    /// In one transaction, adds the entries that `extend` makes and deletes those up to
    /// `prune_through`. Returns the last one added.
    async fn extend_audit(&self, prune_through: i64, extend: ExtendChain) -> Result<Option<Head>>;

    /// Stores the `previous` and `mac` of entries that it has.
    async fn replace_audit_signatures(&self, entries: Vec<AuditEntry>) -> Result<()>;

    /// Newest first.
    async fn audit_before(&self, page: Page) -> Result<Vec<AuditEntry>>;

    /// Oldest first.
    async fn audit_after(&self, seq: i64, limit: u16) -> Result<Vec<AuditEntry>>;
}

#[async_trait]
impl AuditStore for Store {
    async fn extend_audit(&self, prune_through: i64, extend: ExtendChain) -> Result<Option<Head>> {
        self.write_exclusive(LockKey::Oversight, move |db| {
            let last = db.select("SELECT seq, mac FROM audit ORDER BY seq DESC LIMIT 1", values![]);
            let entries = extend(last?.pop().map(|(seq, mac)| Head { seq, mac }));
            let rows = entries.iter().map(|entry| {
                let AuditEntry { seq, at_ms, actor, action, detail, previous, mac } = entry;
                values![*seq, *at_ms, actor, action, detail, previous, mac]
            });
            db.execute_each("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?)", rows)?;
            db.execute("DELETE FROM audit WHERE seq BETWEEN 1 AND ?", values![prune_through])?;
            Ok(entries.last().map(AuditEntry::head))
        })
        .await
    }

    async fn replace_audit_signatures(&self, entries: Vec<AuditEntry>) -> Result<()> {
        let update = "UPDATE audit SET previous = ?, mac = ? WHERE seq = ?";
        let rows = entries.into_iter().map(|entry| values![entry.previous, entry.mac, entry.seq]);
        self.write_exclusive(LockKey::Oversight, move |db| db.execute_each(update, rows).map(drop))
            .await
    }

    async fn audit_before(&self, page: Page) -> Result<Vec<AuditEntry>> {
        let query = "SELECT * FROM audit WHERE seq < ? ORDER BY seq DESC LIMIT ?";
        self.report(move |db| entries(db, query, page.before, page.limit)).await
    }

    async fn audit_after(&self, seq: i64, limit: u16) -> Result<Vec<AuditEntry>> {
        let query = "SELECT * FROM audit WHERE seq > ? ORDER BY seq LIMIT ?";
        self.report(move |db| entries(db, query, seq, limit)).await
    }
}

fn entries(db: Db<'_>, query: &str, seq: i64, limit: u16) -> Result<Vec<AuditEntry>> {
    db.map(query, values![seq, limit], |row| {
        let (seq, at_ms, actor, action, detail, previous, mac) = Fields::of(row)?;
        Ok(AuditEntry { seq, at_ms, actor, action, detail, previous, mac })
    })
}
