//! Merges finished sums and deletes what is past its time, a little at once.

use anyhow::Result;

use super::driver::{Access, Db, Part, empty_write_ahead_log, values};
use super::{SqlStore, agents, first_id_at, spend, sums, tasks};
use crate::ledger::totals::bucket_of;
use crate::store::{Cutoffs, Store};

const ROWS_DELETED_AT_ONCE: u64 = 5000;
/// Longer than any budget's window but a lifetime, which needs only the last running total.
const SPEND_DETAIL_MS: i64 = 40 * 24 * 3600 * 1000;

impl SqlStore {
    pub(super) async fn tidy_once(&self, cutoffs: Cutoffs) -> Result<bool> {
        let (mut cursor, Cutoffs { now_ms, ledger_ms, text_ms }) =
            (self.thinned.lock().clone(), cutoffs);
        let old_notes = move |db: Db<'_>| agents::delete_expired(db, now_ms, ROWS_DELETED_AT_ONCE);
        // Rows this old have no other writer, so folds need not wait for these.
        let old_rows = move |db: Db<'_>| {
            spend::thin(db, &mut cursor, now_ms - SPEND_DETAIL_MS)?;
            delete_before(db, "ledger_details", ledger_ms)?;
            let [calls, requests] =
                ["ledger", "requests"].map(|table| delete_before(db, table, ledger_ms));
            Ok((cursor, [calls?, requests?, delete_text(db, text_ms)?]))
        };
        let notes = self.write_alone(Part::Ledger, old_notes).await?;
        let (cursor, deleted) = self.write(old_rows).await?;
        *self.thinned.lock() = cursor;
        let expired =
            self.write_alone(Part::Tasks, move |db| tasks::delete_expired(db, now_ms)).await?;
        if deleted[2] + expired > 0 && !self.is_shared() {
            self.writers.run(Access::Look, empty_write_ahead_log).await?;
        }
        // Last, so that a sum that cannot be decoded keeps nothing past its time.
        let merge = move |db: Db<'_>| sums::merge(db, bucket_of(now_ms));
        let has_more =
            self.write_alone(Part::Ledger, merge).await? || notes == ROWS_DELETED_AT_ONCE;
        Ok(has_more || deleted.contains(&ROWS_DELETED_AT_ONCE) || expired == tasks::DELETED_AT_ONCE)
    }
}

fn delete_before(db: Db<'_>, table: &str, time_ms: i64) -> Result<u64> {
    let delete = format!(
        "DELETE FROM {table} WHERE id IN (SELECT id FROM {table} WHERE id < ? ORDER BY id LIMIT ?)"
    );
    db.execute(&delete, values![first_id_at(time_ms), ROWS_DELETED_AT_ONCE])
}

fn delete_text(db: Db<'_>, time_ms: i64) -> Result<u64> {
    let deleted = delete_before(db, "recordings", time_ms)?;
    let any = || db.column::<i64>("SELECT 1 FROM recordings LIMIT 1", values![]);
    if deleted > 0 && !db.is_postgres() && any()?.is_empty() {
        // This wipes the table's last page, whose gaps may hold copies of rows that were moved.
        db.script("DELETE FROM recordings")?;
    }
    Ok(deleted)
}
