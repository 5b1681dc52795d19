//! The live state that all requests share. It sits outside the snapshot, so a reload resets none of it.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use usher_policies::limiter::{Limiter, LocalLimiter, SystemClock};

use crate::audit::Audit;
use crate::auth::{FirstIssuers, StoredKeys};
use crate::choices::Choices;
use crate::fleet::{Registry, Scout};
use crate::front::mcp::Sessions;
use crate::ledger::Ledger;
use crate::notes::Notes;
use crate::path::{Repeats, Trees};
use crate::rates::{Redis, SharedLimiter};
use crate::replicas::Peers;
use crate::requests::RequestLog;
use crate::snapshot::Snapshot;
use crate::store::{Revisions, Store};
use crate::tasks::Tasks;
use crate::telemetry::{Metrics, Traces};
use crate::weak_map::WeakMap;

/// How often the store is asked whether another process has changed keys or charges.
pub(crate) const STORE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const KEY_SET_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// Fewer than the store's readers, so that callers cannot keep operators from their reports.
const CALLERS_REPORTS_AT_ONCE: usize = 2;

pub(crate) struct Gateway {
    snapshot: ArcSwap<Snapshot>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) limiter: SharedLimiter,
    pub(crate) peers: Arc<Peers>,
    pub(crate) stored_keys: StoredKeys,
    pub(crate) choices: Choices,
    pub(crate) notes: Notes,
    pub(crate) scout: Arc<Scout>,
    pub(crate) registry: Registry,
    pub(crate) repeats: Repeats,
    pub(crate) trees: Trees,
    pub(crate) a2a_tasks: WeakMap,
    pub(crate) tasks: Tasks,
    pub(crate) sessions: Sessions,
    /// Requests that go on without their callers.
    pub(crate) detached: TaskTracker,
    /// Told of each new snapshot.
    pub(crate) installs: watch::Sender<()>,
    /// Where callers connect, once that is bound.
    pub(crate) address: OnceLock<SocketAddr>,
    /// Whether they do so with TLS, which no later policy changes.
    pub(crate) has_tls: bool,
    pub(crate) requests: RequestLog,
    pub(crate) audit: Audit,
    pub(crate) metrics: Metrics,
    pub(crate) traces: Traces,
    pub(crate) callers_reports: Semaphore,
    /// Cancelled when callers should connect elsewhere: in an upgrade, and with `draining`.
    pub(crate) leaving: CancellationToken,
    /// Cancelled when no new work should start.
    pub(crate) draining: CancellationToken,
    /// Cancelled when the work in flight has had its time.
    pub(crate) aborting: CancellationToken,
    /// The store's, as they were last read.
    pub(crate) revisions: Mutex<Revisions>,
}

impl Gateway {
    pub(crate) async fn new(
        mut snapshot: Snapshot,
        store: Arc<dyn Store>,
        ledger: Ledger,
        audit: Audit,
        scout: Arc<Scout>,
        registry: Registry,
    ) -> anyhow::Result<Self> {
        snapshot.first_issuers = Arc::new(FirstIssuers::load(&*store, &snapshot.policy).await?);
        let collector = snapshot.policy.process.collector.clone();
        let traces = tokio::task::spawn_blocking(move || Traces::new(collector.as_ref())).await??;
        let metrics = Metrics::new()?;
        metrics.follow(&snapshot.policy);
        let id = ledger.owner().to_owned();
        let redis = snapshot.policy.process.redis.clone();
        let redis = redis.map(|url| Redis::new(url, audit.derive_secret("redis"), id.clone()));
        let (ledger, peers) =
            (Arc::new(ledger), Arc::new(Peers::new(id, Arc::clone(&store), &audit)?));
        let limiter = LocalLimiter::new(ledger.clone(), Arc::new(SystemClock::default()));
        let draining = CancellationToken::new();
        let gateway = Self {
            has_tls: snapshot.policy.process.tls.is_some(),
            snapshot: ArcSwap::from_pointee(snapshot),
            limiter: SharedLimiter::new(limiter, redis.transpose()?),
            stored_keys: StoredKeys::new(Arc::clone(&store)),
            choices: Choices::new(Arc::clone(&store), Arc::clone(&ledger)),
            notes: Notes::new(Arc::clone(&store), Arc::clone(&ledger), Arc::clone(&peers)),
            repeats: Repeats::default(),
            trees: Trees::new(&audit.derive_secret("call path")),
            a2a_tasks: WeakMap::default(),
            tasks: Tasks::new(&audit)?,
            sessions: Sessions::default(),
            detached: TaskTracker::new(),
            installs: watch::Sender::new(()),
            address: OnceLock::new(),
            scout,
            registry,
            requests: RequestLog::new(Arc::clone(&store)),
            callers_reports: Semaphore::new(CALLERS_REPORTS_AT_ONCE),
            leaving: draining.child_token(),
            draining,
            aborting: CancellationToken::new(),
            // Read before the first keys and spend are, so that no change after them is missed.
            revisions: Mutex::new(store.revisions().await?),
            peers,
            store,
            ledger,
            audit,
            metrics,
            traces,
        };
        gateway.stored_keys.refresh().await?;
        Ok(gateway)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub(crate) async fn install(&self, snapshot: Snapshot) {
        self.load_spend(&snapshot).await;
        self.metrics.follow(&snapshot.policy);
        self.snapshot.store(Arc::new(snapshot));
        self.installs.send_replace(());
    }

    pub(crate) async fn load_spend(&self, snapshot: &Snapshot) {
        let accounts: Vec<_> = snapshot.policy.accounts().cloned().collect();
        // This only saves time: after a failure, the first call on each budget reads it instead.
        drop(self.limiter.standings(&accounts).await);
    }

    pub(crate) fn is_ready(&self) -> bool {
        !self.draining.is_cancelled() && self.ledger.is_writable() && self.is_store_up()
    }

    pub(crate) fn is_store_up(&self) -> bool {
        !self.ledger.is_store_failing() && self.peers.is_store_up()
    }

    /// `None` without Redis.
    pub(crate) fn is_redis_up(&self) -> Option<bool> {
        self.limiter.redis.as_ref().map(|redis| redis.is_up())
    }

    /// Picks up keys and corrections that a command or another replica wrote. Failures need no report here,
    /// since the ledger's writer meets the same ones.
    pub(crate) async fn keep_up_with_store(&self) {
        loop {
            let known = *self.revisions.lock();
            if let Ok(revisions) = self.store.revisions().await
                && known != revisions
                && self.stored_keys.refresh().await.is_ok()
                && std::mem::replace(&mut *self.revisions.lock(), revisions).corrections
                    != revisions.corrections
            {
                self.limiter.forget_spend();
                self.load_spend(&self.snapshot()).await;
            }
            tokio::time::sleep(STORE_POLL_INTERVAL).await;
        }
    }

    pub(crate) async fn keep_key_sets_fresh(&self) {
        loop {
            tokio::time::sleep(KEY_SET_CHECK_INTERVAL).await;
            for key_set in self.snapshot().key_sets.values() {
                key_set.refresh().await;
            }
        }
    }
}
