//! Answers a question about models from the ledger's own rows, since the sums have no model.

use anyhow::Result;
use usher_store::driver::{Db, values};

use super::{Answer, Dimension, Question};
use crate::attempts::{WHOLE_RECORDS, read_record};
use crate::record::Record;
use crate::totals::Totals;

const PAGE: u32 = 5000;

fn name(record: &Record, dimension: Dimension) -> &str {
    match dimension {
        Dimension::Caller => &record.caller,
        Dimension::Team => record.team.as_deref().unwrap_or_default(),
        Dimension::Agent => &record.agent,
        Dimension::Model => record.model.as_deref().unwrap_or_default(),
        Dimension::Skill => record.skill.as_deref().unwrap_or_default(),
        Dimension::Stage | Dimension::Day => &record.stage,
    }
}

pub(super) fn totals(db: Db<'_>, question: &Question) -> Result<Answer> {
    let Question { by, filters, window, steps } = question;
    let [start, end] = [window.start, window.end].map(|time| time.as_millisecond());
    let page = format!(
        "SELECT * FROM {WHOLE_RECORDS} WHERE id > ? AND at_ms >= ? AND at_ms < ? ORDER BY id LIMIT {PAGE}"
    );
    let mut answer = Answer::new();
    let mut after = String::new();
    loop {
        let records = db.map(&page, values![&after, start, end], read_record)?;
        let Some(last) = records.last() else { return Ok(answer) };
        after.clone_from(&last.id);
        let is_wanted =
            |record: &&Record| filters.iter().all(|(by, wanted)| name(record, *by) == wanted);
        for record in records.iter().filter(is_wanted) {
            let group = by.iter().map(|by| name(record, *by).to_owned()).collect();
            let step = steps.as_ref().map(|steps| steps.around(record.at_ms)).transpose()?;
            let totals = answer.entry(group).or_default().entry(step.map_or(0, |step| step.start));
            totals.or_default().add(&Totals::of(record));
        }
    }
}
