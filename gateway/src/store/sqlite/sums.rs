//! The `rollups` and `spend` tables, which spare reports and budgets from reading the ledger.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Row, params, params_from_iter};
use usher_policies::{Scope, Spend, Usd, Window};

use crate::ledger::Record;
use crate::ledger::report::Dimension;
use crate::ledger::totals::{Histogram, Totals, bucket_of, signed};

pub(super) fn add(db: &Connection, records: &[&Record]) -> Result<()> {
    let mut rollups = HashMap::<_, Totals>::new();
    let mut payers = HashMap::<_, (&Record, Spend)>::new();
    for record in records {
        let bucket = bucket_of(record.at_ms);
        let [team, skill] =
            [&record.team, &record.skill].map(|name| name.as_deref().unwrap_or_default());
        let names = [&*record.caller, team, &record.agent, skill, &record.stage];
        rollups.entry((bucket, names)).or_default().add(Totals::of(record));
        let key = (bucket, &record.caller, team, &record.user, &record.agent);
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
    rollups
        .into_iter()
        .try_for_each(|((bucket, names), totals)| add_rollup(db, bucket, names, totals))?;
    spends.into_iter().try_for_each(|((scope, bucket), spend)| add_spend(db, &scope, bucket, spend))
}

fn add_rollup(db: &Connection, bucket: i64, names: [&str; 5], mut totals: Totals) -> Result<()> {
    let mut values = vec![Value::from(bucket)];
    values.extend(names.map(|name| Value::from(name.to_owned())));
    let mut find = db.prepare_cached(
        "SELECT * FROM rollups WHERE (bucket_ms, caller, team, agent, skill, stage) = (?, ?, ?, ?, ?, ?)",
    )?;
    totals.add(
        find.query_row(params_from_iter(&values), read_totals).optional()?.unwrap_or_default(),
    );
    values.extend(totals.counts_mut().map(|count| Value::from(*count)));
    values.push(totals.latency.to_bytes().into());
    let replace = "REPLACE INTO rollups VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    db.prepare_cached(replace)?.execute(params_from_iter(values))?;
    Ok(())
}

fn read_totals(row: &Row<'_>) -> rusqlite::Result<Totals> {
    const FIRST_COUNT: usize = 6;
    const LATENCY: usize = 16;
    let latency = Histogram::from_bytes(row.get_ref(LATENCY)?.as_blob()?);
    let mut totals = Totals { latency, ..Totals::default() };
    for (column, count) in (FIRST_COUNT..).zip(totals.counts_mut()) {
        *count = row.get(column)?;
    }
    Ok(totals)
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

pub(super) fn totals(
    db: &Connection,
    by: &[Dimension],
    window: Window,
    zone: &TimeZone,
) -> Result<BTreeMap<Vec<String>, Totals>> {
    let mut query =
        db.prepare_cached("SELECT * FROM rollups WHERE bucket_ms >= ? AND bucket_ms < ?")?;
    let mut rows = query.query([window.start.as_millisecond(), window.end.as_millisecond()])?;
    let mut groups = BTreeMap::<_, Totals>::new();
    while let Some(row) = rows.next()? {
        let name = |dimension: &Dimension| match dimension {
            Dimension::Day => {
                Ok(zone.to_datetime(Timestamp::from_millisecond(row.get(0)?)?).date().to_string())
            }
            column => Ok(row.get(column.name())?),
        };
        groups
            .entry(by.iter().map(name).collect::<Result<_>>()?)
            .or_default()
            .add(read_totals(row)?);
    }
    Ok(groups)
}
