//! The `payloads` and `payload_uses` tables: tasks' requests and answers, each stored once under its
//! hash. A trigger deletes a payload with its last use.

use anyhow::Result;
use bytes::Bytes;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::driver::{Access, Db, LockKey, Value, values};
use crate::store::Store;

#[derive(Clone)]
pub struct Payload {
    pub hash: String,
    pub json: Bytes,
}

impl Payload {
    pub fn of(value: &impl Serialize) -> Self {
        Self::from_json(serde_json::to_vec(value).unwrap_or_default().into())
    }

    pub fn from_json(json: Bytes) -> Self {
        Self { hash: hex::encode(Sha256::digest(&json)), json }
    }
}

impl Store {
    pub async fn payload(&self, hash: String) -> Result<Option<Bytes>> {
        self.select_payload("SELECT json FROM payloads WHERE hash = ?", values![hash]).await
    }

    /// Keeps a stored payload under `key`, in place of any other.
    pub async fn keep_output(&self, key: String, hash: String, expires_ms: i64) -> Result<()> {
        self.write_exclusive(LockKey::Tasks, move |db| {
            let upsert = "INSERT INTO payload_uses VALUES (?1, ?2, ?3) \
                          ON CONFLICT (holder, hash) DO UPDATE SET expires_ms = ?3";
            db.execute(upsert, values![&key, &hash, expires_ms])?;
            let delete = "DELETE FROM payload_uses WHERE holder = ? AND hash != ?";
            db.execute(delete, values![key, hash]).map(drop)
        })
        .await
    }

    pub async fn kept_output(&self, key: String, now_ms: i64) -> Result<Option<Bytes>> {
        let select = "SELECT json FROM payload_uses JOIN payloads USING (hash) \
                      WHERE holder = ? AND expires_ms > ?";
        self.select_payload(select, values![key, now_ms]).await
    }

    async fn select_payload(
        &self,
        query: &'static str,
        values: Vec<Value<'static>>,
    ) -> Result<Option<Bytes>> {
        let found =
            self.background.run(Access::Autocommit, move |db| db.column::<Vec<u8>>(query, values));
        Ok(found.await?.pop().map(Bytes::from))
    }
}

/// Stores payloads, and records that `task` uses them.
pub(crate) fn put(db: Db<'_>, task: &str, payloads: &[Payload]) -> Result<()> {
    db.execute_each(
        "INSERT INTO payloads VALUES (?, ?) ON CONFLICT DO NOTHING",
        payloads.iter().map(|payload| values![&payload.hash, &payload.json[..]]),
    )?;
    db.execute_each(
        "INSERT INTO payload_uses VALUES (?, ?, NULL) ON CONFLICT DO NOTHING",
        payloads.iter().map(|payload| values![task, &payload.hash]),
    )?;
    Ok(())
}

/// Releases up to `limit` kept outputs that have expired, and returns how many.
pub(crate) fn delete_expired(db: Db<'_>, now_ms: i64, limit: u64) -> Result<u64> {
    let delete = "DELETE FROM payload_uses WHERE holder IN \
                  (SELECT holder FROM payload_uses WHERE expires_ms <= ? LIMIT ?)";
    db.execute(delete, values![now_ms, limit])
}
