//! The ledger: every attempt's record, first in the journal and soon after in the store.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use tokio::sync::{Mutex, MutexGuard, Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use usher_limiter::{Decide, LeaseStore, LedgerPosition, SpendSource};
use usher_policies::{Scope, Spend, Window};
use usher_store::{JournalPlace, Journals, STORE_IS_DOWN, Store};

use crate::attempts::CallFilter;
use crate::entry::Entry;
use crate::journal::{FOLD_INTERVAL, Journal};
use crate::recent::RecentUsage;
use crate::record::Record;
use crate::recovery;
use crate::replicas::ReplicaStore;
use crate::store::LedgerStore;

/// How long a call may wait for its budget's past spend.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request may wait for what it journalled to be stored.
const SHARING_TIMEOUT: Duration = Duration::from_secs(5);
/// How many stored calls seed the usage estimates after a start.
const CALLS_RECALLED: usize = 1000;

pub struct Ledger {
    pub recent: RecentUsage,
    journal: Arc<Journal>,
    place: JournalPlace,
    journals: Journals,
    /// The id of this process.
    owner: String,
    store: Arc<Store>,
    /// The last position that was sent to the store. Folding holds this lock.
    folded: Mutex<LedgerPosition>,
    progress: watch::Sender<Progress>,
    /// Notified when someone is waiting for a fold.
    fold_wanted: Notify,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The position up to which the store has everything.
    stored: LedgerPosition,
    is_failing: bool,
}

impl Ledger {
    /// Takes one of `journals` for the process `owner`.
    pub async fn open_in(
        journals: Journals,
        owner: &str,
        store: Arc<Store>,
    ) -> anyhow::Result<Self> {
        let place = journals.take_free()?;
        recovery::replay(&store, &place).await?;
        let newest = store.calls(CallFilter::newest(CALLS_RECALLED)).await?;
        let journal =
            place.set_owner(owner).and_then(|()| Journal::open(&place.folder)).map(Arc::new);
        Ok(Self {
            recent: RecentUsage::of(newest.iter().rev().map(|call| &call.record)),
            journal: journal.with_context(|| {
                format!("cannot open the journal in {}", place.folder.display())
            })?,
            place,
            journals,
            owner: owner.to_owned(),
            store,
            folded: Mutex::new(0),
            progress: watch::Sender::default(),
            fold_wanted: Notify::new(),
        })
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// Records that a call is about to be sent, as it should read if this process dies first.
    pub fn open(&self, record: &Record) -> io::Result<()> {
        self.journal.append_opening(record)
    }

    pub fn close(&self, record: &Record) -> LedgerPosition {
        self.journal.append_ending(record)
    }

    /// Journals an entry that is not a charge. A failure to write it fails no request.
    pub fn append(&self, entry: Entry) -> LedgerPosition {
        self.journal.append_best_effort(entry)
    }

    pub fn is_writable(&self) -> bool {
        self.journal.is_writable()
    }

    pub fn is_store_failing(&self) -> bool {
        self.progress.borrow().is_failing
    }

    /// Replays the journal of any process that has died in the same folder.
    pub async fn replay_others(&self) -> anyhow::Result<()> {
        recovery::replay_left(&self.store, &self.journals).await
    }

    /// Puts every record so far in the store.
    pub async fn flush(&self) -> anyhow::Result<()> {
        self.fold().await.map(drop)
    }

    /// Asks the writer to store every record so far, and says whether it did in time. Concurrent
    /// callers share one transaction.
    pub async fn share(&self) -> bool {
        let position = self.journal.position();
        let mut progress = self.progress.subscribe();
        if self.stored() < position {
            self.fold_wanted.notify_one();
            let is_over = |progress: &Progress| progress.stored >= position || progress.is_failing;
            drop(timeout(SHARING_TIMEOUT, progress.wait_for(is_over)).await);
        }
        self.stored() >= position
    }

    /// Stores the last records, and gives up this process's leases and locks.
    pub async fn retire(&self) -> anyhow::Result<()> {
        self.flush().await?;
        recovery::retire(&self.store, Some(self.owner.clone())).await?;
        Ok(self.place.set_owner("")?)
    }

    pub async fn keep_folding(&self) {
        loop {
            drop(timeout(FOLD_INTERVAL, self.fold_wanted.notified()).await);
            let result = self.flush().await;
            let was_failing = self.is_store_failing();
            if was_failing == result.is_err() {
                continue;
            }
            self.progress.send_modify(|progress| progress.is_failing = result.is_err());
            match result {
                Ok(()) => tracing::info!("the store has caught up"),
                Err(error) => tracing::error!(
                    error = format!("{error:#}"),
                    "the store is failing; the journal keeps its records"
                ),
            }
        }
    }

    /// Stores every record so far. Nothing more is stored until the result is dropped.
    async fn fold(&self) -> anyhow::Result<MutexGuard<'_, LedgerPosition>> {
        let position = self.journal.position();
        let mut folded = self.folded.lock().await;
        // A fold that failed or was given up on may still have been stored, so it is finished
        // before anything is read.
        while let Some(segment) = self.journal.oldest_through(position.max(*folded)) {
            *folded = segment.position;
            self.store.record(self.owner.clone(), segment.read().await?).await?;
            self.journal.forget(&segment);
            let journal = Arc::clone(&self.journal);
            let progress = self.progress.clone();
            // Deleting and creating files can wait for the disk, which no I/O thread may.
            spawn_blocking(move || {
                // A replay of the file must not undo what others write once they know of this.
                segment.delete();
                progress.send_modify(|known| known.stored = known.stored.max(segment.position));
                drop(segment);
                journal.prepare();
            })
            .await?;
        }
        Ok(folded)
    }
}

#[async_trait]
impl SpendSource for Ledger {
    async fn spent(
        &self,
        windows: &[(Scope, Window)],
    ) -> Result<(Vec<Spend>, LedgerPosition), String> {
        let read = async {
            let folded = self.fold().await?;
            anyhow::Ok((self.store.spent(windows.to_vec()).await?, *folded))
        };
        timeout(READ_TIMEOUT, read).await.map_err(Into::into).flatten().map_err(|error| {
            tracing::error!(error = format!("{error:#}"), "cannot read past spend");
            STORE_IS_DOWN.to_owned()
        })
    }
}

#[async_trait]
impl LeaseStore for Ledger {
    async fn lease(&self, windows: Vec<(Scope, Window)>, decide: Decide) -> Result<(), String> {
        let folded = self.fold().await.map_err(|error| error.to_string())?;
        let position = *folded;
        let decide = Box::new(move |balances| decide(balances, position));
        let leased = self.store.lease(self.owner.clone(), windows, decide).await;
        leased.map_err(|error| error.to_string())
    }

    fn stored(&self) -> LedgerPosition {
        self.progress.borrow().stored
    }
}
