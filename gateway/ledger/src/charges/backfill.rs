//! Adds to the charges the ledger's rows that are older than that table, newest first.

use anyhow::Result;
use usher_store::driver::{Db, values};
use usher_store::statements::{put_setting, setting_or_insert};

use crate::attempts::{WHOLE_RECORDS, read_record};
use crate::record::Record;
use crate::totals::Totals;

/// A migration sets it.
const SETTING: &str = "charges_lack_through";
const ROWS_AT_ONCE: usize = 2000;

/// The last id of the rows that are still to be added. Every id sorts after that of a finished backfill.
pub(crate) fn pending_through(db: Db<'_>) -> Result<String> {
    Ok(setting_or_insert(db, SETTING, None)?.unwrap_or_default())
}

/// The newest rows up to the id `through`, and the id to go on from.
pub(crate) fn page(db: Db<'_>, through: &str) -> Result<(Vec<Record>, String)> {
    let newest = format!("SELECT * FROM {WHOLE_RECORDS} WHERE id <= ? ORDER BY id DESC LIMIT ?");
    let mut records = db.map(&newest, values![through, ROWS_AT_ONCE + 1], read_record)?;
    let next = records.drain(ROWS_AT_ONCE.min(records.len())..).next();
    Ok((records, next.map(|record| record.id).unwrap_or_default()))
}

/// Adds one batch, and says whether more is left.
pub(crate) fn advance(db: Db<'_>) -> Result<bool> {
    let through = pending_through(db)?;
    if through.is_empty() {
        return Ok(false);
    }
    let (records, next) = page(db, &through)?;
    super::add(db, &Vec::from_iter(records.iter().map(|record| (record, Totals::of(record)))))?;
    put_setting(db, SETTING, &next).map(|()| true)
}
