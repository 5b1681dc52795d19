//! The `callbacks` table.

use anyhow::Result;

use super::driver::{Db, Fields, Value, values};
use crate::store::Callback;

pub(super) fn put(db: Db<'_>, callback: &Callback, most: u32) -> Result<bool> {
    let Callback { task, id, sealed, expires_ms, .. } = callback;
    let count = "SELECT count(*) FROM callbacks WHERE task = ? AND id != ?";
    let upsert = "INSERT INTO callbacks (task, id, sealed, expires_ms) VALUES (?1, ?2, ?3, ?4) \
                  ON CONFLICT (task, id) DO UPDATE SET sealed = ?3";
    let has_room = db.only::<(u32,)>(count, values![task, id])?.0 < most;
    Ok(has_room && db.execute(upsert, values![task, id, &sealed[..], *expires_ms])? > 0)
}

/// They are due from the start of time, so that news goes before posts that have failed.
pub(super) fn make_due(db: Db<'_>, task: &str, id: Option<&str>, expires_ms: i64) -> Result<()> {
    let update = "UPDATE callbacks SET turn = turn + 1, due_ms = 0, tries = 0, expires_ms = ?3 \
                  WHERE task = ?1 AND (id = ?2 OR ?2 IS NULL)";
    db.execute(update, values![task, id, expires_ms]).map(drop)
}

pub(super) fn note_post(db: Db<'_>, callback: &Callback) -> Result<()> {
    let Callback { task, id, turn, due_ms, tries, last_error, .. } = callback;
    let update = "UPDATE callbacks SET (due_ms, tries, last_error) = (?, ?, ?) \
                  WHERE task = ? AND id = ? AND turn = ?";
    db.execute(update, values![*due_ms, *tries, last_error, task, id, *turn]).map(drop)
}

pub(super) fn select(db: Db<'_>, which: &str, values: Vec<Value<'_>>) -> Result<Vec<Callback>> {
    db.map(&format!("SELECT * FROM callbacks WHERE {which}"), values, |row| {
        let (task, id, sealed, expires_ms, turn, due_ms, tries, last_error) = Fields::of(row)?;
        Ok(Callback { task, id, sealed, expires_ms, turn, due_ms, tries, last_error })
    })
}

/// Those of a background task go with it.
pub(super) fn delete_expired(db: Db<'_>, now_ms: i64, limit: u64) -> Result<()> {
    let delete = "DELETE FROM callbacks WHERE (task, id) IN (SELECT task, id FROM callbacks c \
                  WHERE expires_ms <= ? AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = c.task) LIMIT ?)";
    db.execute(delete, values![now_ms, limit]).map(drop)
}
