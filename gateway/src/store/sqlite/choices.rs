//! The `choices` table, which drops its old rows as it gains new ones.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};

use crate::ledger::Choice;

const CHOICE_LIFETIME_MS: i64 = 7 * 24 * 3600 * 1000;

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
