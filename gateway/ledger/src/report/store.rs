//! The reports' queries, as methods of the store.

use anyhow::Result;
use async_trait::async_trait;
use usher_policies::Window;
use usher_store::Store;
use usher_store::driver::Db;

use super::{Answer, Question, from_charges, from_sums};
use crate::totals::Totals;

/// The store's queries for reports.
#[async_trait]
pub trait ReportStore {
    /// Answers from sums, and not from the ledger's rows.
    async fn totals(&self, question: Question) -> Result<Answer>;

    /// The start of the first quarter of an hour that had a call.
    async fn first_use(&self) -> Result<Option<i64>>;

    /// Each caller, with the name of each tag that it has used.
    async fn tag_names(&self) -> Result<Vec<(String, String)>>;

    /// The ledger's totals for all time.
    async fn grand_totals(&self) -> Result<Totals>;
}

#[async_trait]
impl ReportStore for Store {
    async fn totals(&self, question: Question) -> Result<Answer> {
        let is_summed = question.dimensions().all(|one| one.position_in_sums().is_some());
        let totals = if is_summed { from_sums::totals } else { from_charges::totals };
        self.report(move |db| totals(db, &question)).await
    }

    async fn first_use(&self) -> Result<Option<i64>> {
        self.report(from_sums::first_use).await
    }

    async fn tag_names(&self) -> Result<Vec<(String, String)>> {
        let query = "SELECT DISTINCT caller, value FROM tag_values WHERE name = ''";
        self.report(|db| db.select(query, Vec::new())).await
    }

    async fn grand_totals(&self) -> Result<Totals> {
        self.report(grand_totals).await
    }
}

pub(crate) fn grand_totals(db: Db<'_>) -> Result<Totals> {
    let question = Question::new(Vec::new(), Vec::new(), Window::FOREVER);
    Ok(Totals::sum(from_sums::totals(db, &question)?.values().flat_map(|steps| steps.values())))
}
