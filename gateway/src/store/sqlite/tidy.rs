//! Merges finished sums and deletes what is past its time, a little at once.

use anyhow::Result;
use rusqlite::Connection;

use super::{BUSY_TIMEOUT, SqliteStore, agents, first_id_at, spend, sums, tasks};
use crate::ledger::totals::bucket_of;
use crate::store::Cutoffs;

const ROWS_DELETED_AT_ONCE: usize = 5000;
/// Longer than any budget's window but a lifetime, which needs only the last running total.
const SPEND_DETAIL_MS: i64 = 40 * 24 * 3600 * 1000;

impl SqliteStore {
    pub(super) async fn tidy_once(&self, cutoffs: Cutoffs) -> Result<bool> {
        let mut cursor = self.thinned.lock().clone();
        let work = move |db: &Connection| {
            let has_more_sums = sums::merge(db, bucket_of(cutoffs.now_ms))?;
            spend::thin(db, &mut cursor, cutoffs.now_ms - SPEND_DETAIL_MS)?;
            let [calls, requests] =
                ["ledger", "requests"].map(|table| delete_before(db, table, cutoffs.ledger_ms));
            let texts = delete_text(db, cutoffs.text_ms);
            let notes = agents::delete_expired(db, cutoffs.now_ms, ROWS_DELETED_AT_ONCE);
            let deleted = [calls?, requests?, texts?, notes?];
            let expired = tasks::delete_expired(db, cutoffs.now_ms)?;
            let has_more =
                deleted.contains(&ROWS_DELETED_AT_ONCE) || expired == tasks::DELETED_AT_ONCE;
            Ok((cursor, has_more_sums || has_more, deleted[2] + expired > 0))
        };
        let (cursor, has_more, had_text) = self.write(work).await?;
        *self.thinned.lock() = cursor;
        if had_text {
            self.with_writer(|db| empty_write_ahead_log(db)).await?;
        }
        Ok(has_more)
    }
}

fn delete_before(db: &Connection, table: &str, time_ms: i64) -> Result<usize> {
    let delete = format!(
        "DELETE FROM {table} WHERE id IN (SELECT id FROM {table} WHERE id < ? ORDER BY id LIMIT ?)"
    );
    Ok(db.prepare_cached(&delete)?.execute((first_id_at(time_ms), ROWS_DELETED_AT_ONCE as i64))?)
}

fn delete_text(db: &Connection, time_ms: i64) -> Result<usize> {
    let deleted = delete_before(db, "recordings", time_ms)?;
    if deleted > 0 && !db.prepare_cached("SELECT 1 FROM recordings")?.exists([])? {
        // This wipes the table's last page, whose gaps may hold copies of rows that were moved.
        db.execute("DELETE FROM recordings", [])?;
    }
    Ok(deleted)
}

/// Deleted text lingers there until it is written over. While a reader needs the log, it stays.
fn empty_write_ahead_log(db: &Connection) -> Result<()> {
    db.busy_timeout(std::time::Duration::ZERO)?;
    let emptied = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(emptied?)
}
