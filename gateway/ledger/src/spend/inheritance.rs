//! Copies one caller's past spend to another, in the `spend` table. The ledger and reports keep
//! saying who made each call.

use std::collections::BTreeMap;

use anyhow::Result;
use usher_policies::{ScopeKind, Spend};
use usher_store::driver::{Db, values};
use usher_store::statements::bump_revision;

/// What was spent in each bucket, by what follows the caller's id in the scope's name.
type Amounts = BTreeMap<String, BTreeMap<i64, Spend>>;

/// Adds what the caller `from` and its end users spent to what those of `to` did. Where the two
/// `overlap`, each bucket takes the larger amount instead, so that nothing is counted twice.
pub(crate) fn inherit(db: Db<'_>, from: &str, to: &str, overlap: bool) -> Result<()> {
    let combine = |own: Spend, copied: Spend| match overlap {
        true => Spend { tokens: own.tokens.max(copied.tokens), usd: own.usd.max(copied.usd) },
        false => own + copied,
    };
    for kind in [ScopeKind::Caller, ScopeKind::User] {
        let mut own = amounts(db, kind, to)?;
        let mut rows = Vec::new();
        for (suffix, copied) in amounts(db, kind, from)? {
            let mut buckets = own.remove(&suffix).unwrap_or_default();
            for (bucket, copied) in copied {
                let amount = buckets.entry(bucket).or_default();
                *amount = combine(*amount, copied);
            }
            let mut total = Spend::default();
            for (bucket, amount) in buckets {
                total = total + amount;
                let name = format!("{to}{suffix}");
                rows.push(values![kind.name(), name, bucket, total.tokens, total.usd.nanos()]);
            }
        }
        db.execute_each(
            "INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (kind, name, bucket_ms) \
             DO UPDATE SET tokens = ?4, cost_nanos = ?5",
            rows,
        )?;
    }
    bump_revision(db, "corrections")
}

fn amounts(db: Db<'_>, kind: ScopeKind, caller: &str) -> Result<Amounts> {
    // End users' names start with `caller/`, and so sort before `caller0`.
    let [first, last] = match kind {
        ScopeKind::User => [format!("{caller}/"), format!("{caller}0")],
        _ => [caller.to_owned(), caller.to_owned()],
    };
    let query = "SELECT name, bucket_ms, tokens, cost_nanos FROM spend \
                 WHERE kind = ? AND name >= ? AND name <= ?";
    let mut amounts = Amounts::new();
    db.visit_each(query, [values![kind.name(), first, last]], |_, row| {
        let suffix = row.value(0)?.as_str()?.get(caller.len()..).unwrap_or_default();
        amounts.entry(suffix.to_owned()).or_default().insert(row.get(1)?, super::read(row, 2)?);
        Ok(())
    })?;
    // The table holds running totals.
    for buckets in amounts.values_mut() {
        let mut before = Spend::default();
        for total in buckets.values_mut() {
            *total = *total - std::mem::replace(&mut before, *total);
        }
    }
    Ok(amounts)
}
