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

    /// In one transaction, adds the entries that `extend` makes and deletes those up to
    /// `prune_through`. Returns the last one added.
    async fn extend_audit(&self, prune_through: i64, extend: Extend) -> Result<Option<Head>>;

    /// Newest first.
    async fn audit_before(&self, page: Page) -> Result<Vec<AuditEntry>>;

    /// Oldest first.
    async fn audit_after(&self, seq: i64, limit: u16) -> Result<Vec<AuditEntry>>;

    /// For each threshold that has been announced, when that budget's window ends.
    async fn announced(&self) -> Result<HashMap<String, i64>>;

    async fn note_announced(&self, key: String, resets_ms: i64) -> Result<()>;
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
