//! The live state that all requests share. It sits outside the snapshot, so a reload resets none of it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use usher_agents::Cancellation;
use usher_ledger::Ledger;
use usher_ledger::audit::Audit;
use usher_ledger::requests::RequestLog;
use usher_limiter::{Limiter, LocalLimiter, SystemClock};
use usher_policies::{Identity, Policy};
use usher_protocol::memory::RequestMemory;
use usher_store::{Revisions, Store};

use usher_tokens::Tokens;

use crate::answer_cache::AnswerCache;
use crate::credentials::{FirstIssuers, StoredKeys};
use crate::decision_log::DecisionLog;
use crate::delegation::Trees;
use crate::idempotency::IdempotencyStore;
use crate::kv::KvStore;
use crate::replicas::Peers;
use crate::scoreboard::Scoreboard;
use crate::sticky_routes::StickyRoutes;
use crate::{Error, Snapshot};
use usher_fleet::{HealthChecker, Registry};
use usher_rates::{Redis, SharedLimiter};
use usher_telemetry::{Metrics, Traces};

/// How often the store is asked whether another process has changed keys or charges.
pub const STORE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const KEY_SET_CHECK_INTERVAL: Duration = Duration::from_secs(30);

pub struct Services {
    snapshot: ArcSwap<Snapshot>,
    /// Told of each new snapshot.
    pub installs: watch::Sender<()>,
    pub store: Arc<Store>,
    /// The store's, as they were last read.
    pub revisions: Mutex<Revisions>,
    pub kv: Arc<KvStore>,
    pub ledger: Arc<Ledger>,
    pub requests: RequestLog,
    pub decisions: DecisionLog,
    pub audit: Audit,
    pub limiter: SharedLimiter,
    pub peers: Arc<Peers>,
    pub stored_keys: StoredKeys,
    pub idempotency: Arc<IdempotencyStore>,
    pub(crate) sticky_routes: StickyRoutes,
    pub(crate) scoreboard: Scoreboard,
    pub(crate) trees: Trees,
    pub(crate) answer_cache: AnswerCache,
    pub tokens: Tokens,
    guard_client: OnceLock<reqwest::Client>,
    pub health_checker: Arc<HealthChecker>,
    pub registry: Registry,
    pub metrics: Metrics,
    pub traces: Traces,
    /// The scheme and address at which callers connect, once that is bound.
    pub origin: OnceLock<String>,
    pub shutdown: Shutdown,
}

/// The steps in which a process stops.
pub struct Shutdown {
    /// Cancelled when callers should connect elsewhere: in an upgrade, and with `draining`.
    pub leaving: CancellationToken,
    /// Cancelled when no new work should start.
    pub draining: CancellationToken,
    /// Cancelled when the work in flight has had its time.
    pub aborting: CancellationToken,
    /// The work that has outlived its caller's request, and that a drain waits for too.
    pub detached: TaskTracker,
}

/// What stays fixed for the whole of one request.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub services: &'a Arc<Services>,
    pub snapshot: &'a Arc<Snapshot>,
    pub headers: &'a HeaderMap,
    /// The sender, for a request that the gateway itself makes in a caller's name.
    pub on_behalf_of: Option<&'a Identity>,
}

impl<'a> Context<'a> {
    pub fn new(
        services: &'a Arc<Services>,
        snapshot: &'a Arc<Snapshot>,
        headers: &'a HeaderMap,
    ) -> Self {
        Self { services, snapshot, headers, on_behalf_of: None }
    }

    /// For a request with no caller's connection to watch.
    pub fn cancellation(self) -> Cancellation<'a> {
        Cancellation::new(&self.services.shutdown.aborting, CancellationToken::new())
    }

    /// An account for what one request holds in memory.
    pub fn new_memory(self) -> RequestMemory {
        self.services.health_checker.memory.account(self.snapshot.policy.edge.buffers)
    }

    /// Fails for an `agent` or `agent/skill` whose registration cannot be read.
    pub fn check_readable(self, target: &str) -> Result<(), Error> {
        let name = target.split('/').next().unwrap_or_default();
        match self.snapshot.router.find(name).is_none()
            && self.services.registry.is_unreadable(name)
        {
            true => Err(crate::unreadable("registration", name)),
            false => Ok(()),
        }
    }
}

