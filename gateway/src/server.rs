//! Starts the gateway's parts in order, and stops them in reverse.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use usher_admin::changes::{PolicyKeeper, first_policy, with_keyed_hashes};
use usher_fleet::{HealthChecker, Registry};
use usher_frontends::{Frontends, transport};
use usher_learning::{Learner, Site};
use usher_ledger::audit::Audit;
use usher_ledger::{Ledger, recovery};
use usher_pipeline::{IndexSpend, Services, Snapshot, Sources, heartbeat};
use usher_policies::{Inputs, Policy};
use usher_store::{Journals, Ownership, StateFolder, Store};
use usher_tasks::Tasks;
use uuid::Uuid;

use crate::handover::{self, InheritedFds, listen};
use crate::{alerts, housekeeping};

/// `usher usage` owns the store for a moment when no gateway does.
const OWNERSHIP_WAIT: Duration = Duration::from_secs(2);
/// How long aborted calls get to tell their callers and settle.
const ABORT_WAIT: Duration = Duration::from_secs(2);

/// SIGTERM and SIGINT.
pub(crate) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// A gateway that is serving.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) admin_address: Option<SocketAddr>,
    pub(crate) services: Arc<Services>,
    tasks: Tasks,
    keeper: Arc<PolicyKeeper>,
    /// The listeners and their connections.
    serving: TaskTracker,
    background: JoinSet<()>,
    inherited_fds: InheritedFds,
    upgrades: Signal,
}

