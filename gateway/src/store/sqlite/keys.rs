//! The `keys` table.

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use usher_policies::KeyHash;

use crate::store::StoredKey;

pub(super) fn add(db: &Connection, key: &StoredKey) -> Result<()> {
    let expires = key.expires.map(Timestamp::as_millisecond);
    db.execute(
        "INSERT INTO keys (id, hash, caller, name, created_ms, expires_ms) VALUES (?, ?, ?, ?, ?, ?)",
        params![key.id, key.hash.0, key.caller, key.name, key.created.as_millisecond(), expires],
    )?;
    announce(db)
}

pub(super) fn revoke(db: &Connection, id: &str, at: Timestamp) -> Result<bool> {
    let update = "UPDATE keys SET revoked_ms = coalesce(revoked_ms, ?) WHERE id = ?";
    let is_found = db.execute(update, params![at.as_millisecond(), id])? > 0;
    announce(db)?;
    Ok(is_found)
}

fn announce(db: &Connection) -> Result<()> {
    Ok(db.execute_batch("UPDATE revisions SET keys = keys + 1")?)
}

pub(super) fn all(db: &Connection) -> Result<Vec<StoredKey>> {
    let key = |row: &Row<'_>| {
        let time = |column| {
            anyhow::Ok(
                row.get::<_, Option<i64>>(column)?.map(Timestamp::from_millisecond).transpose()?,
            )
        };
        Ok(StoredKey {
            id: row.get("id")?,
            hash: KeyHash(row.get("hash")?),
            caller: row.get("caller")?,
            name: row.get("name")?,
            created: time("created_ms")?.unwrap_or_default(),
            expires: time("expires_ms")?,
            revoked: time("revoked_ms")?,
        })
    };
    db.prepare_cached("SELECT * FROM keys ORDER BY rowid")?.query_and_then([], key)?.collect()
}
