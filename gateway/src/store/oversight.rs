//! The store's record of changes: the policy's history, the audit log, and the alerts sent.

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;

use crate::audit::{AuditEntry, Head};

#[async_trait]
pub(crate) trait OversightStore {
    /// Adds a version under the next number, unless it is the latest already. Says whether it did.
    async fn add_version(&self, version: PolicyVersion) -> Result<bool>;

    /// Newest first.
    async fn versions(&self, page: Page, with_text: bool) -> Result<Vec<PolicyVersion>>;

    /// The revision of the policy that replicas share, and that policy, encrypted.
    async fn shared_policy(&self) -> Result<Option<(i64, Vec<u8>)>>;

    async fn has_had_policy(&self, fingerprint: String) -> Result<bool>;

    /// Replaces the shared policy and returns its new revision, unless `when` does not hold.
    async fn publish_policy(
        &self,
        sealed: Vec<u8>,
        fingerprint: String,
        when: Publish,
    ) -> Result<Option<i64>>;

    /// A setting's value. The first one that is ever proposed stays.
    async fn setting(&self, name: &'static str, proposed: Option<String>)
    -> Result<Option<String>>;

    async fn remove_setting(&self, name: &'static str) -> Result<()>;

    /// In one transaction, adds the entries that `extend` makes and deletes those up to
    /// `prune_through`. Returns the last one added.
    async fn extend_audit(&self, prune_through: i64, extend: Extend) -> Result<Option<Head>>;

    /// Stores the `previous` and `mac` of entries that it has.
    async fn replace_audit_signatures(&self, entries: Vec<AuditEntry>) -> Result<()>;

    /// Newest first.
    async fn audit_before(&self, page: Page) -> Result<Vec<AuditEntry>>;

    /// Oldest first.
    async fn audit_after(&self, seq: i64, limit: u16) -> Result<Vec<AuditEntry>>;

    /// For each threshold that has been announced, when that budget's window ends.
    async fn announced(&self) -> Result<HashMap<String, i64>>;

    async fn note_announced(&self, key: String, resets_ms: i64) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) enum Publish {
    Always,
    /// Only if the store has never had it.
    IfNew,
    /// Only in place of this revision.
    Over(i64),
}

/// Makes the entries that follow the store's last.
pub(crate) type Extend = Box<dyn FnOnce(Option<Head>) -> Vec<AuditEntry> + Send>;

/// A stretch of a numbered list.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub(crate) before: i64,
    pub(crate) limit: u16,
}

#[derive(Clone)]
pub(crate) struct PolicyVersion {
    pub(crate) number: i64,
    /// The hash that the ledger's rows carry.
    pub(crate) version: String,
    pub(crate) at_ms: i64,
    pub(crate) author: String,
    pub(crate) note: Option<String>,
    /// With its secrets masked.
    pub(crate) text: String,
}
