//! The ledger: every attempt's record, first in the journal and soon after in the store.

pub(crate) mod correction;
mod entry;
mod journal;
mod record;
pub(crate) mod totals;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use tokio::sync::Mutex;
use usher_policies::limiter::{LedgerPosition, SpendSource};
use usher_policies::{Scope, Spend, Window};

pub(crate) use self::entry::{Choice, Entry};
use self::journal::Journal;
pub(crate) use self::record::{Kind, Outcome, Payer, Record};
use crate::requests::{Batch, LoggedRequest};
use crate::store::Store;

pub(crate) const FOLD_INTERVAL: Duration = Duration::from_millis(200);
/// How long a call may wait for its budget's past spend.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Ledger {
    journal: Journal,
    store: Arc<dyn Store>,
    /// The position up to which the store has everything. Folding holds this lock.
    folded: Mutex<LedgerPosition>,
    store_is_failing: AtomicBool,
    /// The position up to which the journal is an earlier process's.
    inherited: LedgerPosition,
}

impl Ledger {
    /// Opens the journal and settles what an earlier process left. The caller must own the store.
    pub(crate) async fn recover(folder: &Path, store: Arc<dyn Store>) -> anyhow::Result<Self> {
        let journal = Journal::open(folder)
            .with_context(|| format!("cannot open the journal in {}", folder.display()))?;
        let ledger = Self {
            inherited: journal.position(),
            journal,
            store,
            folded: Mutex::new(0),
            store_is_failing: AtomicBool::new(false),
        };
        ledger.flush().await?;
        let interrupted = ledger.store.close_interrupted().await?;
        if !interrupted.is_empty() {
            tracing::warn!(
                calls = interrupted.len(),
                "calls were in flight when the last gateway died; each is charged an estimate"
            );
            ledger.log_lost_requests(interrupted.iter()).await?;
        }
        Ok(ledger)
    }

    /// Records that a call is about to be sent, as it should read if this process dies first.
    pub(crate) fn open(&self, record: &Record) -> io::Result<()> {
        self.journal.append_opening(record)
    }

    pub(crate) fn close(&self, record: &Record) -> LedgerPosition {
        self.journal.append_ending(record)
    }

    pub(crate) fn note(&self, note: &Entry<&Record>) {
        self.journal.append_note(note);
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.journal.is_writable() && !self.store_is_failing.load(Relaxed)
    }

    /// Puts every record so far in the store.
    pub(crate) async fn flush(&self) -> anyhow::Result<()> {
        let position = self.journal.position();
        self.fold_through(position, &mut *self.folded.lock().await).await
    }

    pub(crate) async fn keep_folding(&self) {
        loop {
            tokio::time::sleep(FOLD_INTERVAL).await;
            let result = self.flush().await;
            match (self.store_is_failing.swap(result.is_err(), Relaxed), result) {
                (false, Err(error)) => {
                    tracing::error!(
                        error = format!("{error:#}"),
                        "the store is failing; the journal keeps its records"
                    );
                }
                (true, Ok(())) => tracing::info!("the store has caught up"),
                _ => {}
            }
        }
    }

    /// The log of requests is not journalled, so after a crash it is rebuilt from their records.
    async fn log_lost_requests(
        &self,
        records: impl Iterator<Item = &Record>,
    ) -> anyhow::Result<()> {
        let requests = records.filter(|record| matches!(record.kind, Kind::Call | Kind::Step));
        let requests = requests.map(LoggedRequest::of);
        self.store
            .log_requests(Arc::new(Batch { requests: requests.collect(), ..Batch::default() }))
            .await
    }

    async fn fold_through(
        &self,
        position: LedgerPosition,
        folded: &mut LedgerPosition,
    ) -> anyhow::Result<()> {
        // A fold that failed or was given up on may still have been stored, so it is finished
        // before anything is read.
        while let Some(segment) = self.journal.oldest_through(position.max(*folded)) {
            *folded = segment.position;
            let reading = Arc::clone(&segment);
            let entries = tokio::task::spawn_blocking(move || reading.entries()).await??;
            if segment.position <= self.inherited {
                self.log_lost_requests(entries.iter().filter_map(Entry::ending)).await?;
            }
            self.store.record(entries).await?;
            self.journal.retire(&segment);
        }
        Ok(())
    }
}

#[async_trait]
impl SpendSource for Ledger {
    async fn spent(
        &self,
        windows: &[(Scope, Window)],
    ) -> Result<(Vec<Spend>, LedgerPosition), String> {
        let position = self.journal.position();
        let read = async {
            let mut folded = self.folded.lock().await;
            self.fold_through(position, &mut folded).await?;
            anyhow::Ok((self.store.spent(windows.to_vec()).await?, *folded))
        };
        tokio::time::timeout(READ_TIMEOUT, read).await.map_err(Into::into).flatten().map_err(
            |error| {
                tracing::error!(error = format!("{error:#}"), "cannot read past spend");
                "the store is not answering".to_owned()
            },
        )
    }
}
