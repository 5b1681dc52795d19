//! A sender as a background task stores it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use usher_ledger::Payer;
use usher_policies::{Identity, Token};

use super::{Root, Sender, find};
use crate::tags::GivenTags;
use crate::{Error, Owner, Snapshot};

/// A sender as a task stores it: by name, so that it always has its current rights.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    pub caller: Arc<str>,
    /// Set if it is not the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    caller_id: Option<Arc<str>>,
    team: Option<Arc<str>>,
    pub verified_user: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token: Option<Token>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<Arc<str>>,
    #[serde(flatten)]
    tags: GivenTags,
    /// That of its root.
    #[serde(default)]
    person: Option<Arc<str>>,
    pub root: Arc<str>,
    parent: Arc<str>,
    payer: Payer,
    path: Vec<Arc<str>>,
}

impl Lineage {
    /// That of the steps of `workflow`, which is serving the request `id`.
    pub fn within(mut self, workflow: &str, id: &Arc<str>) -> Self {
        self.path.push(workflow.into());
        self.payer.workflows.push(workflow.into());
        Self { parent: Arc::clone(id), ..self }
    }

    pub fn sender(&self, snapshot: &Snapshot, deadline: Instant) -> Result<Sender, Error> {
        let identity = find(
            snapshot,
            &self.caller,
            self.caller_id.as_deref(),
            &self.team,
            self.verified_user.clone(),
        )?;
        let identity = snapshot.first_issuers.apply(Identity {
            token: self.token.clone(),
            key: self.key.clone(),
            ..identity
        });
        let mut payer = self.payer.clone();
        // Earlier releases stored a token's user with no issuer.
        if self.token.is_none() && payer.caller == self.caller && payer.user == self.verified_user {
            payer.issuer = identity.user_issuer().cloned();
        }
        let own = || Owner::new(&identity, payer.user.as_deref()).person_key().into();
        let person = self.person.clone().unwrap_or_else(own);
        let root = Root::rebuild(
            snapshot,
            &self.root,
            &self.root,
            payer,
            person,
            self.tags.clone(),
            deadline,
        )?;
        Ok(Sender {
            identity,
            tree: Some((Arc::new(root), Arc::clone(&self.parent))),
            path: self.path.clone(),
            deadline: Some(deadline),
            is_task: true,
            tags: self.tags.deliberate.clone(),
            metadata_tags: self.tags.from_metadata.clone().into(),
        })
    }
}

impl Sender {
    /// For a task that the request `id` becomes.
    pub fn lineage(&self, id: &Arc<str>, claimed_user: Option<&str>) -> Lineage {
        Lineage {
            caller: Arc::clone(self.identity.name()),
            caller_id: self.identity.caller.distinct_id(),
            team: self.team(),
            verified_user: self.identity.verified_user.clone(),
            token: self.identity.token.clone(),
            key: self.identity.key.clone(),
            tags: self.tags(),
            person: Some(self.person(claimed_user)),
            root: self.root_id(id),
            parent: Arc::clone(id),
            payer: self.root_payer(claimed_user),
            path: self.path.clone(),
        }
    }
}
