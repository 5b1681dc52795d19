//! Answers a report's question from the series and the rollups that are not in them yet.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use usher_store::driver::{Db, values};

use super::question::StepFinder;
use super::{Answer, Dimension, Question};
use crate::sums::{CUBES, Cube, DAY_MS, Names, Quarters, decode, names, visit_quarters};
use crate::totals::{BUCKET_MS, Totals};

/// Every dimension of the question must be one that the sums have.
pub(super) fn totals(db: Db<'_>, question: &Question) -> Result<Answer> {
    let Question { by, filters, .. } = question;
    let position = |dimension: &Dimension| dimension.position_in_sums().unwrap_or_default();
    let range = question.range_ms();
    let group_of = |names: Names<'_>| {
        let is_wanted = filters.iter().all(|(dimension, name)| names[position(dimension)] == name);
        let group =
            is_wanted.then(|| Vec::from_iter(by.iter().map(|by| names[position(by)].to_owned())));
        group.filter(|group| question.wants(group))
    };
    let mut step_finder = StepFinder::new(question);
    let mut answer = Answer::new();

    let needed =
        question.dimensions().fold(0, |bits: Cube, dimension| bits | 1 << position(dimension));
    let cube = CUBES
        .into_iter()
        .find(|cube| cube & needed == needed)
        .context("no cube has those names")?;
    let all_series = "SELECT id, caller, team, agent, skill, stage FROM series WHERE cube = ?";
    let wanted = db.map(all_series, values![cube], |row| {
        Ok(group_of(names(row)?).zip(Some(row.get::<i64>(0)?)))
    })?;
    let (groups, ids): (Vec<_>, Vec<i64>) = wanted.into_iter().flatten().unzip();
    for (group, sums) in groups.into_iter().zip(sum_series(db, &ids, &range, &mut step_finder)?) {
        let steps = answer.entry(group).or_default();
        sums.iter().for_each(|(step, totals)| steps.entry(*step).or_default().add(totals));
    }

    let rollups = "SELECT * FROM rollups WHERE bucket_ms >= ? AND bucket_ms < ?";
    db.visit_each(rollups, [values![range.start, range.end]], |_, rollup| {
        if let Some(group) = group_of(names(rollup)?) {
            let step = step_finder.step_of(rollup.get(0)?)?;
            answer.entry(group).or_default().entry(step).or_default().add(&decode(rollup, 6)?);
        }
        Ok(())
    })?;
    answer.retain(|_, steps| !steps.is_empty());
    Ok(answer)
}

/// For each series, its totals by step.
fn sum_series(
    db: Db<'_>,
    ids: &[i64],
    range: &Range<i64>,
    step_finder: &mut StepFinder<'_>,
) -> Result<Vec<BTreeMap<i64, Totals>>> {
    let mut sums = vec![BTreeMap::<i64, Totals>::new(); ids.len()];
    let mut cut_days = Vec::new();
    let mut their_series = Vec::new();
    db.visit_each(
        "SELECT day_ms, totals FROM series_days WHERE series = ? AND day_ms > ? AND day_ms < ?",
        ids.iter().map(|id| values![*id, range.start - DAY_MS, range.end]),
        |series, row| {
            let day: i64 = row.get(0)?;
            let step = step_finder.step_of(day)?;
            let last = day + DAY_MS - BUCKET_MS;
            if range.contains(&day) && range.contains(&last) && step_finder.step_of(last)? == step {
                sums[series].entry(step).or_default().add(&decode(row, 1)?);
            } else {
                cut_days.push([ids[series], day]);
                their_series.push(series);
            }
            Ok(())
        },
    )?;
    visit_quarters(db, &cut_days, |at, quarter, totals| {
        let time = cut_days[at][1] + i64::from(quarter) * BUCKET_MS;
        if range.contains(&time) {
            sums[their_series[at]].entry(step_finder.step_of(time)?).or_default().add(&totals);
        }
        Ok(())
    })?;
    Ok(sums)
}

pub(super) fn first_use(db: Db<'_>) -> Result<Option<i64>> {
    let (unmerged,): (Option<i64>,) = db.only("SELECT min(bucket_ms) FROM rollups", values![])?;
    let first_day = "SELECT day_ms, quarters FROM series_quarters \
                     WHERE series = (SELECT id FROM series WHERE cube = 0) ORDER BY day_ms LIMIT 1";
    let merged = db.map(first_day, values![], |row| {
        let quarter = decode::<Quarters>(row, 1)?.into_keys().next().unwrap_or(0);
        Ok(row.get::<i64>(0)? + i64::from(quarter) * BUCKET_MS)
    })?;
    Ok(merged.into_iter().chain(unmerged).min())
}
