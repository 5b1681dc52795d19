//! The ledger: every attempt's record, first in the journal and soon after in the store.

pub(crate) mod correction;
mod entry;
mod journal;
mod recent;
mod record;
pub(crate) mod recovery;
pub(crate) mod totals;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use tokio::sync::{Mutex, MutexGuard, Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use usher_policies::limiter::{Decide, LedgerPosition, Lessor, SpendSource};
use usher_policies::{Scope, Spend, Window};

pub(crate) use self::entry::{Choice, Entry};
use self::journal::Journal;
pub(crate) use self::recent::Profile;
use self::recent::RecentUsage;
pub(crate) use self::record::{Kind, Outcome, Payer, Record};
use crate::notes::STORE_IS_DOWN;
use crate::store::{CallFilter, JournalPlace, Journals, Store};

pub(crate) const FOLD_INTERVAL: Duration = Duration::from_millis(200);
/// How long a call may wait for its budget's past spend.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request may wait for what it journalled to be stored.
const SHARING_TIMEOUT: Duration = Duration::from_secs(5);
/// How many stored calls the first estimates after a start go by.
const CALLS_RECALLED: usize = 1000;

pub(crate) struct Ledger {
    pub(crate) recent: RecentUsage,
    journal: Arc<Journal>,
    place: JournalPlace,
    journals: Journals,
    /// The id of this process.
    owner: String,
    store: Arc<dyn Store>,
    /// The last position that was sent to the store. Folding holds this lock.
    folded: Mutex<LedgerPosition>,
    progress: watch::Sender<Progress>,
    /// Told when someone is waiting for a fold.
    hurry: Notify,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The position up to which the store has everything.
    stored: LedgerPosition,
    is_failing: bool,
}

impl Ledger {
    /// Takes one of `journals` for the process `owner`.
    pub(crate) async fn open_in(
        journals: Journals,
        owner: &str,
        store: Arc<dyn Store>,
    ) -> anyhow::Result<Self> {
        let place = journals.take_free()?;
        recovery::replay(&*store, &place).await?;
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
            hurry: Notify::new(),
        })
    }

    pub(crate) fn owner(&self) -> &str {
        &self.owner
    }

    /// Records that a call is about to be sent, as it should read if this process dies first.
    pub(crate) fn open(&self, record: &Record) -> io::Result<()> {
        self.journal.append_opening(record)
    }

    pub(crate) fn close(&self, record: &Record) -> LedgerPosition {
        self.journal.append_ending(record)
    }

    pub(crate) fn note(&self, note: Entry) -> LedgerPosition {
        self.journal.append_note(note)
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.journal.is_writable()
    }

    pub(crate) fn is_store_failing(&self) -> bool {
        self.progress.borrow().is_failing
    }

    /// Takes up the journal of any process that has died in the same folder.
    pub(crate) async fn replay_others(&self) -> anyhow::Result<()> {
        recovery::replay_left(&*self.store, &self.journals).await
    }

    /// Puts every record so far in the store.
    pub(crate) async fn flush(&self) -> anyhow::Result<()> {
        self.fold().await.map(drop)
    }

    /// Has the writer store every record so far, and says whether it did in time. Those who wait
    /// together share one transaction.
    pub(crate) async fn share(&self) -> bool {
        let (position, mut progress) = (self.journal.position(), self.progress.subscribe());
        if self.stored() < position {
            self.hurry.notify_one();
            let is_over = |progress: &Progress| progress.stored >= position || progress.is_failing;
            drop(timeout(SHARING_TIMEOUT, progress.wait_for(is_over)).await);
        }
        self.stored() >= position
    }

    /// Stores the last records, and gives up this process's leases and locks.
    pub(crate) async fn retire(&self) -> anyhow::Result<()> {
        self.flush().await?;
        recovery::retire(&*self.store, Some(self.owner.clone())).await?;
        Ok(self.place.set_owner("")?)
    }

    pub(crate) async fn keep_folding(&self) {
        loop {
            drop(timeout(FOLD_INTERVAL, self.hurry.notified()).await);
            let (result, was_failing) = (self.flush().await, self.is_store_failing());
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
            let (journal, progress) = (Arc::clone(&self.journal), self.progress.clone());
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
impl Lessor for Ledger {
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
