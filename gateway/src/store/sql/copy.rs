//! Copies one store into another, whichever database each is on.

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use usher_policies::Window;

use super::driver::{Access, Db, Part, Value, values};
use super::{SqlStore, oversight, placeholders, sums};
use crate::ledger::totals::Totals;
use crate::report::Question;

/// Each with its unique key, which is its first columns, and how many rows to read at once. What
/// running replicas hold is left out, since it means nothing elsewhere.
const TABLES: [(&str, &str, u32); 25] = [
    ("ledger", "id", 5000),
    ("ledger_details", "id", 5000),
    ("open_attempts", "id", 5000),
    ("rollups", "bucket_ms, caller, team, agent, skill, stage", 5000),
    ("series", "id", 5000),
    ("series_days", "series, day_ms", 5000),
    ("series_quarters", "series, day_ms", 500),
    ("spend", "kind, name, bucket_ms", 5000),
    ("keys", "id", 5000),
    ("choices", "key", 5000),
    ("requests", "id", 5000),
    ("recordings", "id", 100),
    ("refusals", "bucket_ms, caller, code", 5000),
    ("policy_versions", "number", 10),
    ("policy_prints", "fingerprint", 5000),
    ("shared_policy", "sealed", 2),
    ("audit", "seq", 5000),
    ("alerts", "key", 5000),
    ("settings", "name", 100),
    ("notes", "key", 50),
    ("registrations", "name", 50),
    ("tasks", "id", 500),
    ("payloads", "hash", 10),
    ("payload_uses", "holder, hash", 5000),
    ("callbacks", "task, id", 1000),
];

fn count(db: Db<'_>, table: &str) -> Result<u64> {
    let (rows,): (i64,) = db.only(&format!("SELECT count(*) FROM {table}"), values![])?;
    Ok(rows.unsigned_abs())
}

fn copy_table(from: Db<'_>, to: Db<'_>, (table, key, page): (&str, &str, u32)) -> Result<()> {
    let (width, mut last) = (key.split(',').count(), Vec::<Value<'_>>::new());
    loop {
        let after = match last.is_empty() {
            true => String::new(),
            false => format!("WHERE ({key}) > {}", placeholders(width)),
        };
        let select = format!("SELECT * FROM {table} {after} ORDER BY {key} LIMIT {page}");
        let rows = from.map(&select, last, |row| row.to_values())?;
        let Some(row) = rows.last() else { break };
        last = row[..width].to_vec();
        let insert = format!("INSERT INTO {table} VALUES {}", placeholders(row.len()));
        to.execute_each(&insert, rows)?;
    }
    ensure!(count(from, table)? == count(to, table)?, "the numbers of rows differ");
    Ok(())
}

fn totals(db: Db<'_>) -> Result<Totals> {
    let question =
        Question { by: Vec::new(), filters: Vec::new(), window: Window::FOREVER, steps: None };
    Ok(Totals::sum(sums::totals(db, &question)?.values().flat_map(|steps| steps.values())))
}

impl SqlStore {
    /// Copies one consistent view into an empty store, whole or not at all, and returns the ledger's
    /// totals. `settings` are added where it lacks them.
    pub(crate) async fn copy_to(
        &self,
        target: &Self,
        settings: Vec<(&'static str, String)>,
    ) -> Result<Totals> {
        let copy = move |from: Db<'_>, to: Db<'_>| {
            for table in TABLES.map(|(table, ..)| table).into_iter().chain(["replicas"]) {
                ensure!(
                    count(to, table)? == 0,
                    "the target is not empty: it has rows in `{table}`"
                );
            }
            for table in TABLES {
                copy_table(from, to, table)
                    .with_context(|| format!("cannot copy `{}`", table.0))?;
            }
            for (name, value) in &settings {
                oversight::settle(to, name, Some(value))?;
            }
            let copied = totals(to)?;
            ensure!(copied == totals(from)?, "the copy's totals differ, so it was not kept");
            // No journal will ever bring the endings of the calls that were in flight.
            super::records::close_interrupted(to, None)?;
            Ok(copied)
        };
        let (from, to) = (self.place.clone(), target.place.clone());
        spawn_blocking(move || {
            let (from, to) = (from.connect()?, to.connect()?);
            from.transact(Access::Read, |from| {
                to.transact(Access::Alone(Part::Ledger), |to| copy(from, to))
            })
        })
        .await?
    }
}
