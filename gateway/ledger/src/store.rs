//! The ledger's queries, as methods of the store.

use anyhow::Result;
use async_trait::async_trait;
use usher_policies::{Scope, Spend, Window};
use usher_store::driver::LockKey;
use usher_store::statements::{all_replicas, remove_replicas, setting_or_insert};
use usher_store::{Cutoffs, Replica, ReplicaState, Store};

use crate::attempts::{self, CallFilter, CorrectedAttempt, RequestCharges};
use crate::entry::Entry;
use crate::record::Record;
use crate::totals::Totals;
use crate::{copy, fold, replicas, spend, tidy};

/// The store's queries on the ledger, and the upkeep that must preserve its totals.
#[async_trait]
pub trait LedgerStore {
    /// Adds entries and their sums in one transaction, ignoring any that it has already, and takes
    /// their spend out of the leases of the `replica` that made them. An `interrupted` record is set
    /// aside until its attempt's real ending arrives.
    async fn record(&self, replica: String, entries: Vec<Entry>) -> Result<()>;

    /// Forgets one replica or all. It charges and returns the records that were set aside for them,
    /// whose endings will now never come.
    async fn retire(&self, replica: Option<String>) -> Result<Vec<Record>>;

    /// The same for a replica that is listed as dead, but its leases stay. `None` for any other.
    async fn write_off(&self, replica: String) -> Result<Option<Vec<Record>>>;

    /// What each scope spent in its window. This never scans the ledger.
    async fn spent(&self, windows: Vec<(Scope, Window)>) -> Result<Vec<Spend>>;

    /// Makes an empty `target` say what this store does of these windows, all of which are open now.
    async fn copy_spend(&self, target: &Store, windows: Vec<(Scope, Window)>) -> Result<()>;

    /// If the setting `name` has no value, sets it to `value` and copies each end user's spend, which
    /// had no issuer, to the same name at each of its caller's issuers. Returns the setting's value.
    async fn split_user_spend(
        &self,
        name: &'static str,
        value: String,
        callers_and_issuers: Vec<(String, String)>,
    ) -> Result<String>;

    /// Attempts, newest first.
    async fn calls(&self, filter: CallFilter) -> Result<Vec<CorrectedAttempt>>;

    async fn charges_of(&self, requests: Vec<String>) -> Result<Vec<RequestCharges>>;

    /// The budget scopes of up to `limit` of a caller's end users who have ever spent.
    async fn user_scopes(&self, caller_id: String, limit: u32) -> Result<Vec<Scope>>;

    /// Does a bounded share of merging sums and deleting old rows, and says whether more is left.
    /// No total changes.
    async fn tidy(&self, cutoffs: Cutoffs) -> Result<bool>;

    /// Copies one consistent view into an empty store, whole or not at all, and returns the ledger's
    /// totals. `settings` are added where it lacks them.
    async fn copy_to(
        &self,
        target: &Store,
        settings: Vec<(&'static str, String)>,
    ) -> Result<Totals>;

    /// Replaces all that `target` holds with a copy of this store, whole or not at all.
    async fn copy_over(&self, target: &Store) -> Result<Totals>;
}

#[async_trait]
impl LedgerStore for Store {
    async fn record(&self, replica: String, entries: Vec<Entry>) -> Result<()> {
        self.write_exclusive(LockKey::Ledger, move |db| fold::fold(db, &replica, entries)).await
    }

    async fn retire(&self, replica: Option<String>) -> Result<Vec<Record>> {
        self.write_exclusive(LockKey::Ledger, move |db| {
            let interrupted = fold::close_interrupted(db, replica.as_deref())?;
            replicas::remove(db, replica.as_deref()).map(|()| interrupted)
        })
        .await
    }

    async fn write_off(&self, replica: String) -> Result<Option<Vec<Record>>> {
        self.write_exclusive(LockKey::Ledger, move |db| {
            let is_dead = |one: &Replica| one.id == replica && one.state == ReplicaState::Dead;
            if !all_replicas(db)?.iter().any(is_dead) {
                return Ok(None);
            }
            let interrupted = fold::close_interrupted(db, Some(&replica))?;
            remove_replicas(db, Some(&replica)).map(|()| Some(interrupted))
        })
        .await
    }

    async fn spent(&self, windows: Vec<(Scope, Window)>) -> Result<Vec<Spend>> {
        self.lookup(move |db| spend::spent(db, &windows)).await
    }

    async fn copy_spend(&self, target: &Store, mut windows: Vec<(Scope, Window)>) -> Result<()> {
        windows.sort_by_key(|(_, window)| std::cmp::Reverse(window.start));
        let spends = spend::by_window_start(&windows, self.spent(windows.clone()).await?);
        target.write(move |db| spend::add(db, &spends)).await
    }

    async fn split_user_spend(
        &self,
        name: &'static str,
        value: String,
        callers_and_issuers: Vec<(String, String)>,
    ) -> Result<String> {
        self.write_exclusive(LockKey::Ledger, move |db| {
            if let Some(settled) = setting_or_insert(db, name, None)? {
                return Ok(settled);
            }
            spend::copy_to_issuers(db, &callers_and_issuers)?;
            setting_or_insert(db, name, Some(&value)).map(|_| value)
        })
        .await
    }

    async fn calls(&self, filter: CallFilter) -> Result<Vec<CorrectedAttempt>> {
        self.report(move |db| attempts::calls(db, &filter)).await
    }

    async fn charges_of(&self, requests: Vec<String>) -> Result<Vec<RequestCharges>> {
        self.lookup(move |db| attempts::charges_of(db, &requests)).await
    }

    async fn user_scopes(&self, caller_id: String, limit: u32) -> Result<Vec<Scope>> {
        self.report(move |db| spend::user_scopes(db, &caller_id, limit)).await
    }

    async fn tidy(&self, cutoffs: Cutoffs) -> Result<bool> {
        tidy::tidy(self, cutoffs).await
    }

    async fn copy_to(
        &self,
        target: &Store,
        settings: Vec<(&'static str, String)>,
    ) -> Result<Totals> {
        self.transfer(target, move |from, to| copy::into_empty(from, to, &settings)).await
    }

    async fn copy_over(&self, target: &Store) -> Result<Totals> {
        self.transfer(target, copy::over).await
    }
}
