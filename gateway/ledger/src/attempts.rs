//! The `ledger` and `ledger_details` tables, with a row for each attempt and each correction.

use anyhow::Result;
use usher_policies::{Tags, Usd, Window};
use usher_protocol::Usage;
use usher_store::driver::{Db, Row, Value, named, placeholders, values};

use crate::record::Record;

/// The tables whose rows [`read_record`] reads.
pub(crate) const WHOLE_RECORDS: &str = "ledger l LEFT JOIN ledger_details USING (id)";

/// An attempt as it stands after any corrections.
#[derive(Debug, Clone)]
pub struct CorrectedAttempt {
    pub record: Record,
    pub cost: Option<Usd>,
    pub corrections: u32,
}

#[derive(Debug, Clone)]
pub struct CallFilter {
    /// A request's id, or an attempt's.
    pub id: Option<String>,
    pub agent: Option<String>,
    pub window: Window,
    /// No id that is wanted sorts before this.
    pub after_id: String,
    /// Where the last page ended.
    pub before_id: Option<String>,
    pub limit: usize,
}

impl CallFilter {
    pub fn newest(limit: usize) -> Self {
        Self {
            id: None,
            agent: None,
            window: Window::FOREVER,
            after_id: String::new(),
            before_id: None,
            limit,
        }
    }
}

/// Records, by whether the ledger had them before an insert.
pub(crate) struct Inserted<'a> {
    pub(crate) new: Vec<&'a Record>,
    pub(crate) known: Vec<&'a Record>,
}

/// Ignores the records that the ledger has already.
pub(crate) fn insert<'a>(db: Db<'_>, records: Vec<&'a Record>) -> Result<Inserted<'a>> {
    let rows = records.iter().map(|record| write_record(record)).collect::<Result<Vec<_>>>()?;
    let insert =
        format!("INSERT INTO ledger VALUES {} ON CONFLICT (id) DO NOTHING", placeholders(25));
    let inserted = db.execute_each(&insert, rows)?.into_iter().zip(records);
    let mut new = Vec::new();
    let mut known = Vec::new();
    for (rows, record) in inserted {
        if rows > 0 { new.push(record) } else { known.push(record) }
    }
    let details = new.iter().filter_map(|record| write_details(record).transpose());
    let insert =
        format!("INSERT INTO ledger_details VALUES {} ON CONFLICT DO NOTHING", placeholders(6));
    db.execute_each(&insert, details.collect::<Result<Vec<_>>>()?)?;
    Ok(Inserted { new, known })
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

fn write_details(record: &Record) -> Result<Option<Vec<Value<'_>>>> {
    let Record { id, model, issuer, caller_id, key, tags, .. } = record;
    let tags = (!tags.is_empty()).then(|| serde_json::to_string(tags)).transpose()?;
    let details = values![id, model, issuer, caller_id, key, tags];
    Ok(details[1..].iter().any(|detail| *detail != Value::Null).then_some(details))
}

pub(crate) fn calls(db: Db<'_>, filter: &CallFilter) -> Result<Vec<CorrectedAttempt>> {
    // Ids that start with `x.` sort before `x/`, and every id sorts before `~`.
    let after_all = filter.id.as_ref().map_or_else(|| "~".to_owned(), |id| format!("{id}/"));
    let before = filter.before_id.clone().into_iter().chain([after_all]).min();
    let query = format!(
        "SELECT *, \
            (SELECT count(*) FROM ledger c WHERE c.id > l.id || '.c' AND c.id < l.id || '.d') AS corrections, \
            (SELECT CAST(sum(cost_nanos) AS BIGINT) FROM ledger c WHERE c.id >= l.id AND c.id < l.id || '.d') AS corrected_nanos \
         FROM {WHOLE_RECORDS} \
         WHERE id >= ?1 AND id < ?2 AND (?7 = '' OR id = ?7 OR id > ?7 || '.') \
            AND kind NOT IN ('correction', 'pricing') AND (agent = ?3 OR ?3 IS NULL) \
            AND at_ms >= ?4 AND at_ms < ?5 \
         ORDER BY id DESC LIMIT ?6"
    );
    let [start, end] = [filter.window.start, filter.window.end].map(|time| time.as_millisecond());
    let id = filter.id.as_deref().unwrap_or_default();
    let first = id.max(&filter.after_id);
    db.map(&query, values![first, before, &filter.agent, start, end, filter.limit, id], |row| {
        let cost = row.get::<Option<i64>>("corrected_nanos")?.map(Usd::from_nanos);
        Ok(CorrectedAttempt {
            record: read_record(row)?,
            cost,
            corrections: row.get("corrections")?,
        })
    })
}

/// What the ledger says of one request's cost.
#[derive(Clone, Copy, Default)]
pub struct RequestCharges {
    /// The sum of its corrections, if it has any.
    pub correction: Option<Usd>,
    pub is_unpriced: bool,
}

pub(crate) fn charges_of(db: Db<'_>, requests: &[String]) -> Result<Vec<RequestCharges>> {
    let query = "SELECT CAST(sum(cost_nanos) FILTER (WHERE kind IN ('correction', 'pricing')) AS BIGINT), \
            count(*) FILTER (WHERE cost_nanos IS NULL) - count(*) FILTER (WHERE kind = 'pricing') \
        FROM ledger WHERE id > ?1 || '.' AND id < ?1 || '/'";
    let mut charges = Vec::new();
    db.visit_each(query, requests.iter().map(|id| values![id]), |_, row| {
        let correction = row.get::<Option<i64>>(0)?.map(Usd::from_nanos);
        charges.push(RequestCharges { correction, is_unpriced: row.get(1)? });
        Ok(())
    })?;
    Ok(charges)
}

pub(crate) fn read_record(row: &Row<'_>) -> Result<Record> {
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
        key: row.get("key_id")?,
        tags: row
            .value("tags")?
            .as_str_or_null()?
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default(),
        metadata_tags: Tags::default(),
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
