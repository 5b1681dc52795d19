//! Restores by replacing the database's rows in one transaction.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use usher_ledger::audit::key::{NEEDS_FILE, STORED_KEY};
use usher_ledger::{AuditStore, LedgerStore, ReplicaStore, ReportStore};
use usher_policies::Storage;
use usher_store::time::ago_ms;
use usher_store::{ReplicaState, StateFolder, Store};

use super::{IS_RUNNING, Restored, draft_in, open_audit, replaced_suffix};
use crate::cli::OpenStore;
use crate::cli::copy::write_copy;

/// A replica that has been silent for this long is dead to the others too.
const SILENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn restore(config: &Path, storage: &Storage, backup: &Path) -> Result<Restored> {
    let (target, _) = OpenStore::open(storage.clone()).await?;
    let store = &*target.store;
    check_stopped(store).await?;

    let folder = StateFolder::of(storage).restores();
    let mut draft = draft_in(&folder, backup).await?;
    let has_own_key = draft.store.setting(STORED_KEY, None).await?.is_some();
    ensure!(has_own_key || storage.audit_key.is_some(), NEEDS_FILE);
    let audit = open_audit(&mut draft, storage).await?;

    let is_used = !store.audit_after(0, 1).await?.is_empty() || store.first_use().await?.is_some();
    let kept = is_used.then(|| folder.join(format!("{}.db", replaced_suffix())));
    if let Some(file) = &kept {
        let advice = "cannot keep a copy of the store; restore into an empty database instead";
        write_copy(store, file).await.context(advice)?;
    }
    // The copy has charged the calls that were in flight.
    let replaced = match &kept {
        Some(file) => Some(Store::sqlite(file).await?),
        None => None,
    };
    let report = draft.prepare(config, &audit, replaced.as_ref(), true).await?;

    check_stopped(store).await?;
    draft.store.copy_over(store).await?;
    Ok(Restored { report, replaced: kept })
}

/// A replica that was killed is still listed as live, so this waits until each has been silent long
/// enough, and fails if one is heard from.
async fn check_stopped(store: &Store) -> Result<()> {
    let heartbeats = async || {
        let listed = store.replicas().await?.into_iter().map(|(replica, _)| replica);
        let alive = listed.filter(|replica| replica.state != ReplicaState::Dead);
        anyhow::Ok(Vec::from_iter(alive.map(|replica| replica.seen_ms)))
    };
    let first = heartbeats().await?;
    let latest_ms = first.iter().copied().max().unwrap_or_default();
    // A replica's clock may be ahead.
    let latest_ms = latest_ms.min(ago_ms(Duration::ZERO));
    while latest_ms > ago_ms(SILENCE) {
        tokio::time::sleep(POLL_INTERVAL).await;
        ensure!(heartbeats().await?.iter().all(|beat| first.contains(beat)), IS_RUNNING);
    }
    Ok(())
}
