//! The `keys` table.

use anyhow::Result;
use jiff::Timestamp;
use usher_policies::{CallerChange, CallerRef, KeyHash};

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

/// Has keys follow their renamed callers and end with their removed ones. Returns those that ended.
pub(super) fn follow(db: Db<'_>, changes: &[CallerChange]) -> Result<Vec<StoredKey>> {
    let mut moved = Vec::<(&CallerRef, Option<&String>)>::new();
    for change in changes {
        match change {
            CallerChange::Renamed { from, to } => moved.push((from, Some(to))),
            CallerChange::Removed(caller) => moved.push((caller, None)),
            CallerChange::Inherited { .. } => {}
        }
    }
    if moved.is_empty() {
        return Ok(Vec::new());
    }
    // All are bound before any is renamed, since two callers may be swapping names.
    db.execute_each(
        "UPDATE keys SET caller_id = ? WHERE caller = ? AND caller_id IS NULL",
        moved.iter().map(|(caller, _)| values![&caller.id, &caller.name]),
    )?;
    let rename = "UPDATE keys SET caller = ? WHERE caller_id = ?";
    let end = "UPDATE keys SET revoked_ms = ?, is_ended = 1 \
               WHERE caller_id = ? AND revoked_ms IS NULL RETURNING *";
    let now_ms = Timestamp::now().as_millisecond();
    let mut ended = Vec::new();
    for (caller, new_name) in moved {
        match new_name {
            Some(name) => drop(db.execute(rename, values![name, &caller.id])?),
            None => ended.extend(db.map(end, values![now_ms, &caller.id], read)?),
        }
    }
    announce(db, "keys").map(|()| ended)
}

pub(super) fn all(db: Db<'_>) -> Result<Vec<StoredKey>> {
    // A key that cannot be read lets nobody in, and must not lock out the others.
    let readable = |row: &Row<'_>| {
        let id: String = row.get("id")?;
        let report = |_: &_| tracing::error!(id, "a stored key cannot be read, and is refused");
        Ok(read(row).inspect_err(report).ok())
    };
    let keys = db.map("SELECT * FROM keys ORDER BY created_ms, id", values![], readable)?;
    Ok(keys.into_iter().flatten().collect())
}

fn read(row: &Row<'_>) -> Result<StoredKey> {
    let time = |column| {
        anyhow::Ok(row.get::<Option<i64>>(column)?.map(Timestamp::from_millisecond).transpose()?)
    };
    Ok(StoredKey {
        id: row.get("id")?,
        hash: KeyHash(row.get("hash")?),
        caller: row.get("caller")?,
        caller_id: row.get("caller_id")?,
        name: row.get("name")?,
        created: time("created_ms")?.unwrap_or_default(),
        expires: time("expires_ms")?,
        revoked: time("revoked_ms")?,
        is_ended: row.get("is_ended")?,
    })
}
