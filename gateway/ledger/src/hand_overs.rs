//! Counts a request once, under the attempt that ended it, which is the one that was charged.

use std::collections::HashMap;
use std::iter::successors;

use anyhow::Result;
use usher_store::driver::{Db, values};

use crate::attempts::{WHOLE_RECORDS, read_record};
use crate::record::{Kind, Record};

/// For each of `records` that took its request over, the failed attempt that counted it until then.
/// All of them are in the ledger already.
pub(crate) fn predecessors<'a>(
    db: Db<'_>,
    records: &[&'a Record],
) -> Result<Vec<(&'a Record, Record)>> {
    let is_retry = |record: &&Record| record.kind == Kind::Call && record.attempt > 1;
    let retries: Vec<_> = records.iter().copied().filter(is_retry).collect();
    let attempts = format!(
        "SELECT * FROM {WHOLE_RECORDS} WHERE id > ?1 || '.' AND id < ?1 || '/' AND kind = 'call' AND attempt < ?2"
    );
    let mut earlier = HashMap::<usize, Vec<Record>>::new();
    let keys = retries.iter().map(|record| values![record.request_id(), record.attempt]);
    db.visit_each(&attempts, keys, |at, row| {
        read_record(row).map(|record| earlier.entry(at).or_default().push(record))
    })?;

    // The later parts of a compound message follow a success, and take nothing over.
    let predecessor = |(at, earlier): (usize, Vec<Record>)| {
        let is_unbroken = earlier.len() + 1 == retries[at].attempt as usize
            && earlier.iter().all(|attempt| attempt.outcome.is_error());
        let last = earlier.into_iter().max_by_key(|attempt| attempt.attempt)?;
        is_unbroken.then_some((retries[at], last))
    };
    Ok(earlier.into_iter().filter_map(predecessor).collect())
}

/// Of one request's records, the attempt that it is counted under. `None` if it was not admitted.
pub(crate) fn counted(records: &[Record]) -> Option<&Record> {
    let attempt = |number| {
        records.iter().find(|record| record.kind == Kind::Call && record.attempt == number)
    };
    let taken_over = |last: &&Record| attempt(last.attempt + 1).filter(|_| last.outcome.is_error());
    successors(attempt(1), taken_over).last()
}
