//! Applies an edit that was made on disk.

use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use usher_policies::{Inputs, Policy, PolicyError};
use usher_router::BuildError;
use usher_router::encoder::EncoderError;

use super::{Author, OnDisk, PolicyKeeper};

/// Polling follows renames, swapped links and network file systems alike, where a watch on an
/// inode would miss each of them.
const POLL_INTERVAL: Duration = Duration::from_millis(150);

/// How soon a policy is tried again when only an outage was at fault.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// How much longer a file must hold still if it may be half saved.
const HALF_SAVE_WAIT: Duration = Duration::from_secs(2);

impl PolicyKeeper {
    pub async fn keep_reloading(self: Arc<Self>, mut hangups: Signal) {
        loop {
            let (inputs, awaits_retry) = {
                let disk = self.disk.lock().await;
                (disk.inputs.clone(), disk.awaits_retry)
            };
            let is_forced = tokio::select! {
                () = settled_change(&inputs) => false,
                _ = hangups.recv() => true,
                () = tokio::time::sleep(RETRY_INTERVAL), if awaits_retry => true,
            };
            let mut disk = self.disk.lock().await;
            // Otherwise the change was the admin API's, and is in force already.
            if is_forced || disk.inputs == inputs {
                self.reload(&mut disk).await;
            }
        }
    }

    pub(super) async fn reload(self: &Arc<Self>, disk: &mut OnDisk) {
        let result = self.try_reload(disk).await;
        let is_outage = |error: &anyhow::Error| {
            match error.downcast_ref() {
                Some(BuildError::Encoder(EncoderError::Down(_))) => true,
                Some(_) => false,
                // What is left is the store's.
                None => !error.is::<PolicyError>(),
            }
        };
        disk.awaits_retry = result.as_ref().is_err_and(is_outage);
        result.unwrap_or_else(|error| self.refuse(&error));
    }

    async fn try_reload(self: &Arc<Self>, disk: &mut OnDisk) -> anyhow::Result<()> {
        let keeper = Arc::clone(self);
        let (policy, inputs) = spawn_blocking(move || {
            let (mut inputs, sections) = (Inputs::default(), keeper.services.registry.sections());
            (usher_policies::load_with(&keeper.path, &mut inputs, &sections), inputs)
        })
        .await?;
        disk.inputs = inputs;
        let policy = policy?;
        if may_be_half_saved(&self.services.snapshot().policy, &policy) {
            tracing::info!("the policy file may be half saved; waiting for the rest");
            tokio::time::sleep(HALF_SAVE_WAIT).await;
            let read = disk.inputs.clone();
            if spawn_blocking(move || read.now() != read).await? {
                return Ok(());
            }
        }
        self.warn_of_restart(&policy);
        if self.services.store.is_shared() {
            return self.reload_shared(policy, disk).await;
        }
        self.install(self.build_off_thread(policy).await?, Some(Author::file()), disk).await;
        Ok(())
    }
}

/// Whether the file has lost both its end and a caller. The first part of a slow save looks like
/// that, and to remove a caller ends its keys for good.
fn may_be_half_saved(current: &Policy, next: &Policy) -> bool {
    let [old, new] = [current, next].map(|policy| policy.text.expose_secret().trim_end());
    (old.starts_with(new) || old.lines().next_back() != new.lines().next_back())
        && current.callers.keys().any(|name| !next.callers.contains_key(name))
}

/// Waits until the files have changed and then held still, so that half a save is never read.
async fn settled_change(read: &Inputs) {
    let mut last_seen = read.clone();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let read_again = read.clone();
        let Ok(seen) = spawn_blocking(move || read_again.now()).await else { continue };
        if seen != *read && seen == last_seen {
            return;
        }
        last_seen = seen;
    }
}
