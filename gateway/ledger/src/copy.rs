//! Copies a whole store, and checks that the copy's ledger has the same totals.

use anyhow::{Result, ensure};
use usher_store::driver::Db;
use usher_store::statements::{clear_tables, copy_tables, ensure_empty, setting_or_insert};

use crate::report::store::grand_totals;
use crate::totals::Totals;
use crate::{fold, replicas};

pub(crate) fn into_empty(from: Db<'_>, to: Db<'_>, settings: &[(&str, String)]) -> Result<Totals> {
    ensure_empty(to)?;
    let copied = copy_all(from, to)?;
    for (name, value) in settings {
        setting_or_insert(to, name, Some(value))?;
    }
    Ok(copied)
}

pub(crate) fn over(from: Db<'_>, to: Db<'_>) -> Result<Totals> {
    replicas::remove(to, None)?;
    clear_tables(to)?;
    copy_all(from, to)
}

/// Copies every table into an empty store, and returns the ledger's totals.
fn copy_all(from: Db<'_>, to: Db<'_>) -> Result<Totals> {
    copy_tables(from, to)?;
    let copied = grand_totals(to)?;
    ensure!(copied == grand_totals(from)?, "the copy's totals differ, so it was not kept");
    // No journal will ever bring the endings of the calls that were in flight.
    fold::close_interrupted(to, None)?;
    Ok(copied)
}
