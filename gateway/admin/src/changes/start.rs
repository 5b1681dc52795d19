//! The policy that a process starts with, and how it differs from the last one in force.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use secrecy::ExposeSecret;
use usher_ledger::audit::Audit;
use usher_ledger::{RosterStore, RosterUpdate};
use usher_policies::edit::Editable;
use usher_policies::{Credentials, Inputs, Outline, Policy, Roster};
use usher_store::{Page, Store};

use super::callers::{callers_in_history, credentials};
use super::shared::Source;
use super::{Author, PolicyKeeper, mask_salt, removals, shared};

/// How a process's first policy stands to the store.
pub struct Origin {
    /// What the file meant.
    pub(super) file: String,
    source: Source,
    /// Whether the file alone may change the policy.
    pub(super) is_read_only: bool,
    /// The roster as it will be once the policy is in force.
    pub(super) roster: Roster,
    /// What leads up to that roster, if the store has none.
    pub(super) earlier_callers: Vec<Credentials>,
    /// The limits that the last version in the history had, and the file has not.
    pub(super) removed_limits: Vec<String>,
}

/// The policy to start with. Nothing is stored yet, since the start may still fail.
pub async fn first_policy(
    own: Policy,
    read_from: (&Path, &mut Inputs),
    is_read_only: bool,
    store: &Store,
    audit: &Audit,
) -> Result<(Policy, Origin)> {
    let file = shared::fingerprint_of(&own, audit);
    let (policy, source) =
        shared::own_or_stored(own, read_from, is_read_only, store, audit).await?;
    let last = store.versions(Page { before: i64::MAX, limit: 1 }, true).await?.pop();
    let stored = store.roster().await?;
    let mut earlier_callers = match &last {
        Some(last) if stored.is_none() => callers_in_history(store, last).await?,
        _ => Vec::new(),
    };
    let mut previous = stored.unwrap_or_default();
    earlier_callers.iter().for_each(|callers| drop(previous.follow(callers)));

    let mut roster = previous.clone();
    // The history has only tokens and variables' names, so it is compared with the same.
    if !earlier_callers.is_empty()
        && let Some(written) = written_credentials(&policy, audit)
    {
        roster.follow(&written);
        earlier_callers.push(written);
    }
    roster.follow(&credentials(&policy, audit));
    let policy = policy.with_caller_ids(&roster.ids());

    let replaced = last.filter(|_| matches!(source, Source::File(_)));
    let removed =
        replaced.map(|last| removals::removed_limits(&last.text, &previous.ids(), &policy));
    let removed_limits = removals::messages(&removed.unwrap_or_default());
    Ok((policy, Origin { file, source, is_read_only, roster, earlier_callers, removed_limits }))
}

fn written_credentials(policy: &Policy, audit: &Audit) -> Option<Credentials> {
    let salt = mask_salt(audit);
    let editable = Editable::new(policy.text.expose_secret(), salt.as_bytes()).ok()?;
    Some(Outline::of(editable.masked())?.credentials())
}

impl PolicyKeeper {
    /// Stores what the first policy changes. A file that is new to replicas becomes their policy.
    pub(super) async fn begin(self: &Arc<Self>, origin: Origin) -> Result<()> {
        let policy = Arc::clone(&self.services.snapshot().policy);
        let is_shared = self.services.store.is_shared();
        let mut disk = self.disk.lock().await;
        let revision = match origin.source {
            Source::File(when) if is_shared => self.publish(&policy, when).await?,
            Source::File(_) => None,
            Source::Store(revision) => Some(revision),
        };
        let is_from_file = matches!(origin.source, Source::File(_));
        if is_shared {
            self.remember_file(origin.file.clone()).await;
        }
        if is_from_file && revision.is_some() {
            shared::note_file(&self.services.store, origin.file).await?;
        }
        // A replica that started at the same time had the same file.
        let is_second = is_shared && revision.is_none();
        disk.revision = revision.unwrap_or_default();

        let author = Author::file();
        let update = RosterUpdate {
            callers: credentials(&policy, &self.services.audit),
            earlier: origin.earlier_callers,
            revision: is_shared.then_some(disk.revision),
        };
        let roster = self.store_update(update, &author.name).await?;
        if is_from_file && !is_second {
            removals::log(&origin.removed_limits, &policy.version);
            self.remember(author, origin.removed_limits).await;
        }
        if is_second || (is_shared && roster.ids() != policy.caller_ids()) {
            self.adopt(&mut disk).await?;
        }
        Ok(())
    }
}
