//! Deletes rows that are past their table's retention, a batch at a time.

use anyhow::Result;

use crate::driver::{Db, first_id_at, values};
use crate::tables::{Retention, TABLES, Table};

const BATCH_ROWS: u64 = 5000;

/// The times before which rows are deleted.
#[derive(Debug, Clone, Copy)]
pub struct Cutoffs {
    pub now_ms: i64,
    pub ledger_ms: i64,
    pub text_ms: i64,
}

/// Deletes one batch from each table that has this retention, and says whether more may be left.
pub fn prune(db: Db<'_>, retention: Retention, cutoffs: Cutoffs) -> Result<bool> {
    let mut has_more = false;
    for table in TABLES.iter().filter(|table| table.retention == Some(retention)) {
        let deleted = match retention {
            Retention::UntilExpiry => delete_expired(db, table, cutoffs.now_ms)?,
            Retention::Ledger => delete_before(db, table, cutoffs.ledger_ms)?,
            Retention::Text => erase_before(db, table, cutoffs.text_ms)?,
        };
        has_more |= deleted == BATCH_ROWS;
    }
    Ok(has_more)
}

fn delete_expired(db: Db<'_>, Table { name, key, .. }: &Table, now_ms: i64) -> Result<u64> {
    let delete = format!(
        "DELETE FROM {name} WHERE {key} IN (SELECT {key} FROM {name} WHERE expires_ms <= ? LIMIT ?)"
    );
    db.execute(&delete, values![now_ms, BATCH_ROWS])
}

fn delete_before(db: Db<'_>, Table { name, key, .. }: &Table, time_ms: i64) -> Result<u64> {
    let delete = format!(
        "DELETE FROM {name} WHERE {key} IN \
         (SELECT {key} FROM {name} WHERE {key} < ? ORDER BY {key} LIMIT ?)"
    );
    db.execute(&delete, values![first_id_at(time_ms), BATCH_ROWS])
}

fn erase_before(db: Db<'_>, table: &Table, time_ms: i64) -> Result<u64> {
    let deleted = delete_before(db, table, time_ms)?;
    let name = table.name;
    let any = || db.column::<i64>(&format!("SELECT 1 FROM {name} LIMIT 1"), values![]);
    if deleted > 0 && !db.is_postgres() && any()?.is_empty() {
        // This wipes the table's last page, whose gaps may hold copies of rows that were moved.
        db.script(&format!("DELETE FROM {name}"))?;
    }
    Ok(deleted)
}
