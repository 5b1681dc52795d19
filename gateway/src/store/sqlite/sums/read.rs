//! Answers a report's question from the series and the rollups that are not in them yet.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use rusqlite::Connection;

use super::{CUBES, Cube, DAY_MS, Names, Quarters, decode, names, quarters_of};
use crate::ledger::totals::{BUCKET_MS, Totals};
use crate::report::{Answer, Dimension, Question, Steps};

/// A dimension's place among the [`Names`].
fn place(dimension: Dimension) -> usize {
    match dimension {
        Dimension::Caller => 0,
        Dimension::Team => 1,
        Dimension::Agent => 2,
        Dimension::Skill => 3,
        Dimension::Stage | Dimension::Day => 4,
    }
}

pub(in crate::store::sqlite) fn totals(db: &Connection, question: &Question) -> Result<Answer> {
    let Question { by, filters, window, steps } = question;
    let range = window.start.as_millisecond()..window.end.as_millisecond();
    let group_of = |names: Names<'_>| {
        let is_wanted = filters.iter().all(|(dimension, name)| names[place(*dimension)] == name);
        is_wanted.then(|| {
            by.iter().map(|dimension| names[place(*dimension)].to_owned()).collect::<Vec<_>>()
        })
    };
    let mut cutter = Cutter { steps: steps.as_ref(), last: 0..0 };
    let mut answer = Answer::new();

    let dimensions = by.iter().chain(filters.iter().map(|(dimension, _)| dimension));
    let needed = dimensions.fold(0, |bits: Cube, dimension| bits | 1 << place(*dimension));
    let cube = CUBES
        .into_iter()
        .find(|cube| cube & needed == needed)
        .context("no cube has those names")?;
    let mut all_series = db.prepare_cached(
        "SELECT id, caller, team, agent, skill, stage FROM series WHERE cube = ?",
    )?;
    let mut rows = all_series.query([cube])?;
    while let Some(series) = rows.next()? {
        if let Some(group) = group_of(names(series)?) {
            add_series(db, series.get(0)?, &range, &mut cutter, answer.entry(group).or_default())?;
        }
    }

    let mut rollups =
        db.prepare_cached("SELECT * FROM rollups WHERE bucket_ms >= ? AND bucket_ms < ?")?;
    let mut rows = rollups.query([range.start, range.end])?;
    while let Some(rollup) = rows.next()? {
        if let Some(group) = group_of(names(rollup)?) {
            let step = cutter.step_of(rollup.get(0)?)?;
            answer.entry(group).or_default().entry(step).or_default().add(&decode(rollup, 6)?);
        }
    }
    answer.retain(|_, steps| !steps.is_empty());
    Ok(answer)
}

fn add_series(
    db: &Connection,
    series: i64,
    range: &Range<i64>,
    cutter: &mut Cutter<'_>,
    sums: &mut BTreeMap<i64, Totals>,
) -> Result<()> {
    let mut days = db.prepare_cached(
        "SELECT day_ms, totals FROM series_days WHERE series = ? AND day_ms > ? AND day_ms < ?",
    )?;
    let mut rows = days.query([series, range.start - DAY_MS, range.end])?;
    while let Some(row) = rows.next()? {
        let day: i64 = row.get(0)?;
        let (step, last) = (cutter.step_of(day)?, day + DAY_MS - BUCKET_MS);
        if range.contains(&day) && range.contains(&last) && cutter.step_of(last)? == step {
            sums.entry(step).or_default().add(&decode(row, 1)?);
            continue;
        }
        for (quarter, totals) in quarters_of::<Vec<(u8, Totals)>>(db, series, day)? {
            let time = day + i64::from(quarter) * BUCKET_MS;
            if range.contains(&time) {
                sums.entry(cutter.step_of(time)?).or_default().add(&totals);
            }
        }
    }
    Ok(())
}

/// Finds steps. Times come mostly in order, so the last step saves asking the zone each time.
struct Cutter<'a> {
    steps: Option<&'a Steps>,
    last: Range<i64>,
}

impl Cutter<'_> {
    fn step_of(&mut self, time: i64) -> Result<i64> {
        if let Some(steps) = self.steps.filter(|_| !self.last.contains(&time)) {
            self.last = steps.around(time)?;
        }
        Ok(self.last.start)
    }
}

pub(in crate::store::sqlite) fn first_use(db: &Connection) -> Result<Option<i64>> {
    let unmerged: Option<i64> =
        db.query_row("SELECT min(bucket_ms) FROM rollups", [], |row| row.get(0))?;
    let mut first_day = db.prepare_cached(
        "SELECT day_ms, quarters FROM series_quarters \
         WHERE series = (SELECT id FROM series WHERE cube = 0) ORDER BY day_ms LIMIT 1",
    )?;
    let mut rows = first_day.query([])?;
    let Some(row) = rows.next()? else { return Ok(unmerged) };
    let quarter = decode::<Quarters>(row, 1)?.into_keys().next().unwrap_or(0);
    let merged = row.get::<_, i64>(0)? + i64::from(quarter) * BUCKET_MS;
    Ok(Some(unmerged.map_or(merged, |unmerged| unmerged.min(merged))))
}
