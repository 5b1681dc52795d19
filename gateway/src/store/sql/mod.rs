//! The store on SQLite or PostgreSQL. Each kind of work has connections of its own, so that none
//! waits for another.

mod agents;
mod callbacks;
mod choices;
mod copy;
mod driver;
mod inheritance;
mod keys;
mod leases;
mod migrate;
mod oversight;
mod records;
mod replicas;
mod requests;
mod roster;
mod spend;
mod sums;
mod tasks;
mod tidy;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use usher_policies::{Scope, Spend, Storage, StoreUrl, Window};

use self::driver::{Access, Db, Part, Place, Pool, Server, values};
use super::{Call, CallFilter, Cutoffs, Revisions, Store, StoredKey};
use crate::ledger::{Entry, Record};
use crate::report::{Answer, Question};

/// How long PostgreSQL gets for one statement: of a heartbeat, that a request may wait on, of a
/// report, and of a migration or a copy.
const PATIENCE: [Duration; 4] = [
    Duration::from_secs(4),
    Duration::from_secs(10),
    Duration::from_secs(60),
    Duration::from_secs(600),
];

pub(crate) struct SqlStore {
    /// For a connection that has one long job.
    place: Place,
    writers: Arc<Pool>,
    /// For heartbeats, whose delay would look like death.
    pulse: Arc<Pool>,
    /// For the short reads that requests wait on.
    lookups: Arc<Pool>,
    /// For tasks, whose payloads may be large.
    background: Arc<Pool>,
    /// For reports, which must never make a request wait.
    reports: Arc<Pool>,
    /// The last scope whose old spend was thinned.
    thinned: parking_lot::Mutex<(String, String)>,
}

impl SqlStore {
    /// Opens the database, creating or migrating it as needed.
    pub(crate) async fn open(storage: &Storage) -> Result<Self> {
        match &storage.postgres {
            Some(url) => Self::postgres(url).await,
            None => Self::sqlite(&storage.path).await,
        }
    }

    pub(crate) async fn sqlite(path: &Path) -> Result<Self> {
        let place = |is_writable| Place::File { path: path.to_owned(), is_writable };
        let writers = Pool::new(place(true), 1);
        let migrated = writers.run(Access::Look, migrate::migrate).await;
        migrated.with_context(|| format!("cannot open the store {}", path.display()))?;
        Ok(Self {
            place: place(true),
            pulse: Arc::clone(&writers),
            writers,
            lookups: Pool::new(place(false), 2),
            background: Pool::new(place(false), 2),
            reports: Pool::new(place(false), 4),
            thinned: parking_lot::Mutex::default(),
        })
    }

    pub(crate) async fn postgres(url: &StoreUrl) -> Result<Self> {
        let cannot_open = || format!("cannot open the store {url}");
        let server = Arc::new(Server::new(url).with_context(cannot_open)?);
        let [prompt, brief, slow, long] =
            PATIENCE.map(|wait| Place::Server(Arc::clone(&server), wait));
        let place = long.clone();
        spawn_blocking(move || migrate::migrate(&*long.connect()?))
            .await?
            .with_context(cannot_open)?;
        Ok(Self {
            place,
            writers: Pool::new(brief.clone(), 4),
            pulse: Pool::new(prompt, 1),
            lookups: Pool::new(brief.clone(), 4),
            background: Pool::new(brief, 2),
            reports: Pool::new(slow, 4),
            thinned: parking_lot::Mutex::default(),
        })
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writers.run(Access::Write, work).await
    }

    async fn write_alone<T: Send + 'static>(
        &self,
        part: Part,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writers.run(Access::Alone(part), work).await
    }

    async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.lookups.run(Access::Look, work).await
    }

    async fn report<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reports.run(Access::Read, work).await
    }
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

/// `(?, ?, …)`.
fn placeholders(count: usize) -> String {
    format!("({})", vec!["?"; count].join(", "))
}

/// Adds one to a column of `revisions`, which running gateways poll.
fn announce(db: Db<'_>, column: &str) -> Result<()> {
    db.execute(&format!("UPDATE revisions SET {column} = {column} + 1"), values![]).map(drop)
}

#[async_trait]
impl Store for SqlStore {
    fn is_shared(&self) -> bool {
        matches!(self.place, Place::Server(..))
    }

    async fn record(&self, replica: String, entries: Vec<Entry>) -> Result<()> {
        self.write_alone(Part::Ledger, move |db| {
            let (mut attempts, mut made, mut notes) = (Vec::new(), Vec::new(), Vec::new());
            for entry in &entries {
                match entry {
                    Entry::Attempt(record) => attempts.push(&**record),
                    Entry::Choice(choice) => made.push(choice),
                    Entry::Note(note) => notes.push(note),
                }
            }
            choices::remember(db, &made)?;
            agents::put_notes(db, &notes)?;
            records::fold(db, &replica, attempts)
        })
        .await
    }

    async fn choices(&self, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        self.look(move |db| choices::recall(db, &keys)).await
    }

    async fn retire(&self, replica: Option<String>) -> Result<Vec<Record>> {
        self.write_alone(Part::Ledger, move |db| {
            let interrupted = records::close_interrupted(db, replica.as_deref())?;
            replicas::remove(db, replica.as_deref()).map(|()| interrupted)
        })
        .await
    }

    async fn spent(&self, windows: Vec<(Scope, Window)>) -> Result<Vec<Spend>> {
        self.look(move |db| spend::spent(db, &windows)).await
    }

    async fn split_user_spend(
        &self,
        name: &'static str,
        value: String,
        callers_and_issuers: Vec<(String, String)>,
    ) -> Result<String> {
        self.write_alone(Part::Ledger, move |db| {
            if let Some(settled) = oversight::settle(db, name, None)? {
                return Ok(settled);
            }
            spend::copy_to_issuers(db, &callers_and_issuers)?;
            oversight::settle(db, name, Some(&value)).map(|_| value)
        })
        .await
    }

    async fn totals(&self, question: Question) -> Result<Answer> {
        self.report(move |db| sums::totals(db, &question)).await
    }

    async fn first_use(&self) -> Result<Option<i64>> {
        self.report(sums::first_use).await
    }

    async fn tidy(&self, cutoffs: Cutoffs) -> Result<bool> {
        self.tidy_once(cutoffs).await
    }

    async fn calls(&self, filter: CallFilter) -> Result<Vec<Call>> {
        self.report(move |db| records::calls(db, &filter)).await
    }

    async fn add_key(&self, key: StoredKey) -> Result<()> {
        self.write(move |db| keys::add(db, &key)).await
    }

    async fn keys(&self) -> Result<Vec<StoredKey>> {
        self.look(keys::all).await
    }

    async fn revoke_key(&self, id: String, at: Timestamp) -> Result<bool> {
        self.write(move |db| keys::revoke(db, &id, at)).await
    }

    async fn revisions(&self) -> Result<Revisions> {
        let query = "SELECT keys, corrections, policy, agents FROM revisions";
        let (keys, corrections, policy, agents) = self.look(|db| db.only(query, values![])).await?;
        Ok(Revisions { keys, corrections, policy, agents })
    }
}
