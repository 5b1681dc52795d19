//! What outlives the process: the ledger and the keys made at run time.

mod folder;
mod sqlite;

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use usher_policies::{KeyHash, Scope, Spend, Usd, Window};

pub(crate) use self::folder::{Ownership, StateFolder};
pub(crate) use self::sqlite::SqliteStore;
use crate::ledger::report::Dimension;
use crate::ledger::totals::Totals;
use crate::ledger::{CloseCall, Entry, Record};

#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Adds entries and their sums in one transaction, ignoring any that it has already. An
    /// `interrupted` record is set aside until its attempt's real ending arrives.
    async fn record(&self, entries: Vec<Entry>) -> Result<()>;

    /// Charges the records that were set aside, whose endings will now never come.
    async fn close_interrupted(&self) -> Result<usize>;

    /// What each scope spent in its window. This never scans the ledger.
    async fn spent(&self, windows: Vec<(Scope, Window)>) -> Result<Vec<Spend>>;

    /// Totals for each combination of names, with days counted in `zone`.
    async fn totals(
        &self,
        by: Vec<Dimension>,
        window: Window,
        zone: TimeZone,
    ) -> Result<BTreeMap<Vec<String>, Totals>>;

    /// Attempts, newest first.
    async fn calls(&self, filter: CallFilter) -> Result<Vec<Call>>;

    /// The remembered choice for each key that has one.
    async fn choices(&self, keys: Vec<String>) -> Result<Vec<Option<String>>>;

    /// The latest close calls, newest first.
    async fn close_calls(&self, window: Window) -> Result<Vec<CloseCall>>;

    async fn add_key(&self, key: StoredKey) -> Result<()>;

    /// Every key, oldest first.
    async fn keys(&self) -> Result<Vec<StoredKey>>;

    /// Returns false if there is no such key.
    async fn revoke_key(&self, id: String, at: Timestamp) -> Result<bool>;

    /// Counts of changes that a running gateway must notice.
    async fn revisions(&self) -> Result<Revisions>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Revisions {
    pub(crate) keys: i64,
    pub(crate) corrections: i64,
}

#[derive(Debug, Clone)]
pub(crate) struct CallFilter {
    /// A request's id, or an attempt's.
    pub(crate) id: Option<String>,
    pub(crate) agent: Option<String>,
    pub(crate) window: Window,
    /// Where the last page ended.
    pub(crate) before_id: Option<String>,
    pub(crate) limit: usize,
}

impl CallFilter {
    pub(crate) fn newest(limit: usize) -> Self {
        Self { id: None, agent: None, window: Window::FOREVER, before_id: None, limit }
    }
}

/// An attempt as it stands after any corrections.
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) record: Record,
    pub(crate) cost: Option<Usd>,
    pub(crate) corrections: u32,
}

/// An API key made at run time. Only its hash is kept.
#[derive(Debug, Clone)]
pub(crate) struct StoredKey {
    pub(crate) id: String,
    pub(crate) hash: KeyHash,
    pub(crate) caller: String,
    pub(crate) name: Option<String>,
    pub(crate) created: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) revoked: Option<Timestamp>,
}

impl StoredKey {
    /// `active`, `expired` or `revoked`.
    pub(crate) fn state(&self, now: Timestamp) -> &'static str {
        match (self.revoked, self.expires) {
            (Some(_), _) => "revoked",
            (_, Some(expires)) if expires <= now => "expired",
            _ => "active",
        }
    }
}
