//! The policy in force and its history, the `audit` and `alerts` tables, and the store's settings.

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;

use super::driver::{Db, Fields, Part, values};
use super::{SqlStore, announce};
use crate::audit::{AuditEntry, Head};
use crate::store::{Extend, OversightStore, Page, PolicyVersion, Publish};

fn has_had(db: Db<'_>, fingerprint: &str) -> Result<bool> {
    let query = "SELECT count(*) FROM policy_prints WHERE fingerprint = ?";
    Ok(db.only::<(bool,)>(query, values![fingerprint])?.0)
}

/// Returns the value that it has by then.
pub(super) fn settle(db: Db<'_>, name: &str, proposed: Option<&str>) -> Result<Option<String>> {
    let insert = "INSERT INTO settings VALUES (?, ?) ON CONFLICT DO NOTHING";
    db.execute_each(insert, proposed.map(|value| values![name, value]))?;
    Ok(db.column("SELECT value FROM settings WHERE name = ?", values![name])?.pop())
}

#[async_trait]
impl OversightStore for SqlStore {
    async fn add_version(&self, version: PolicyVersion) -> Result<bool> {
        self.write_alone(Part::Oversight, move |db| {
            let PolicyVersion { version, at_ms, author, note, text, .. } = version;
            let query = "SELECT number, version FROM policy_versions ORDER BY number DESC LIMIT 1";
            let (number, latest): (i64, String) =
                db.select(query, values![])?.pop().unwrap_or_default();
            let insert = "INSERT INTO policy_versions VALUES (?, ?, ?, ?, ?, ?)";
            Ok(latest != version
                && db.execute(insert, values![number + 1, version, at_ms, author, note, text])? > 0)
        })
        .await
    }

    async fn versions(&self, page: Page, with_text: bool) -> Result<Vec<PolicyVersion>> {
        let query = "SELECT number, version, at_ms, author, note, CASE WHEN ? = 1 THEN text ELSE '' END \
                     FROM policy_versions WHERE number < ? ORDER BY number DESC LIMIT ?";
        self.report(move |db| {
            db.map(query, values![with_text, page.before, page.limit], |row| {
                let (number, version, at_ms, author, note, text) = Fields::of(row)?;
                Ok(PolicyVersion { number, version, at_ms, author, note, text })
            })
        })
        .await
    }

    async fn shared_policy(&self) -> Result<Option<(i64, Vec<u8>)>> {
        let query = "SELECT policy, sealed FROM revisions, shared_policy";
        Ok(self.look(|db| db.select(query, values![])).await?.pop())
    }

    async fn has_had_policy(&self, fingerprint: String) -> Result<bool> {
        self.look(move |db| has_had(db, &fingerprint)).await
    }

    async fn publish_policy(
        &self,
        sealed: Vec<u8>,
        fingerprint: String,
        when: Publish,
    ) -> Result<Option<i64>> {
        self.write_alone(Part::Oversight, move |db| {
            let (revision,): (i64,) = db.only("SELECT policy FROM revisions", values![])?;
            match when {
                Publish::IfNew if has_had(db, &fingerprint)? => return Ok(None),
                Publish::Over(base) if base != revision => return Ok(None),
                _ => {}
            }
            db.execute("DELETE FROM shared_policy", values![])?;
            db.execute("INSERT INTO shared_policy VALUES (?)", values![sealed])?;
            let remember = "INSERT INTO policy_prints VALUES (?) ON CONFLICT DO NOTHING";
            db.execute(remember, values![fingerprint])?;
            announce(db, "policy").map(|()| Some(revision + 1))
        })
        .await
    }

    async fn setting(
        &self,
        name: &'static str,
        proposed: Option<String>,
    ) -> Result<Option<String>> {
        match proposed {
            Some(value) => self.write(move |db| settle(db, name, Some(&value))).await,
            None => self.look(move |db| settle(db, name, None)).await,
        }
    }

    async fn remove_setting(&self, name: &'static str) -> Result<()> {
        let delete = "DELETE FROM settings WHERE name = ?";
        self.write(move |db| db.execute(delete, values![name]).map(drop)).await
    }

    async fn extend_audit(&self, prune_through: i64, extend: Extend) -> Result<Option<Head>> {
        self.write_alone(Part::Oversight, move |db| {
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
        self.write_alone(Part::Oversight, move |db| db.execute_each(update, rows).map(drop)).await
    }

    async fn audit_before(&self, page: Page) -> Result<Vec<AuditEntry>> {
        let query = "SELECT * FROM audit WHERE seq < ? ORDER BY seq DESC LIMIT ?";
        self.report(move |db| entries(db, query, page.before, page.limit)).await
    }

    async fn audit_after(&self, seq: i64, limit: u16) -> Result<Vec<AuditEntry>> {
        let query = "SELECT * FROM audit WHERE seq > ? ORDER BY seq LIMIT ?";
        self.report(move |db| entries(db, query, seq, limit)).await
    }

    async fn announced(&self) -> Result<HashMap<String, i64>> {
        let rows = self.report(|db| db.select("SELECT key, resets_ms FROM alerts", values![]));
        Ok(rows.await?.into_iter().collect())
    }

    async fn note_announced(&self, key: String, resets_ms: i64) -> Result<()> {
        let upsert =
            "INSERT INTO alerts VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET resets_ms = ?2";
        self.write(move |db| db.execute(upsert, values![key, resets_ms]).map(drop)).await
    }
}

fn entries(db: Db<'_>, query: &str, seq: i64, limit: u16) -> Result<Vec<AuditEntry>> {
    db.map(query, values![seq, limit], |row| {
        let (seq, at_ms, actor, action, detail, previous, mac) = Fields::of(row)?;
        Ok(AuditEntry { seq, at_ms, actor, action, detail, previous, mac })
    })
}