impl Services {
    pub async fn new(
        mut snapshot: Snapshot,
        store: Arc<Store>,
        ledger: Ledger,
        audit: Audit,
        health_checker: Arc<HealthChecker>,
        registry: Registry,
    ) -> anyhow::Result<Self> {
        snapshot.first_issuers = Arc::new(FirstIssuers::load(&store, &snapshot.policy).await?);
        let collector = snapshot.policy.process.collector.clone();
        let traces = tokio::task::spawn_blocking(move || Traces::new(collector.as_ref())).await??;
        let metrics = Metrics::new()?;
        metrics.follow(&snapshot.policy);
        let id = ledger.owner().to_owned();
        let redis = snapshot.policy.process.redis.clone();
        let redis = redis.map(|url| Redis::new(url, audit.derive_secret("redis"), id.clone()));
        let ledger = Arc::new(ledger);
        let peers = Arc::new(Peers::new(id, Arc::clone(&store), &audit)?);
        let kv =
            Arc::new(KvStore::new(Arc::clone(&store), Arc::clone(&ledger), Arc::clone(&peers)));
        let limiter = LocalLimiter::new(ledger.clone(), Arc::new(SystemClock::default()));
        let draining = CancellationToken::new();
        let detached = TaskTracker::new();
        let services = Self {
            snapshot: ArcSwap::from_pointee(snapshot),
            installs: watch::Sender::new(()),
            // Read before the first keys and spend are, so that no change after them is missed.
            revisions: Mutex::new(store.revisions().await?),
            requests: RequestLog::new(Arc::clone(&store)),
            decisions: DecisionLog::new(Arc::clone(&store)),
            scoreboard: Scoreboard::default(),
            limiter: SharedLimiter::new(limiter, redis.transpose()?),
            stored_keys: StoredKeys::new(Arc::clone(&store)),
            idempotency: IdempotencyStore::new(&store, &kv, &peers),
            sticky_routes: StickyRoutes::new(Arc::clone(&store), Arc::clone(&ledger)),
            trees: Trees::new(&audit.derive_secret("call path"), Arc::clone(&peers)),
            answer_cache: AnswerCache::default(),
            tokens: Tokens::new(
                &store,
                &audit,
                Arc::clone(&health_checker.tokens),
                detached.clone(),
            )?,
            guard_client: OnceLock::new(),
            origin: OnceLock::new(),
            shutdown: Shutdown {
                leaving: draining.child_token(),
                draining,
                aborting: CancellationToken::new(),
                detached,
            },
            store,
            kv,
            ledger,
            audit,
            peers,
            health_checker,
            registry,
            metrics,
            traces,
        };
        services.stored_keys.refresh().await?;
        services.health_checker.pins.load(&services.store).await?;
        Ok(services)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub async fn install(&self, snapshot: Snapshot) {
        self.load_spend(&snapshot).await;
        self.metrics.follow(&snapshot.policy);
        self.snapshot.store(Arc::new(snapshot));
        self.installs.send_replace(());
    }

    pub async fn load_spend(&self, snapshot: &Snapshot) {
        let accounts: Vec<_> = snapshot.policy.accounts().cloned().collect();
        // This only saves time: after a failure, the first call on each budget reads it instead.
        drop(self.limiter.standings(&accounts).await);
    }

    /// What every URL that Usher gives out starts with.
    pub fn public_url(&self, policy: &Policy) -> String {
        policy.public.url.as_ref().or(self.origin.get()).cloned().unwrap_or_default()
    }

    /// For guards' webhooks, each of which has a timeout of its own.
    pub(crate) fn guard_client(&self) -> anyhow::Result<&reqwest::Client> {
        if let Some(client) = self.guard_client.get() {
            return Ok(client);
        }
        let client = usher_outbound::client(None, Duration::from_hours(24))?;
        Ok(self.guard_client.get_or_init(|| client))
    }

    pub fn has_tls(&self) -> bool {
        self.origin.get().is_some_and(|origin| origin.starts_with("https:"))
    }

    /// While a shared store is down for all, no other replica could serve more than this one.
    pub fn is_ready(&self) -> bool {
        let is_outage_shared = self.store.is_shared() && !self.peers.is_cut_off.load(SeqCst);
        !self.shutdown.draining.is_cancelled()
            && self.ledger.is_writable()
            && !self.snapshot().router.is_indexing()
            && (self.is_store_up() || is_outage_shared)
    }

    pub fn is_store_up(&self) -> bool {
        !self.ledger.is_store_failing() && self.peers.is_store_up()
    }

    /// `None` without Redis.
    pub fn is_redis_up(&self) -> Option<bool> {
        self.limiter.redis.as_ref().map(|redis| redis.is_up())
    }

    /// Picks up what a command or another replica wrote. Failures need no report here, since the ledger's
    /// writer meets the same ones.
    pub async fn keep_up_with_store(&self) {
        loop {
            drop(self.catch_up_with_store().await);
            tokio::time::sleep(STORE_POLL_INTERVAL).await;
        }
    }

    pub async fn catch_up_with_store(&self) -> anyhow::Result<()> {
        let known = *self.revisions.lock();
        let revisions = self.store.revisions().await?;
        if revisions == known {
            return Ok(());
        }
        self.stored_keys.refresh().await?;
        if revisions.pins != known.pins {
            self.health_checker.pins.load(&self.store).await?;
        }
        *self.revisions.lock() = revisions;
        if revisions.erasures != known.erasures {
            self.answer_cache.clear();
            self.health_checker.tokens.clear();
            self.kv.release_stored();
        }
        if revisions.corrections != known.corrections {
            self.limiter.forget_spend();
            self.load_spend(&self.snapshot()).await;
        }
        Ok(())
    }

    /// Pins each new agent, and audits each change.
    pub async fn keep_pinning(&self) {
        let mut installs = self.installs.subscribe();
        loop {
            let snapshot = self.snapshot();
            let mut has_failed = false;
            for (agent, offered) in snapshot.policy.agents.iter().zip(&snapshot.offered) {
                if let Some(offered) = offered {
                    has_failed |= self
                        .health_checker
                        .pins
                        .note(&self.store, &self.audit, agent, offered)
                        .await
                        .is_err();
                }
            }
            drop(snapshot);
            match has_failed {
                true => tokio::time::sleep(5 * STORE_POLL_INTERVAL).await,
                false => drop(installs.changed().await),
            }
        }
    }

    pub async fn keep_catalogue_fresh(&self) {
        let mut installs = self.installs.subscribe();
        loop {
            let catalogue = Arc::clone(&self.snapshot().catalogue);
            let due = catalogue.refresh_if_due().await;
            drop(tokio::time::timeout_at(due, installs.changed()).await);
        }
    }

    pub async fn keep_key_sets_fresh(&self) {
        loop {
            tokio::time::sleep(KEY_SET_CHECK_INTERVAL).await;
            for key_set in self.snapshot().key_sets.values() {
                key_set.refresh().await;
            }
        }
    }
}
