//! The `spend` table, which spares budgets from reading the ledger.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use usher_policies::{Scope, Spend, Usd, Window};

use crate::ledger::Record;
use crate::ledger::totals::{bucket_of, signed};

const SCOPES_THINNED_AT_ONCE: usize = 100;

pub(super) fn add(db: &Connection, records: &[&Record]) -> Result<()> {
    let mut payers = HashMap::<_, (&Record, Spend)>::new();
    for record in records {
        let key = (
            bucket_of(record.at_ms),
            &record.caller,
            &record.team,
            &record.user,
            &record.agent,
            &record.payer,
        );
        let (_, spend) = payers.entry(key).or_insert((record, Spend::default()));
        *spend = *spend + record.spend();
    }
    let mut spends = HashMap::<_, Spend>::new();
    for ((bucket, ..), (record, spend)) in payers {
        for scope in record.scopes() {
            let sum = spends.entry((scope, bucket)).or_default();
            *sum = *sum + spend;
        }
    }
    spends.into_iter().try_for_each(|((scope, bucket), spend)| add_spend(db, &scope, bucket, spend))
}

/// A late record or a correction moves every running total after its bucket too.
fn add_spend(db: &Connection, scope: &Scope, bucket: i64, spend: Spend) -> Result<()> {
    let (kind, before) = (scope.kind.name(), spent_before(db, scope, bucket)?);
    db.prepare_cached("INSERT OR IGNORE INTO spend VALUES (?, ?, ?, ?, ?)")?.execute(params![
        kind,
        scope.name,
        bucket,
        signed(before.tokens),
        before.usd.nanos()
    ])?;
    // On overflow SQLite's sum becomes a float, which the cast brings back to the largest integer.
    db.prepare_cached(
        "UPDATE spend SET tokens = CAST(tokens + ? AS INTEGER), cost_nanos = CAST(cost_nanos + ? AS INTEGER) \
         WHERE kind = ? AND name = ? AND bucket_ms >= ?",
    )?
    .execute(params![signed(spend.tokens), spend.usd.nanos(), kind, scope.name, bucket])?;
    Ok(())
}

fn spent_before(db: &Connection, scope: &Scope, time_ms: i64) -> Result<Spend> {
    let mut query = db.prepare_cached(
        "SELECT tokens, cost_nanos FROM spend WHERE kind = ? AND name = ? AND bucket_ms < ? \
         ORDER BY bucket_ms DESC LIMIT 1",
    )?;
    let spend = |row: &Row<'_>| {
        Ok(Spend {
            tokens: row.get::<_, i64>(0)?.unsigned_abs(),
            usd: Usd::from_nanos(row.get(1)?),
        })
    };
    Ok(query
        .query_row(params![scope.kind.name(), scope.name, time_ms], spend)
        .optional()?
        .unwrap_or_default())
}

pub(super) fn spent(db: &Connection, scope: &Scope, window: Window) -> Result<Spend> {
    Ok(spent_before(db, scope, window.end.as_millisecond())?
        - spent_before(db, scope, window.start.as_millisecond())?)
}

/// Keeps only the last running total before `before_ms`, for the next few scopes after `cursor`.
/// Past the last scope, the cursor starts again.
pub(super) fn thin(db: &Connection, cursor: &mut (String, String), before_ms: i64) -> Result<()> {
    let mut next = db.prepare_cached(
        "SELECT kind, name FROM spend WHERE (kind, name, bucket_ms) > (?, ?, 9223372036854775807) \
         ORDER BY kind, name LIMIT 1",
    )?;
    let mut delete = db.prepare_cached(
        "DELETE FROM spend WHERE kind = ?1 AND name = ?2 AND bucket_ms < \
         (SELECT max(bucket_ms) FROM spend WHERE kind = ?1 AND name = ?2 AND bucket_ms < ?3)",
    )?;
    for _ in 0..SCOPES_THINNED_AT_ONCE {
        let scope = next.query_row([&cursor.0, &cursor.1], |row| row.try_into()).optional()?;
        *cursor = scope.unwrap_or_default();
        if cursor.0.is_empty() {
            break;
        }
        delete.execute(params![cursor.0, cursor.1, before_ms])?;
    }
    Ok(())
}
