//! The roster of callers, which is one row of `settings`.

use anyhow::{Context, Result};
use async_trait::async_trait;
use usher_policies::{CallerChange, Roster};

use super::driver::{Db, Part, values};
use super::{SqlStore, inheritance, keys, oversight};
use crate::store::{RosterOutcome, RosterStore, RosterUpdate};

const SETTING: &str = "callers";

fn read(db: Db<'_>) -> Result<Option<Roster>> {
    let json = oversight::settle(db, SETTING, None)?;
    json.map(|json| serde_json::from_str(&json)).transpose().context("the roster is damaged")
}

fn update(db: Db<'_>, update: &RosterUpdate) -> Result<RosterOutcome> {
    let stored = read(db)?;
    let mut outcome =
        RosterOutcome { roster: stored.clone().unwrap_or_default(), ..Default::default() };
    let (latest,): (i64,) = db.only("SELECT policy FROM revisions", values![])?;
    if update.revision.is_some_and(|revision| revision != latest) {
        return Ok(outcome);
    }
    let earlier = update.earlier.iter().filter(|_| stored.is_none());
    for callers in earlier.chain([&update.callers]) {
        let changes = outcome.roster.follow(callers);
        outcome.ended_keys.extend(keys::follow(db, &changes)?);
        for change in &changes {
            if let CallerChange::Inherited { from, to, overlaps } = change {
                inheritance::copy_spend(db, &from.id, &to.id, *overlaps)?;
            }
        }
        outcome.changes.extend(changes);
    }
    if stored.as_ref() != Some(&outcome.roster) {
        let upsert =
            "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        db.execute(upsert, values![SETTING, serde_json::to_string(&outcome.roster)?])?;
    }
    Ok(outcome)
}

#[async_trait]
impl RosterStore for SqlStore {
    async fn roster(&self) -> Result<Option<Roster>> {
        self.look(read).await
    }

    async fn update_roster(&self, wanted: RosterUpdate) -> Result<RosterOutcome> {
        self.write_alone(Part::Ledger, move |db| update(db, &wanted)).await
    }
}
