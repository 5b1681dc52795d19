//! The `policy_versions`, `audit` and `alerts` tables.

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::SqliteStore;
use crate::audit::{AuditEntry, Head};
use crate::store::{Extend, OversightStore, Page, PolicyVersion};

#[async_trait]
impl OversightStore for SqliteStore {
    async fn add_version(&self, version: PolicyVersion) -> Result<bool> {
        self.write(move |db| {
            let PolicyVersion { version, at_ms, author, note, text, .. } = version;
            let insert = "INSERT INTO policy_versions SELECT NULL, ?1, ?2, ?3, ?4, ?5 \
                          WHERE ?1 IS NOT (SELECT version FROM policy_versions ORDER BY number DESC LIMIT 1)";
            Ok(db.execute(insert, params![version, at_ms, author, note, text])? > 0)
        })
        .await
    }

    async fn versions(&self, page: Page, with_text: bool) -> Result<Vec<PolicyVersion>> {
        let read = move |db: &Connection| {
            let version = |row: &Row<'_>| {
                let (number, version, at_ms, author, note, text) = row.try_into()?;
                Ok(PolicyVersion { number, version, at_ms, author, note, text })
            };
            let mut query = db.prepare_cached(
                "SELECT number, version, at_ms, author, note, iif(?, text, '') FROM policy_versions \
                 WHERE number < ? ORDER BY number DESC LIMIT ?",
            )?;
            query.query_and_then((with_text, page.before, page.limit), version)?.collect()
        };
        self.reports.read(read).await
    }

    async fn extend_audit(&self, prune_through: i64, extend: Extend) -> Result<Option<Head>> {
        self.write(move |db| {
            let head = |row: &Row<'_>| Ok(Head { seq: row.get(0)?, mac: row.get(1)? });
            let last =
                db.query_row("SELECT seq, mac FROM audit ORDER BY seq DESC LIMIT 1", [], head);
            let entries = extend(last.optional()?);
            let mut insert = db.prepare_cached("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            for AuditEntry { seq, at_ms, actor, action, detail, previous, mac } in &entries {
                insert.execute(params![seq, at_ms, actor, action, detail, previous, mac])?;
            }
            db.execute("DELETE FROM audit WHERE seq BETWEEN 1 AND ?", [prune_through])?;
            Ok(entries.last().map(AuditEntry::head))
        })
        .await
    }

    async fn audit_before(&self, page: Page) -> Result<Vec<AuditEntry>> {
        let query = "SELECT * FROM audit WHERE seq < ? ORDER BY seq DESC LIMIT ?";
        self.reports.read(move |db| entries(db, query, page.before, page.limit)).await
    }

    async fn audit_after(&self, seq: i64, limit: u16) -> Result<Vec<AuditEntry>> {
        let query = "SELECT * FROM audit WHERE seq > ? ORDER BY seq LIMIT ?";
        self.reports.read(move |db| entries(db, query, seq, limit)).await
    }

    async fn announced(&self) -> Result<HashMap<String, i64>> {
        let read = |db: &Connection| {
            let mut query = db.prepare("SELECT key, resets_ms FROM alerts")?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        };
        self.reports.read(read).await
    }

    async fn note_announced(&self, key: String, resets_ms: i64) -> Result<()> {
        self.write(move |db| {
            Ok(db.execute("REPLACE INTO alerts VALUES (?, ?)", (key, resets_ms)).map(drop)?)
        })
        .await
    }
}

fn entries(db: &Connection, query: &str, seq: i64, limit: u16) -> Result<Vec<AuditEntry>> {
    let entry = |row: &Row<'_>| {
        let (seq, at_ms, actor, action, detail, previous, mac) = row.try_into()?;
        Ok(AuditEntry { seq, at_ms, actor, action, detail, previous, mac })
    };
    db.prepare_cached(query)?.query_and_then((seq, limit), entry)?.collect()
}
