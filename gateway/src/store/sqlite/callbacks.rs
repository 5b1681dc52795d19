//! The `callbacks` table.

use anyhow::Result;
use rusqlite::{Connection, Params, Row};

use crate::store::Callback;

pub(super) fn put(db: &Connection, callback: &Callback, most: u32) -> Result<bool> {
    let Callback { task, id, sealed, expires_ms, .. } = callback;
    let mut insert = db.prepare_cached(
        "INSERT INTO callbacks (task, id, sealed, expires_ms) SELECT ?1, ?2, ?3, ?4 \
         WHERE (SELECT count(*) FROM callbacks WHERE task = ?1 AND id != ?2) < ?5 \
         ON CONFLICT DO UPDATE SET sealed = ?3",
    )?;
    Ok(insert.execute((task, id, sealed, expires_ms, most))? > 0)
}

/// They are due from the start of time, so that news goes before posts that have failed.
pub(super) fn make_due(
    db: &Connection,
    task: &str,
    id: Option<&str>,
    expires_ms: i64,
) -> Result<()> {
    let mut update = db.prepare_cached(
        "UPDATE callbacks SET turn = turn + 1, due_ms = 0, tries = 0, expires_ms = ?3 \
         WHERE task = ?1 AND (?2 IS NULL OR id = ?2)",
    )?;
    Ok(update.execute((task, id, expires_ms)).map(drop)?)
}

pub(super) fn note_post(db: &Connection, callback: &Callback) -> Result<()> {
    let Callback { task, id, turn, due_ms, tries, last_error, .. } = callback;
    let mut update = db.prepare_cached(
        "UPDATE callbacks SET (due_ms, tries, last_error) = (?, ?, ?) \
         WHERE task = ? AND id = ? AND turn = ?",
    )?;
    Ok(update.execute((due_ms, tries, last_error, task, id, turn)).map(drop)?)
}

pub(super) fn select(
    db: &Connection,
    which: &str,
    parameters: impl Params,
) -> Result<Vec<Callback>> {
    let read = |row: &Row<'_>| {
        let (task, id, sealed, expires_ms, turn, due_ms, tries, last_error) = row.try_into()?;
        Ok(Callback { task, id, sealed, expires_ms, turn, due_ms, tries, last_error })
    };
    let mut query = db.prepare_cached(&format!("SELECT * FROM callbacks WHERE {which}"))?;
    Ok(query.query_map(parameters, read)?.collect::<Result<_, _>>()?)
}

/// Those of a background task go with it.
pub(super) fn delete_expired(db: &Connection, now_ms: i64, limit: i64) -> Result<()> {
    let mut delete = db.prepare_cached(
        "DELETE FROM callbacks WHERE rowid IN (SELECT rowid FROM callbacks \
         WHERE expires_ms <= ? AND task NOT IN (SELECT id FROM tasks) LIMIT ?)",
    )?;
    Ok(delete.execute((now_ms, limit)).map(drop)?)
}
