//! The `spend` table: a running total for each scope, so that budgets never scan the ledger.

mod inheritance;

use std::collections::HashMap;

use anyhow::Result;
use usher_policies::{Scope, ScopeKind, Spend, Usd, Window};
use usher_store::driver::{Db, Row, values};

pub(crate) use self::inheritance::inherit;
use crate::record::Record;
use crate::totals::{bucket_of, signed};

const SCOPES_PRUNED_AT_ONCE: usize = 100;

/// What each scope spent in each bucket.
pub(crate) type Spends = HashMap<(Scope, i64), Spend>;

pub(crate) fn by_scope(records: &[&Record]) -> Spends {
    let mut payers = HashMap::<_, (&Record, Spend)>::new();
    for record in records {
        let key = (
            bucket_of(record.at_ms),
            record.caller_id.as_ref().unwrap_or(&record.caller),
            &record.team,
            &record.user,
            &record.issuer,
            &record.agent,
            record.is_judges(),
            &record.payer,
        );
        let (_, spend) = payers.entry(key).or_insert((record, Spend::default()));
        *spend = *spend + record.spend();
    }
    let mut spends = Spends::new();
    for ((bucket, ..), (record, spend)) in payers {
        for scope in record.scopes() {
            let sum = spends.entry((scope, bucket)).or_default();
            *sum = *sum + spend;
        }
    }
    spends
}

/// Puts what each window adds to its scope's shorter ones at its start. The shortest come first.
pub(crate) fn by_window_start(windows: &[(Scope, Window)], totals: Vec<Spend>) -> Spends {
    let mut counted = HashMap::new();
    let mut spends = Spends::new();
    for ((scope, window), total) in windows.iter().zip(totals) {
        let added = total - counted.insert(scope, total).unwrap_or_default();
        spends.entry((scope.clone(), window.start.as_millisecond())).or_insert(added);
    }
    spends
}

/// SQL for the running total of the scope `?1`, `?2` before the parameter `time`.
fn total_before(column: &str, time: &str) -> String {
    format!(
        "coalesce((SELECT {column} FROM spend WHERE kind = ?1 AND name = ?2 AND bucket_ms < {time} \
         ORDER BY bucket_ms DESC LIMIT 1), 0)"
    )
}

/// A late record or a correction moves every running total after its bucket too.
pub(crate) fn add(db: Db<'_>, spends: &Spends) -> Result<()> {
    // A sum stops at the largest integer, since an overflow would fail the whole batch.
    let plus = |total: &str, added: &str, most: &str| {
        format!("CASE WHEN {total} > {most} THEN 9223372036854775807 ELSE {total} + {added} END")
    };
    let sums = |tokens: &str, cost: &str| [plus(tokens, "?4", "?6"), plus(cost, "?5", "?7")];
    let mut spends = Vec::from_iter(spends);
    spends.sort_unstable_by_key(|((_, bucket), _)| *bucket);
    let additions = || {
        spends.iter().map(|((scope, bucket), spend)| {
            let added = [signed(spend.tokens), spend.usd.nanos()];
            let most = added.map(|added| i64::MAX.saturating_sub(added));
            values![scope.kind.name(), &scope.name, *bucket, added[0], added[1], most[0], most[1]]
        })
    };
    let [tokens, cost] = sums("tokens", "cost_nanos");
    let update = format!(
        "UPDATE spend SET tokens = {tokens}, cost_nanos = {cost} WHERE kind = ?1 AND name = ?2 AND bucket_ms >= ?3"
    );
    db.execute_each(&update, additions())?;
    // New buckets come last and in order, so that a backlog does not update each one again and again.
    let [tokens, cost] = sums(&total_before("tokens", "?3"), &total_before("cost_nanos", "?3"));
    let insert =
        format!("INSERT INTO spend VALUES (?1, ?2, ?3, {tokens}, {cost}) ON CONFLICT DO NOTHING");
    db.execute_each(&insert, additions()).map(drop)
}

