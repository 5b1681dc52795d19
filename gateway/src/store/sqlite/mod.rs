//! The embedded store. One connection writes; reads have their own, so neither waits for the other.

mod agents;
mod callbacks;
mod choices;
mod keys;
mod migrate;
mod oversight;
mod records;
mod requests;
mod spend;
mod sums;
mod tasks;
mod tidy;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;
use usher_policies::{Scope, Spend, Window};

use super::{Call, CallFilter, Cutoffs, Revisions, Store, StoredKey};
use crate::ledger::{Entry, Record};
use crate::report::{Answer, Question};

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct SqliteStore {
    writer: Arc<Mutex<Connection>>,
    /// For the short reads that requests wait on.
    lookups: Arc<Readers>,
    /// For tasks, whose payloads may be large.
    background: Arc<Readers>,
    /// For reports, which must never make a request wait.
    reports: Arc<Readers>,
    /// The last scope whose old spend was thinned.
    thinned: parking_lot::Mutex<(String, String)>,
}

struct Readers {
    path: PathBuf,
    idle: parking_lot::Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
}

impl SqliteStore {
    /// Opens the database, creating or migrating it as needed. This blocks.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
            // It may come to hold recorded text. SQLite gives its other files the same mode.
            drop(File::options().write(true).create_new(true).mode(0o640).open(path));
            let mut connection =
                connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
            migrate::migrate(&mut connection)?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            // A journal segment is deleted once its fold commits, so the commit must be durable.
            connection.pragma_update(None, "synchronous", "FULL")?;
            // Otherwise recorded text would outlive its rows, in free space.
            connection.pragma_update(None, "secure_delete", true)?;
            anyhow::Ok(connection)
        };
        let writer = open().with_context(|| format!("cannot open the store {}", path.display()))?;
        let readers = |count| {
            let turns = Arc::new(Semaphore::new(count));
            Arc::new(Readers { path: path.to_owned(), idle: parking_lot::Mutex::default(), turns })
        };
        Ok(Self {
            writer: Arc::new(Mutex::new(writer)),
            lookups: readers(2),
            background: readers(2),
            reports: readers(4),
            thinned: parking_lot::Mutex::default(),
        })
    }

    /// Runs `work` in one transaction.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_writer(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
        .await
    }

    async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut connection = Arc::clone(&self.writer).lock_owned().await;
        spawn_blocking(move || work(&mut connection)).await?
    }
}

impl Readers {
    /// Runs `work` on one consistent view of the database.
    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.turns).acquire_owned().await?;
        let readers = Arc::clone(self);
        spawn_blocking(move || {
            let idle = readers.idle.lock().pop();
            let mut connection =
                idle.map_or_else(|| connect(&readers.path, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
            let result = work(&*connection.transaction()?);
            readers.idle.lock().push(connection);
            drop(turn);
            result
        })
        .await?
    }
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// An enum's name in the database is its name in JSON.
fn named<T: DeserializeOwned>(name: String) -> Result<T> {
    Ok(serde_json::from_value(name.into())?)
}

/// What the ids of requests from `time_ms` on sort after. A version 7 UUID starts with its time.
fn first_id_at(time_ms: i64) -> String {
    let time_ms = time_ms.clamp(0, (1 << 48) - 1);
    format!("{:08x}-{:04x}", time_ms >> 16, time_ms & 0xffff)
}

#[async_trait]
impl Store for SqliteStore {
    async fn record(&self, entries: Vec<Entry>) -> Result<()> {
        self.write(move |transaction| {
            let mut attempts = Vec::with_capacity(entries.len());
            for entry in &entries {
                match entry {
                    Entry::Attempt(record) => attempts.push(&**record),
                    Entry::Choice(choice) => choices::remember(transaction, choice)?,
                    Entry::Note(note) => agents::put_note(transaction, note)?,
                }
            }
            records::fold(transaction, attempts)
        })
        .await
    }

    async fn choices(&self, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        self.lookups.read(move |db| keys.iter().map(|key| choices::choice(db, key)).collect()).await
    }

    async fn close_interrupted(&self) -> Result<Vec<Record>> {
        self.write(records::close_interrupted).await
    }

    async fn spent(&self, windows: Vec<(Scope, Window)>) -> Result<Vec<Spend>> {
        let read = move |db: &Connection| {
            windows.iter().map(|(scope, window)| spend::spent(db, scope, *window)).collect()
        };
        self.lookups.read(read).await
    }

    async fn totals(&self, question: Question) -> Result<Answer> {
        self.reports.read(move |db| sums::totals(db, &question)).await
    }

    async fn first_use(&self) -> Result<Option<i64>> {
        self.reports.read(sums::first_use).await
    }

    async fn tidy(&self, cutoffs: Cutoffs) -> Result<bool> {
        self.tidy_once(cutoffs).await
    }

    async fn calls(&self, filter: CallFilter) -> Result<Vec<Call>> {
        self.reports.read(move |db| records::calls(db, &filter)).await
    }

    async fn add_key(&self, key: StoredKey) -> Result<()> {
        self.write(move |transaction| keys::add(transaction, &key)).await
    }

    async fn keys(&self) -> Result<Vec<StoredKey>> {
        self.lookups.read(keys::all).await
    }

    async fn revoke_key(&self, id: String, at: Timestamp) -> Result<bool> {
        self.write(move |transaction| keys::revoke(transaction, &id, at)).await
    }

    async fn revisions(&self) -> Result<Revisions> {
        let read = |db: &Connection| {
            let mut query = db.prepare_cached("SELECT keys, corrections FROM revisions")?;
            Ok(query.query_row([], |row| {
                Ok(Revisions { keys: row.get(0)?, corrections: row.get(1)? })
            })?)
        };
        self.lookups.read(read).await
    }
}
