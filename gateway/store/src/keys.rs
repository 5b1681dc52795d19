//! The `keys` table: the API keys that are made at run time.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use usher_policies::{Caller, CallerChange, CallerRef, KeyHash, Policy};

use crate::driver::{Db, Row, values};
use crate::revisions::bump_revision;
use crate::store::Store;

pub const KEY_PREFIX: &str = "usk_";

/// A new key with 192 random bits, which is why a fast hash is safe for storing it.
pub fn new_key() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gave no random bytes: {error}"))?;
    Ok(format!("{KEY_PREFIX}{}", hex::encode(bytes)))
}

/// An API key made at run time. Only its hash is kept.
#[derive(Debug, Clone)]
pub struct StoredKey {
    pub id: String,
    pub hash: KeyHash,
    pub caller: String,
    /// Set once its caller has been renamed or removed. Until then, the name says enough.
    pub caller_id: Option<String>,
    pub name: Option<String>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub revoked: Option<Timestamp>,
    /// Whether it was the removal of its caller that revoked it.
    pub is_ended: bool,
}

impl StoredKey {
    pub fn caller_in<'a>(&self, policy: &'a Policy) -> Option<&'a Arc<Caller>> {
        match &self.caller_id {
            Some(id) => policy.caller_by_id(id, &self.caller),
            None => policy.callers.get(&self.caller),
        }
    }

    /// `active`, `expired`, `revoked` or `ended`.
    pub fn state(&self, now: Timestamp) -> &'static str {
        match (self.revoked, self.expires) {
            (Some(_), _) if self.is_ended => "ended",
            (Some(_), _) => "revoked",
            (_, Some(expires)) if expires <= now => "expired",
            _ => "active",
        }
    }
}

impl Store {
    pub async fn add_key(&self, key: StoredKey) -> Result<()> {
        self.write(move |db| add(db, &key)).await
    }

    /// Every key, oldest first.
    pub async fn keys(&self) -> Result<Vec<StoredKey>> {
        self.lookup(all).await
    }

    /// Returns false if there is no such key.
    pub async fn revoke_key(&self, id: String, at: Timestamp) -> Result<bool> {
        self.write(move |db| revoke(db, &id, at)).await
    }
}

fn add(db: Db<'_>, key: &StoredKey) -> Result<()> {
    let created = key.created.as_millisecond();
    let expires = key.expires.map(Timestamp::as_millisecond);
    db.execute(
        "INSERT INTO keys (id, hash, caller, name, created_ms, expires_ms) VALUES (?, ?, ?, ?, ?, ?)",
        values![&key.id, &key.hash.0[..], &key.caller, &key.name, created, expires],
    )?;
    bump_revision(db, "keys")
}

fn revoke(db: Db<'_>, id: &str, at: Timestamp) -> Result<bool> {
    let update = "UPDATE keys SET revoked_ms = coalesce(revoked_ms, ?) WHERE id = ?";
    let is_found = db.execute(update, values![at.as_millisecond(), id])? > 0;
    bump_revision(db, "keys")?;
    Ok(is_found)
}

/// Moves the keys of renamed callers, and ends those of removed callers. Returns the ended keys.
pub fn apply_caller_changes(db: Db<'_>, changes: &[CallerChange]) -> Result<Vec<StoredKey>> {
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
    bump_revision(db, "keys").map(|()| ended)
}

fn all(db: Db<'_>) -> Result<Vec<StoredKey>> {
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
