//! The store's roster of callers, and what it does to their keys and spend when that changes.

use anyhow::Result;
use async_trait::async_trait;
use usher_policies::{CallerChange, Credentials, Roster};

use super::StoredKey;

#[async_trait]
pub(crate) trait RosterStore {
    /// `None` until a gateway has stored one.
    async fn roster(&self) -> Result<Option<Roster>>;

    /// In one transaction, moves the roster on, ends removed callers' keys and copies inherited spend.
    async fn update_roster(&self, update: RosterUpdate) -> Result<RosterOutcome>;
}

/// The callers of a policy that has come into force.
#[derive(Clone)]
pub(crate) struct RosterUpdate {
    pub(crate) callers: Credentials,
    /// For a store that has no roster yet: the versions that lead up to this one.
    pub(crate) earlier: Vec<Credentials>,
    /// Among replicas, the policy's revision. Once the store has a later one, this changes nothing.
    pub(crate) revision: Option<i64>,
}

#[derive(Default)]
pub(crate) struct RosterOutcome {
    pub(crate) roster: Roster,
    /// Empty if another process made the same update first.
    pub(crate) changes: Vec<CallerChange>,
    pub(crate) ended_keys: Vec<StoredKey>,
}
