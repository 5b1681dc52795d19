//! The roster of callers, which is one row of `settings`, and what a change to it does to their
//! keys and spend.

use anyhow::{Context, Result};
use async_trait::async_trait;
use usher_policies::{CallerChange, Credentials, Roster};
use usher_store::driver::{Db, LockKey};
use usher_store::statements::{
    apply_caller_changes, policy_revision, put_setting, setting_or_insert,
};
use usher_store::{Store, StoredKey};

use crate::spend;

const SETTING: &str = "callers";

/// The callers of a policy that has come into force.
#[derive(Clone)]
pub struct RosterUpdate {
    pub callers: Credentials,
    /// For a store that has no roster yet: the versions that lead up to this one.
    pub earlier: Vec<Credentials>,
    /// Among replicas, the policy's revision. Once the store has a later one, this changes nothing.
    pub revision: Option<i64>,
}

#[derive(Default)]
pub struct RosterOutcome {
    pub roster: Roster,
    /// Empty if another process made the same update first.
    pub changes: Vec<CallerChange>,
    pub ended_keys: Vec<StoredKey>,
}

/// The store's queries on the roster.
#[async_trait]
pub trait RosterStore {
    /// `None` until a gateway has stored one.
    async fn roster(&self) -> Result<Option<Roster>>;

    /// In one transaction, updates the roster, ends removed callers' keys and copies inherited spend.
    async fn update_roster(&self, update: RosterUpdate) -> Result<RosterOutcome>;
}

#[async_trait]
impl RosterStore for Store {
    async fn roster(&self) -> Result<Option<Roster>> {
        self.lookup(read).await
    }

    async fn update_roster(&self, wanted: RosterUpdate) -> Result<RosterOutcome> {
        self.write_exclusive(LockKey::Ledger, move |db| update(db, &wanted)).await
    }
}

fn read(db: Db<'_>) -> Result<Option<Roster>> {
    let json = setting_or_insert(db, SETTING, None)?;
    json.map(|json| serde_json::from_str(&json)).transpose().context("the roster is damaged")
}

fn update(db: Db<'_>, update: &RosterUpdate) -> Result<RosterOutcome> {
    let stored = read(db)?;
    let mut outcome =
        RosterOutcome { roster: stored.clone().unwrap_or_default(), ..Default::default() };
    let latest = policy_revision(db)?;
    if update.revision.is_some_and(|revision| revision != latest) {
        return Ok(outcome);
    }
    let earlier = update.earlier.iter().filter(|_| stored.is_none());
    for callers in earlier.chain([&update.callers]) {
        let changes = outcome.roster.follow(callers);
        outcome.ended_keys.extend(apply_caller_changes(db, &changes)?);
        for change in &changes {
            if let CallerChange::Inherited { from, to, overlaps } = change {
                spend::inherit(db, &from.id, &to.id, *overlaps)?;
            }
        }
        outcome.changes.extend(changes);
    }
    if stored.as_ref() != Some(&outcome.roster) {
        put_setting(db, SETTING, &serde_json::to_string(&outcome.roster)?)?;
    }
    Ok(outcome)
}
