//! Copies one store into another, whichever database each is on.

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use usher_policies::Window;

use super::driver::{Access, Db, Part, Value, empty_write_ahead_log, values};
use super::{SqlStore, oversight, placeholders, records, replicas, sums};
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
const POLICY_TABLES: [&str; 3] = ["policy_versions", "policy_prints", "shared_policy"];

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

fn clear(db: Db<'_>, table: &str) -> Result<()> {
    db.execute(&format!("DELETE FROM {table}"), values![]).map(drop)
}

/// Copies every table into an empty store, and returns the ledger's totals.
fn copy_all(from: Db<'_>, to: Db<'_>) -> Result<Totals> {
    for table in TABLES {
        copy_table(from, to, table).with_context(|| format!("cannot copy `{}`", table.0))?;
    }
    let copied = totals(to)?;
    ensure!(copied == totals(from)?, "the copy's totals differ, so it was not kept");
    // No journal will ever bring the endings of the calls that were in flight.
    records::close_interrupted(to, None)?;
    Ok(copied)
}

impl SqlStore {
    /// Copies one consistent view into an empty store, whole or not at all, and returns the ledger's
    /// totals. `settings` are added where it lacks them.
    pub(crate) async fn copy_to(
        &self,
        target: &Self,
        settings: Vec<(&'static str, String)>,
    ) -> Result<Totals> {
        self.transfer(target, move |from, to| {
            // Any command that has opened the target has left this, and nothing else.
            to.execute("DELETE FROM settings WHERE name = 'store_id'", values![])?;
            for table in TABLES.map(|(table, ..)| table).into_iter().chain(["replicas"]) {
                ensure!(
                    count(to, table)? == 0,
                    "the target is not empty: it has rows in `{table}`"
                );
            }
            let copied = copy_all(from, to)?;
            for (name, value) in &settings {
                oversight::settle(to, name, Some(value))?;
            }
            Ok(copied)
        })
        .await
    }

    /// Replaces all that `target` holds with a copy of this store, whole or not at all.
    pub(crate) async fn copy_over(&self, target: &Self) -> Result<Totals> {
        self.transfer(target, |from, to| {
            replicas::remove(to, None)?;
            TABLES.iter().try_for_each(|(table, ..)| clear(to, table))?;
            copy_all(from, to)
        })
        .await
    }

    /// Replaces the policy in force and its history with those of `other`.
    pub(crate) async fn take_policy(&self, other: &Self) -> Result<()> {
        let copy = |from: Db<'_>, to: Db<'_>| {
            for table in TABLES.into_iter().filter(|(table, ..)| POLICY_TABLES.contains(table)) {
                clear(to, table.0)?;
                copy_table(from, to, table)?;
            }
            Ok(())
        };
        other.transfer(self, copy).await
    }

    /// Runs `work` on one view of this store and one transaction of `target`, for as long as it takes.
    async fn transfer<T: Send + 'static>(
        &self,
        target: &Self,
        work: impl FnOnce(Db<'_>, Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (from, to) = (self.place.clone(), target.place.clone());
        spawn_blocking(move || {
            let (from, to) = (from.connect()?, to.connect()?);
            from.transact(Access::Read, |from| {
                to.transact(Access::Alone(Part::Ledger), |to| work(from, to))
            })
        })
        .await?
    }

    /// The ledger's totals for all time.
    pub(crate) async fn grand_totals(&self) -> Result<Totals> {
        self.report(totals).await
    }

    /// Fails if a SQLite store's file is damaged.
    pub(crate) async fn check_integrity(&self) -> Result<()> {
        let check = |db: Db<'_>| db.only::<(String,)>("PRAGMA integrity_check(1)", values![]);
        let (verdict,) = self.report(check).await?;
        ensure!(verdict == "ok", "it is damaged: {verdict}");
        Ok(())
    }

    /// Moves all that a SQLite store holds into its main file. Nothing may be reading it.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        self.writers.run(Access::Look, empty_write_ahead_log).await
    }
}
