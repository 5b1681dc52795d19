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
use usher_policies::{Inputs, Policy};
use uuid::Uuid;

use crate::audit::Audit;
use crate::changes::{PolicyKeeper, first_policy, with_keyed_version};
use crate::fleet::{Registry, Scout};
use crate::gateway::Gateway;
use crate::handover::{self, Estate, listen};
use crate::ledger::{Ledger, recovery};
use crate::path::routing::IndexSpend;
use crate::snapshot::{Snapshot, Sources};
use crate::store::{Journals, Ownership, SqlStore, StateFolder, Store};
use crate::telemetry::alerts;
use crate::{admin, edge, housekeeping, replicas, tasks, transport};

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
    pub(crate) gateway: Arc<Gateway>,
    keeper: Arc<PolicyKeeper>,
    /// The listeners and their connections.
    serving: TaskTracker,
    background: JoinSet<()>,
    estate: Estate,
    upgrades: Signal,
}

impl Server {
    pub(crate) async fn start(path: &Path) -> anyhow::Result<Self> {
        let (hangups, upgrades) =
            (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
        let (inherited, mut inputs) = (Estate::inherit()?, Inputs::default());
        let policy = usher_policies::load(path, &mut inputs)?;
        let (process, storage) = (policy.process.clone(), policy.storage());
        let tls = transport::Listeners::load(&process)?;
        // Each call holds two sockets, and the usual soft limit is 1024.
        drop(rlimit::increase_nofile_limit(u64::MAX));

        // The file must exist before a link to it can be followed to its folder.
        let store: Arc<dyn Store> = Arc::new(SqlStore::open(&storage).await?);
        let state = StateFolder::of(&storage);
        let (ownership, is_alone) = match inherited.ownership {
            _ if store.is_shared() => (None, false),
            Some(ownership) if ownership.is_of(&storage.path) => (Some(ownership), false),
            _ => (Some(own(&storage.path).await?), true),
        };
        let journals = Journals::of(&*store, &storage).await?;
        match is_alone {
            true => recovery::settle_all(&*store, &journals).await?,
            false => recovery::replay_left(&*store, &journals).await?,
        }
        let ledger =
            Ledger::open_in(journals, &Uuid::now_v7().to_string(), Arc::clone(&store)).await?;
        let audit = Audit::open(Arc::clone(&store), &state, storage.audit_key.as_deref()).await?;
        let (policy, origin) = first_policy(policy, (path, &mut inputs), &*store, &audit).await?;
        let (scout, registry) =
            (Scout::new(&state)?, Registry::open(Arc::clone(&store), &audit).await?);
        let sections = registry.sections();
        let policy = if sections.is_empty() { policy } else { policy.with(path, &sections)? };
        let policy = Policy { process: process.clone(), ..policy };
        let (policy, folder) = (Arc::new(with_keyed_version(policy, &audit)), state);
        let scouting = Arc::clone(&scout);
        let build = move || {
            let spend = Some(IndexSpend::Starting(&ledger));
            let sources = Sources { state: &folder, previous: None, scout: Some(&scouting), spend };
            let snapshot = Snapshot::build(policy, sources);
            snapshot.map(|snapshot| (snapshot, ledger))
        };
        let (snapshot, ledger) = spawn_blocking(build).await??;
        let gateway =
            Arc::new(Gateway::new(snapshot, store, ledger, audit, scout, registry).await?);
        // Bound after all that is slow, so that an open port means a gateway that can answer, and
        // before other replicas hear of this one or its policy, since it may fail.
        let listener = listen(inherited.edge, process.listen, "listen")?;
        let admin_listener = process
            .admin_listen
            .map(|address| listen(inherited.admin, address, "admin.listen"))
            .transpose()?;
        let address = listener.local_addr()?;
        gateway.address.get_or_init(|| address);
        let admin_address = admin_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let admin = admin_listener.as_ref().map(TcpListener::try_clone).transpose()?;
        let estate = Estate { edge: Some(listener.try_clone()?), admin, ownership };

        let mut background = JoinSet::new();
        background.spawn(keep_books(Arc::clone(&gateway)));
        if let Some(redis) = &gateway.limiter.redis {
            redis.start().await;
        }
        if !is_alone {
            drop(replicas::join(&gateway).await.context("cannot join the other processes")?);
        }
        gateway.load_spend(&gateway.snapshot()).await;
        let keeper =
            PolicyKeeper::new(Arc::clone(&gateway), path.to_owned(), inputs, origin).await?;

        let serving = TaskTracker::new();
        serving.spawn(edge::serve(listener, tls.edge, Arc::clone(&gateway), serving.clone()));
        if let Some(listener) = admin_listener {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            serving.spawn(admin::serve(
                listener,
                tls.admin,
                Arc::clone(&gateway),
                Arc::clone(&keeper),
                serving.clone(),
            ));
        }

        background.spawn(Arc::clone(&keeper).keep_reloading(hangups));
        background.spawn(keep_house(Arc::clone(&gateway), Arc::clone(&keeper)));

        let version = &*gateway.snapshot().policy.version;
        tracing::info!(%address, admin = admin_address.map(|address| address.to_string()), version, pid = std::process::id(), "listening");
        handover::announce_readiness();
        Ok(Self { address, admin_address, gateway, keeper, serving, background, estate, upgrades })
    }

    /// Serves until a signal, then drains. A second signal cuts the drain short.
    pub(crate) async fn run(mut self, mut stop: StopSignals) -> anyhow::Result<()> {
        let gateway = Arc::clone(&self.gateway);
        let trackers = [&self.serving, &gateway.detached, &gateway.tasks.runners];
        let idle = async || {
            for tracker in trackers {
                tracker.close();
                tracker.wait().await;
            }
        };
        let succeeded = async {
            await_successor(&gateway, &self.estate, &mut self.upgrades).await;
            gateway.leaving.cancel();
            (self.estate.edge, self.estate.admin) = (None, None);
            idle().await;
        };
        let has_failed = tokio::select! {
            () = stop.next() => false,
            () = succeeded => false,
            // These tasks never end. Serving on without one would lose spend or ignore revocations.
            _ = self.background.join_next() => true,
        };
        tracing::info!("draining");
        self.gateway.draining.cancel();
        (self.estate.edge, self.estate.admin) = (None, None);
        tokio::select! {
            _ = timeout(self.gateway.snapshot().policy.edge.drain, idle()) => {}
            () = stop.next() => {}
        }
        self.gateway.aborting.cancel();
        drop(timeout(ABORT_WAIT, idle()).await);

        self.keeper.history_stored().await;
        // Flushed while its writer still runs, since stopping that in mid-write could count a batch twice.
        let listed = self.gateway.requests.flush().await;
        self.background.shutdown().await;
        drop(timeout(ABORT_WAIT, self.gateway.snapshot().close()).await);
        let audited = self.gateway.audit.close().await;
        self.gateway
            .ledger
            .retire()
            .await
            .context("the last records stay in the journal until the next start")?;
        spawn_blocking(move || gateway.traces.close()).await?;
        listed.and(audited).context("the last requests or audit entries were not stored")?;
        anyhow::ensure!(!has_failed, "a background task crashed");
        tracing::info!("stopped");
        Ok(())
    }
}

/// Returns once an upgrade has brought a new process that is serving.
async fn await_successor(gateway: &Gateway, estate: &Estate, upgrades: &mut Signal) {
    loop {
        upgrades.recv().await;
        let upgrade = async {
            let _company = replicas::join(gateway).await?;
            estate.hand_over().await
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
async fn keep_books(gateway: Arc<Gateway>) {
    tokio::join!(
        gateway.ledger.keep_folding(),
        gateway.limiter.local.keep_leasing(&*gateway.ledger),
        OptionFuture::from(gateway.limiter.redis.as_ref().map(|redis| redis.keep_in_touch())),
        replicas::keep_in_touch(&gateway),
    );
}

/// All else that runs beside the requests. None of it ever ends.
async fn keep_house(gateway: Arc<Gateway>, keeper: Arc<PolicyKeeper>) {
    tokio::join!(
        gateway.requests.keep_flushing(),
        gateway.audit.keep_flushing(),
        gateway.keep_up_with_store(),
        gateway.keep_key_sets_fresh(),
        gateway.notes.keep_releasing(),
        keeper.keep_history(),
        keeper.keep_looking(),
        keeper.keep_up_with_agents(),
        keeper.keep_following(),
        tasks::keep_resuming(&gateway),
        tasks::keep_handing_on(&gateway),
        tasks::keep_calling_back(&gateway),
        housekeeping::keep_tidy(&gateway),
        housekeeping::keep_small(),
        alerts::keep_announcing(&gateway),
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
