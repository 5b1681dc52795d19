//! Settles what processes that have died left in their journals.

use std::sync::Arc;

use anyhow::Result;
use usher_store::{JournalPlace, Journals, Store};

use crate::entry::Entry;
use crate::journal::Journal;
use crate::record::{Kind, Record};
use crate::requests::store::RequestStore;
use crate::requests::{Batch, LoggedRequest};
use crate::store::LedgerStore;

/// Replays each journal that no running process has.
pub async fn replay_left(store: &Store, journals: &Journals) -> Result<()> {
    let journals = journals.clone();
    for place in tokio::task::spawn_blocking(move || journals.take_left()).await?? {
        replay(store, &place).await?;
    }
    Ok(())
}

/// Replays those journals and retires every process. The caller must have the store to itself.
pub async fn settle_all(store: &Store, journals: &Journals) -> Result<()> {
    replay_left(store, journals).await?;
    retire(store, None).await
}

/// Stores a journal's records, and then retires the process that wrote them.
pub(crate) async fn replay(store: &Store, place: &JournalPlace) -> Result<()> {
    let journal = Journal::open(&place.folder)?;
    let owner = place.owner()?;
    let last = journal.position();
    while let Some(segment) = journal.oldest_through(last) {
        let entries = segment.read().await?;
        log_lost_requests(store, entries.iter().filter_map(Entry::ending)).await?;
        store.record(owner.clone(), entries).await?;
        journal.forget(&segment);
        segment.delete();
    }
    if !owner.is_empty() {
        retire(store, Some(owner)).await?;
        place.set_owner("")?;
    }
    Ok(())
}

/// Adds another store's records, ignoring those that `store` has.
pub async fn adopt(store: &Store, records: Vec<Record>) -> Result<()> {
    log_lost_requests(store, records.iter()).await?;
    let entries = records.into_iter().map(|record| Entry::Attempt(Box::new(record)));
    store.record(String::new(), entries.collect()).await?;
    // The interrupted ones have only been set aside.
    store.retire(Some(String::new())).await.map(drop)
}

/// Ends the leases of one process or of all, and charges the calls that they had in flight.
pub async fn retire(store: &Store, process: Option<String>) -> Result<()> {
    report_interrupted(store, store.retire(process).await?).await
}

/// Charges the calls that a dead replica had in flight, and forgets it. Its journal may have held more,
/// so what is left of its leases goes on counting as spent. Returns false unless it is listed as dead.
pub async fn write_off(store: &Store, replica: String) -> Result<bool> {
    let Some(interrupted) = store.write_off(replica).await? else { return Ok(false) };
    report_interrupted(store, interrupted).await.map(|()| true)
}

async fn report_interrupted(store: &Store, interrupted: Vec<Record>) -> Result<()> {
    if interrupted.is_empty() {
        return Ok(());
    }
    tracing::warn!(
        calls = interrupted.len(),
        "calls were in flight when a gateway died; each is charged an estimate"
    );
    log_lost_requests(store, interrupted.iter()).await
}

/// The log of requests is not journalled, so after a crash it is rebuilt from their records.
async fn log_lost_requests(store: &Store, records: impl Iterator<Item = &Record>) -> Result<()> {
    let requests = records.filter(|record| matches!(record.kind, Kind::Call | Kind::Step));
    let requests = requests.map(LoggedRequest::of).collect();
    store.log_requests(Arc::new(Batch { requests, ..Batch::default() })).await
}
