//! Applies an edit that was made on disk.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use usher_policies::Inputs;
use usher_router::BuildError;
use usher_router::encoder::EncoderError;

use super::{Author, OnDisk, PolicyKeeper};

/// Polling follows renames, swapped links and network file systems alike, where a watch on an
/// inode would miss each of them.
const POLL_INTERVAL: Duration = Duration::from_millis(150);

/// How soon a policy is tried again when only its remote encoder was at fault.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

impl PolicyKeeper {
    pub(crate) async fn keep_reloading(self: Arc<Self>, mut hangups: Signal) {
        loop {
            let (inputs, awaits_encoder) = {
                let disk = self.disk.lock().await;
                (disk.inputs.clone(), disk.awaits_encoder)
            };
            let is_forced = tokio::select! {
                () = settled_change(&inputs) => false,
                _ = hangups.recv() => true,
                () = tokio::time::sleep(RETRY_INTERVAL), if awaits_encoder => true,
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
            matches!(error.downcast_ref(), Some(BuildError::Encoder(EncoderError::Down(_))))
        };
        disk.awaits_encoder = result.as_ref().is_err_and(is_outage);
        if let Err(error) = result.map_err(|error| format!("{error:#}")) {
            let version = &*self.gateway.snapshot().policy.version;
            *self.refusal.lock() = Some(error.clone());
            tracing::error!(error, version, "policy refused; the last good one stays in force");
        }
    }

    async fn try_reload(self: &Arc<Self>, disk: &mut OnDisk) -> anyhow::Result<()> {
        let keeper = Arc::clone(self);
        let (inputs, snapshot) = spawn_blocking(move || {
            let mut inputs = Inputs::default();
            let (sections, current) =
                (keeper.gateway.registry.sections(), keeper.gateway.snapshot());
            let policy = usher_policies::load_with(&keeper.path, &mut inputs, &sections);
            let build = || anyhow::Ok(keeper.build(policy?, keeper.sources(&current))?);
            (inputs, build())
        })
        .await?;
        disk.inputs = inputs;
        self.install(snapshot?, Author::file()).await;
        Ok(())
    }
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
