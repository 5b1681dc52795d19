//! The sums for chargeback, which have every label of a call: its end user, key, model and tags too.
//!
//! Those have too many combinations for a row each. A quarter of an hour's totals are instead packed
//! into a few parts, with [labels] as small numbers, and a report scans the parts of its range.

pub(crate) mod backfill;
pub(crate) mod labels;
pub(crate) mod tag_limits;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use usher_store::driver::{Db, values};

use self::labels::{LabelIds, LabelSet};
use crate::record::Record;
use crate::totals::{Totals, bucket_of};

/// No merge makes a larger part, which bounds the time that a fold takes.
const MAX_PART_BYTES: usize = 512 << 10;
const PARTS_READ_AT_ONCE: usize = 16;

/// The totals of the calls that have the same labels. A part is a list of these.
pub(crate) type Cell = (LabelIds, Totals);

type Cells = BTreeMap<LabelIds, Totals>;

pub(crate) fn add(db: Db<'_>, records: &[(&Record, Totals)]) -> Result<()> {
    let mut sums = HashMap::<_, Totals>::new();
    for (record, totals) in records {
        sums.entry((bucket_of(record.at_ms), LabelSet::all_of(record))).or_default().add(totals);
    }
    let ids = labels::ids(db, sums.keys().flat_map(|(_, sets)| *sets))?;
    let mut buckets = BTreeMap::<i64, Cells>::new();
    for ((bucket, sets), totals) in sums {
        buckets.entry(bucket).or_default().insert(sets.map(|set| ids[&set]), totals);
    }
    buckets.into_iter().try_for_each(|(bucket, cells)| append(db, bucket, cells))
}

/// Merges the new part with the latest ones while they are of a like size, as a log-structured
/// store does. So a cell is rewritten only a few times, and a bucket has few parts.
fn append(db: Db<'_>, bucket: i64, mut cells: Cells) -> Result<()> {
    let latest = "SELECT part, CAST(length(cells) AS BIGINT) FROM charges WHERE bucket_ms = ? \
                  ORDER BY part DESC LIMIT 32";
    let latest: Vec<(i64, u32)> = db.select(latest, values![bucket])?;
    let mut part = latest.first().map_or(0, |(last, _)| last + 1);
    let mut packed = postcard::to_stdvec(&cells)?;
    for (earlier, bytes) in latest.into_iter().map(|(part, bytes)| (part, bytes as usize)) {
        if bytes > 2 * packed.len() || bytes + packed.len() > MAX_PART_BYTES {
            break;
        }
        let key = || values![bucket, earlier];
        let (stored,): (Vec<u8>,) =
            db.only("SELECT cells FROM charges WHERE bucket_ms = ? AND part = ?", key())?;
        // A damaged part fails the reports that cover it, but must not keep calls out of the ledger.
        let Ok(stored) = unpack(&stored) else { break };
        stored.iter().for_each(|(ids, totals)| cells.entry(*ids).or_default().add(totals));
        db.execute("DELETE FROM charges WHERE bucket_ms = ? AND part = ?", key())?;
        packed = postcard::to_stdvec(&cells)?;
        part = earlier;
    }
    db.execute("INSERT INTO charges VALUES (?, ?, ?)", values![bucket, part, packed]).map(drop)
}

fn unpack(part: &[u8]) -> Result<Vec<Cell>> {
    postcard::from_bytes(part).context("a stored sum cannot be read")
}

/// Visits the parts in `range` in order, each with the start of its bucket. `visit` may query `db`.
pub(crate) fn scan(
    db: Db<'_>,
    range: Range<i64>,
    mut visit: impl FnMut(i64, &[Cell]) -> Result<()>,
) -> Result<()> {
    let next = format!(
        "SELECT * FROM charges WHERE (bucket_ms, part) > (?, ?) AND bucket_ms < ? \
         ORDER BY bucket_ms, part LIMIT {PARTS_READ_AT_ONCE}"
    );
    let mut after = (range.start, -1);
    loop {
        let parts: Vec<(i64, i64, Vec<u8>)> =
            db.select(&next, values![after.0, after.1, range.end])?;
        let Some((bucket, part, _)) = parts.last() else { return Ok(()) };
        after = (*bucket, *part);
        parts.iter().try_for_each(|(bucket, _, cells)| visit(*bucket, &unpack(cells)?))?;
    }
}