/// Copies the running totals of each caller's users to the users of the same names at an issuer.
pub(crate) fn copy_to_issuers(db: Db<'_>, callers_and_issuers: &[(String, String)]) -> Result<()> {
    // Names that start with `x/` sort before `x0`.
    let copy = "INSERT INTO spend SELECT kind, name || ?1, bucket_ms, tokens, cost_nanos FROM spend \
                WHERE kind = 'user' AND name > ?2 AND name < ?3 AND name NOT LIKE ?4 \
                ON CONFLICT DO NOTHING";
    let has_issuer = format!("%{}", Scope::issuer_suffix("%"));
    let copies = callers_and_issuers.iter().map(|(caller, issuer)| {
        values![
            Scope::issuer_suffix(issuer),
            format!("{caller}/"),
            format!("{caller}0"),
            &has_issuer
        ]
    });
    db.execute_each(copy, copies).map(drop)
}

/// The tokens in the column `first`, and the cost in the next.
pub(crate) fn read(row: &Row<'_>, first: usize) -> Result<Spend> {
    let tokens = row.get::<i64>(first)?.unsigned_abs();
    Ok(Spend { tokens, usd: Usd::from_nanos(row.get(first + 1)?) })
}

pub(crate) fn spent(db: Db<'_>, windows: &[(Scope, Window)]) -> Result<Vec<Spend>> {
    let totals = [("tokens", "?3"), ("cost_nanos", "?3"), ("tokens", "?4"), ("cost_nanos", "?4")];
    let query = totals.map(|(column, time)| total_before(column, time)).join(", ");
    let asked = windows.iter().map(|(scope, Window { start, end })| {
        values![scope.kind.name(), &scope.name, start.as_millisecond(), end.as_millisecond()]
    });
    let mut spends = Vec::with_capacity(windows.len());
    db.visit_each(&format!("SELECT {query}"), asked, |_, row| {
        spends.push(read(row, 2)? - read(row, 0)?);
        Ok(())
    })?;
    Ok(spends)
}

/// Steps from one name to the next, and so reads one row of each.
pub(crate) fn user_scopes(db: Db<'_>, caller_id: &str, limit: u32) -> Result<Vec<Scope>> {
    let next = "SELECT min(name) FROM spend WHERE kind = 'user' AND name < ?2";
    let query = format!(
        "WITH RECURSIVE users(found) AS ({next} AND name >= ?1 \
            UNION ALL SELECT ({next} AND name > found) FROM users WHERE found IS NOT NULL) \
         SELECT found FROM users WHERE found IS NOT NULL LIMIT ?3"
    );
    let names = values![format!("{caller_id}/"), format!("{caller_id}0"), limit];
    db.map(&query, names, |row| Ok(Scope::new(ScopeKind::User, row.get::<String>(0)?)))
}

/// Keeps only the last running total before `before_ms`, for the next few scopes after `cursor`.
/// Past the last scope, the cursor starts again.
pub(crate) fn prune(db: Db<'_>, cursor: &mut (String, String), before_ms: i64) -> Result<()> {
    let next = "SELECT kind, name FROM spend WHERE (kind, name, bucket_ms) > (?, ?, ?) \
                ORDER BY kind, name LIMIT 1";
    let mut scopes = Vec::new();
    while scopes.len() < SCOPES_PRUNED_AT_ONCE {
        *cursor =
            db.select(next, values![&cursor.0, &cursor.1, i64::MAX])?.pop().unwrap_or_default();
        if cursor.0.is_empty() {
            break;
        }
        scopes.push(values![cursor.0.clone(), cursor.1.clone(), before_ms]);
    }
    let delete = "DELETE FROM spend WHERE kind = ?1 AND name = ?2 AND bucket_ms < \
                  (SELECT max(bucket_ms) FROM spend WHERE kind = ?1 AND name = ?2 AND bucket_ms < ?3)";
    db.execute_each(delete, scopes).map(drop)
}
