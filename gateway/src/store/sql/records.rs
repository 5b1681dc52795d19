//! The `ledger`, `ledger_details` and `open_attempts` tables.

use std::collections::HashSet;

use anyhow::Result;
use usher_agents::Usage;
use usher_policies::Usd;

use super::driver::{Db, Row, Value, values};
use super::{announce, leases, named, placeholders, spend, sums};
use crate::ledger::{Kind, Outcome, Record};
use crate::store::{Call, CallFilter};

const FORGET_OPENING: &str = "DELETE FROM open_attempts WHERE id = ?";
/// What [`read_record`] reads a row of.
pub(super) const WHOLE_RECORDS: &str = "ledger l LEFT JOIN ledger_details USING (id)";

pub(super) fn fold(db: Db<'_>, replica: &str, records: Vec<&Record>) -> Result<()> {
    let (openings, endings): (Vec<&Record>, Vec<&Record>) = records
        .into_iter()
        .partition(|record| record.outcome == Outcome::Interrupted && !record.kind.is_correction());

    // Most calls open and end within one batch, and never touch `open_attempts`.
    let mut still_open: HashSet<&str> = openings.iter().map(|record| record.id.as_str()).collect();
    let opened_before = endings.iter().filter(|ending| !still_open.remove(ending.id.as_str()));
    db.execute_each(FORGET_OPENING, opened_before.map(|ending| values![&ending.id]))?;
    let open = openings.iter().filter(|record| still_open.contains(record.id.as_str()));
    let open = open.map(|record| Ok(values![&record.id, serde_json::to_string(record)?, replica]));
    let set_aside = "INSERT INTO open_attempts VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
    db.execute_each(set_aside, open.collect::<Result<Vec<_>>>()?)?;

    if endings.iter().any(|record| record.kind.is_correction()) {
        announce(db, "corrections")?;
    }
    let (spends, known) = insert(db, endings)?;
    leases::use_up(db, replica, &spends)?;
    correct_written_off(db, known)
}

/// A replica that was released while it still ran may yet report calls that were charged an estimate
/// then. Their costs become the true ones. Their tokens can only be added to.
fn correct_written_off(db: Db<'_>, endings: Vec<&Record>) -> Result<()> {
    let mut corrections = Vec::new();
    for ending in endings.into_iter().filter(|ending| !ending.kind.is_correction()) {
        let filter = CallFilter { id: Some(ending.id.clone()), ..CallFilter::newest(1) };
        let Some(Call { record: charged, corrections: 0, .. }) = calls(db, &filter)?.pop() else {
            continue;
        };
        let tokens = ending.usage.total().saturating_sub(charged.usage.total());
        let input = ending.usage.input().saturating_sub(charged.usage.input()).min(tokens);
        let cost_nanos = ending.cost_nanos.zip(charged.cost_nanos).map(|(now, then)| now - then);
        if charged.outcome == Outcome::Interrupted && (tokens > 0 || cost_nanos.unwrap_or(0) != 0) {
            corrections.push(Record {
                id: format!("{}.c1", charged.id),
                kind: Kind::Correction,
                parent: Some(charged.id.clone()),
                usage: Usage::new(input, tokens - input),
                cost_nanos,
                note: Some("reported by a replica after its release".to_owned()),
                ..charged
            });
        }
    }
    if corrections.is_empty() {
        return Ok(());
    }
    insert(db, corrections.iter().collect())?;
    announce(db, "corrections")
}

/// Those of one replica, or of all.
pub(super) fn close_interrupted(db: Db<'_>, replica: Option<&str>) -> Result<Vec<Record>> {
    let open = "SELECT id, record FROM open_attempts WHERE replica = ?1 OR ?1 IS NULL";
    let parse = |row: &Row<'_>| {
        let record = serde_json::from_str(row.value(1)?.as_str()?).ok();
        if record.is_none() {
            // It stays for an operator to see, and must not keep the gateway from starting.
            tracing::error!(attempt = row.value(0)?.as_str()?, "a stored record cannot be read");
        }
        Ok(record)
    };
    let records: Vec<Record> =
        db.map(open, values![replica], parse)?.into_iter().flatten().collect();
    db.execute_each(FORGET_OPENING, records.iter().map(|record| values![&record.id]))?;
    insert(db, records.iter().collect())?;
    Ok(records)
}

