//! The `ledger` and `open_attempts` tables.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::{Connection, Row, named_params, params};
use usher_agents::Usage;
use usher_policies::Usd;

use super::{named, spend, sums};
use crate::ledger::totals::signed;
use crate::ledger::{Outcome, Record};
use crate::store::{Call, CallFilter};

pub(super) fn fold(db: &Connection, records: Vec<&Record>) -> Result<()> {
    let (openings, endings): (Vec<&Record>, Vec<&Record>) = records
        .into_iter()
        .partition(|record| record.outcome == Outcome::Interrupted && !record.kind.is_correction());

    // Most calls open and end within one batch, and never touch `open_attempts`.
    let mut still_open: HashSet<&str> = openings.iter().map(|record| record.id.as_str()).collect();
    let mut forget = db.prepare_cached("DELETE FROM open_attempts WHERE id = ?")?;
    for ending in &endings {
        if !still_open.remove(ending.id.as_str()) {
            forget.execute([&ending.id])?;
        }
    }
    let mut set_aside = db.prepare_cached("INSERT OR IGNORE INTO open_attempts VALUES (?, ?)")?;
    for opening in openings.iter().filter(|record| still_open.contains(record.id.as_str())) {
        set_aside.execute([&opening.id, &serde_json::to_string(opening)?])?;
    }

    if endings.iter().any(|record| record.kind.is_correction()) {
        db.execute_batch("UPDATE revisions SET corrections = corrections + 1")?;
    }
    insert(db, endings)
}

pub(super) fn close_interrupted(db: &Connection) -> Result<Vec<Record>> {
    let parse = |row: &Row<'_>| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
    let mut take = db.prepare("DELETE FROM open_attempts RETURNING record")?;
    let records: Vec<Record> = take.query_and_then([], parse)?.collect::<Result<_>>()?;
    insert(db, records.iter().collect())?;
    Ok(records)
}

/// Adds the records that are new, with their sums.
fn insert(db: &Connection, records: Vec<&Record>) -> Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) \
         ON CONFLICT (id) DO NOTHING",
    )?;
    let mut new = Vec::with_capacity(records.len());
    for record in records {
        let inserted = insert.execute(params![
            record.id,
            record.kind.name(),
            record.root,
            record.parent,
            record.attempt,
            record.at_ms,
            record.caller,
            record.team,
            record.user,
            record.agent,
            record.skill,
            record.stage,
            record.score,
            record.outcome.name(),
            signed(record.usage.fresh_input),
            signed(record.usage.cached_input),
            signed(record.usage.cache_write),
            signed(record.usage.output),
            record.estimated,
            record.cost_nanos,
            record.price,
            record.policy_version,
            signed(record.latency_us),
            record.note,
            record.payer.as_ref().map(serde_json::to_string).transpose()?,
        ])?;
        new.extend((inserted > 0).then_some(record));
    }
    sums::add(db, &new)?;
    spend::add(db, &new)
}

pub(super) fn calls(db: &Connection, filter: &CallFilter) -> Result<Vec<Call>> {
    // Ids that start with `x.` sort before `x/`, and every id sorts before `~`.
    let after_all = filter.id.as_ref().map_or_else(|| "~".to_owned(), |id| format!("{id}/"));
    let before = filter.before_id.clone().into_iter().chain([after_all]).min();
    let mut query = db.prepare_cached(
        "SELECT *, \
            (SELECT count(*) FROM ledger c WHERE c.id > l.id || '.c' AND c.id < l.id || '.d') AS corrections, \
            (SELECT sum(cost_nanos) FROM ledger c WHERE c.id >= l.id AND c.id < l.id || '.d') AS corrected_nanos \
         FROM ledger l \
         WHERE id >= :first AND id < :before AND (:first = '' OR id = :first OR id > :first || '.') \
            AND kind NOT IN ('correction', 'pricing') AND (:agent IS NULL OR agent = :agent) \
            AND at_ms >= :start AND at_ms < :end \
         ORDER BY id DESC LIMIT :limit",
    )?;
    let parameters = named_params! {
        ":first": filter.id.as_deref().unwrap_or_default(),
        ":before": before,
        ":agent": filter.agent,
        ":start": filter.window.start.as_millisecond(),
        ":end": filter.window.end.as_millisecond(),
        ":limit": signed(filter.limit as u64),
    };
    let call = |row: &Row<'_>| {
        let cost = row.get::<_, Option<i64>>("corrected_nanos")?.map(Usd::from_nanos);
        Ok(Call { record: read_record(row)?, cost, corrections: row.get("corrections")? })
    };
    query.query_and_then(parameters, call)?.collect()
}

fn read_record(row: &Row<'_>) -> Result<Record> {
    let count = |column| row.get::<_, i64>(column).map(i64::unsigned_abs);
    Ok(Record {
        id: row.get("id")?,
        kind: named(row.get("kind")?)?,
        root: row.get("root")?,
        parent: row.get("parent")?,
        payer: row.get_ref("payer")?.as_str_or_null()?.map(serde_json::from_str).transpose()?,
        attempt: row.get("attempt")?,
        at_ms: row.get("at_ms")?,
        caller: row.get("caller")?,
        team: row.get("team")?,
        user: row.get("user")?,
        agent: row.get("agent")?,
        skill: row.get("skill")?,
        stage: row.get("stage")?,
        score: row.get("score")?,
        outcome: named(row.get("outcome")?)?,
        usage: Usage {
            fresh_input: count("fresh_input_tokens")?,
            cached_input: count("cached_input_tokens")?,
            cache_write: count("cache_write_tokens")?,
            output: count("output_tokens")?,
        },
        estimated: row.get("estimated")?,
        cost_nanos: row.get("cost_nanos")?,
        price: row.get("price")?,
        policy_version: row.get("policy_version")?,
        latency_us: count("latency_us")?,
        note: row.get("note")?,
    })
}
