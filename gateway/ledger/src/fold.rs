//! Folds the journal's entries into the store. An attempt that has not ended waits in the
//! `open_attempts` table.

use std::collections::HashSet;

use anyhow::Result;
use usher_protocol::Usage;
use usher_store::driver::{Db, Row, values};
use usher_store::statements::{bump_revision, put_choices, put_kv_entries};

use crate::attempts::{self, CallFilter, CorrectedAttempt, Inserted, calls};
use crate::charges::{self, backfill, tag_limits};
use crate::entry::Entry;
use crate::record::{Kind, Outcome, Record};
use crate::spend::{self, Spends};
use crate::totals::Totals;
use crate::{hand_overs, leases, sums};

const FORGET_OPENING: &str = "DELETE FROM open_attempts WHERE id = ?";

pub(crate) fn fold(db: Db<'_>, replica: &str, mut entries: Vec<Entry>) -> Result<()> {
    let mut records = Vec::new();
    let mut choices = Vec::new();
    let mut kv_entries = Vec::new();
    for entry in &mut entries {
        match entry {
            Entry::Attempt(record) => records.push(&mut **record),
            Entry::Choice(choice) => choices.push((&*choice.key, &*choice.target, choice.at_ms)),
            Entry::Kv(entry) => kv_entries.push(&*entry),
        }
    }
    put_choices(db, &choices)?;
    put_kv_entries(db, &kv_entries)?;
    tag_limits::apply(db, &mut records)?;
    fold_records(db, replica, records.into_iter().map(|record| &*record).collect())
}

fn fold_records(db: Db<'_>, replica: &str, records: Vec<&Record>) -> Result<()> {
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
        bump_revision(db, "corrections")?;
    }
    let Inserted { new, known } = attempts::insert(db, endings)?;
    let spends = add_to_sums(db, &new)?;
    leases::use_up(db, replica, &spends)?;
    correct_estimates(db, known)
}

/// Releasing a replica charges an estimate for each of its open calls. If it was still running and
/// now reports their endings, this corrects their costs. Their tokens can only grow.
fn correct_estimates(db: Db<'_>, endings: Vec<&Record>) -> Result<()> {
    let mut corrections = Vec::new();
    for ending in endings.into_iter().filter(|ending| !ending.kind.is_correction()) {
        let filter = CallFilter { id: Some(ending.id.clone()), ..CallFilter::newest(1) };
        let Some(CorrectedAttempt { record: charged, corrections: 0, .. }) =
            calls(db, &filter)?.pop()
        else {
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
    bump_revision(db, "corrections")
}

/// Charges and returns the open attempts of one replica, or of all, and takes them out of its leases.
pub(crate) fn close_interrupted(db: Db<'_>, replica: Option<&str>) -> Result<Vec<Record>> {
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
    let spends = insert(db, records.iter().collect())?;
    leases::use_up(db, replica.unwrap_or_default(), &spends)?;
    Ok(records)
}

fn insert(db: Db<'_>, records: Vec<&Record>) -> Result<Spends> {
    add_to_sums(db, &attempts::insert(db, records)?.new)
}

/// Adds new records to the reports' sums and the budgets' running totals. Returns what they spent.
fn add_to_sums(db: Db<'_>, records: &[&Record]) -> Result<Spends> {
    if records.is_empty() {
        return Ok(Spends::new());
    }
    let mut totals: Vec<_> = records.iter().map(|record| (*record, Totals::of(record))).collect();
    let hand_overs = hand_overs::predecessors(db, records)?;
    for (retry, failed) in &hand_overs {
        let counted = |requests| Totals { requests, ..Totals::default() };
        totals.extend([(*retry, counted(1)), (failed, counted(-1))]);
    }
    sums::add(db, &totals)?;
    let backfilled = backfill::pending_through(db)?;
    totals.retain(|(record, _)| record.id > backfilled);
    charges::add(db, &totals)?;
    let spends = spend::by_scope(records);
    spend::add(db, &spends).map(|()| spends)
}
