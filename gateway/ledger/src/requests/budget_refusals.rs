//! The `budget_refusals` table: the calls that each budget has refused in its current window.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use usher_limiter::Shortfall;
use usher_policies::{Budget, Scope, Spend, Usd};
use usher_store::driver::{Db, values};
use usher_store::time::{ms_after, now_ms};
use usher_store::{Store, hash_key};

/// Longer than any window but a lifetime.
const LIFETIME: Duration = Duration::from_hours(40 * 24);

#[derive(Clone, Copy, Default)]
pub struct BudgetRefusals {
    pub count: i64,
    pub last: LastRefusal,
}

/// The store keeps this as JSON. Each amount is tokens, and then nano-dollars.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LastRefusal {
    pub at_ms: i64,
    needed: (u64, i64),
    spent: (u64, i64),
}

impl LastRefusal {
    /// What its call would have held.
    pub fn needed(self) -> Spend {
        Spend { tokens: self.needed.0, usd: Usd::from_nanos(self.needed.1) }
    }

    /// What had been spent by then.
    pub fn spent(self) -> Spend {
        Spend { tokens: self.spent.0, usd: Usd::from_nanos(self.spent.1) }
    }
}

/// Names a budget in its window of now. Its limit plays no part, since that may be edited.
pub fn key(scope: &Scope, budget: &Budget) -> String {
    let start = budget.calendar.window(Timestamp::now()).start.to_string();
    hash_key([scope.kind.name(), &scope.name, budget.calendar.period.name(), &start])
}

/// Those that are not in the store yet.
#[derive(Default)]
pub struct Counts(HashMap<String, BudgetRefusals>);

impl Counts {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn add(&mut self, key: String, short: &Shortfall) {
        let [needed, spent] = [short.needed, short.spent].map(|one| (one.tokens, one.usd.nanos()));
        let refusals = self.0.entry(key).or_default();
        refusals.count += 1;
        refusals.last = LastRefusal { at_ms: now_ms(), needed, spent };
    }

    pub(super) fn write(&self, db: Db<'_>) -> Result<()> {
        let rows = self.0.iter().map(|(key, BudgetRefusals { count, last })| {
            Ok(values![key, *count, serde_json::to_string(last)?, ms_after(LIFETIME)])
        });
        let add = "INSERT INTO budget_refusals VALUES (?1, ?2, ?3, ?4) ON CONFLICT (key) \
                   DO UPDATE SET count = budget_refusals.count + ?2, last = ?3, expires_ms = ?4";
        db.execute_each(add, rows.collect::<Result<Vec<_>>>()?).map(drop)
    }
}

/// Those of each [`key`].
pub async fn read(store: &Store, keys: Vec<String>) -> Result<Vec<Option<BudgetRefusals>>> {
    store
        .report(move |db| {
            let mut found = vec![None; keys.len()];
            let query = "SELECT count, last FROM budget_refusals WHERE key = ?";
            db.visit_each(query, keys.iter().map(|key| values![key]), |at, row| {
                let last = serde_json::from_str(row.value(1)?.as_str()?)?;
                row.get(0).map(|count| found[at] = Some(BudgetRefusals { count, last }))
            })?;
            Ok(found)
        })
        .await
}
