//! What outlives the process: the ledger and its sums, keys, requests and the record of changes.

mod agents;
mod folder;
mod journals;
mod oversight;
mod replicas;
mod requests;
mod roster;
mod sql;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use usher_policies::{Caller, KeyHash, Policy, Scope, Spend, Usd, Window};

pub(crate) use self::agents::{AgentStore, Registration, TaskFilter, TaskPage};
pub(crate) use self::folder::{Ownership, StateFolder};
pub(crate) use self::journals::{JournalPlace, Journals};
pub(crate) use self::oversight::{Extend, OversightStore, Page, PolicyVersion, Publish};
pub(crate) use self::replicas::{Decide, LockRow, News, Replica, ReplicaState, ReplicaStore};
pub(crate) use self::requests::{
    FoundRequest, Refusals, RequestFilter, RequestPage, RequestStore, TextWanted,
};
pub(crate) use self::roster::{RosterOutcome, RosterStore, RosterUpdate};
pub(crate) use self::sql::SqlStore;
pub(crate) use self::tasks::{Callback, Full, StoredTask, TaskQuery, TaskRow, TaskStore};
use crate::ledger::{Entry, Record};
use crate::report::{Answer, Question};

#[async_trait]
pub(crate) trait Store:
    AgentStore + RequestStore + OversightStore + ReplicaStore + RosterStore + TaskStore + Send + Sync
{
    /// Whether it is made for replicas. Otherwise only an upgrade brings a second process.
    fn is_shared(&self) -> bool;

    /// Adds entries and their sums in one transaction, ignoring any that it has already, and takes
    /// their spend out of the leases of the `replica` that made them. An `interrupted` record is set
    /// aside until its attempt's real ending arrives.
    async fn record(&self, replica: String, entries: Vec<Entry>) -> Result<()>;

    /// Forgets one replica or all. It charges and returns the records that were set aside for them,
    /// whose endings will now never come.
    async fn retire(&self, replica: Option<String>) -> Result<Vec<Record>>;

    /// What each scope spent in its window. This never scans the ledger.
    async fn spent(&self, windows: Vec<(Scope, Window)>) -> Result<Vec<Spend>>;

    /// Unless the setting `name` has a value, gives it `value` and starts each caller's users at each
    /// of its issuers with what was spent under their names alone. Returns the setting's value.
    async fn split_user_spend(
        &self,
        name: &'static str,
        value: String,
        callers_and_issuers: Vec<(String, String)>,
    ) -> Result<String>;

    /// Answers from sums, so it too never scans the ledger.
    async fn totals(&self, question: Question) -> Result<Answer>;

    /// The start of the first quarter of an hour that had a call.
    async fn first_use(&self) -> Result<Option<i64>>;

    /// Does a bounded share of merging sums and deleting old rows, and says whether more is left.
    /// No total changes.
    async fn tidy(&self, cutoffs: Cutoffs) -> Result<bool>;

    /// Attempts, newest first.
    async fn calls(&self, filter: CallFilter) -> Result<Vec<Call>>;

    /// The remembered choice for each key that has one.
    async fn choices(&self, keys: Vec<String>) -> Result<Vec<Option<String>>>;

    async fn add_key(&self, key: StoredKey) -> Result<()>;

    /// Every key, oldest first.
    async fn keys(&self) -> Result<Vec<StoredKey>>;

    /// Returns false if there is no such key.
    async fn revoke_key(&self, id: String, at: Timestamp) -> Result<bool>;

    /// Counts of changes that a running gateway must notice.
    async fn revisions(&self) -> Result<Revisions>;
}

/// The times before which rows are deleted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cutoffs {
    pub(crate) now_ms: i64,
    pub(crate) ledger_ms: i64,
    pub(crate) text_ms: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Revisions {
    pub(crate) keys: i64,
    pub(crate) corrections: i64,
    pub(crate) policy: i64,
    pub(crate) agents: i64,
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
    /// Set once its caller has been renamed or removed. Until then, the name says enough.
    pub(crate) caller_id: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) created: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) revoked: Option<Timestamp>,
    /// Whether it was the removal of its caller that revoked it.
    pub(crate) is_ended: bool,
}

impl StoredKey {
    pub(crate) fn caller_in<'a>(&self, policy: &'a Policy) -> Option<&'a Arc<Caller>> {
        match &self.caller_id {
            Some(id) => policy.caller_by_id(id, &self.caller),
            None => policy.callers.get(&self.caller),
        }
    }

    /// `active`, `expired`, `revoked` or `ended`.
    pub(crate) fn state(&self, now: Timestamp) -> &'static str {
        match (self.revoked, self.expires) {
            (Some(_), _) if self.is_ended => "ended",
            (Some(_), _) => "revoked",
            (_, Some(expires)) if expires <= now => "expired",
            _ => "active",
        }
    }
}