impl Server {
    pub(crate) async fn start(path: &Path, is_policy_read_only: bool) -> anyhow::Result<Self> {
        let _purging = housekeeping::EagerPurging::begin();
        let (hangups, upgrades) =
            (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
        let (inherited, mut inputs) = (InheritedFds::inherit()?, Inputs::default());
        let policy = usher_policies::load(path, &mut inputs)?;
        let (process, storage) = (policy.process.clone(), policy.storage());
        let tls = transport::Listeners::load(&process)?;
        // Each call holds two sockets, and the usual soft limit is 1024.
        drop(rlimit::increase_nofile_limit(u64::MAX));

        // The file must exist before a link to it can be followed to its folder.
        let store: Arc<Store> = Arc::new(Store::open(&storage).await?);
        let state = StateFolder::of(&storage);
        let (ownership, is_alone) = match inherited.ownership {
            _ if store.is_shared() => (None, false),
            Some(ownership) if ownership.is_of(&storage.path) => (Some(ownership), false),
            _ => (Some(own(&storage.path).await?), true),
        };
        let journals = Journals::of(&store, &storage).await?;
        match is_alone {
            true => recovery::settle_all(&store, &journals).await?,
            false => recovery::replay_left(&store, &journals).await?,
        }
        let ledger =
            Ledger::open_in(journals, &Uuid::now_v7().to_string(), Arc::clone(&store)).await?;
        let audit = Audit::open(Arc::clone(&store), &state, storage.audit_key.as_deref()).await?;
        let (policy, origin) =
            first_policy(policy, (path, &mut inputs), is_policy_read_only, &store, &audit).await?;
        let (health_checker, registry) =
            (HealthChecker::new(&state)?, Registry::open(Arc::clone(&store), &audit).await?);
        health_checker.pins.load(&store).await?;
        let sections = registry.sections();
        let policy = if sections.is_empty() { policy } else { policy.with(path, &sections)? };
        let policy = Policy { process: process.clone(), ..policy };
        let (policy, folder) = (Arc::new(with_keyed_hashes(policy, &audit)), state);
        let checker = Arc::clone(&health_checker);
        let build = move || {
            let spend = Some(&ledger as &dyn IndexSpend);
            let sources =
                Sources { state: &folder, previous: None, health_checker: Some(&checker), spend };
            let snapshot = Snapshot::build(policy, sources);
            snapshot.map(|snapshot| (snapshot, ledger))
        };
        let (snapshot, ledger) = spawn_blocking(build).await??;
        // The process that this one replaces can route by meaning meanwhile.
        while handover::is_successor() && snapshot.router.is_indexing() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let services = Arc::new(
            Services::new(snapshot, store, ledger, audit, health_checker, registry).await?,
        );
        let learner = Arc::new(Learner::default());
        let store = &services.store;
        // A failure need not stop the start, since the learner tries again.
        drop(learner.load(Site { store, snapshot: &services.snapshot(), meter: None }).await);
        // Bound after all that is slow, so that an open port means a gateway that can answer, and
        // before other replicas hear of this one or its policy, since it may fail.
        let listener = listen(inherited.edge, process.listen, "listen")?;
        let admin_listener = process
            .admin_listen
            .map(|address| listen(inherited.admin, address, "admin.listen"))
            .transpose()?;
        let address = listener.local_addr()?;
        let scheme = if tls.edge.is_some() { "https" } else { "http" };
        services.origin.get_or_init(|| format!("{scheme}://{address}"));
        let admin_address = admin_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let admin = admin_listener.as_ref().map(TcpListener::try_clone).transpose()?;
        let inherited_fds = InheritedFds { edge: Some(listener.try_clone()?), admin, ownership };

        let frontends = Arc::new(Frontends::new(&services)?);
        let tasks = frontends.tasks.clone();
        let mut background = JoinSet::new();
        background.spawn(keep_books(Arc::clone(&frontends)));
        if let Some(redis) = &services.limiter.redis {
            redis.start().await;
        }
        if !is_alone {
            drop(heartbeat::join(&services).await.context("cannot join the other processes")?);
        }
        services.load_spend(&services.snapshot()).await;
        let keeper =
            PolicyKeeper::new(Arc::clone(&services), path.to_owned(), inputs, origin).await?;

        let serving = TaskTracker::new();
        serving.spawn(usher_frontends::serve(listener, tls.edge, frontends, serving.clone()));
        if let Some(listener) = admin_listener {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            serving.spawn(usher_admin::serve(
                listener,
                tls.admin,
                tasks.clone(),
                Arc::clone(&keeper),
                Arc::clone(&learner),
                usher_admin::Sessions::new(&services)?,
                serving.clone(),
            ));
        }

        background.spawn(Arc::clone(&keeper).keep_reloading(hangups));
        background.spawn(keep_house(tasks.clone(), Arc::clone(&keeper), learner));

        let version = &*services.snapshot().policy.version;
        tracing::info!(%address, admin = admin_address.map(|address| address.to_string()), version, pid = std::process::id(), "listening");
        handover::announce_readiness();
        Ok(Self {
            address,
            admin_address,
            services,
            tasks,
            keeper,
            serving,
            background,
            inherited_fds,
            upgrades,
        })
    }

    /// Serves until a signal, then drains. A second signal cuts the drain short.
    pub(crate) async fn run(mut self, mut stop: StopSignals) -> anyhow::Result<()> {
        let services = Arc::clone(&self.services);
        let trackers = [&self.serving, &services.shutdown.detached, self.tasks.runners()];
        let idle = async || {
            for tracker in trackers {
                tracker.close();
                tracker.wait().await;
            }
        };
        let succeeded = async {
            await_successor(&services, &self.inherited_fds, &mut self.upgrades).await;
            services.shutdown.leaving.cancel();
            (self.inherited_fds.edge, self.inherited_fds.admin) = (None, None);
            idle().await;
        };
        let has_failed = tokio::select! {
            () = stop.next() => false,
            () = succeeded => false,
            // These tasks never end. Serving on without one would lose spend or ignore revocations.
            _ = self.background.join_next() => true,
        };
        tracing::info!("draining");
        self.services.shutdown.draining.cancel();
        (self.inherited_fds.edge, self.inherited_fds.admin) = (None, None);
        tokio::select! {
            _ = timeout(self.services.snapshot().policy.edge.drain, idle()) => {}
            () = stop.next() => {}
        }
        self.services.shutdown.aborting.cancel();
        drop(timeout(ABORT_WAIT, idle()).await);

        self.keeper.history_stored().await;
        // Flushed while its writer still runs, since stopping that in mid-write could count a batch twice.
        let listed =
            self.services.requests.flush().await.and(self.services.decisions.flush().await);
        self.background.shutdown().await;
        drop(timeout(ABORT_WAIT, self.services.snapshot().close()).await);
        let audited = self.services.audit.close().await;
        self.services
            .ledger
            .retire()
            .await
            .context("the last records stay in the journal until the next start")?;
        spawn_blocking(move || services.traces.close()).await?;
        listed.and(audited).context("the last requests or audit entries were not stored")?;
        anyhow::ensure!(!has_failed, "a background task crashed");
        tracing::info!("stopped");
        Ok(())
    }
}

/// Returns once an upgrade has brought a new process that is serving.
async fn await_successor(services: &Services, inherited_fds: &InheritedFds, upgrades: &mut Signal) {
    loop {
        upgrades.recv().await;
        let upgrade = async {
            let _membership = heartbeat::join(services).await?;
            inherited_fds.hand_over().await
        };
        match upgrade.await {
            Ok(pid) => return tracing::info!(pid, "a new process has taken over"),
            Err(error) => {
                tracing::error!(error = format!("{error:#}"), "the upgrade failed; serving on")
            }
        }
    }
}

/// What limits depend on, and so must run before the first request. None of it ever ends.
async fn keep_books(frontends: Arc<Frontends>) {
    let services = &frontends.tasks.services;
    let deliver = |message| frontends.deliver(message);
    tokio::join!(
        services.ledger.keep_folding(),
        services.limiter.local.keep_leasing(&*services.ledger),
        OptionFuture::from(services.limiter.redis.as_ref().map(|redis| redis.keep_in_touch())),
        heartbeat::keep_in_touch(services, &deliver),
    );
}

/// All else that runs beside the requests. None of it ever ends.
async fn keep_house(tasks: Tasks, keeper: Arc<PolicyKeeper>, learner: Arc<Learner>) {
    let services = &tasks.services;
    tokio::join!(
        services.requests.keep_flushing(),
        services.audit.keep_flushing(),
        services.decisions.keep_flushing(),
        learner.keep_learning(services),
        services.keep_up_with_store(),
        services.keep_pinning(),
        services.keep_key_sets_fresh(),
        services.keep_catalogue_fresh(),
        services.kv.keep_releasing(),
        keeper.keep_history(),
        keeper.keep_looking(),
        keeper.keep_up_with_agents(),
        keeper.keep_following(),
        tasks.keep_resuming(),
        tasks.keep_handing_on(),
        tasks.keep_calling_back(),
        housekeeping::keep_tidy(services),
        housekeeping::keep_small(),
        alerts::keep_announcing(services),
    );
}

async fn own(storage: &Path) -> anyhow::Result<Ownership> {
    let deadline = Instant::now() + OWNERSHIP_WAIT;
    while Instant::now() < deadline {
        match Ownership::try_take(storage)? {
            Some(ownership) => return Ok(ownership),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    bail!(
        "another usher is already serving from {}; two would each spend the whole budget",
        storage.display()
    )
}
