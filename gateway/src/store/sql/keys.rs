//! The `keys` table.

use anyhow::Result;
use jiff::Timestamp;
use usher_policies::KeyHash;

use super::announce;
use super::driver::{Db, Row, values};
use crate::store::StoredKey;

pub(super) fn add(db: Db<'_>, key: &StoredKey) -> Result<()> {
    let (created, expires) =
        (key.created.as_millisecond(), key.expires.map(Timestamp::as_millisecond));
    db.execute(
        "INSERT INTO keys (id, hash, caller, name, created_ms, expires_ms) VALUES (?, ?, ?, ?, ?, ?)",
        values![&key.id, &key.hash.0[..], &key.caller, &key.name, created, expires],
    )?;
    announce(db, "keys")
}

pub(super) fn revoke(db: Db<'_>, id: &str, at: Timestamp) -> Result<bool> {
    let update = "UPDATE keys SET revoked_ms = coalesce(revoked_ms, ?) WHERE id = ?";
    let is_found = db.execute(update, values![at.as_millisecond(), id])? > 0;
    announce(db, "keys")?;
    Ok(is_found)
}

pub(super) fn all(db: Db<'_>) -> Result<Vec<StoredKey>> {
    let key = |row: &Row<'_>| {
        let time = |column| {
            anyhow::Ok(
                row.get::<Option<i64>>(column)?.map(Timestamp::from_millisecond).transpose()?,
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
    db.map("SELECT * FROM keys ORDER BY created_ms, id", values![], key)
}
