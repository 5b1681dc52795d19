//! The `choices` table, which drops its old rows as it gains new ones.

use anyhow::Result;

use super::driver::{Db, values};
use crate::ledger::Choice;

const CHOICE_LIFETIME_MS: i64 = 7 * 24 * 3600 * 1000;

pub(super) fn remember(db: Db<'_>, choices: &[&Choice]) -> Result<()> {
    let Some(latest) = choices.last() else { return Ok(()) };
    db.execute_each(
        "INSERT INTO choices VALUES (?1, ?2, ?3) \
         ON CONFLICT (key) DO UPDATE SET target = ?2, at_ms = ?3",
        choices.iter().map(|choice| values![&choice.key, &choice.target, choice.at_ms]),
    )?;
    let delete =
        "DELETE FROM choices WHERE key IN (SELECT key FROM choices WHERE at_ms < ? LIMIT ?)";
    db.execute(delete, values![latest.at_ms - CHOICE_LIFETIME_MS, 4 * choices.len()]).map(drop)
}

pub(super) fn recall(db: Db<'_>, keys: &[String]) -> Result<Vec<Option<String>>> {
    let (mut targets, query) = (vec![None; keys.len()], "SELECT target FROM choices WHERE key = ?");
    db.visit_each(query, keys.iter().map(|key| values![key]), |position, row| {
        row.get(0).map(|target| targets[position] = target)
    })?;
    Ok(targets)
}
