//! Corrects wrong charges. The ledger is only added to: a correction is a record of the
//! difference, dated with the call, so reports and budgets of that time come out right.

use std::sync::Arc;

use anyhow::Context;
use usher_policies::{Price, Usd, Window};
use usher_protocol::Usage;
use usher_store::Store;

use crate::attempts::{CallFilter, CorrectedAttempt};
use crate::entry::Entry;
use crate::record::{Kind, Record};
use crate::store::LedgerStore;

/// Calls corrected in one transaction, which keeps a running gateway's writer waiting only briefly.
const PAGE: usize = 1000;

/// What a correction changed.
#[derive(Debug, Default)]
pub struct Change {
    pub calls: usize,
    pub before: Usd,
    pub after: Usd,
}

impl Change {
    /// The record that brings `call` to `cost`, unless it is there already.
    fn correct(
        &mut self,
        call: CorrectedAttempt,
        cost: Usd,
        price: Option<Arc<str>>,
        reason: Option<&str>,
    ) -> Option<Entry> {
        if call.cost == Some(cost) {
            return None;
        }
        let before = call.cost.unwrap_or_default();
        *self =
            Self { calls: self.calls + 1, before: self.before + before, after: self.after + cost };
        Some(Entry::Attempt(Box::new(Record {
            // Two people who correct at once make the same id, so the differences cannot add up.
            id: format!("{}.c{}", call.record.id, call.corrections + 1),
            kind: if call.cost.is_some() { Kind::Correction } else { Kind::Pricing },
            parent: Some(call.record.id.clone()),
            usage: Usage::default(),
            cost_nanos: Some((cost - before).nanos()),
            price,
            note: reason.map(str::to_owned),
            ..call.record
        })))
    }
}

/// Sets the cost of one attempt. A request's id stands for its last attempt.
pub async fn set_cost(
    store: &Store,
    id: &str,
    cost: Usd,
    reason: Option<&str>,
) -> anyhow::Result<Change> {
    let filter = CallFilter { id: Some(id.to_owned()), ..CallFilter::newest(1) };
    let call = store.calls(filter).await?.pop();
    let call = call.with_context(|| {
        format!("the ledger has no call `{id}`; `usher usage calls` lists them")
    })?;
    let mut change = Change::default();
    store
        .record(String::new(), change.correct(call, cost, None, reason).into_iter().collect())
        .await?;
    Ok(change)
}

/// Charges an agent's calls in `window` again, each at the price of its model or skill. A cost
/// that the agent reported stands, as do the fees for hosted tools. Running it twice changes nothing more.
pub async fn reprice(
    store: &Store,
    agent: &str,
    window: Window,
    price_of: impl Fn(&Record) -> Option<Price>,
    reason: Option<&str>,
    is_dry_run: bool,
) -> anyhow::Result<Change> {
    let mut filter =
        CallFilter { agent: Some(agent.to_owned()), window, ..CallFilter::newest(PAGE) };
    let mut change = Change::default();
    loop {
        let calls = store.calls(filter.clone()).await?;
        let Some(oldest) = calls.last() else { return Ok(change) };
        filter.before_id = Some(oldest.record.id.clone());
        let correct = |call: CorrectedAttempt| {
            let is_reported = call.record.price.as_deref() == Some(Record::REPORTED_PRICE);
            let price = price_of(&call.record).filter(|_| !is_reported)?;
            let fees = call.record.fees();
            let label = match fees {
                Some(fees) => format!("{price} {}={fees}", Record::FEES),
                None => price.to_string(),
            };
            let cost = if call.record.is_chargeable() {
                price.cost(&call.record.usage) + fees.unwrap_or_default()
            } else {
                Usd::ZERO
            };
            change.correct(call, cost, Some(label.into()), reason)
        };
        let records = calls.into_iter().filter_map(correct).collect();
        if !is_dry_run {
            store.record(String::new(), records).await?;
        }
    }
}
