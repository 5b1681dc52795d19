//! The `leases` table. Every change is made with the ledger locked, so that an amount is always
//! counted exactly once: as leased or as spent.

use anyhow::Result;
use jiff::Timestamp;
use usher_limiter::{Balance, Lease};
use usher_policies::{Scope, ScopeKind, Spend, Window};
use usher_store::driver::{Db, Row, values};

use crate::spend::{self, Spends};

pub(crate) fn balances(
    db: Db<'_>,
    replica: &str,
    windows: &[(Scope, Window)],
) -> Result<Vec<Balance>> {
    let spends = spend::spent(db, windows)?.into_iter();
    let mut balances: Vec<_> =
        spends.map(|spent| Balance { spent, ..Balance::default() }).collect();
    let query = "SELECT tokens, cost_nanos, at_ms, has_slice, state, replica, is_recalled \
                 FROM leases LEFT JOIN replicas ON id = replica WHERE kind = ? AND name = ?";
    let scopes = windows.iter().map(|(scope, _)| values![scope.kind.name(), &scope.name]);
    db.visit_each(query, scopes, |position, row| {
        let balance = &mut balances[position];
        let (_, window) = &windows[position];
        if row.value(5)?.as_str()? == replica {
            balance.is_recalled = row.get(6)?;
            return Ok(());
        }
        let sum = match row.get::<Option<String>>(4)?.as_deref() {
            // A lease cannot be used past the window in which it was granted. A replica that is not
            // listed has been written off.
            Some("dead") | None if row.get::<i64>(2)? < window.start.as_millisecond() => {
                return Ok(());
            }
            Some("dead") | None => &mut balance.spent,
            _ if row.get(3)? => &mut balance.sliced,
            _ => &mut balance.held,
        };
        *sum = *sum + spend::read(row, 0)?;
        Ok(())
    })?;
    Ok(balances)
}

pub(crate) fn replace(db: Db<'_>, replica: &str, leases: &[Lease]) -> Result<()> {
    let key =
        |lease: &Lease| values![lease.scope.kind.name(), lease.scope.name.to_string(), replica];
    let now_ms = Timestamp::now().as_millisecond();
    let (ended, live): (Vec<_>, Vec<_>) =
        leases.iter().partition(|lease| lease.amount == Spend::default());
    db.execute_each(
        "DELETE FROM leases WHERE kind = ? AND name = ? AND replica = ?",
        ended.into_iter().map(key),
    )?;
    db.execute_each(
        "INSERT INTO leases VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0) ON CONFLICT (kind, name, replica) \
         DO UPDATE SET (tokens, cost_nanos, at_ms, has_slice, is_recalled) = (?4, ?5, ?6, ?7, 0)",
        live.into_iter().map(|lease| {
            let Lease { amount, has_slice, .. } = *lease;
            [key(lease), values![amount.tokens, amount.usd.nanos(), now_ms, has_slice]].concat()
        }),
    )?;
    let recall = "UPDATE leases SET is_recalled = 1 \
                  WHERE kind = ? AND name = ? AND replica != ? AND is_recalled = 0";
    db.execute_each(recall, leases.iter().filter(|lease| lease.recalls_others).map(key)).map(drop)
}

/// Takes what has just become spend out of its replica's leases.
pub(crate) fn use_up(db: Db<'_>, replica: &str, spends: &Spends) -> Result<()> {
    let any = "SELECT 1 FROM leases WHERE replica = ? LIMIT 1";
    if spends.is_empty() || db.column::<i64>(any, values![replica])?.is_empty() {
        return Ok(());
    }
    let update = "UPDATE leases SET \
        tokens = CASE WHEN tokens > ?4 THEN tokens - ?4 ELSE 0 END, \
        cost_nanos = CASE WHEN cost_nanos > ?5 THEN cost_nanos - ?5 ELSE 0 END \
        WHERE kind = ?1 AND name = ?2 AND replica = ?3";
    let amounts = spends.iter().map(|((scope, _), spend)| {
        values![scope.kind.name(), &scope.name, replica, spend.tokens, spend.usd.nanos()]
    });
    db.execute_each(update, amounts).map(drop)
}

fn scope(row: &Row<'_>) -> Result<Scope> {
    let kind = ScopeKind::named(row.value(0)?.as_str()?).unwrap_or(ScopeKind::Skill);
    Ok(Scope::new(kind, row.get::<String>(1)?))
}

pub(crate) fn recalled(db: Db<'_>, replica: &str) -> Result<Vec<Scope>> {
    let query = "SELECT kind, name FROM leases WHERE replica = ? AND is_recalled = 1";
    db.map(query, values![replica], scope)
}

/// A replica's leases. Those of end users come last, since there may be very many.
pub(crate) fn of(db: Db<'_>, replica: &str, limit: u16) -> Result<Vec<(Scope, Spend)>> {
    let query = "SELECT kind, name, tokens, cost_nanos FROM leases WHERE replica = ? \
                 ORDER BY kind, name LIMIT ?";
    db.map(query, values![replica, limit], |row| Ok((scope(row)?, spend::read(row, 2)?)))
}

/// The replicas that were written off, and still have leases.
pub(crate) fn written_off(db: Db<'_>) -> Result<Vec<String>> {
    let query = "SELECT DISTINCT replica FROM leases WHERE replica NOT IN (SELECT id FROM replicas) ORDER BY 1";
    db.column(query, values![])
}

/// Ends the leases of one replica, or of all.
pub(crate) fn remove(db: Db<'_>, replica: Option<&str>) -> Result<()> {
    db.execute("DELETE FROM leases WHERE replica = ?1 OR ?1 IS NULL", values![replica]).map(drop)
}