/// Adds the records that are new, with their sums, and returns what they spent, and the other records.
fn insert<'a>(db: Db<'_>, records: Vec<&'a Record>) -> Result<(spend::Spends, Vec<&'a Record>)> {
    let rows = records.iter().map(|record| write_record(record)).collect::<Result<Vec<_>>>()?;
    let insert =
        format!("INSERT INTO ledger VALUES {} ON CONFLICT (id) DO NOTHING", placeholders(25));
    let inserted = db.execute_each(&insert, rows)?.into_iter().zip(records);
    let mut new = Vec::new();
    let mut known = Vec::new();
    for (rows, record) in inserted {
        if rows > 0 { new.push(record) } else { known.push(record) }
    }
    let details = new.iter().filter_map(|record| write_details(record));
    db.execute_each(
        "INSERT INTO ledger_details VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        details,
    )?;
    sums::add(db, &new)?;
    let spends = spend::by_scope(&new);
    spend::add(db, &spends).map(|()| (spends, known))
}

fn write_record(record: &Record) -> Result<Vec<Value<'_>>> {
    Ok(values![
        &record.id,
        record.kind.name(),
        &record.root,
        &record.parent,
        record.attempt,
        record.at_ms,
        &record.caller,
        &record.team,
        &record.user,
        &record.agent,
        &record.skill,
        &record.stage,
        record.score,
        record.outcome.name(),
        record.usage.fresh_input,
        record.usage.cached_input,
        record.usage.cache_write,
        record.usage.output,
        record.estimated,
        record.cost_nanos,
        &record.price,
        &record.policy_version,
        record.latency_us,
        &record.note,
        record.payer.as_ref().map(serde_json::to_string).transpose()?,
    ])
}

fn write_details(record: &Record) -> Option<Vec<Value<'_>>> {
    let Record { id, model, issuer, caller_id, .. } = record;
    let has_any = model.is_some() || issuer.is_some() || caller_id.is_some();
    has_any.then(|| values![id, model, issuer, caller_id])
}

pub(super) fn calls(db: Db<'_>, filter: &CallFilter) -> Result<Vec<Call>> {
    // Ids that start with `x.` sort before `x/`, and every id sorts before `~`.
    let after_all = filter.id.as_ref().map_or_else(|| "~".to_owned(), |id| format!("{id}/"));
    let before = filter.before_id.clone().into_iter().chain([after_all]).min();
    let query = format!(
        "SELECT *, \
            (SELECT count(*) FROM ledger c WHERE c.id > l.id || '.c' AND c.id < l.id || '.d') AS corrections, \
            (SELECT CAST(sum(cost_nanos) AS BIGINT) FROM ledger c WHERE c.id >= l.id AND c.id < l.id || '.d') AS corrected_nanos \
         FROM {WHOLE_RECORDS} \
         WHERE id >= ?1 AND id < ?2 AND (?1 = '' OR id = ?1 OR id > ?1 || '.') \
            AND kind NOT IN ('correction', 'pricing') AND (agent = ?3 OR ?3 IS NULL) \
            AND at_ms >= ?4 AND at_ms < ?5 \
         ORDER BY id DESC LIMIT ?6"
    );
    let [start, end] = [filter.window.start, filter.window.end].map(|time| time.as_millisecond());
    let first = filter.id.as_deref().unwrap_or_default();
    db.map(&query, values![first, before, &filter.agent, start, end, filter.limit], |row| {
        let cost = row.get::<Option<i64>>("corrected_nanos")?.map(Usd::from_nanos);
        Ok(Call { record: read_record(row)?, cost, corrections: row.get("corrections")? })
    })
}

pub(super) fn read_record(row: &Row<'_>) -> Result<Record> {
    let count = |column| row.get::<i64>(column).map(i64::unsigned_abs);
    Ok(Record {
        id: row.get("id")?,
        kind: named(row.get("kind")?)?,
        root: row.get("root")?,
        parent: row.get("parent")?,
        payer: row.value("payer")?.as_str_or_null()?.map(serde_json::from_str).transpose()?,
        attempt: row.get("attempt")?,
        at_ms: row.get("at_ms")?,
        caller: row.get("caller")?,
        caller_id: row.get("caller_id")?,
        team: row.get("team")?,
        user: row.get("user")?,
        issuer: row.get("issuer")?,
        agent: row.get("agent")?,
        model: row.get("model")?,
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
