//! Applies an edited policy while requests keep flowing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use usher_policies::{Inputs, Policy, ProcessSettings};
use usher_router::BuildError;
use usher_router::encoder::EncoderError;

use crate::gateway::Gateway;
use crate::snapshot::Snapshot;
use crate::store::StateFolder;

/// Polling follows renames, swapped links and network file systems alike, where a watch on an
/// inode would miss each of them.
const POLL_INTERVAL: Duration = Duration::from_millis(150);

/// How soon a policy is tried again when only its remote encoder was at fault.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Reloader {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) path: PathBuf,
    /// The files behind the last policy that was tried, good or bad.
    pub(crate) inputs: Inputs,
    /// The settings that this process started with.
    pub(crate) process: ProcessSettings,
    pub(crate) state: StateFolder,
}

impl Reloader {
    pub(crate) async fn run(mut self, mut hangups: Signal) {
        let mut awaits_encoder = self.gateway.snapshot().router.lacks_index();
        loop {
            tokio::select! {
                () = settled_change(&self.inputs) => {}
                _ = hangups.recv() => {}
                () = tokio::time::sleep(RETRY_INTERVAL), if awaits_encoder => {}
            }
            let result = self.reload().await;
            let is_outage = |error: &anyhow::Error| {
                matches!(error.downcast_ref(), Some(BuildError::Encoder(EncoderError::Down(_))))
            };
            awaits_encoder = result.as_ref().is_err_and(is_outage);
            if let Err(error) = result {
                let version = &*self.gateway.snapshot().policy.version;
                tracing::error!(
                    error = format!("{error:#}"),
                    version,
                    "policy refused; the last good one stays in force"
                );
            }
        }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let (path, state, previous) =
            (self.path.clone(), self.state.clone(), self.gateway.snapshot());
        let (inputs, snapshot) = spawn_blocking(move || {
            let mut inputs = Inputs::default();
            let policy = usher_policies::load(&path, &mut inputs).map_err(anyhow::Error::from);
            (
                inputs,
                policy.and_then(|policy| Ok(Snapshot::build(policy, &state, Some(&previous))?)),
            )
        })
        .await?;
        self.inputs = inputs;
        let snapshot = snapshot?;

        for key in self.process.differences(&snapshot.policy.process) {
            tracing::warn!(key, "this change needs a restart; the old value stays in force");
        }
        log_warnings(&snapshot.policy);
        let version = Arc::clone(&snapshot.policy.version);
        self.gateway.install(snapshot).await;
        tracing::info!(version = &*version, "policy reloaded");
        Ok(())
    }
}

pub(crate) fn log_warnings(policy: &Policy) {
    for warning in &policy.warnings {
        tracing::warn!(%warning, "the policy may not say what was meant");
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
