//! Starts the gateway's parts in order, and stops them in reverse.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use usher_policies::Inputs;

use crate::audit::Audit;
use crate::changes::{PolicyKeeper, with_keyed_version};
use crate::fleet::{Registry, Scout};
use crate::gateway::Gateway;
use crate::ledger::Ledger;
use crate::snapshot::{Snapshot, Sources};
use crate::store::{Ownership, SqliteStore, StateFolder, Store};
use crate::telemetry::alerts;
use crate::{admin, edge, housekeeping, tasks};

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
    _ownership: Ownership,
}

impl Server {
    pub(crate) async fn start(path: &Path) -> anyhow::Result<Self> {
        let hangups = signal(SignalKind::hangup())?;
        let mut inputs = Inputs::default();
        let policy = usher_policies::load(path, &mut inputs)?;
        let process = policy.process.clone();
        // Each call holds two sockets, and the usual soft limit is 1024.
        drop(rlimit::increase_nofile_limit(u64::MAX));

        // The file must exist before a link to it can be followed to its folder.
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(&process.storage)?);
        let state = StateFolder::beside(&process.storage);
        let ownership = own(&state, &process.storage).await?;
        let ledger = Ledger::recover(&state.journal(), Arc::clone(&store)).await?;
        let audit = Audit::open(Arc::clone(&store), &state, process.audit_key.as_deref())?;
        let (scout, registry) =
            (Scout::new(&state)?, Registry::open(Arc::clone(&store), &audit).await?);
        let sections = registry.sections();
        let policy = if sections.is_empty() { policy } else { policy.with(path, &sections)? };
        let (policy, folder) = (Arc::new(with_keyed_version(policy, &audit)), state.clone());
        let scouting = Arc::clone(&scout);
        let build = move || {
            Snapshot::build(
                policy,
                Sources { state: &folder, previous: None, scout: Some(&scouting) },
            )
        };
        let snapshot = spawn_blocking(build).await??;
        let gateway =
            Arc::new(Gateway::new(snapshot, store, ledger, audit, scout, registry).await?);
        let keeper = PolicyKeeper::new(Arc::clone(&gateway), path.to_owned(), inputs, state).await;

        // Bound last, so that an open port means a gateway that can answer.
        let listener = bind(process.listen, "listen")?;
        let admin_listener =
            process.admin_listen.map(|address| bind(address, "admin.listen")).transpose()?;
        let address = listener.local_addr()?;
        gateway.address.get_or_init(|| address);
        let admin_address = admin_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let serving = TaskTracker::new();
        serving.spawn(edge::serve(listener, Arc::clone(&gateway), serving.clone()));
        if let Some(listener) = admin_listener {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            serving.spawn(admin::serve(
                listener,
                Arc::clone(&gateway),
                Arc::clone(&keeper),
                serving.clone(),
            ));
        }

        let mut background = JoinSet::new();
        background.spawn(Arc::clone(&keeper).keep_reloading(hangups));
        background.spawn(keep_house(Arc::clone(&gateway), Arc::clone(&keeper)));

        let version = &*gateway.snapshot().policy.version;
        tracing::info!(%address, admin = admin_address.map(|address| address.to_string()), version, "listening");
        Ok(Self {
            address,
            admin_address,
            gateway,
            keeper,
            serving,
            background,
            _ownership: ownership,
        })
    }

    /// Serves until a signal, then drains. A second signal cuts the drain short.
    pub(crate) async fn run(mut self, mut stop: StopSignals) -> anyhow::Result<()> {
        let has_failed = tokio::select! {
            () = stop.next() => false,
            // These tasks never end. Serving on without one would lose spend or ignore revocations.
            _ = self.background.join_next() => true,
        };
        tracing::info!("draining");
        self.gateway.draining.cancel();
        self.serving.close();
        self.gateway.detached.close();
        self.gateway.tasks.runners.close();
        let idle = async || {
            self.serving.wait().await;
            self.gateway.detached.wait().await;
            self.gateway.tasks.runners.wait().await;
        };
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
        let (gateway, audited) = (Arc::clone(&self.gateway), self.gateway.audit.close().await);
        self.gateway
            .ledger
            .flush()
            .await
            .context("the last records stay in the journal until the next start")?;
        spawn_blocking(move || gateway.traces.close()).await?;
        listed.and(audited).context("the last requests or audit entries were not stored")?;
        anyhow::ensure!(!has_failed, "a background task crashed");
        tracing::info!("stopped");
        Ok(())
    }
}

/// All that runs beside the requests. None of it ever ends.
async fn keep_house(gateway: Arc<Gateway>, keeper: Arc<PolicyKeeper>) {
    tokio::join!(
        gateway.ledger.keep_folding(),
        gateway.requests.keep_flushing(),
        gateway.audit.keep_flushing(),
        gateway.keep_up_with_store(),
        gateway.keep_key_sets_fresh(),
        gateway.notes.keep_releasing(),
        keeper.keep_history(),
        keeper.keep_looking(),
        keeper.keep_up_with_agents(),
        tasks::keep_resuming(&gateway),
        tasks::keep_calling_back(&gateway),
        housekeeping::keep_tidy(&gateway),
        alerts::keep_announcing(&gateway),
    );
}

async fn own(state: &StateFolder, storage: &Path) -> anyhow::Result<Ownership> {
    let deadline = Instant::now() + OWNERSHIP_WAIT;
    while Instant::now() < deadline {
        match state.try_own()? {
            Some(ownership) => return Ok(ownership),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    bail!(
        "another usher is already serving from {}; two would each spend the whole budget",
        storage.display()
    )
}

fn bind(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}, the policy's `{key}`"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
