//! Lets a command call an agent, whether or not a gateway is serving from the store.
//!
//! The calls go through the usual pipeline into a temporary ledger, which starts with what the budgets
//! have spent. They are copied into the real one at the end.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use http::HeaderMap;
use jiff::Timestamp;
use tempfile::TempDir;
use usher_fleet::{HealthChecker, Registry};
use usher_ledger::audit::Audit;
use usher_ledger::{CallFilter, Entry, Ledger, LedgerStore};
use usher_pipeline::{Consultation, Context, Error, Services, Snapshot, consult};
use usher_policies::{Storage, Usd};
use usher_store::statements::bump_revision;
use usher_store::{Journals, StateFolder, Store};

use super::{OpenStore, build_snapshot, load_policy};

pub(super) struct Consultant {
    services: Arc<Services>,
    real: OpenStore,
    _folder: TempDir,
}

impl Consultant {
    pub(super) async fn open(config: &Path) -> Result<Self> {
        let real = OpenStore::of(config).await?;
        let mut policy = load_policy(config)?;
        policy.process.redis = None;
        policy.process.collector = None;
        let snapshot = build_snapshot(policy, StateFolder::of(&real.storage), None).await?;

        let folder = TempDir::new()?;
        let path = folder.path().join("usher.db");
        let storage =
            Storage { path, postgres: None, state: None, audit_key: None, ..real.storage.clone() };
        let store = Arc::new(Store::open(&storage).await?);
        let now = Timestamp::now();
        let windows = snapshot.policy.accounts().flat_map(|account| {
            let budgets = account.limits.budgets.iter();
            budgets.map(|budget| (account.scope.clone(), budget.calendar.window(now)))
        });
        real.let_gateway_catch_up().await;
        real.store.copy_spend(&store, windows.collect()).await?;
        let state = StateFolder::of(&storage);
        let journals = Journals::of(&store, &storage).await?;
        let ledger = Ledger::open_in(journals, "command", Arc::clone(&store)).await?;
        let audit = Audit::open(Arc::clone(&store), &state, None).await?;
        let registry = Registry::open(Arc::clone(&store), &audit).await?;
        let checker = HealthChecker::new(&state)?;
        let services = Services::new(snapshot, store, ledger, audit, checker, registry).await?;
        Ok(Self { services: Arc::new(services), real, _folder: folder })
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.services.snapshot()
    }

    /// `prompt` is the instructions, and then the question.
    pub(super) async fn ask(
        &self,
        agent: &str,
        prompt: [String; 2],
        purpose: Consultation,
    ) -> Result<String, Error> {
        let snapshot = self.snapshot();
        let headers = HeaderMap::new();
        consult(Context::new(&self.services, &snapshot, &headers), agent, prompt, purpose).await
    }

    /// Charges its calls in the real ledger, and returns their cost if any had a price.
    pub(super) async fn close(self) -> Result<Option<Usd>> {
        self.snapshot().close().await;
        self.services.ledger.flush().await?;
        let calls = self.services.store.calls(CallFilter::newest(u32::MAX as usize)).await?;
        let cost = calls.iter().filter_map(|call| call.cost).reduce(|sum, cost| sum + cost);
        let entries = calls.into_iter().map(|call| Entry::Attempt(Box::new(call.record)));
        self.real.store.record(String::new(), entries.collect()).await?;
        // A running gateway then reads its budgets again.
        self.real.store.write(|db| bump_revision(db, "corrections")).await?;
        Ok(cost)
    }
}

pub(super) fn cost_in_words(cost: Option<Usd>) -> String {
    cost.map_or_else(|| "had no price".to_owned(), |cost| format!("cost ${cost}"))
}
