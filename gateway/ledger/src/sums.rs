//! The sums that spare reports from reading the ledger.
//!
//! A call is first added to one row of `rollups`. With many callers and skills those rows are nearly
//! as many as the calls, so each finished quarter of an hour is merged into coarser series: one for
//! each group of each [cube](Cube), with a row a day. A report reads the smallest cube that has the
//! names it needs, and looks inside a day only where a range or a step cuts it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use usher_store::driver::{Db, Row, Value, values};

use crate::record::Record;
use crate::totals::{BUCKET_MS, Totals, bucket_of};

pub(crate) const DAY_MS: i64 = 96 * BUCKET_MS;
const ROLLUPS_MERGED_AT_ONCE: usize = 20_000;
const ROLLUP_KEY: &str = "(bucket_ms, caller, team, agent, skill, stage)";

/// Caller, team, agent, skill and stage.
pub(crate) type Names<'a> = [&'a str; 5];
/// A day's totals, by the number of the quarter of an hour.
pub(crate) type Quarters = BTreeMap<u8, Totals>;

/// Which of the [`Names`] a series is split by, a bit for each.
pub(crate) type Cube = u8;

const TEAM: Cube = 0b10;
const CALLER: Cube = 0b1 | TEAM;
const AGENT: Cube = 0b100;
const SKILL: Cube = 0b1000 | AGENT;
const STAGE: Cube = 0b1_0000;

/// Smallest first. Stored data has exactly these, so a change needs a migration.
pub(crate) const CUBES: [Cube; 13] = [
    0,
    STAGE,
    TEAM,
    AGENT,
    SKILL,
    CALLER,
    TEAM | AGENT,
    SKILL | STAGE,
    TEAM | SKILL,
    CALLER | STAGE,
    CALLER | AGENT,
    CALLER | SKILL,
    CALLER | SKILL | STAGE,
];

