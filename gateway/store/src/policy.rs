//! The policy that replicas share, and the policy's history.

use anyhow::Result;

use crate::driver::{Db, Fields, LockKey, values};
use crate::revisions::{bump_revision, policy_revision};
use crate::store::{Page, Store};

#[derive(Clone)]
pub struct PolicyVersion {
    pub number: i64,
    /// The hash that the ledger's rows carry.
    pub version: String,
    pub at_ms: i64,
    pub author: String,
    pub note: Option<String>,
    /// With its secrets masked.
    pub text: String,
}

#[derive(Clone, Copy)]
pub enum Publish {
    Always,
    /// Only if the store has never had it.
    IfNew,
    /// Only in place of this revision.
    Over(i64),
}

impl Store {
    /// Adds a version under the next number, unless it is the latest already. Says whether it did.
    pub async fn add_version(&self, version: PolicyVersion) -> Result<bool> {
        self.write_exclusive(LockKey::Oversight, move |db| {
            let PolicyVersion { version, at_ms, author, note, text, .. } = version;
            let query = "SELECT number, version FROM policy_versions ORDER BY number DESC LIMIT 1";
            let (number, latest): (i64, String) =
                db.select(query, values![])?.pop().unwrap_or_default();
            let insert = "INSERT INTO policy_versions VALUES (?, ?, ?, ?, ?, ?)";
            Ok(latest != version
                && db.execute(insert, values![number + 1, version, at_ms, author, note, text])? > 0)
        })
        .await
    }

    /// Newest first.
    pub async fn versions(&self, page: Page, with_text: bool) -> Result<Vec<PolicyVersion>> {
        let query = "SELECT number, version, at_ms, author, note, CASE WHEN ? = 1 THEN text ELSE '' END \
                     FROM policy_versions WHERE number < ? ORDER BY number DESC LIMIT ?";
        self.report(move |db| {
            db.map(query, values![with_text, page.before, page.limit], |row| {
                let (number, version, at_ms, author, note, text) = Fields::of(row)?;
                Ok(PolicyVersion { number, version, at_ms, author, note, text })
            })
        })
        .await
    }

    /// The revision of the policy that replicas share, and that policy, encrypted.
    pub async fn shared_policy(&self) -> Result<Option<(i64, Vec<u8>)>> {
        let query = "SELECT policy, sealed FROM revisions, shared_policy";
        Ok(self.lookup(|db| db.select(query, values![])).await?.pop())
    }

    pub async fn has_had_policy(&self, fingerprint: String) -> Result<bool> {
        self.lookup(move |db| has_had(db, &fingerprint)).await
    }

    /// Replaces the shared policy and returns its new revision, unless `when` does not hold.
    pub async fn publish_policy(
        &self,
        sealed: Vec<u8>,
        fingerprint: String,
        when: Publish,
    ) -> Result<Option<i64>> {
        self.write_exclusive(LockKey::Oversight, move |db| {
            let revision = policy_revision(db)?;
            match when {
                Publish::IfNew if has_had(db, &fingerprint)? => return Ok(None),
                Publish::Over(base) if base != revision => return Ok(None),
                _ => {}
            }
            db.execute("DELETE FROM shared_policy", values![])?;
            db.execute("INSERT INTO shared_policy VALUES (?)", values![sealed])?;
            let remember = "INSERT INTO policy_prints VALUES (?) ON CONFLICT DO NOTHING";
            db.execute(remember, values![fingerprint])?;
            bump_revision(db, "policy").map(|()| Some(revision + 1))
        })
        .await
    }
}

fn has_had(db: Db<'_>, fingerprint: &str) -> Result<bool> {
    let query = "SELECT count(*) FROM policy_prints WHERE fingerprint = ?";
    Ok(db.only::<(bool,)>(query, values![fingerprint])?.0)
}
