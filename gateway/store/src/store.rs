//! An open database. Each kind of work has a pool of its own, so that none waits for another.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use usher_policies::{Storage, StoreUrl};

use crate::driver::{Access, Db, Location, LockKey, Pool, Server, empty_write_ahead_log, values};
use crate::migrations::migrate;

pub const STORE_IS_DOWN: &str = "the store is not answering";

// How long PostgreSQL gets for one statement of each kind of work.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(4);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);
/// For a migration or a copy.
const BULK_TIMEOUT: Duration = Duration::from_secs(600);

/// Up to `limit` rows of a numbered list, whose numbers are below `before`.
#[derive(Clone, Copy)]
pub struct Page {
    pub before: i64,
    pub limit: u16,
}

pub struct Store {
    /// Where a copy opens a connection of its own.
    pub(crate) location: Location,
    pub(crate) writers: Arc<Pool>,
    /// For heartbeats, since a late one could get this replica declared dead.
    heartbeat: Arc<Pool>,
    /// For the short reads that requests wait on.
    lookups: Arc<Pool>,
    /// For tasks, whose payloads may be large.
    pub(crate) background: Arc<Pool>,
    /// For reports, which must never make a request wait.
    reports: Arc<Pool>,
    /// The kind and name of the last scope whose old spend was pruned. The next pass starts after it.
    pub spend_cursor: Mutex<(String, String)>,
}

impl Store {
    /// Opens the database, creating or migrating it as needed.
    pub async fn open(storage: &Storage) -> Result<Self> {
        match &storage.postgres {
            Some(url) => Self::postgres(url).await,
            None => Self::sqlite(&storage.path).await,
        }
    }

    pub async fn sqlite(path: &Path) -> Result<Self> {
        let file = |is_writable| Location::File { path: path.to_owned(), is_writable };
        let writers = Pool::new(file(true), 1);
        let migrated = writers.run(Access::Autocommit, migrate).await;
        migrated.with_context(|| format!("cannot open the store {}", path.display()))?;
        Ok(Self {
            location: file(true),
            heartbeat: Arc::clone(&writers),
            writers,
            lookups: Pool::new(file(false), 2),
            background: Pool::new(file(false), 2),
            reports: Pool::new(file(false), 4),
            spend_cursor: Mutex::default(),
        })
    }

    pub async fn postgres(url: &StoreUrl) -> Result<Self> {
        let cannot_open = || format!("cannot open the store {url}");
        let server = Arc::new(Server::new(url).with_context(cannot_open)?);
        let with_timeout = |timeout| Location::Server(Arc::clone(&server), timeout);
        let location = with_timeout(BULK_TIMEOUT);
        spawn_blocking(move || migrate(&*location.connect()?)).await?.with_context(cannot_open)?;
        Ok(Self {
            location: with_timeout(BULK_TIMEOUT),
            writers: Pool::new(with_timeout(REQUEST_TIMEOUT), 4),
            heartbeat: Pool::new(with_timeout(HEARTBEAT_TIMEOUT), 1),
            lookups: Pool::new(with_timeout(REQUEST_TIMEOUT), 4),
            background: Pool::new(with_timeout(REQUEST_TIMEOUT), 2),
            reports: Pool::new(with_timeout(REPORT_TIMEOUT), 4),
            spend_cursor: Mutex::default(),
        })
    }

    /// Whether it is made for replicas. Otherwise only an upgrade brings a second process.
    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Server(..))
    }

    /// Runs `work` in a write transaction.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writers.run(Access::Write, work).await
    }

    /// Runs `work` in a write transaction that holds `lock`.
    pub async fn write_exclusive<T: Send + 'static>(
        &self,
        lock: LockKey,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writers.run(Access::Exclusive(lock), work).await
    }

    /// Runs short reads that a request may be waiting for, outside a transaction.
    pub async fn lookup<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.lookups.run(Access::Autocommit, work).await
    }

    /// Runs reads that may be slow, on one consistent view.
    pub async fn report<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reports.run(Access::Snapshot, work).await
    }

    /// Runs `work` on the connection that is reserved for heartbeats.
    pub async fn on_heartbeat_connection<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.heartbeat.run(access, work).await
    }

    /// Fails if a SQLite store's file is damaged.
    pub async fn check_integrity(&self) -> Result<()> {
        let check = |db: Db<'_>| db.only::<(String,)>("PRAGMA integrity_check(1)", values![]);
        let (verdict,) = self.report(check).await?;
        ensure!(verdict == "ok", "it is damaged: {verdict}");
        Ok(())
    }

    /// Moves SQLite's write-ahead log into the main file. Returns false if a reader still needs it.
    /// PostgreSQL's log is the server's own business.
    pub async fn checkpoint(&self) -> Result<bool> {
        if self.is_shared() {
            return Ok(true);
        }
        self.writers.run(Access::Autocommit, empty_write_ahead_log).await
    }
}
