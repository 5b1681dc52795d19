//! The `choices` and `close_calls` tables. Each drops its old rows as it gains new ones.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use usher_policies::Window;

use crate::ledger::{Choice, CloseCall};

const CHOICE_LIFETIME_MS: i64 = 7 * 24 * 3600 * 1000;
const MAX_CLOSE_CALLS: i64 = 10_000;

pub(super) fn remember(db: &Connection, choice: &Choice) -> Result<()> {
    db.prepare_cached("REPLACE INTO choices VALUES (?, ?, ?)")?.execute(params![
        choice.key,
        choice.target,
        choice.at_ms
    ])?;
    db.prepare_cached(
        "DELETE FROM choices WHERE key IN (SELECT key FROM choices WHERE at_ms < ? LIMIT 4)",
    )?
    .execute([choice.at_ms - CHOICE_LIFETIME_MS])?;
    Ok(())
}

pub(super) fn choice(db: &Connection, key: &str) -> Result<Option<String>> {
    Ok(db
        .prepare_cached("SELECT target FROM choices WHERE key = ?")?
        .query_row([key], |row| row.get(0))
        .optional()?)
}

pub(super) fn add_close_call(db: &Connection, call: &CloseCall) -> Result<()> {
    let CloseCall { request_id, at_ms, caller, stage, best, next } = call;
    db.prepare_cached("INSERT OR IGNORE INTO close_calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![request_id, at_ms, caller, stage, best.0, best.1, next.0, next.1])?;
    db.prepare_cached(
        "DELETE FROM close_calls WHERE rowid <= (SELECT max(rowid) FROM close_calls) - ?",
    )?
    .execute([MAX_CLOSE_CALLS])?;
    Ok(())
}

pub(super) fn close_calls(db: &Connection, window: Window) -> Result<Vec<CloseCall>> {
    let call = |row: &Row<'_>| {
        let (request_id, at_ms, caller, stage, best, best_score, next, next_score) =
            row.try_into()?;
        Ok(CloseCall {
            request_id,
            at_ms,
            caller,
            stage,
            best: (best, best_score),
            next: (next, next_score),
        })
    };
    let mut query = db.prepare_cached(
        "SELECT * FROM close_calls WHERE at_ms >= ? AND at_ms < ? ORDER BY rowid DESC",
    )?;
    query
        .query_and_then([window.start.as_millisecond(), window.end.as_millisecond()], call)?
        .collect()
}
