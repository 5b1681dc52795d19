//! The sums that spare reports from reading the ledger.
//!
//! A call is first added to one row of `rollups`. With many callers and skills those rows are nearly
//! as many as the calls, so each finished quarter of an hour is merged into coarser series: one for
//! each group of each [cube](Cube), with a row a day. A report reads the smallest cube that has the
//! names it needs, and looks inside a day only where a range or a step cuts it.

mod read;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::de::DeserializeOwned;

pub(super) use self::read::{first_use, totals};
use crate::ledger::Record;
use crate::ledger::totals::{BUCKET_MS, Totals, bucket_of};

const DAY_MS: i64 = 96 * BUCKET_MS;
const ROLLUPS_MERGED_AT_ONCE: usize = 20_000;

/// Caller, team, agent, skill and stage.
type Names<'a> = [&'a str; 5];
/// A day's totals, by the number of the quarter of an hour.
type Quarters = BTreeMap<u8, Totals>;

/// Which of the [`Names`] a series is split by, a bit for each.
type Cube = u8;

const TEAM: Cube = 0b10;
const CALLER: Cube = 0b1 | TEAM;
const AGENT: Cube = 0b100;
const SKILL: Cube = 0b1000 | AGENT;
const STAGE: Cube = 0b1_0000;

/// Smallest first. Stored data has exactly these, so a change needs a migration.
const CUBES: [Cube; 13] = [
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

pub(super) fn add(db: &Connection, records: &[&Record]) -> Result<()> {
    let mut rollups = HashMap::<(i64, Names<'_>), Totals>::new();
    for record in records {
        let [team, skill] =
            [&record.team, &record.skill].map(|name| name.as_deref().unwrap_or_default());
        let names = [&*record.caller, team, &record.agent, skill, &record.stage];
        rollups.entry((bucket_of(record.at_ms), names)).or_default().add(&Totals::of(record));
    }
    let mut find = db.prepare_cached(
        "SELECT totals FROM rollups WHERE (bucket_ms, caller, team, agent, skill, stage) = (?, ?, ?, ?, ?, ?)",
    )?;
    let mut replace = db.prepare_cached("REPLACE INTO rollups VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    for ((bucket, [caller, team, agent, skill, stage]), mut totals) in rollups {
        if let Some(row) = find.query((bucket, caller, team, agent, skill, stage))?.next()? {
            totals.add(&decode(row, 0)?);
        }
        replace.execute((
            bucket,
            caller,
            team,
            agent,
            skill,
            stage,
            postcard::to_stdvec(&totals)?,
        ))?;
    }
    Ok(())
}

/// Moves the oldest rollups before `before_ms` into their series, and says whether more are left.
pub(super) fn merge(db: &Connection, before_ms: i64) -> Result<bool> {
    let mut oldest = db.prepare_cached(
        "SELECT * FROM rollups WHERE bucket_ms < ? \
         ORDER BY bucket_ms, caller, team, agent, skill, stage LIMIT ?",
    )?;
    let rollup = |row: &Row<'_>| Ok((row.get(0)?, names(row)?.map(str::to_owned), decode(row, 6)?));
    let rollups: Vec<(i64, [String; 5], Totals)> = oldest
        .query_and_then([before_ms, ROLLUPS_MERGED_AT_ONCE as i64], rollup)?
        .collect::<Result<_>>()?;
    let Some((bucket, [caller, team, agent, skill, stage], _)) = rollups.last() else {
        return Ok(false);
    };
    db.prepare_cached(
        "DELETE FROM rollups WHERE (bucket_ms, caller, team, agent, skill, stage) <= (?, ?, ?, ?, ?, ?)",
    )?
    .execute((bucket, caller, team, agent, skill, stage))?;

    for cube in CUBES {
        let mut days = BTreeMap::<(Names<'_>, i64), Quarters>::new();
        for (bucket, names, totals) in &rollups {
            let names =
                std::array::from_fn(|bit| if cube >> bit & 1 == 1 { &*names[bit] } else { "" });
            let into_day = bucket.rem_euclid(DAY_MS);
            let quarters = days.entry((names, bucket - into_day)).or_default();
            quarters.entry((into_day / BUCKET_MS) as u8).or_default().add(totals);
        }
        for ((names, day), quarters) in days {
            add_to_day(db, series_id(db, cube, names)?, day, quarters)?;
        }
    }
    Ok(rollups.len() == ROLLUPS_MERGED_AT_ONCE)
}

fn series_id(
    db: &Connection,
    cube: Cube,
    [caller, team, agent, skill, stage]: Names<'_>,
) -> Result<i64> {
    let key = (cube, caller, team, agent, skill, stage);
    let mut find = db.prepare_cached(
        "SELECT id FROM series WHERE (cube, caller, team, agent, skill, stage) = (?, ?, ?, ?, ?, ?)",
    )?;
    Ok(match find.query_row(key, |row| row.get(0)).optional()? {
        Some(id) => id,
        None => {
            db.prepare_cached("INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?, ?)")?.insert(key)?
        }
    })
}

fn add_to_day(db: &Connection, series: i64, day: i64, added: Quarters) -> Result<()> {
    let mut quarters: Quarters = quarters_of(db, series, day)?;
    added.iter().for_each(|(quarter, totals)| quarters.entry(*quarter).or_default().add(totals));
    db.prepare_cached("REPLACE INTO series_days VALUES (?, ?, ?)")?.execute((
        series,
        day,
        postcard::to_stdvec(&Totals::sum(quarters.values()))?,
    ))?;
    db.prepare_cached(
        "INSERT INTO series_quarters VALUES (?, ?, ?) \
         ON CONFLICT DO UPDATE SET quarters = excluded.quarters",
    )?
    .execute((series, day, postcard::to_stdvec(&quarters)?))?;
    Ok(())
}

/// A day's [`Quarters`], or the same as a list of pairs, which is quicker to read.
fn quarters_of<T: DeserializeOwned + Default>(db: &Connection, series: i64, day: i64) -> Result<T> {
    let mut find =
        db.prepare_cached("SELECT quarters FROM series_quarters WHERE series = ? AND day_ms = ?")?;
    let stored = find.query([series, day])?.next()?.map(|row| decode(row, 0)).transpose()?;
    Ok(stored.unwrap_or_default())
}

/// The names in a row's second to sixth columns.
fn names<'a>(row: &'a Row<'_>) -> Result<Names<'a>> {
    let name = |column| anyhow::Ok(row.get_ref(column)?.as_str()?);
    Ok([name(1_usize)?, name(2)?, name(3)?, name(4)?, name(5)?])
}

fn decode<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(postcard::from_bytes(row.get_ref(column)?.as_blob()?)?)
}
