//! Keeps the store and the process small, and reports quick.

use std::time::Duration;

use jiff::Timestamp;

use crate::gateway::Gateway;
use crate::store::Cutoffs;

const INTERVAL: Duration = Duration::from_secs(2);
/// With a backlog, the ledger's writer still gets its turns.
const PAUSE: Duration = Duration::from_millis(20);

/// The time, in milliseconds since 1970, that was `age` ago.
pub(crate) fn ago_ms(age: Duration) -> i64 {
    Timestamp::now().as_millisecond().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}

/// The allocator gives freed memory back to the system only while more is being freed, so a gateway
/// would otherwise keep what its start or its last burst needed.
pub(crate) async fn keep_small() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        drop(tokio::task::spawn_blocking(|| mimalloc::collect(true)).await);
    }
}

pub(crate) async fn keep_tidy(gateway: &Gateway) {
    let mut was_failing = false;
    loop {
        let result = tidy(gateway).await;
        if let Err(error) = &result
            && !was_failing
        {
            tracing::warn!(error = format!("{error:#}"), "cannot tidy the store");
        }
        was_failing = result.is_err();
        tokio::time::sleep(if result.unwrap_or(false) { PAUSE } else { INTERVAL }).await;
    }
}

async fn tidy(gateway: &Gateway) -> anyhow::Result<bool> {
    if !gateway.peers.is_leader() {
        return Ok(false);
    }
    let retention = gateway.snapshot().policy.retention;
    gateway.audit.prune(retention.audit).await?;
    let [now_ms, ledger_ms, text_ms] =
        [Duration::ZERO, retention.ledger, retention.text].map(ago_ms);
    gateway.store.tidy(Cutoffs { now_ms, ledger_ms, text_ms }).await
}
