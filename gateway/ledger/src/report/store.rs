//! The reports' queries, as methods of the store.

use anyhow::Result;
use async_trait::async_trait;
use usher_policies::Window;
use usher_store::Store;
use usher_store::driver::Db;

use super::{Answer, Question, from_sums};
use crate::totals::Totals;

/// The store's queries for reports.
#[async_trait]
pub trait ReportStore {
    /// Answers from sums. Only a question about models scans the ledger.
    async fn totals(&self, question: Question) -> Result<Answer>;

    /// The start of the first quarter of an hour that had a call.
    async fn first_use(&self) -> Result<Option<i64>>;

    /// The ledger's totals for all time.
    async fn grand_totals(&self) -> Result<Totals>;
}

#[async_trait]
impl ReportStore for Store {
    async fn totals(&self, question: Question) -> Result<Answer> {
        self.report(move |db| from_sums::totals(db, &question)).await
    }

    async fn first_use(&self) -> Result<Option<i64>> {
        self.report(from_sums::first_use).await
    }

    async fn grand_totals(&self) -> Result<Totals> {
        self.report(grand_totals).await
    }
}

pub(crate) fn grand_totals(db: Db<'_>) -> Result<Totals> {
    let question =
        Question { by: Vec::new(), filters: Vec::new(), window: Window::FOREVER, steps: None };
    Ok(Totals::sum(from_sums::totals(db, &question)?.values().flat_map(|steps| steps.values())))
}
