//! The `choices` table, for sticky routes. It drops its old rows as it gains new ones.

use anyhow::Result;

use crate::driver::{Db, values};
use crate::store::Store;

const CHOICE_LIFETIME_MS: i64 = 7 * 24 * 3600 * 1000;

impl Store {
    /// The remembered choice for each key that has one.
    pub async fn choices(&self, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        self.lookup(move |db| recall(db, &keys)).await
    }
}

/// Each choice is a key, its target and the time at which it was made. The latest comes last.
pub fn put_choices(db: Db<'_>, choices: &[(&str, &str, i64)]) -> Result<()> {
    let Some((_, _, latest_ms)) = choices.last() else { return Ok(()) };
    db.execute_each(
        "INSERT INTO choices VALUES (?1, ?2, ?3) \
         ON CONFLICT (key) DO UPDATE SET target = ?2, at_ms = ?3",
        choices.iter().map(|&(key, target, at_ms)| values![key, target, at_ms]),
    )?;
    let delete =
        "DELETE FROM choices WHERE key IN (SELECT key FROM choices WHERE at_ms < ? LIMIT ?)";
    db.execute(delete, values![latest_ms - CHOICE_LIFETIME_MS, 4 * choices.len()]).map(drop)
}

fn recall(db: Db<'_>, keys: &[String]) -> Result<Vec<Option<String>>> {
    let mut targets = vec![None; keys.len()];
    let query = "SELECT target FROM choices WHERE key = ?";
    db.visit_each(query, keys.iter().map(|key| values![key]), |position, row| {
        row.get(0).map(|target| targets[position] = target)
    })?;
    Ok(targets)
}
