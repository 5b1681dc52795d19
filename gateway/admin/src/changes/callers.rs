//! Keeps the roster of callers in step with the policy in force, so that a caller's spend, keys and
//! tasks follow it through a rename, and pass to nobody when it is removed.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use usher_ledger::audit::Audit;
use usher_ledger::{RosterOutcome, RosterStore, RosterUpdate};
use usher_limiter::Limiter;
use usher_policies::{CallerChange, Credentials, Outline, Policy, Roster};
use usher_store::{PolicyVersion, Store};

use super::PolicyKeeper;

/// The actor of a change whose author is another replica's to tell.
pub(super) const REPLICA: &str = "replica";
/// What may wait for a failing store.
const MAX_UNSTORED: usize = 100;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A policy comes into force even while the store fails, since it may take away a key.
const STORE_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Callers {
    /// The store's roster, moved on by the updates that it still lacks.
    roster: Mutex<Roster>,
    /// Each with the actor that the audit log is to name.
    unstored: Mutex<VecDeque<(RosterUpdate, String)>>,
    added: Notify,
    /// Told when the store has taken every update, or has failed.
    tried: Notify,
}

pub(super) fn credentials(policy: &Policy, audit: &Audit) -> Credentials {
    policy.credentials(|credential| audit.derive_secret(&format!("credential {credential}")))
}

/// For a store that has no roster: the callers that it last served, as far as its history tells.
///
/// The first version also has the callers that left before the `last` one, so that their keys end.
pub(super) async fn callers_in_history(
    store: &Store,
    last: &PolicyVersion,
) -> Result<Vec<Credentials>> {
    let Some(callers) = Outline::of(&last.text).map(|outline| outline.credentials()) else {
        return Ok(Vec::new());
    };
    let mut with_former = callers.clone();
    for key in store.keys().await? {
        if key.created.as_millisecond() < last.at_ms {
            with_former.entry(key.caller).or_insert_with(BTreeSet::new);
        }
    }
    Ok(vec![with_former, callers])
}

impl Callers {
    pub(super) fn new(roster: Roster) -> Self {
        Self { roster: Mutex::new(roster), ..Self::default() }
    }
}

impl PolicyKeeper {
    /// `policy`, with the ids that its callers will have once it is in force.
    pub(super) fn identify_callers(&self, policy: Policy) -> Policy {
        let mut roster = self.callers.roster.lock().clone();
        roster.follow(&credentials(&policy, &self.services.audit));
        policy.with_caller_ids(&roster.ids())
    }

    /// Takes in what other replicas have done to the roster.
    pub(super) async fn read_roster(&self) -> Result<()> {
        if let Some(roster) = self.services.store.roster().await? {
            *self.callers.roster.lock() = roster;
        }
        Ok(())
    }

    /// Before this replica publishes a policy, has the roster say what its own variables hold. Another
    /// replica's may differ while a key is rotated, and a rename would then look like a removal.
    pub(super) async fn prepare_roster(&self, revision: i64) -> Result<()> {
        self.read_roster().await?;
        self.update_roster(&self.services.snapshot().policy, revision, REPLICA).await;
        Ok(())
    }

    /// Moves the roster on to a policy that is coming into force. Returns whether that policy's ids
    /// are right, which they are unless another replica's change came between.
    pub(super) async fn update_roster(&self, policy: &Policy, revision: i64, actor: &str) -> bool {
        let callers = credentials(policy, &self.services.audit);
        let has_changed = {
            let roster = &mut *self.callers.roster.lock();
            let before = roster.clone();
            roster.follow(&callers);
            *roster != before
        };
        if has_changed {
            let revision = self.services.store.is_shared().then_some(revision);
            let update = RosterUpdate { callers, earlier: Vec::new(), revision };
            let tried = self.callers.tried.notified();
            {
                let mut unstored = self.callers.unstored.lock();
                unstored.truncate(MAX_UNSTORED - 1);
                unstored.push_back((update, actor.to_owned()));
            }
            self.callers.added.notify_one();
            drop(timeout(STORE_WAIT, tried).await);
        } else if self.services.store.is_shared() {
            // The replica that made the change may have ended or renamed keys.
            drop(self.services.stored_keys.refresh().await);
        }
        self.callers.roster.lock().ids() == policy.caller_ids()
    }

    /// Failures need no report here, since the ledger's writer meets the same ones.
    pub(super) async fn keep_roster(&self) {
        loop {
            let stored = self.store_updates().await;
            self.callers.tried.notify_waiters();
            match stored {
                Ok(()) => self.callers.added.notified().await,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn store_updates(&self) -> Result<()> {
        let oldest = || self.callers.unstored.lock().front().cloned();
        while let Some((update, actor)) = oldest() {
            let roster = self.store_update(update, &actor).await?;
            let mut unstored = self.callers.unstored.lock();
            unstored.pop_front();
            if unstored.is_empty() && self.services.store.is_shared() {
                *self.callers.roster.lock() = roster;
            }
        }
        Ok(())
    }

    /// Returns the store's roster.
    pub(super) async fn store_update(&self, update: RosterUpdate, actor: &str) -> Result<Roster> {
        let services = &self.services;
        // Only spend that is stored can be inherited.
        services.ledger.flush().await?;
        let RosterOutcome { roster, changes, ended_keys } =
            services.store.update_roster(update).await?;
        for change in changes {
            let (action, detail) = match change {
                CallerChange::Renamed { from, to } => {
                    ("caller.rename", json!({"from": from.name, "to": to}))
                }
                CallerChange::Removed(caller) => ("caller.remove", json!({"caller": caller.name})),
                CallerChange::Inherited { from, to, .. } => {
                    services.limiter.forget_spend();
                    ("caller.inherit", json!({"from": from.name, "to": to.name}))
                }
            };
            services.audit.note(actor, action, &detail);
        }
        for key in ended_keys {
            let detail = json!({"id": key.id, "name": key.name, "caller": key.caller});
            services.audit.note(actor, "key.end", &detail);
        }
        // Each of these is tried again in the background.
        drop(services.audit.flush().await);
        drop(services.stored_keys.refresh().await);
        Ok(roster)
    }
}
