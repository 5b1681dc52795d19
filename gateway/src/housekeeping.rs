//! Keeps the store and the process small, and reports quick.

use std::ffi::c_long;
use std::time::Duration;

use mimalloc::sys::mi_option_purge_delay;
use usher_ledger::LedgerStore;
use usher_pipeline::Services;
use usher_store::Cutoffs;
use usher_store::time::ago_ms;

const INTERVAL: Duration = Duration::from_secs(2);
/// With a backlog, the ledger's writer still gets its turns.
const PAUSE: Duration = Duration::from_millis(20);

/// The allocator gives freed memory back to the system only while more is being freed, so a gateway
/// would otherwise keep what its start or its last burst needed.
pub(crate) async fn keep_small() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        drop(tokio::task::spawn_blocking(|| mimalloc::collect(true)).await);
    }
}

/// While this lives, freed memory goes back to the system at once. A start frees as much as it keeps,
/// and what is reused before it has gone back stays resident, however little of it is needed.
pub(crate) struct EagerPurging(c_long);

impl EagerPurging {
    pub(crate) fn begin() -> Self {
        let usual = mimalloc::option_get(mi_option_purge_delay);
        mimalloc::option_set(mi_option_purge_delay, 0);
        Self(usual)
    }
}

impl Drop for EagerPurging {
    fn drop(&mut self) {
        mimalloc::option_set(mi_option_purge_delay, self.0);
    }
}

pub(crate) async fn keep_tidy(services: &Services) {
    let mut was_failing = false;
    loop {
        let result = tidy(services).await;
        if let Err(error) = &result
            && !was_failing
        {
            tracing::warn!(error = format!("{error:#}"), "cannot tidy the store");
        }
        was_failing = result.is_err();
        tokio::time::sleep(if result.unwrap_or(false) { PAUSE } else { INTERVAL }).await;
    }
}

async fn tidy(services: &Services) -> anyhow::Result<bool> {
    if !services.peers.is_leader() {
        return Ok(false);
    }
    let retention = services.snapshot().policy.retention;
    services.audit.prune(retention.audit).await?;
    let [now_ms, ledger_ms, text_ms] =
        [Duration::ZERO, retention.ledger, retention.text].map(ago_ms);
    services.store.tidy(Cutoffs { now_ms, ledger_ms, text_ms }).await
}