pub(crate) fn add(db: Db<'_>, records: &[(&Record, Totals)]) -> Result<()> {
    let mut rollups = HashMap::<(i64, Names<'_>), Totals>::new();
    for (record, totals) in records {
        let [team, skill] =
            [&record.team, &record.skill].map(|name| name.as_deref().unwrap_or_default());
        let names = [&*record.caller, team, &record.agent, skill, &record.stage];
        rollups.entry((bucket_of(record.at_ms), names)).or_default().add(totals);
    }
    let (keys, mut sums): (Vec<_>, Vec<_>) =
        rollups.into_iter().map(|((bucket, names), sum)| (key(bucket, names), sum)).unzip();
    let find = format!("SELECT totals FROM rollups WHERE {ROLLUP_KEY} = (?, ?, ?, ?, ?, ?)");
    // A row that cannot be decoded stays as it is. It fails the reports that cover it, but must not
    // keep calls out of the ledger.
    let mut is_damaged = vec![false; keys.len()];
    db.visit_each(&find, keys.clone(), |at, row| {
        match decode(row, 0) {
            Ok(old) => sums[at].add(&old),
            Err(_) => is_damaged[at] = true,
        }
        Ok(())
    })?;
    let upsert = format!(
        "INSERT INTO rollups VALUES (?, ?, ?, ?, ?, ?, ?) \
         ON CONFLICT {ROLLUP_KEY} DO UPDATE SET totals = excluded.totals"
    );
    let row = |(key, sum)| Ok([key, values![postcard::to_stdvec(&sum)?]].concat());
    let sound = keys.into_iter().zip(sums).zip(is_damaged).filter(|(_, is_damaged)| !is_damaged);
    db.execute_each(&upsert, sound.map(|(sum, _)| row(sum)).collect::<Result<Vec<_>>>()?)?;
    Ok(())
}

/// A bucket or a cube, and the names.
fn key(first: i64, names: Names<'_>) -> Vec<Value<'_>> {
    [first.into()].into_iter().chain(names.map(Value::from)).collect()
}

/// Moves the oldest rollups before `before_ms` into their series, and says whether more are left.
pub(crate) fn merge(db: Db<'_>, before_ms: i64) -> Result<bool> {
    // In PostgreSQL each row costs more, and every replica waits for the ledger meanwhile.
    let limit = ROLLUPS_MERGED_AT_ONCE / if db.is_postgres() { 40 } else { 1 };
    let oldest = "SELECT * FROM rollups WHERE bucket_ms < ? \
                  ORDER BY bucket_ms, caller, team, agent, skill, stage LIMIT ?";
    let rollup = |row: &Row<'_>| Ok((row.get(0)?, names(row)?.map(str::to_owned), decode(row, 6)?));
    let rollups: Vec<(i64, [String; 5], Totals)> =
        db.map(oldest, values![before_ms, limit], rollup)?;
    let Some((bucket, last, _)) = rollups.last() else { return Ok(false) };
    db.execute(
        &format!("DELETE FROM rollups WHERE {ROLLUP_KEY} <= (?, ?, ?, ?, ?, ?)"),
        key(*bucket, last.each_ref().map(String::as_str)),
    )?;

    for cube in CUBES {
        let mut days = BTreeMap::<(Names<'_>, i64), Quarters>::new();
        for (bucket, names, totals) in &rollups {
            let names =
                std::array::from_fn(|bit| if cube >> bit & 1 == 1 { &*names[bit] } else { "" });
            let into_day = bucket.rem_euclid(DAY_MS);
            let quarters = days.entry((names, bucket - into_day)).or_default();
            quarters.entry((into_day / BUCKET_MS) as u8).or_default().add(totals);
        }
        let ids = series_ids(db, cube, days.keys().map(|(names, _)| *names))?;
        let days = days.into_iter().map(|((names, day), added)| ([ids[&names], day], added));
        add_to_days(db, days.collect())?;
    }
    Ok(rollups.len() == limit)
}

/// The id of each group's series, which is created if it is new.
fn series_ids<'a>(
    db: Db<'_>,
    cube: Cube,
    groups: impl Iterator<Item = Names<'a>>,
) -> Result<BTreeMap<Names<'a>, i64>> {
    let groups = Vec::from_iter(BTreeSet::from_iter(groups));
    let mut ids = vec![None; groups.len()];
    db.visit_each(
        "SELECT id FROM series WHERE (cube, caller, team, agent, skill, stage) = (?, ?, ?, ?, ?, ?)",
        groups.iter().map(|names| key(cube.into(), *names)),
        |at, row| row.get(0).map(|id| ids[at] = id),
    )?;
    let (mut last,): (i64,) = db.only("SELECT coalesce(max(id), 0) FROM series", values![])?;
    let mut found = BTreeMap::new();
    let mut new = Vec::new();
    for (names, id) in groups.into_iter().zip(ids) {
        if id.is_none() {
            last += 1;
            new.push([values![last], key(cube.into(), names)].concat());
        }
        found.insert(names, id.unwrap_or(last));
    }
    db.execute_each("INSERT INTO series VALUES (?, ?, ?, ?, ?, ?, ?)", new)?;
    Ok(found)
}

/// Adds to the stored totals of each series and day.
fn add_to_days(db: Db<'_>, mut days: Vec<([i64; 2], Quarters)>) -> Result<()> {
    let keys: Vec<_> = days.iter().map(|(key, _)| *key).collect();
    visit_quarters(db, &keys, |at, quarter, totals| {
        days[at].1.entry(quarter).or_default().add(&totals);
        Ok(())
    })?;
    let mut sums = Vec::new();
    let mut parts = Vec::new();
    for ([series, day], quarters) in days {
        sums.push(values![series, day, postcard::to_stdvec(&Totals::sum(quarters.values()))?]);
        parts.push(values![series, day, postcard::to_stdvec(&quarters)?]);
    }
    for (table, column, rows) in
        [("series_days", "totals", sums), ("series_quarters", "quarters", parts)]
    {
        let upsert = format!(
            "INSERT INTO {table} VALUES (?1, ?2, ?3) \
             ON CONFLICT (series, day_ms) DO UPDATE SET {column} = ?3"
        );
        db.execute_each(&upsert, rows)?;
    }
    Ok(())
}

/// Visits the stored [`Quarters`] of each series and day.
pub(crate) fn visit_quarters(
    db: Db<'_>,
    days: &[[i64; 2]],
    mut visit: impl FnMut(usize, u8, Totals) -> Result<()>,
) -> Result<()> {
    let find = "SELECT quarters FROM series_quarters WHERE series = ? AND day_ms = ?";
    db.visit_each(find, days.iter().map(|[series, day]| values![*series, *day]), |at, row| {
        // A list of pairs is stored the same way as the map, and is quicker to read.
        let quarters: Vec<(u8, Totals)> = decode(row, 0)?;
        quarters.into_iter().try_for_each(|(quarter, totals)| visit(at, quarter, totals))
    })
}

/// The names in a row's second to sixth columns.
pub(crate) fn names<'a>(row: &'a Row<'_>) -> Result<Names<'a>> {
    let name = |column| anyhow::Ok(row.value(column)?.as_str()?);
    Ok([name(1_usize)?, name(2)?, name(3)?, name(4)?, name(5)?])
}

pub(crate) fn decode<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    postcard::from_bytes(row.value(column)?.as_blob()?).context("a stored sum cannot be read")
}
